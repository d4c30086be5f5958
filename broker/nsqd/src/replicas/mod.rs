//! This broker's replicas. Each is a state machine from `nsq-partition`, given a disk, a network
//! and a clock.
//!
//! - `roster` follows the metadata and says which replicas to hold.
//! - `keeper` opens one, opens it again after a disk error, and deletes it.
//! - `host` is one life of one replica: it takes inputs and carries out effects.
//! - `disk_jobs` and `consumers` are the host's two longer errands.
//! - `ring_writer` makes the small appends of all replicas durable with one sync.
//! - `questions`, `survey`, `ages`, `traces` and `latencies` serve administrators.
//! - `sweep` looks after retention, disk space and idle replicas.
//! - `scrub` looks for damage, and `rescue` helps a partition that has lost its in-sync copies.

mod ages;
mod consumers;
mod disk_jobs;
mod host;
mod keeper;
mod latencies;
mod peek;
mod questions;
mod rescue;
mod ring_writer;
mod roster;
mod scrub;
mod survey;
mod sweep;
mod traces;

use std::sync::Arc;

use foldhash::HashMap;
use nsq_cluster::PartitionId;
use parking_lot::RwLock;

pub use self::{
    consumers::{DeadBatch, Outlet},
    host::{Host, Reply},
    questions::answer,
    rescue::Census,
    roster::Roster,
    scrub::scrub,
    survey::survey,
    sweep::sweep,
};

/// The replicas that are open.
#[derive(Default)]
pub struct Replicas {
    open: RwLock<HashMap<PartitionId, Arc<Host>>>,
    ring: ring_writer::RingWriter,
    traces: traces::Traces,
    ages: ages::Ages,
    pub latencies: latencies::Latencies,
}

impl Replicas {
    pub fn get(&self, partition: PartitionId) -> Option<Arc<Host>> {
        self.open.read().get(&partition).cloned()
    }

    pub fn all(&self) -> Vec<Arc<Host>> {
        self.open.read().values().cloned().collect()
    }

    fn insert(&self, host: Arc<Host>) {
        self.open.write().insert(host.id, host);
    }

    fn remove(&self, partition: PartitionId) {
        self.open.write().remove(&partition);
    }
}
