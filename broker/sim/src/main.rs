use std::{num::NonZeroUsize, panic, process::ExitCode, thread, time::Instant};

use clap::Parser;
use tracing::Level;

/// Runs brokers through seeded faults, and checks the promises
#[derive(Parser)]
#[command(bin_name = "cargo xtask sim")]
struct Options {
    /// How many seeds to run
    #[arg(long, default_value_t = 10_000)]
    seeds: u64,
    /// The first seed
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// Run this seed alone, and tell its story
    #[arg(long, value_name = "SEED", conflicts_with_all = ["seeds", "from"])]
    replay: Option<u64>,
    /// Show every event of the replay
    #[arg(long, requires = "replay")]
    trace: bool,
    /// Stop when this many seeds have failed
    #[arg(long, default_value = "10")]
    max_failures: NonZeroUsize,
    /// [default: one for each core]
    #[arg(long)]
    threads: Option<NonZeroUsize>,
}

fn main() -> ExitCode {
    let options = Options::parse();
    if let Some(seed) = options.replay {
        let level = if options.trace { Level::TRACE } else { Level::DEBUG };
        let story = tracing_subscriber::fmt().with_max_level(level).without_time();
        story.with_target(false).with_level(false).with_ansi(false).init();
        println!("{:?}", nsq_sim::run(seed));
        return ExitCode::SUCCESS;
    }

    panic::set_hook(Box::new(|_| ()));
    let mut stories_pass = true;
    for (name, story) in nsq_sim::STORIES {
        if let Err(message) = nsq_sim::attempt(story) {
            println!("story FAILED: {name}: {message}");
            stories_pass = false;
        }
    }
    if !stories_pass {
        return ExitCode::FAILURE;
    }
    let threads = options.threads.or(thread::available_parallelism().ok()).map_or(1, usize::from);
    let (seeds, began) = (options.from..options.from.saturating_add(options.seeds), Instant::now());
    let outcome = nsq_sim::sweep(seeds, threads, options.max_failures.get());
    for failure in &outcome.failures {
        println!("seed {} FAILED: {}", failure.seed, failure.message);
    }
    for (name, count) in outcome.tally.counts() {
        println!("{count:>12} {}", name.replace('_', " "));
    }
    let (passed, failed) = (outcome.passed, outcome.failures.len());
    println!("{passed} seeds passed and {failed} failed in {:.0?}", began.elapsed());
    if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
