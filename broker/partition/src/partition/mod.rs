//! One broker's replica of one partition.

mod arrears;
mod clients;
pub(crate) mod outline;

use std::sync::Arc;

use nsq_cluster::{Assignment, BrokerId, CopyId, PartitionState, Revision, Topic, Versioned};
use nsq_log::{Epoch, Offset, Sequence};
use serde::{Deserialize, Serialize};

use crate::{
    ChannelStats, ConsumerEvent, Effect, Instant, Now, Pressure, Refusal, ReplicaMessage, Storage,
    journal::Journal,
    replica::{Body, Follower, Leader, Replica, Swaps, Vote},
    retention,
    time::Alarm,
};

/// What the metadata store says about a partition.
#[derive(Clone, Debug)]
pub struct Metadata {
    pub topic: Arc<Topic>,
    pub assignment: Option<Assignment>,
    pub state: Option<Versioned<PartitionState>>,
}

impl Metadata {
    /// Whether `broker` is wanted or in sync.
    pub fn involves(&self, broker: &BrokerId) -> bool {
        self.assignment.as_ref().is_some_and(|wanted| wanted.replicas.contains(broker))
            || self.state.as_ref().is_some_and(|state| state.value.member(broker).is_some())
    }
}

/// A leader's figures.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stats {
    pub messages: u64,
    pub body_bytes: u64,
    /// Messages held for the first channel, or while the topic is paused.
    pub backlog: u64,
    /// What is left of the log.
    pub start: Offset,
    pub end: Offset,
    pub channels: Vec<ChannelStats>,
}

/// What a copy has, for choosing among copies when the metadata is rebuilt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holdings {
    pub copy: CopyId,
    pub last_epoch: Epoch,
    pub end: Offset,
    /// As far as this life of the replica has learnt.
    pub commit: Offset,
    pub damaged: bool,
}

#[derive(Debug)]
enum Role<W> {
    Follower(Box<Follower>),
    Leader(Box<Leader<W>>),
}

/// Give it inputs, call [`Partition::advance`], then carry out [`Partition::effects`] in order.
#[derive(Debug)]
pub struct Partition<S, W> {
    replica: Replica<S, W>,
    role: Role<W>,
    /// An earlier life of this copy may have written in this epoch, so only later ones are led.
    opened_in: Epoch,
}

impl<S: Storage, W> Partition<S, W> {
    /// `metadata.state` must be at least as new as any that an earlier life of this copy saw.
    pub fn open(
        me: BrokerId,
        storage: S,
        segment_bytes: u64,
        metadata: Metadata,
        now: Now,
    ) -> Self {
        let mut replica = Replica {
            me,
            journal: Journal::open(
                storage,
                segment_bytes,
                metadata.topic.config.deduplication_window,
            ),
            topic: metadata.topic,
            assignment: metadata.assignment,
            state: metadata.state.map(Arc::new),
            commit: Offset(0),
            leaving: false,
            unreachable: Vec::new(),
            measures_latency: false,
            disk_limit: None,
            swaps: Swaps::default(),
            effects: Vec::new(),
        };
        // The first leader may have polled us before we were open, and would wait out its poll.
        let first = replica.assignment.as_ref().map(|wanted| wanted.leader.clone());
        if let Some(first) = first.filter(|it| replica.state.is_none() && *it != replica.me) {
            replica.send(&first, Epoch(0), Body::Vote(replica.vote(false)));
        }
        let role = Role::Follower(Box::new(Follower::new(&replica, now.instant)));
        Self { opened_in: replica.epoch(), replica, role }
    }

    pub fn storage(&mut self) -> &mut S {
        &mut self.replica.journal.storage
    }

    pub fn effects(&mut self) -> &mut Vec<Effect<W>> {
        &mut self.replica.effects
    }

    /// The newest state known, which may be ahead of the store's watch.
    pub fn state(&self) -> Option<&Versioned<PartitionState>> {
        self.replica.state.as_deref()
    }

    pub fn is_leader(&self) -> bool {
        matches!(self.role, Role::Leader(_))
    }

    /// Whether the log is newer than the store's record of it, which has been lost or rolled back.
    /// Such a replica does nothing, so that nothing is erased.
    pub fn is_halted(&self) -> bool {
        self.replica.journal.ledger.last_epoch() > self.replica.epoch()
    }

