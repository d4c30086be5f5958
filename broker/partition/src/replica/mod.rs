//! Replication: one leader, followers, and a compare-and-swap record that says who is in sync.
//!
//! Safety rests on three things. A batch commits only when every copy that the record names, or
//! may come to name, has stored it. Only a named copy takes over, with the next epoch. And a copy
//! stops acknowledging an epoch before it leads a later one. Timers only decide when to try.

mod admission;
mod election;
mod follower;
mod leader;
mod membership;
mod message;
mod peer;

use std::{sync::Arc, time::Duration};

pub(crate) use follower::Follower;
pub(crate) use leader::Leader;
pub use message::ReplicaMessage;
pub(crate) use message::{Body, Vote};
use nsq_cluster::{Assignment, BrokerId, Member, PartitionState, Revision, Topic, Versioned};
use nsq_log::{Epoch, Offset};

use crate::{Effect, Instant, Lane, Storage, journal::Journal, time::Alarm};

const SWAP_RETRY: Duration = Duration::from_millis(100);

/// What a replica has, whether it leads or follows.
#[derive(Debug)]
pub(crate) struct Replica<S, W> {
    pub me: BrokerId,
    pub journal: Journal<S>,
    pub topic: Arc<Topic>,
    pub assignment: Option<Assignment>,
    pub state: Option<Arc<Versioned<PartitionState>>>,
    /// Everything before this is known to be committed, and is in our log.
    pub commit: Offset,
    pub leaving: bool,
    /// Brokers that have said nothing since their stream closed.
    pub unreachable: Vec<BrokerId>,
    pub measures_latency: bool,
    /// With a backlog of this many bytes, the disks are too full to take a publish.
    pub disk_limit: Option<u64>,
    pub swaps: Swaps,
    pub effects: Vec<Effect<W>>,
}

/// At most one swap is under way.
#[derive(Debug, Default)]
pub(crate) struct Swaps {
    under_way: Option<Instant>,
    expected: Revision,
    retry_at: Instant,
    /// When the first of the swaps that have failed since the last answer began.
    failing_since: Option<Instant>,
}

impl Swaps {
    pub fn ended(&mut self, found: Option<Revision>, now: Instant) {
        // Won or lost, a swap leaves a later revision, unless the store has been rolled back.
        let answered = found.is_some_and(|revision| revision > self.expected);
        let began = self.under_way.take();
        self.failing_since = self.failing_since.or(began).filter(|_| !answered);
        if !answered {
            self.retry_at = now + SWAP_RETRY;
        }
    }

    /// A later revision settles every swap that was sent, however we came to hear of it.
    pub fn settle(&mut self, known: Revision) {
        self.failing_since.take_if(|_| known > self.expected);
    }

    fn is_free(&self, alarm: &mut Alarm) -> bool {
        self.under_way.is_none() && alarm.passed(self.retry_at)
    }

    fn unanswered_since(&self) -> Option<Instant> {
        self.failing_since.or(self.under_way)
    }
}

impl<S: Storage, W> Replica<S, W> {
    pub fn member(&self) -> Member {
        Member { broker: self.me.clone(), copy: self.journal.storage.copy() }
    }

    pub fn state(&self) -> Option<&PartitionState> {
        self.state.as_ref().map(|state| &state.value)
    }

    pub fn epoch(&self) -> Epoch {
        self.state().map_or(Epoch(0), |state| state.epoch)
    }

    fn wanted(&self) -> &[BrokerId] {
        self.assignment.as_ref().map_or(&[], |assignment| &assignment.replicas)
    }

    /// The other brokers that are wanted or in sync.
    pub fn others(&self) -> Vec<BrokerId> {
        let named =
            self.state().into_iter().flat_map(|state| &state.in_sync).map(|member| &member.broker);
        let mut others: Vec<_> =
            self.wanted().iter().chain(named).filter(|it| **it != self.me).cloned().collect();
        others.sort();
        others.dedup();
        others
    }

    pub fn send(&mut self, to: &BrokerId, epoch: Epoch, body: Body) {
        self.send_on(Lane::Live, to, epoch, body);
    }

    fn send_on(&mut self, lane: Lane, to: &BrokerId, epoch: Epoch, body: Body) {
        self.effects.push(Effect::Send {
            to: to.clone(),
            lane,
            message: ReplicaMessage { epoch, body: Some(body) },
        });
    }

    fn propose(&mut self, mut state: PartitionState, now: Instant) {
        state.counter = self.state().map_or(0, |state| state.counter) + 1;
        let expected = self.state.as_ref().map_or(Revision(0), |state| state.revision);
        (self.swaps.under_way, self.swaps.expected) = (Some(now), expected);
        self.effects.push(Effect::Swap { expected, state });
    }

    pub fn vote(&self, hears_leader: bool) -> Vote {
        Vote {
            hears_leader,
            copy: self.journal.storage.copy(),
            last_epoch: self.journal.ledger.last_epoch(),
            end: self.journal.end(),
            commit: self.commit,
            damaged: self.journal.storage.damaged_at().is_some(),
            commit_epoch: self.epoch_before(self.commit).unwrap_or_default(),
        }
    }

    /// The epoch of the batch that ends at `offset`, unless it has been trimmed.
    fn epoch_before(&self, offset: Offset) -> Option<Epoch> {
        let epochs = &self.journal.ledger.epochs;
        epochs.iter().rfind(|start| start.offset < offset).map(|start| start.epoch)
    }

    /// Whether the voter knows of something committed that is not in our log. A log that is long
    /// enough may still have something else in its place.
    pub fn lacks_commit_of(&self, vote: &Vote) -> bool {
        let differs = |ours| vote.commit_epoch != Epoch(0) && ours != vote.commit_epoch;
        vote.commit > self.journal.end() || self.epoch_before(vote.commit).is_some_and(differs)
    }
}
