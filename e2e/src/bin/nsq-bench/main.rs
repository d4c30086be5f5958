//! Runs the same load on nsqd and on its peers, in alternation, and prints the medians.
//! `docs/performance.md` describes the method.

mod backlog;
mod load;
mod report;
mod system;
mod wire;
mod workload;

use std::{env, fs::File, num::NonZeroUsize, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use nsq_e2e::{Programs, Sandbox};

use crate::{
    report::Table,
    system::{Setup, System},
    workload::{Job, Workload},
};

/// Three copies of the most that one run may publish, and room for their framing.
const DISK_NEEDED_BYTES: u64 = 4 * workload::BODY_BYTES_PER_RUN;

/// Compares nsqd with NATS JetStream on this machine. Everything listens on loopback.
#[derive(Parser)]
struct Options {
    /// A release build of nsqd.
    #[arg(long, value_name = "PATH")]
    nsqd: PathBuf,
    #[arg(long, value_name = "PATH", default_value = "etcd")]
    etcd: PathBuf,
    #[arg(long, value_name = "PATH", default_value = "nats-server")]
    nats_server: PathBuf,
    /// What to measure [default: all]
    #[arg(long, alias = "workload", value_delimiter = ',')]
    workloads: Vec<Job>,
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
    let jobs = chosen(&options.workloads);
    let workloads: Vec<_> = jobs.iter().filter_map(|job| job.workload()).collect();
    if !workloads.is_empty() {
        for setup in chosen(&options.setups) {
            println!("{}", compare(&options, setup, &workloads)?);
        }
    }
    if jobs.contains(&Job::Backlog) {
        println!("{}", in_sandbox(&options, backlog::measure).context("backlog")?);
    }
    Ok(())
}

/// Those that the filter names, or all if it names none.
fn chosen<T: ValueEnum + PartialEq>(filter: &[T]) -> Vec<T> {
    let all = T::value_variants().iter();
    all.filter(|value| filter.is_empty() || filter.contains(value)).cloned().collect()
}

fn compare(options: &Options, setup: Setup, workloads: &[(Job, Workload)]) -> Result<Table> {
    let systems = chosen(&options.systems);
    let mut table = Table::new(setup, &systems);
    for &(job, workload) in workloads {
        let mut runs = vec![Vec::new(); systems.len()];
        for round in 0..options.rounds.get() {
            // Each round starts with another system, so that none always follows the same one.
            for index in (0..systems.len()).map(|turn| (round + turn) % systems.len()) {
                let system = systems[index];
                let label = format!("{setup}, {job}, {system}, round {}", round + 1);
                let run = in_sandbox(options, |sandbox| {
                    let mut deployment = system.start(sandbox, setup, &options.nats_server)?;
                    workload.run(deployment.as_mut(), options.duration)
                });
                let run = run.with_context(|| label.clone())?;
                eprintln!("{label}: {run}");
                runs[index].push(run.figure);
            }
        }
        table.add_row(job, runs);
    }
    Ok(table)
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
