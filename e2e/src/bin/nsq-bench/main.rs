//! Runs the same load on nsqd and on its peers, in alternation, and prints the medians.
//! `docs/performance.md` describes the method.

mod case;
mod job;
mod load;
mod machine;
mod meter;
mod report;
mod seek;
mod system;
mod trial;
mod wire;
mod workload;

use std::{env, num::NonZeroUsize, path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum, builder::PossibleValuesParser};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::{
    job::Job,
    machine::Machine,
    report::{Figure, Goals, Table},
    system::{Peers, Setup, System},
    trial::Trials,
};

/// Compares nsqd with nsqio/nsq, youzan/nsq and NATS JetStream on this machine. Everything listens on loopback.
#[derive(Parser)]
struct Options {
    /// A release build of nsqd.
    #[arg(long, value_name = "PATH")]
    nsqd: PathBuf,
    #[arg(long, value_name = "PATH", default_value = "etcd")]
    etcd: PathBuf,
    #[command(flatten)]
    peers: Peers,
    /// What to measure. A group's name stands for the workloads that follow it
    #[arg(long, alias = "workload", value_delimiter = ',', default_value = "core")]
    #[arg(value_parser = PossibleValuesParser::new(job::names()))]
    workloads: Vec<String>,
    /// How many copies of each message are kept [default: all]
    #[arg(long, alias = "setup", value_delimiter = ',')]
    setups: Vec<Setup>,
    /// What to compare [default: all]
    #[arg(long, alias = "system", value_delimiter = ',')]
    systems: Vec<System>,
    /// Runs of each measurement, of which the median is reported.
    #[arg(long, default_value = "3")]
    rounds: NonZeroUsize,
    /// The measured part of one run.
    #[arg(long, default_value = "700ms", value_parser = parse_duration)]
    duration: Duration,
    /// A directory on the disk to be measured [default: the one that holds this program]
    #[arg(long, value_name = "PATH")]
    data_path: Option<PathBuf>,
}

impl Options {
    fn data_path(&self) -> Result<PathBuf> {
        Ok(match &self.data_path {
            Some(path) => path.clone(),
            // The temporary directory is often in memory, where a sync costs nothing.
            None => env::current_exe()?.parent().context("this program has no directory")?.into(),
        })
    }
}

fn parse_duration(text: &str) -> Result<Duration> {
    let duration = humantime::parse_duration(text)?;
    let allowed = Duration::from_millis(100)..=Duration::from_secs(600);
    ensure!(allowed.contains(&duration), "it must be between 100ms and 10m");
    Ok(duration)
}

fn main() -> Result<()> {
    if let Some(served) = system::serve_as_sink() {
        return served;
    }
    let options = Options::parse();
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
    if cfg!(debug_assertions) {
        eprintln!("warning: this is a debug build, so the load generator is the limit");
    }
    let systems = available_systems(&options)?;
    let jobs = job::select(&options.workloads);
    let machine = Machine::measure(&options.data_path()?)?;
    println!("{machine}");
    let mut failures = 0;
    for setup in chosen(&options.setups) {
        failures += compare(&options, Goals { setup, machine }, &systems, &jobs);
    }
    ensure!(failures == 0, "{failures} of the runs failed, and are missing from the tables");
    Ok(())
}

/// A peer with no program is left out with a note, unless it was asked for by name.
fn available_systems(options: &Options) -> Result<Vec<System>> {
    let mut systems = Vec::new();
    for system in chosen(&options.systems) {
        let Some(missing) = system.missing_options(&options.peers) else {
            systems.push(system);
            continue;
        };
        ensure!(options.systems.is_empty(), "{system} needs {missing}");
        println!("{system} is absent from this run and from its ratios: give {missing}.");
    }
    Ok(systems)
}

/// Those that the filter names, or all if it names none.
fn chosen<T: ValueEnum + PartialEq>(filter: &[T]) -> Vec<T> {
    let all = T::value_variants().iter();
    all.filter(|value| filter.is_empty() || filter.contains(value)).cloned().collect()
}

/// Prints the tables for one setup, and returns how many runs failed.
fn compare(options: &Options, goals: Goals, systems: &[System], jobs: &[Job]) -> usize {
    let setup = goals.setup;
    let mut speed = Table::new(format!("{setup}: results (rates are per second)"), Some(goals));
    let mut cpu =
        Table::new(format!("{setup}: processor time per message, over all brokers"), None);
    let mut memory = Table::new(format!("{setup}: peak memory of a broker"), None);
    let lacks_a_peer = chosen(&[]).iter().any(|it: &System| it.is_peer() && !systems.contains(it));
    let (mut trials, mut failures) = (Trials::new(options, setup), 0);
    for &job in jobs {
        let mut systems: Vec<_> = systems.iter().filter(|it| it.takes(job, setup)).collect();
        let (rounds, failures_before) =
            (if job.workload.is_repeated() { options.rounds.get() } else { 1 }, failures);
        for round in 1..=rounds {
            for &&system in &systems {
                let label = format!("{setup}, {}, {system}, round {round}", job.name);
                let outcome = trials.run(system, job);
                let Ok((run, peak)) = outcome.inspect_err(|error| eprintln!("{label}: {error:#}"))
                else {
                    failures += 1;
                    continue;
                };
                eprintln!("{label}:{run}");
                for (suffix, figure) in run.figures {
                    speed.record(&format!("{}{suffix}", job.name), system, figure);
                }
                if let Some((messages, meter)) = run.cost {
                    let each = meter.server_cpu.div_f64(messages as f64);
                    cpu.record(job.name, system, Figure::Time(each));
                    memory.record(job.name, system, Figure::Bytes(peak));
                }
            }
            // Each round starts with another system, so that none always follows the same one.
            let first = systems.len().min(1);
            systems.rotate_left(first);
        }
        if lacks_a_peer || failures > failures_before {
            speed.mark_incomplete(job.name);
        }
    }
    print!("{speed}{}{cpu}{memory}", speed.chart());
    failures
}
