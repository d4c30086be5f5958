//! The replica that leads: it appends, commits, and hands over when it should.

mod handover;
mod lag;

use std::{collections::VecDeque, time::Duration};

use nsq_cluster::{BrokerId, PartitionState};
use nsq_log::{Epoch, HEADER_BYTES, Header, Kind, Offset, Position, Run};

use super::{
    Body, Replica,
    admission::{Admission, without_repeats},
    membership::Membership,
};
use crate::{
    Command, Draft, Effect, Happening, Instant, Now, Refusal, Step, Storage,
    channel::{Channels, Horizon},
    journal::Stamp,
    retention::Mover,
    time::Alarm,
};

/// A leader that cannot commit for this long may have been replaced, so it stops delivering.
const UNCOMMITTED_LIMIT: Duration = Duration::from_secs(1);
const DISK_STALL: Duration = Duration::from_secs(5);

#[derive(Debug)]
struct Waiter<W> {
    first: Position,
    end: Offset,
    reply: W,
    traced: Vec<Happening>,
}

#[derive(Debug)]
pub(crate) struct Leader<W> {
    pub epoch: Epoch,
    pub channels: Channels,
    pub mover: Mover,
    admission: Admission,
    membership: Membership,
    /// The end of the log when this epoch began.
    inherited: Offset,
    /// The end of each write that is not committed yet, and when it was made.
    uncommitted: VecDeque<(Position, Instant)>,
    /// `None` until all that was inherited is committed.
    committed: Option<Position>,
    waiters: VecDeque<Waiter<W>>,
    /// Writes pause until this time at most, so that a handover leaves no publish in doubt.
    handover_ends: Option<Instant>,
    handover_retry: Instant,
    held: Vec<(Draft, W)>,
    /// What our own disk had stored when it was last seen to move, and since when it has not.
    disk: (Offset, Option<Instant>),
    withdrawn: bool,
}

impl<W> Leader<W> {
    pub fn new<S: Storage>(replica: &mut Replica<S, W>, now: Now) -> Self {
        let inherited = replica.journal.ledger.next;
        let channels = Channels::new(&replica.journal.ledger);
        replica.journal.storage.forget_damage();
        replica.journal.moved_until = Some(inherited.offset);
        replica.journal.prepare(Stamp { epoch: replica.epoch(), timestamp: now.wall });
        let mut leader = Self {
            epoch: replica.epoch(),
            channels,
            mover: Mover::default(),
            admission: Admission::default(),
            membership: Membership::default(),
            inherited: inherited.offset,
            uncommitted: [(inherited, now.instant)].into(),
            committed: None,
            waiters: VecDeque::new(),
            handover_ends: None,
            handover_retry: now.instant,
            held: Vec::new(),
            disk: (Offset(0), None),
            withdrawn: false,
        };
        leader.reconfigure(replica, now);
        leader
    }

    pub fn stamp(&self, now: Now) -> Stamp {
        Stamp { epoch: self.epoch, timestamp: now.wall }
    }

    /// The topic or the assignment has changed.
    pub fn reconfigure<S: Storage>(&mut self, replica: &mut Replica<S, W>, now: Now) {
        self.membership.follow(replica, now.instant);
        let log = (&mut replica.journal, self.stamp(now));
        self.channels.follow_topic(&replica.topic, log, now, &mut replica.effects);
    }

    /// The state has changed within this epoch.
    pub fn state_changed<S: Storage>(
        &mut self,
        replica: &Replica<S, W>,
        old: &PartitionState,
        now: Instant,
    ) {
        self.membership.revision_moved(old, replica.state().unwrap_or(old), now);
        self.membership.follow(replica, now);
    }

    pub fn step_down(self, effects: &mut Vec<Effect<W>>) {
        let unanswered = self
            .waiters
            .into_iter()
            .map(|waiter| waiter.reply)
            .chain(self.held.into_iter().map(|(_, it)| it));
        effects.extend(unanswered.map(|reply| Effect::Answered(reply, Err(Refusal::NotLeader))));
        self.channels.detach_all(effects);
    }

    pub fn claims_to_lead(&self) -> bool {
        !self.withdrawn
    }

    /// Whether another copy could take over.
    pub fn has_successor<S: Storage>(&self, replica: &Replica<S, W>, now: Instant) -> bool {
        replica
            .state()
            .is_some_and(|state| self.successor(replica, state, &mut Alarm::new(now)).is_some())
    }

