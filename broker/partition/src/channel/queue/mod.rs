//! Which of a channel's messages are unread, in flight, ready again, deferred or dead, and what of
//! that the log has yet to be told.
//!
//! Bodies are never held here, only positions. A message that is taken and finished between two
//! progress records appears in neither.

mod discard;
mod oldest;
mod take;

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use nsq_cluster::ChannelId;
use nsq_log::{Batch, Kind, Offset, Position, Sequence, Timestamp};

use self::take::Place;
pub(super) use self::take::{NotInMemory, Taker};
use super::{ConsumerId, Horizon, rules::Line};
use crate::{
    Instant, Now, SequenceMap,
    journal::{ChannelLedger, Hole, Pending, Progress, Standing},
};

/// Bounds how often timeouts make us look through all messages in flight.
const TIMEOUT_GRAIN: Duration = Duration::from_millis(50);
/// No more is read while this many messages wait for a consumer with the right tag.
const MAX_PARKED: usize = 100_000;

#[derive(Clone, Copy, Debug, PartialEq)]
struct Ticket {
    batch: Offset,
    /// Deliveries that have failed.
    attempts: u32,
}

impl Ticket {
    fn pending(self, due: Option<Timestamp>) -> Pending {
        Pending { batch: self.batch, attempts: self.attempts, due }
    }
}

/// Who holds a message, and for how long.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Terms {
    pub consumer: ConsumerId,
    pub deadline: Instant,
    /// TOUCH cannot move the deadline past this.
    pub limit: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Lease {
    pub terms: Terms,
    ticket: Ticket,
    /// Whether the log lists it as pending, or will with the next record.
    listed: bool,
}

#[derive(Debug)]
pub(super) struct Queue {
    pub standing: Standing,
    /// Those ahead of the cursor.
    holes: VecDeque<Hole>,
    in_flight: SequenceMap<Lease>,
    ready: BTreeMap<(Line, Sequence), Ticket>,
    /// How many of `ready` are sorted into a line.
    parked: usize,
    deferred: BTreeMap<(Instant, Sequence), Ticket>,
    /// How many of `deferred` were requeued, and not published with a delay.
    retries: usize,
    /// Out of attempts, and not yet stored in the dead-letter topic.
    dead: BTreeMap<Sequence, Ticket>,
    max_attempts: Option<u32>,
    /// `None` for a finished message.
    changes: SequenceMap<Option<Pending>>,
    changed: bool,
    /// No lease ends before this.
    next_timeout: Instant,
    cursor_place: Place,
    ready_place: Place,
}

impl Queue {
    pub fn new(ledger: &ChannelLedger, holes: &[Hole], now: Now) -> Self {
        let mut queue = Self {
            standing: ledger.standing,
            holes: holes.iter().copied().collect(),
            in_flight: Default::default(),
            ready: BTreeMap::new(),
            parked: 0,
            deferred: BTreeMap::new(),
            retries: 0,
            dead: BTreeMap::new(),
            max_attempts: None,
            changes: SequenceMap::default(),
            changed: false,
            next_timeout: Instant::NEVER,
            cursor_place: Place::default(),
            ready_place: Place::default(),
        };
        ledger.pending.iter().for_each(|(at, pending)| queue.enqueue(at, pending, now));
        queue.pass_holes();
        queue
    }

    fn enqueue(&mut self, sequence: Sequence, Pending { batch, attempts, due }: Pending, now: Now) {
        let ticket = Ticket { batch, attempts };
        match due.filter(|&due| due > now.wall && !self.is_spent(ticket)) {
            Some(due) => {
                self.retries += usize::from(ticket.attempts > 0);
                self.deferred.insert((now.instant_of(due), sequence), ticket);
            }
            None => self.make_ready(sequence, ticket),
        }
    }

    fn is_spent(&self, ticket: Ticket) -> bool {
        self.max_attempts.is_some_and(|max| ticket.attempts >= max)
    }

    fn make_ready(&mut self, sequence: Sequence, ticket: Ticket) {
        match self.is_spent(ticket) {
            true => self.dead.insert(sequence, ticket),
            false => self.ready.insert((Line::Unsorted, sequence), ticket),
        };
    }