    pub fn holdings(&self) -> Holdings {
        let Vote { copy, last_epoch, end, commit, damaged, .. } = self.replica.vote(false);
        Holdings { copy, last_epoch, end, commit, damaged }
    }

    /// Whether the partition has moved to other brokers, all of which hold everything.
    pub fn is_superseded(&self) -> bool {
        let Replica { me, assignment, .. } = &self.replica;
        let (Some(state), Some(wanted)) = (self.replica.state(), assignment) else { return false };
        state.covers(wanted) && state.member(me).is_none() && !self.is_halted()
    }

    /// About how much of the log some channel has yet to finish.
    pub fn backlog_bytes(&self) -> u64 {
        self.replica.journal.ledger.backlog_bytes()
    }

    /// Refuses publishes while the backlog has this many bytes.
    pub fn set_disk_limit(&mut self, limit: Option<u64>) {
        self.replica.disk_limit = limit;
    }

    pub fn stats(&self) -> Option<Stats> {
        let (Role::Leader(leader), ledger) = (&self.role, &self.replica.journal.ledger) else {
            return None;
        };
        let next = ledger.next.sequence;
        Some(Stats {
            messages: next - Sequence(1),
            body_bytes: ledger.body_bytes,
            backlog: next
                - if ledger.channels.is_empty() { ledger.backlog } else { ledger.passed_on() }
                    .sequence,
            start: ledger.start,
            end: ledger.next.offset,
            channels: leader.channels.stats(ledger),
        })
    }

    pub fn configure(&mut self, metadata: Metadata, now: Now) {
        let first_assignment =
            self.replica.state.is_none() && self.replica.assignment != metadata.assignment;
        (self.replica.topic, self.replica.assignment) = (metadata.topic, metadata.assignment);
        self.replica.journal.ledger.keys.window = self.replica.topic.config.deduplication_window;
        self.learn(metadata.state, now);
        match &mut self.role {
            Role::Leader(leader) => leader.reconfigure(&mut self.replica, now),
            Role::Follower(follower) if first_assignment => {
                follower.start_over(&mut self.replica, now.instant)
            }
            Role::Follower(_) => {}
        }
    }

    /// The outcome of [`Effect::Swap`]: the state as the store now has it, or `None` for no answer.
    pub fn swapped(&mut self, state: Option<Versioned<PartitionState>>, now: Now) {
        self.replica.swaps.ended(state.as_ref().map(|state| state.revision), now.instant);
        self.learn(state, now);
    }

    fn learn(&mut self, state: Option<Versioned<PartitionState>>, now: Now) {
        let known = self.state().map_or(Revision(0), |state| state.revision);
        self.replica.swaps.settle(state.as_ref().map_or(known, |it| it.revision.max(known)));
        let Some(new) = state
            .filter(|state| state.revision > known && state.value.epoch >= self.replica.epoch())
        else {
            return;
        };
        let new = Arc::new(new);
        let old = self.replica.state.replace(new.clone());
        let new = &new.value;
        if let Some(old) = old.filter(|old| old.value.epoch == new.epoch) {
            if let Role::Leader(leader) = &mut self.role {
                leader.state_changed(&self.replica, &old.value, now.instant);
            }
            return;
        }

        let fresh = new.epoch > self.opened_in.max(self.replica.journal.ledger.last_epoch());
        let leads = fresh && new.leader == self.replica.member();
        if let (Role::Follower(follower), false) = (&mut self.role, leads) {
            return follower.start_over(&mut self.replica, now.instant);
        }
        self.step_down(now);
        if leads {
            self.role = Role::Leader(Box::new(Leader::new(&mut self.replica, now)));
        }
    }

    fn step_down(&mut self, now: Now) {
        let follower = Role::Follower(Box::new(Follower::new(&self.replica, now.instant)));
        if let Role::Leader(leader) = std::mem::replace(&mut self.role, follower) {
            // What is staged is in the ledger already, so the log must have it too.
            self.replica.journal.flush(leader.stamp(now));
            leader.step_down(&mut self.replica.effects);
        }
    }