    pub fn link_changed(&mut self, broker: &BrokerId, up: bool, now: Instant) {
        if let Some(peer) = self.membership.peer_mut(broker) {
            peer.link_changed(up, now);
        }
    }

    pub fn receive(&mut self, from: &BrokerId, epoch: Epoch, body: Body, now: Instant) {
        let Some(peer) = self.membership.peer_mut(from).filter(|_| epoch == self.epoch) else {
            return;
        };
        match body {
            Body::Ack(ack) => peer.acked(ack),
            Body::Poll(()) if !self.withdrawn => peer.probe(now),
            _ => {}
        }
    }

    pub fn publish<S: Storage>(
        &mut self,
        replica: &mut Replica<S, W>,
        draft: Draft,
        reply: W,
        now: Now,
    ) {
        if self.handover_ends.is_some() {
            return self.held.push((draft, reply));
        }
        // Another broker made the draft, and its count decides how much is allocated.
        if draft.count as usize > draft.payload.len() / 4 {
            return replica.effects.push(Effect::Answered(reply, Err(Refusal::NoSuchMessage)));
        }
        replica.journal.ledger.keys.expire(now.wall);
        let (repeated, draft) = without_repeats(draft, &replica.journal.ledger);
        if let Err(refusal) = self.admission.check(&draft, replica, &self.channels) {
            return replica.effects.push(Effect::Answered(reply, Err(refusal)));
        }

        let Position { sequence, offset } = replica.journal.ledger.next;
        let first = repeated.unwrap_or(Position { sequence, offset: offset + HEADER_BYTES as u64 });
        let mut traced = Vec::new();
        if draft.count > 0 {
            let Draft { count, has_delays, has_unique_keys, .. } = draft;
            let header = replica.journal.header(Kind::Messages, self.stamp(now));
            let batch = replica
                .journal
                .stage(Header { count, has_delays, has_unique_keys, ..header }, &draft.payload);
            self.channels.appended(&batch, now);
            if draft.has_trace_ids || replica.topic.traced {
                let messages = batch.messages().map(|it| (it.sequence, it.content.trace_id));
                traced.extend(messages.filter(|(_, id)| id.is_some() || replica.topic.traced).map(
                    |(sequence, trace_id)| Happening {
                        time: now.wall,
                        sequence,
                        trace_id,
                        step: Step::Published,
                        channel: None,
                        consumer: None,
                    },
                ));
                replica.effects.extend(traced.iter().cloned().map(Effect::Traced));
            }
        }
        // A repeat waits too, as what it repeats may not be committed yet.
        self.waiters.push_back(Waiter { first, end: replica.journal.end(), reply, traced });
    }

    pub fn command<S: Storage>(
        &mut self,
        replica: &mut Replica<S, W>,
        command: Command,
        reply: W,
        now: Now,
    ) {
        let stamp = self.stamp(now);
        let done = match self.handover_ends {
            Some(_) => Err(Refusal::NotLeader),
            None => self.channels.command(
                command,
                (&mut replica.journal, stamp),
                now,
                &mut replica.effects,
            ),
        };
        if let Err(refusal) = done {
            return replica.effects.push(Effect::Answered(reply, Err(refusal)));
        }
        self.channels.record((&mut replica.journal, stamp), true, &mut Alarm::new(now.instant));
        let first = replica.journal.ledger.next;
        self.waiters.push_back(Waiter { first, end: first.offset, reply, traced: Vec::new() });
    }

    fn is_stuck(&self, alarm: &mut Alarm) -> bool {
        self.uncommitted
            .front()
            .is_some_and(|&(_, written)| alarm.passed(written + UNCOMMITTED_LIMIT))
    }

    /// The end of what is committed. `None` while a later leader may know better.
    pub fn committed(&self, now: Instant) -> Option<Position> {
        self.committed
            .filter(|_| self.handover_ends.is_none() && !self.is_stuck(&mut Alarm::new(now)))
    }

    pub fn horizon<S: Storage>(&self, replica: &Replica<S, W>, now: Instant) -> Option<Horizon> {
        let committed = self.committed(now)?;
        let readable = committed.min(replica.journal.ledger.passed_on());
        Some(Horizon { committed: committed.offset, readable })
    }