    pub fn set_max_attempts(&mut self, max: Option<u32>) {
        if std::mem::replace(&mut self.max_attempts, max) != max {
            self.sort_again();
        }
    }

    /// Takes every message out of its line.
    pub fn sort_again(&mut self) {
        let ready =
            std::mem::take(&mut self.ready).into_iter().map(|((_, at), ticket)| (at, ticket));
        ready
            .chain(std::mem::take(&mut self.dead))
            .for_each(|(at, ticket)| self.make_ready(at, ticket));
        self.parked = 0;
    }

    fn note(&mut self, sequence: Sequence, change: Option<Pending>) {
        self.changes.insert(sequence, change);
        self.changed = true;
    }

    /// Mirrors what the ledger does with a batch that the leader has just appended.
    pub fn appended(&mut self, batch: &Batch<'_>, now: Now) {
        if batch.header.kind == Kind::Moved {
            return self.relocate(batch);
        }
        let mut standing = self.standing;
        standing.admit(batch).for_each(|(at, pending)| self.enqueue(at, pending, now));
        self.standing = standing;
    }

    fn relocate(&mut self, batch: &Batch<'_>) {
        let mut moved: Vec<_> = batch.messages().map(|message| message.sequence).collect();
        moved.sort_unstable();
        let batch = batch.header.offset;
        for &sequence in &moved {
            if let Some(lease) = self.in_flight.get(sequence) {
                self.in_flight
                    .insert(sequence, Lease { ticket: Ticket { batch, ..lease.ticket }, ..lease });
            }
            if let Some(Some(pending)) = self.changes.get(sequence) {
                self.changes.insert(sequence, Some(Pending { batch, ..pending }));
            }
        }
        let ready = self.ready.iter_mut().map(|((_, at), ticket)| (at, ticket));
        let deferred = self.deferred.iter_mut().map(|((_, at), ticket)| (at, ticket));
        for (sequence, ticket) in ready.chain(deferred).chain(&mut self.dead) {
            if moved.binary_search(sequence).is_ok() {
                ticket.batch = batch;
            }
        }
    }

    /// Messages that could be delivered now if the log ended at `end`.
    pub fn depth(&self, end: Sequence) -> u64 {
        let holes: u64 =
            self.holes.iter().map(|it| it.to.sequence.min(end) - it.from.sequence).sum();
        let unread = (end - self.standing.cursor.sequence)
            .saturating_sub(self.standing.delays_ahead + holes);
        unread + (self.ready.len() + self.dead.len()) as u64
    }

    pub fn unfinished(&self, end: Sequence) -> u64 {
        self.depth(end) + (self.in_flight.len() + self.deferred.len()) as u64
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight.len()
    }

    pub fn deferred(&self) -> usize {
        self.deferred.len()
    }

    pub fn has_unread(&self, readable: Position) -> bool {
        self.standing.cursor.sequence < readable.sequence && self.parked < MAX_PARKED
    }

    /// Whether an unread message would overtake one that waits. One that was published with a
    /// delay has no place in the order.
    pub fn would_overtake(&self, horizon: Horizon) -> bool {
        self.parked + self.retries + self.dead.len() > 0
            || self
                .ready
                .first_key_value()
                .is_some_and(|((_, first), _)| *first < horizon.readable.sequence)
    }

    pub fn has_parked(&self) -> bool {
        self.parked > 0
    }

    pub fn has_dead(&self) -> bool {
        !self.dead.is_empty()
    }

    /// The oldest message in a line, unless it may not be read yet.
    pub fn first_in(&self, line: Line, horizon: Horizon) -> Option<Position> {
        let (&(found, sequence), ticket) = self.ready.range((line, Sequence(0))..).next()?;
        (found == line && sequence < horizon.readable.sequence && ticket.batch < horizon.committed)
            .then_some(Position { sequence, offset: ticket.batch })
    }

    fn put_back(&mut self, sequence: Sequence, pending: Pending, now: Now) {
        self.note(sequence, Some(pending));
        self.enqueue(sequence, pending, now);
    }

    /// Ends `consumer`'s lease on a message, if it has one.
    #[inline]
    pub fn recall(&mut self, sequence: Sequence, consumer: ConsumerId) -> Option<Lease> {
        let lease = self.in_flight.remove(sequence)?;
        if lease.terms.consumer != consumer {
            self.in_flight.insert(sequence, lease);
            return None;
        }
        Some(lease)
    }

