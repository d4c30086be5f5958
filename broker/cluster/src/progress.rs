//! How far a cluster is from where it should be.

use std::collections::BTreeMap;

use crate::{
    Assignment, BrokerId, PartitionId, PartitionView, View,
    planner::{self, Conditions, Pace},
};

/// Counts of partitions. The maps have no entry for a broker whose count is zero.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    /// Their state differs from their assignment.
    pub moving: usize,
    /// The planner wants their assignment changed, at once or when a broker has proved healthy.
    pub planned: usize,
    /// They take no writes: they lack a live leader, or enough live copies in sync.
    pub unavailable: usize,
    /// They have fewer live copies in sync than their replication factor.
    pub under_replicated: usize,
    /// Two of their replicas are assigned to one host.
    pub sharing_host: usize,
    /// Those whose assignment or state names the broker.
    pub replicas: BTreeMap<BrokerId, usize>,
    /// Those that the broker leads now.
    pub leaders: BTreeMap<BrokerId, usize>,
}

impl Progress {
    /// Every partition is serving from where it should be.
    pub fn is_balanced(&self) -> bool {
        self.moving == 0 && self.planned == 0 && self.unavailable == 0
    }

    fn count(&mut self, view: &View, partition: &PartitionView, replication_factor: u32) {
        let live_copies = view.live_copies(partition);
        self.moving += usize::from(is_moving(partition));
        self.unavailable += usize::from(!view.takes_writes(partition));
        self.under_replicated += usize::from(live_copies < replication_factor);
        self.sharing_host += usize::from(shares_host(view, partition.replicas()));
        for broker in partition.holders() {
            *self.replicas.entry(broker.clone()).or_default() += 1;
        }
        if let Some(state) = partition.actual() {
            *self.leaders.entry(state.leader.broker.clone()).or_default() += 1;
        }
    }
}

/// The assignments that the planner would change, if it could make every move at once.
pub fn planned_assignments(view: &View) -> Vec<(PartitionId, Assignment)> {
    let moves = planner::plan(view, &Conditions::default(), Pace::AllAtOnce);
    moves.into_iter().map(|step| (step.partition, step.assignment)).collect()
}

pub fn progress(view: &View) -> Progress {
    let planned = planned_assignments(view).len();
    let mut progress = Progress { planned, ..Progress::default() };
    for topic in view.topics.values() {
        for partition in &topic.partitions {
            progress.count(view, partition, topic.topic.config.replication_factor);
        }
    }
    progress
}

/// Whether the partition's state differs from its assignment.
pub fn is_moving(partition: &PartitionView) -> bool {
    match (partition.wanted(), partition.actual()) {
        (Some(wanted), Some(state)) => {
            !state.covers(wanted)
                || state.in_sync.len() != wanted.replicas.len()
                || state.leader.broker != wanted.leader
        }
        (wanted, state) => wanted.is_some() || state.is_some(),
    }
}

fn shares_host(view: &View, replicas: &[BrokerId]) -> bool {
    let hosts: Vec<_> = replicas.iter().filter_map(|id| view.brokers.get(id)?.host()).collect();
    hosts.iter().enumerate().any(|(index, host)| hosts[..index].contains(host))
}
