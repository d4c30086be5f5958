//! The planner's working copy of the assignments.

use super::{
    Conditions, Move,
    fleet::{Fleet, Node},
    tally::{Seat, Tally},
};
use crate::{Assignment, PartitionId, PartitionView, Topic, View};

static UNASSIGNED: PartitionView = PartitionView { assignment: None, state: None };

/// Why a partition's replicas change, the most pressing reason first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reason {
    /// It has too few or too many, or one is not coming back.
    Repair,
    Drain,
    Balance,
}

pub(super) struct Partition<'a> {
    pub id: PartitionId,
    pub seat: Seat,
    pub stored: &'a PartitionView,
    pub replication_factor: usize,
    pub in_sync: Vec<Node>,
    /// The brokers on which its topic is tombstoned.
    pub shunned: Vec<Node>,
    pub old_replicas: Vec<Node>,
    pub old_leader: Option<Node>,
    pub replicas: Vec<Node>,
    pub leader: Option<Node>,
    pub reason: Reason,
}

impl Partition<'_> {
    /// Whether a new replica would have anything to copy.
    pub fn has_data(&self) -> bool {
        self.stored.actual().is_some_and(|state| state.is_established())
    }

    pub fn replicas_change(&self) -> bool {
        self.replicas.len() != self.old_replicas.len()
            || self.replicas.iter().any(|node| !self.old_replicas.contains(node))
    }

    /// Every copy of its data is out of reach, so no new replica could be filled.
    pub fn is_stranded(&self, fleet: &Fleet) -> bool {
        self.has_data() && !self.in_sync.iter().any(|&node| fleet[node].is_live())
    }
}

pub(super) struct Layout<'a> {
    pub fleet: Fleet<'a>,
    /// Those that may change. The rest only count in the tallies.
    pub partitions: Vec<Partition<'a>>,
    pub replicas: Tally,
    pub leaders: Tally,
}

impl<'a> Layout<'a> {
    pub fn new(
        view: &'a View,
        conditions: &Conditions,
        topics: impl Iterator<Item = &'a Topic>,
        may_change: impl Fn(PartitionId, &PartitionView) -> bool,
    ) -> Self {
        let topics: Vec<_> = topics.collect();
        let fleet = Fleet::new(view, conditions, &topics);
        let tally = || Tally::new(fleet.len(), topics.len());
        let mut layout =
            Self { replicas: tally(), leaders: tally(), partitions: Vec::new(), fleet };
        for (number, topic) in topics.into_iter().enumerate() {
            let stored = view.stored(topic);
            for index in 0..topic.config.partitions {
                let id = PartitionId { topic: topic.id, index };
                let stored = stored.and_then(|stored| stored.partitions.get(index as usize));
                let stored = stored.unwrap_or(&UNASSIGNED);
                if may_change(id, stored) {
                    layout.add(id, number, topic, stored);
                } else {
                    layout.count_fixed(number, stored);
                }
            }
        }
        layout
    }

    fn count_fixed(&mut self, topic: usize, stored: &PartitionView) {
        for node in stored.replicas().iter().filter_map(|id| self.fleet.node(id)) {
            self.replicas.add_fixed(topic, node);
        }
        if let Some(node) = stored.wanted().and_then(|wanted| self.fleet.node(&wanted.leader)) {
            self.leaders.add_fixed(topic, node);
        }
    }

    fn add(&mut self, id: PartitionId, number: usize, topic: &Topic, stored: &'a PartitionView) {
        let seat = Seat { partition: self.partitions.len(), topic: number };
        let in_sync: Vec<_> = stored.in_sync().filter_map(|id| self.fleet.node(id)).collect();
        let old_replicas: Vec<_> = match stored.wanted() {
            Some(wanted) => wanted.replicas.iter().filter_map(|id| self.fleet.node(id)).collect(),
            // An assignment that went missing starts again from where the data is.
            None => in_sync.clone(),
        };
        let old_leader = stored.wanted().and_then(|wanted| self.fleet.node(&wanted.leader));
        old_replicas.iter().for_each(|&node| self.replicas.add(seat, node));
        old_leader.into_iter().for_each(|node| self.leaders.add(seat, node));
        self.partitions.push(Partition {
            id,
            seat,
            stored,
            replication_factor: topic.config.replication_factor as usize,
            in_sync,
            shunned: topic.listing.tombstones.keys().filter_map(|id| self.fleet.node(id)).collect(),
            replicas: old_replicas.clone(),
            leader: old_leader,
            old_replicas,
            old_leader,
            reason: Reason::Balance,
        });
    }

    pub fn add_replica(&mut self, partition: usize, node: Node) {
        let partition = &mut self.partitions[partition];
        partition.replicas.push(node);
        self.replicas.add(partition.seat, node);
    }

    pub fn remove_replica(&mut self, partition: usize, node: Node) {
        let partition = &mut self.partitions[partition];
        partition.replicas.retain(|&other| other != node);
        self.replicas.remove(partition.seat, node);
    }

    pub fn set_leader(&mut self, partition: usize, leader: Option<Node>) {
        let partition = &mut self.partitions[partition];
        if let Some(old) = std::mem::replace(&mut partition.leader, leader) {
            self.leaders.remove(partition.seat, old);
        }
        if let Some(new) = leader {
            self.leaders.add(partition.seat, new);
        }
    }

    pub fn into_moves(self) -> Vec<Move> {
        let id = |node: Node| self.fleet[node].id.clone();
        let changed = self.partitions.iter().filter(|partition| {
            partition.replicas_change() || partition.leader != partition.old_leader
        });
        let moves = changed.filter_map(|partition| {
            let leader = id(partition.leader?);
            let replicas = partition.replicas.iter().copied().map(id).collect();
            let stored = partition.stored.assignment.as_ref();
            Some(Move {
                partition: partition.id,
                expected: stored.map(|stored| stored.revision).unwrap_or_default(),
                assignment: Assignment { replicas, leader },
            })
        });
        moves.collect()
    }
}
