//! Runs the same load on nsqd and on its peers, in alternation, and prints the medians.
//! `docs/performance.md` describes the method.

mod backlog;
mod job;
mod load;
mod meter;
mod report;
mod seek;
mod system;
mod wire;
mod workload;

use std::{env, fs::File, num::NonZeroUsize, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum, builder::PossibleValuesParser};
use nsq_e2e::{Programs, Sandbox};

use crate::{
    job::Job,
    meter::peak_memory_kib,
    report::{Figure, Table},
    system::{Peers, Setup, System},
};

/// The one workload that is not a comparison.
const BACKLOG: &str = "backlog";

/// Three copies of the most that one run may publish, and room for their framing.
const DISK_NEEDED_BYTES: u64 = 4 * workload::BODY_BYTES_PER_RUN;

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
    /// What to measure. core, transports, features and shapes stand for those that follow them
    #[arg(long, alias = "workload", value_delimiter = ',', default_value = "core")]
    #[arg(value_parser = PossibleValuesParser::new(job::names().chain([BACKLOG])))]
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
    #[arg(long, default_value = "1500ms", value_parser = parse_duration)]
    duration: Duration,
    /// A directory on the disk to be measured [default: the one that holds this program]
    #[arg(long, value_name = "PATH")]
    data_path: Option<PathBuf>,
}

fn parse_duration(text: &str) -> Result<Duration> {
    let duration = humantime::parse_duration(text)?;
    let allowed = Duration::from_millis(100)..=Duration::from_secs(600);
    ensure!(allowed.contains(&duration), "it must be between 100ms and 10m");
    Ok(duration)
}

fn main() -> Result<()> {
    let options = Options::parse();
    if cfg!(debug_assertions) {
        eprintln!("warning: this is a debug build, so the load generator is the limit");
    }
    let systems = available_systems(&options)?;
    let jobs = job::select(&options.workloads);
    let mut failures = 0;
    for setup in chosen(&options.setups) {
        failures += compare(&options, setup, &systems, &jobs);
    }
    if options.workloads.iter().any(|name| name == BACKLOG) {
        println!("{}", in_sandbox(&options, backlog::measure).context(BACKLOG)?);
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
fn compare(options: &Options, setup: Setup, systems: &[System], jobs: &[Job]) -> usize {
    let mut speed = Table::new(format!("{setup}: messages a second, or time"));
    let mut cpu = Table::new(format!("{setup}: processor time per message, over all brokers"));
    let mut memory = Table::new(format!("{setup}: peak memory of a broker"));
    let mut failures = 0;
    for &job in jobs {
        let mut systems: Vec<_> = systems.iter().filter(|it| it.takes(job, setup)).collect();
        for round in 1..=options.rounds.get() {
            for &&system in &systems {
                let label = format!("{setup}, {}, {system}, round {round}", job.name);
                let outcome = in_sandbox(options, |sandbox| {
                    let mut deployment = system.start(sandbox, setup, job.usage, &options.peers)?;
                    let run = job.workload.run(deployment.as_mut(), options.duration)?;
                    Ok((run, peak_memory_kib(&deployment.process_ids())?))
                });
                let Ok((run, kib)) = outcome.inspect_err(|error| eprintln!("{label}: {error:#}"))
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
                }
                memory.record(job.name, system, Figure::Kibibytes(kib));
            }
            // Each round starts with another system, so that none always follows the same one.
            let first = systems.len().min(1);
            systems.rotate_left(first);
        }
    }
    print!("{speed}{}{cpu}{memory}", speed.chart());
    failures
}

/// Gives a run an empty directory on a disk with no writes pending, and removes it afterwards.
fn in_sandbox<T>(options: &Options, run: impl FnOnce(&Arc<Sandbox>) -> Result<T>) -> Result<T> {
    let parent = match &options.data_path {
        Some(path) => path.clone(),
        // The temporary directory is often in memory, where a sync costs nothing.
        None => env::current_exe()?.parent().context("this program has no directory")?.into(),
    };
    let programs = Programs { nsqd: options.nsqd.clone(), etcd: options.etcd.clone() };
    let sandbox = Sandbox::under(&parent, programs)?;
    rustix::fs::syncfs(File::open(&parent)?)?;
    let disk = rustix::fs::statvfs(&parent)?;
    ensure!(
        disk.f_bavail * disk.f_frsize >= DISK_NEEDED_BYTES,
        "{} has less than {} GiB free; choose another --data-path",
        parent.display(),
        DISK_NEEDED_BYTES >> 30
    );
    let outcome = run(&sandbox)?;
    sandbox.silence();
    Ok(outcome)
}
