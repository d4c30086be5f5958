//! Inflicts faults on real brokers and a real etcd under numbered load, and accounts for every
//! message. It fails on a broken promise or a stuck cluster, and never on a timing.
//! `docs/guarantees.md` describes it.

mod fault;
mod load;
mod report;
mod scenario;
mod stalls;

use std::{env, fs, path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use nsq_e2e::{Programs, Sandbox};

use crate::fault::Fault;

/// Inflicts faults on a cluster under load. Everything listens on loopback.
#[derive(Parser)]
#[command(args_override_self = true)]
struct Options {
    #[arg(value_enum, default_value_t = Scenario::Faults)]
    scenario: Scenario,
    /// Go on for at least this long
    #[arg(long, default_value = "1m", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// Go on for at least this many faults [default: one of each kind]
    #[arg(long, value_name = "COUNT")]
    faults: Option<usize>,
    /// Begin no fault after this long, however few there have been
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    time_limit: Option<Duration>,
    /// The kinds of fault [default: all]
    #[arg(long, value_name = "KINDS", value_delimiter = ',')]
    only: Vec<Fault>,
    /// Repeats the order of an earlier run's faults, though not their timing [default: random]
    #[arg(long)]
    seed: Option<u64>,
    /// Threads that spin in `busy` [default: two for each core]
    #[arg(long, value_name = "COUNT")]
    spinners: Option<usize>,
    #[arg(long, value_name = "PATH")]
    nsqd: PathBuf,
    #[arg(long, value_name = "PATH", default_value = "etcd")]
    etcd: PathBuf,
    /// A directory on the disk to be used [default: the one that holds this program]
    #[arg(long, value_name = "PATH")]
    data_path: Option<PathBuf>,
    /// Where to leave the servers' logs [default: their ends are printed after a failure]
    #[arg(long, value_name = "DIRECTORY")]
    logs: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Scenario {
    /// Every kind of fault in turn, on four brokers
    Faults,
    /// Kills one of three brokers that each lead 1,000 partitions
    Crowded,
    /// Counts elections while no core is ever idle
    Busy,
}

fn main() -> Result<()> {
    let options = Options::parse();
    let parent = match &options.data_path {
        Some(path) => path.clone(),
        // The temporary directory is often in memory, where a sync costs nothing.
        None => env::current_exe()?.parent().context("this program has no directory")?.into(),
    };
    let programs = Programs { nsqd: options.nsqd.clone(), etcd: options.etcd.clone() };
    let sandbox = Sandbox::under(&parent, programs)?;
    let outcome = match options.scenario {
        Scenario::Faults => scenario::faults(&sandbox, &options),
        Scenario::Crowded => scenario::crowded(&sandbox),
        Scenario::Busy => scenario::busy(&sandbox, &options),
    };

    if let Some(directory) = &options.logs {
        fs::create_dir_all(directory).with_context(|| format!("--logs {}", directory.display()))?;
        sandbox.logs().iter().try_for_each(|(name, log)| fs::write(directory.join(name), log))?;
        println!("The servers' logs are in {}.", directory.display());
    }
    if outcome.is_ok() || options.logs.is_some() {
        sandbox.silence();
    }
    let panics = sandbox.panics();
    if let (Err(_), Some(directory)) = (&outcome, &options.logs) {
        // Only the files can tell whether messages that a stuck cluster owed are really gone.
        let kept = directory.join(sandbox.path().file_name().context("the sandbox has a name")?);
        if fs::rename(sandbox.path(), &kept).is_ok() {
            println!("Their files are in {}.", kept.display());
        }
    }
    ensure!(panics.is_empty(), "a server panicked: {}", panics.join("\n"));
    outcome
}
