//! The project's tasks. Each one installs what it needs, and says so.

mod build;
mod chaos;
mod crds;
mod fuzz;
mod images;
mod local_cluster;
mod paths;
mod process;
mod sim;
mod stages;
mod tools;
mod up;

use std::{ffi::OsString, process::ExitCode};

use anyhow::Result;
use clap::{Parser, Subcommand};

use crate::{local_cluster::Provider, process::Run, stages::Stage};

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about = "Builds, runs and tests the operator and the broker")]
struct Cli {
    #[command(subcommand)]
    task: Task,
}

#[derive(Subcommand)]
enum Task {
    /// Start a local Kubernetes cluster with the operator, three brokers and a topic
    Up {
        /// What runs Kubernetes [default: kind if a Docker engine answers, else kube-lab]
        #[arg(long)]
        provider: Option<Provider>,
    },
    /// Remove the local cluster and all its data
    Down,
    /// Run the checks and tests
    Test {
        /// Run only these stages
        stages: Vec<Stage>,
        /// Arguments for pytest, in the kubernetes stage
        #[arg(last = true)]
        pytest_args: Vec<OsString>,
    },
    /// Build the container images into target/images
    Images,
    /// Write crds/ from the operator's resource types
    Generate,
    /// Run brokers through simulated faults
    #[command(disable_help_flag = true)]
    Sim {
        /// Arguments for nsq-sim
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        args: Vec<OsString>,
    },
    /// Show that the simulation fails without each safety condition and each fsync
    Removals {
        /// Try only those with one of these in their names
        patterns: Vec<String>,
        /// Give up on a removal after this many seeds
        #[arg(long, default_value_t = 5000)]
        seeds: u64,
    },
    /// Fuzz our own parsers
    Fuzz {
        #[arg(value_parser = fuzz::TARGETS, default_values = fuzz::TARGETS)]
        targets: Vec<String>,
        /// How long to fuzz each
        #[arg(long, default_value_t = 600)]
        seconds: u32,
    },
    /// Inflict faults on real brokers and etcd under load, and account for every message
    #[command(disable_help_flag = true)]
    Chaos {
        /// Arguments for nsq-chaos
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        args: Vec<OsString>,
    },
    /// Measure nsqd beside nsqio/nsq, youzan/nsq and NATS JetStream
    #[command(disable_help_flag = true)]
    Bench {
        /// Arguments for nsq-bench
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        args: Vec<OsString>,
    },
    /// Run `up`, then time the creation of many NsqTopics and weigh the operator
    BenchOperator {
        #[arg(default_values = ["100", "1000"])]
        counts: Vec<u32>,
    },
}

fn main() -> ExitCode {
    let outcome = match Cli::parse().task {
        Task::Up { provider } => up::run(provider),
        Task::Down => local_cluster::remove_all(),
        Task::Test { stages, pytest_args } => stages::run(&stages, &pytest_args),
        Task::Images => images::build().map(drop),
        Task::Generate => crds::generate(),
        Task::Sim { args } => sim::run(&args),
        Task::Removals { patterns, seeds } => sim::try_removals(&patterns, seeds),
        Task::Fuzz { targets, seconds } => fuzz::run(&targets, seconds),
        Task::Chaos { args } => chaos::measure(&args),
        Task::Bench { args } => bench(&args),
        Task::BenchOperator { counts } => up::measure(&counts),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn bench(args: &[OsString]) -> Result<()> {
    let (etcd, nats_server) = (tools::etcd()?, tools::nats_server()?);
    let [nsqd, bench] = build::static_release(["nsqd", "nsq-bench"])?;
    let mut command = std::process::Command::new(bench);
    command.arg("--nsqd").arg(nsqd).arg("--etcd").arg(etcd).arg("--nats-server").arg(nats_server);
    command.args(args).run()
}
