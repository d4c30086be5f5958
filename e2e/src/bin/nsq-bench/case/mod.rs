//! Measurements of size and of events, each of which arranges its own servers and runs once.

mod backlog;
mod cluster;
mod idle;
mod planner;

use std::{
    fs::{self, File},
    path::Path,
};

use anyhow::Result;
pub use cluster::Fault;
use rustix::fs::{Advice, fadvise};

use crate::{
    load::{Body, Publishers, Shape},
    system::{Deployment, Setup, System},
    trial::Trial,
    workload::Run,
};

/// For the cases that fill a disk.
const BODY_BYTES: usize = 1000;
const FILLING: Shape = Shape { connections: 4, outstanding: 500, batch: 250 };

#[derive(Clone, Copy)]
pub enum Case {
    IdleTopics(usize),
    IdleConnections(u64),
    Backlog { bytes: u64 },
    Deferred(u64),
    Held { passing: u64 },
    Failover(Fault),
    Move { bytes: u64 },
    Steady,
    Planner { brokers: usize },
}

impl Case {
    pub fn suits(self, system: System, setup: Setup) -> bool {
        let (ours, lone) = (system == System::Fsync, setup == Setup::One);
        match self {
            // nsqio rewrites its list of all topics for each new one, which takes it many minutes.
            Self::IdleTopics(count) => ours || system == System::Nsqio && lone && count <= 1000,
            Self::IdleConnections(_) => (ours || system == System::Nsqio) && lone,
            Self::Backlog { .. } | Self::Deferred(_) | Self::Held { .. } => ours && lone,
            Self::Failover(_) | Self::Move { .. } | Self::Steady | Self::Planner { .. } => {
                ours && !lone
            }
        }
    }

    pub fn run(self, trial: &mut Trial) -> Result<Run> {
        match self {
            Self::IdleTopics(count) => idle::topics(trial, count),
            Self::IdleConnections(count) => idle::connections(trial, count),
            Self::Backlog { bytes } => backlog::cold(trial, bytes),
            Self::Deferred(count) => backlog::deferred(trial, count),
            Self::Held { passing } => backlog::held(trial, passing),
            Self::Failover(fault) => cluster::failover(trial, fault),
            Self::Move { bytes } => cluster::move_replica(trial, bytes),
            Self::Steady => cluster::steady(trial),
            Self::Planner { brokers } => planner::measure(brokers),
        }
    }
}

/// Publishes so many bytes of bodies, and returns how many messages that is.
fn fill(deployment: &dyn Deployment, body: &Body, bytes: u64) -> Result<u64> {
    let mut publishers = Publishers::connect(deployment, FILLING, body)?;
    Ok(publishers.publish(bytes / BODY_BYTES as u64, std::time::Duration::MAX)?.end)
}

/// Takes the files under `path`, which must have been synced, out of the page cache.
fn make_cold(path: &Path) -> Result<()> {
    if path.is_dir() {
        return fs::read_dir(path)?.try_for_each(|entry| make_cold(&entry?.path()));
    }
    Ok(fadvise(File::open(path)?, 0, None, Advice::DontNeed)?)
}