    pub fn advance<S: Storage>(
        &mut self,
        replica: &mut Replica<S, W>,
        now: Now,
        alarm: &mut Alarm,
    ) {
        let stamp = self.stamp(now);
        self.channels.run_timers(replica.measures_latency, now, alarm, &mut replica.effects);
        let pausing = self.review_handover(replica, now, alarm);
        let dropped_up_to = self.committed;
        if let Some(horizon) = self.horizon(replica, now.instant) {
            self.channels.drop_surplus(
                replica.topic.config.max_backlog,
                horizon,
                (&mut replica.journal, stamp),
            );
        }
        if pausing || self.handover_ends.is_none() {
            self.channels.record((&mut replica.journal, stamp), pausing || replica.leaving, alarm);
        }
        if self.handover_ends.is_none()
            && let Some(moved) = self.mover.next_payload(&mut replica.journal.storage)
        {
            let header = replica.journal.header(Kind::Moved, stamp);
            self.channels.appended(&replica.journal.stage(header, &moved), now);
            replica.journal.moved_until = Some(replica.journal.end());
            alarm.after(Duration::from_millis(10));
        }
        let fresh = replica.journal.flush(stamp);
        if fresh.is_some() {
            self.uncommitted.push_back((replica.journal.ledger.next, now.instant));
        }

        let Some(state) = replica.state.clone() else { return };
        self.commit(replica, &state.value, now);
        if self.committed != dropped_up_to
            && self.channels.may_drop(replica.topic.config.max_backlog)
        {
            alarm.after(Duration::from_millis(1));
        }
        self.review_claim(replica, now.instant, alarm);
        self.membership.review_joining(replica, &state.value, now.instant, alarm);
        self.replicate(replica, &state.value, fresh.as_ref(), alarm);
        if replica.swaps.is_free(alarm) {
            let next = self.membership.next_state(replica, &state.value, self.inherited, alarm);
            if let Some(next) = next.or_else(|| self.handover(replica, &state.value, alarm)) {
                self.membership.propose(replica, next, now.instant);
            }
        }
        if let Some(horizon) = self.horizon(replica, now.instant) {
            self.channels.announce(horizon, alarm, &mut replica.effects);
        }
    }

    fn commit<S: Storage>(
        &mut self,
        replica: &mut Replica<S, W>,
        state: &PartitionState,
        now: Now,
    ) {
        let Some(stored) = self.membership.stored_by_all(state, replica.journal.storage.stored())
        else {
            return;
        };
        replica.commit = replica.commit.max(stored);
        replica.journal.moved_until.take_if(|end| *end <= stored);
        while let Some((position, _)) =
            self.uncommitted.pop_front_if(|(position, _)| position.offset <= stored)
        {
            self.committed = Some(position);
        }
        while let Some(waiter) = self.waiters.pop_front_if(|waiter| waiter.end <= stored) {
            let committed =
                |it| Effect::Traced(Happening { time: now.wall, step: Step::Committed, ..it });
            replica.effects.extend(waiter.traced.into_iter().map(committed));
            replica.effects.push(Effect::Answered(waiter.reply, Ok(waiter.first)));
        }
    }

    fn replicate<S: Storage>(
        &mut self,
        replica: &mut Replica<S, W>,
        state: &PartitionState,
        fresh: Option<&Run>,
        alarm: &mut Alarm,
    ) {
        for index in 0..self.membership.peers.len() {
            let awaited = self.membership.awaits(state, &self.membership.peers[index].broker);
            self.membership.peers[index].pump(
                replica,
                (self.epoch, self.withdrawn),
                (fresh, awaited),
                alarm,
            );
        }
    }

    /// Asks to be replaced while our disk stalls, or while we can neither commit nor change the set.
    fn review_claim<S: Storage>(
        &mut self,
        replica: &Replica<S, W>,
        now: Instant,
        alarm: &mut Alarm,
    ) {
        let stored = replica.journal.storage.stored();
        if stored != self.disk.0 {
            self.disk = (stored, None);
        }
        let stalled = stored < replica.journal.end() && alarm.lapsed(&mut self.disk.1, DISK_STALL);
        let cut_off = replica
            .swaps
            .unanswered_since()
            .is_some_and(|since| alarm.passed(since + UNCOMMITTED_LIMIT));
        let withdrawn = stalled || (cut_off && self.is_stuck(alarm));
        if std::mem::replace(&mut self.withdrawn, withdrawn) != withdrawn {
            self.membership.peers.iter_mut().for_each(|peer| peer.probe(now));
        }
    }
}