    /// Ends this life of the replica, and returns the last effects. They depend on nothing stored.
    pub fn close(mut self) -> (S, Vec<Effect<W>>) {
        let mut effects = Vec::new();
        for effect in std::mem::take(&mut self.replica.effects) {
            match effect {
                Effect::Answered(reply, _) => {
                    effects.push(Effect::Answered(reply, Err(Refusal::NotLeader)))
                }
                Effect::Consumer(_, ConsumerEvent::Detached | ConsumerEvent::Dismissed) => {
                    effects.push(effect)
                }
                _ => {}
            }
        }
        if let Role::Leader(leader) = self.role {
            // A poll from their leader tells the followers that it leads no more.
            for other in self.replica.others() {
                self.replica.send(&other, leader.epoch, Body::Poll(()));
            }
            leader.step_down(&mut effects);
        }
        effects.append(&mut self.replica.effects);
        (self.replica.journal.storage, effects)
    }

    /// Begins to shut down: hands over leadership, and asks to be dropped from the in-sync set.
    pub fn leave(&mut self) {
        self.replica.leaving = true;
    }

    /// Whether stopping now would cost the other brokers no election.
    pub fn has_left(&self, now: Now) -> bool {
        match &self.role {
            Role::Leader(leader) => !leader.has_successor(&self.replica, now.instant),
            Role::Follower(_) => true,
        }
    }

    pub fn receive(
        &mut self,
        from: &BrokerId,
        ReplicaMessage { epoch, body }: ReplicaMessage,
        now: Now,
    ) {
        let Some(body) = body else { return };
        self.replica.unreachable.retain(|broker| broker != from);
        if let Body::Vote(vote) = &body
            && self.is_leader()
            && self.replica.lacks_commit_of(vote)
        {
            tracing::error!(topic = %self.replica.topic.name, %from, "stepping down: another replica has committed messages that this one lacks");
            self.step_down(now);
        }
        let is_poll = matches!(body, Body::Poll(()));
        let halted = self.is_halted();
        let hears_leader = match &mut self.role {
            Role::Leader(leader) => {
                leader.receive(from, epoch, body, now.instant);
                leader.claims_to_lead()
            }
            Role::Follower(_) if halted => false,
            Role::Follower(follower) => {
                follower.receive(&mut self.replica, from, epoch, body, now.instant);
                follower.hears_leader()
            }
        };
        if is_poll {
            let vote = self.replica.vote(hears_leader && epoch == self.replica.epoch());
            self.replica.send(from, epoch, Body::Vote(vote));
        }
    }

    /// The stream to another broker has opened or closed.
    pub fn link_changed(&mut self, peer: &BrokerId, up: bool, now: Now) {
        self.replica.unreachable.retain(|broker| broker != peer);
        self.replica.unreachable.extend((!up).then(|| peer.clone()));
        match &mut self.role {
            Role::Leader(leader) => leader.link_changed(peer, up, now.instant),
            Role::Follower(follower) => follower.link_changed(&self.replica, peer, up, now.instant),
        }
    }

    /// The storage has brought something into memory.
    pub fn loaded(&mut self) {
        if let Role::Leader(leader) = &mut self.role {
            leader.channels.retry_reads();
        }
    }

    /// Takes one step towards letting go of consumed messages that have had their time.
    pub fn tidy(&mut self, pressure: Pressure, now: Now) {
        self.replica.journal.ledger.keys.expire(now.wall);
        if let Role::Leader(leader) = &mut self.role {
            let (retention, stamp) = (self.replica.topic.config.retention, leader.stamp(now));
            retention::tidy(
                &mut self.replica.journal,
                &mut leader.mover,
                retention,
                pressure,
                (stamp, self.replica.commit),
            );
        }
    }

    /// Acts on all inputs so far, with one write. Returns when to call it again if no input comes.
    pub fn advance(&mut self, now: Now) -> Instant {
        let mut alarm = Alarm::new(now.instant);
        let halted = self.is_halted();
        match &mut self.role {
            Role::Leader(leader) => leader.advance(&mut self.replica, now, &mut alarm),
            Role::Follower(_) if halted => {}
            Role::Follower(follower) => {
                follower.advance(&mut self.replica, now.instant, &mut alarm)
            }
        }
        // A copy that is still catching up has yet to hear why the leader's log starts late.
        let Replica { journal, state, me, commit, .. } = &mut self.replica;
        let named = || state.as_ref().and_then(|state| state.value.member(me)).map(|it| it.copy);
        if journal.lacks_head() && named() == Some(journal.storage.copy()) {
            journal.storage.report_missing_head(Some(journal.ledger.start));
        }
        if journal.ledger.start > journal.start() && journal.ledger.trim_permit <= *commit {
            journal.storage.trim(journal.ledger.start, journal.ledger.trim_permit);
        }
        alarm.next
    }
}