    /// Ends all leases that `ended` picks, oldest message first.
    pub fn recall_all(
        &mut self,
        ended: impl Fn(Sequence, &Terms) -> bool,
    ) -> Vec<(Sequence, Lease)> {
        self.in_flight.extract(|at, lease| ended(at, &lease.terms))
    }

    #[inline]
    pub fn finish(&mut self, sequence: Sequence, lease: Lease) {
        if lease.listed {
            self.note(sequence, None);
        }
    }

    /// Finishes a message that an earlier leader delivered and that waits to be delivered again.
    pub fn finish_ready(&mut self, sequence: Sequence) -> bool {
        let was_ready = self.ready.remove(&(Line::Unsorted, sequence)).is_some();
        if was_ready {
            self.note(sequence, None);
        }
        was_ready
    }

    /// Finishes a dead letter that is stored elsewhere now.
    pub fn finish_dead(&mut self, sequence: Sequence) {
        if self.dead.remove(&sequence).is_some() {
            self.standing.dead_letters += 1;
            self.note(sequence, None);
        }
    }

    /// `attempted` is false if the message never had its chance with a consumer.
    pub fn requeue(
        &mut self,
        sequence: Sequence,
        lease: Lease,
        attempted: bool,
        delay: Duration,
        now: Now,
    ) {
        let ticket = Ticket {
            attempts: lease.ticket.attempts.saturating_add(attempted.into()),
            ..lease.ticket
        };
        self.put_back(
            sequence,
            ticket.pending((!delay.is_zero()).then(|| now.wall.after(delay))),
            now,
        );
    }

    pub fn extend(&mut self, sequence: Sequence, mut lease: Lease, deadline: Instant) {
        lease.terms.deadline = deadline.min(lease.terms.limit);
        self.in_flight.insert(sequence, lease);
    }

    pub fn next_deadline(&self) -> Instant {
        self.deferred
            .first_key_value()
            .map_or(Instant::NEVER, |((due, _), _)| *due)
            .min(self.next_timeout)
    }

    /// Makes ready what is due or has timed out, and returns the latter with their holders.
    pub fn run_timers(&mut self, now: Now) -> Vec<(ConsumerId, Sequence)> {
        while let Some(entry) =
            self.deferred.first_entry().filter(|entry| entry.key().0 <= now.instant)
        {
            let ((_, sequence), ticket) = entry.remove_entry();
            self.retries -= usize::from(ticket.attempts > 0);
            self.make_ready(sequence, ticket);
        }
        if now.instant < self.next_timeout {
            return Vec::new();
        }
        let expired = self.recall_all(|_, terms| terms.deadline <= now.instant);
        let earliest = self.in_flight.values().map(|lease| lease.terms.deadline).min();
        self.next_timeout =
            earliest.map_or(Instant::NEVER, |earliest| earliest.max(now.instant + TIMEOUT_GRAIN));
        self.standing.timeouts += expired.len() as u64;
        let requeue = |(sequence, lease): (Sequence, Lease)| {
            self.requeue(sequence, lease, true, Duration::ZERO, now);
            (lease.terms.consumer, sequence)
        };
        expired.into_iter().map(requeue).collect()
    }

    pub fn mark_changed(&mut self) {
        self.changed = true;
    }

    pub fn has_changed(&self) -> bool {
        self.changed
    }

    /// What changed since the last call.
    pub fn take_progress(&mut self, channel: ChannelId) -> Progress {
        self.changed = false;
        let (mut pending, mut finished) = (Vec::new(), Vec::new());
        self.in_flight.change(|lease, sequences| {
            if !std::mem::replace(&mut lease.listed, true) {
                pending.extend(sequences.map(|at| (at, lease.ticket.pending(None))));
            }
        });
        for (sequence, change) in std::mem::take(&mut self.changes).iter() {
            match change {
                Some(change) => pending.push((sequence, change)),
                None => finished.push(sequence.0),
            }
        }
        Progress {
            channel,
            standing: self.standing,
            pending: pending.into_iter().collect(),
            finished,
        }
    }
}
