//! Which of a channel's messages are unread, in flight, ready again or deferred, and what of that
//! the log has yet to be told.
//!
//! Bodies are never held here, only positions. A message that is taken and finished between two
//! progress records appears in neither.

use std::{collections::BTreeMap, time::Duration};

use foldhash::fast::FixedState;
use nsq_cluster::ChannelId;
use nsq_log::{Batch, Bookmark, Kind, Message, Offset, Position, Sequence, Timestamp};

use super::{Budget, ConsumerId};
use crate::{
    Access, Instant, Now, Storage,
    journal::{ChannelLedger, Pending, Progress, Standing},
};

/// Bounds how often timeouts make us look through all messages in flight.
const TIMEOUT_GRAIN: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug)]
struct Ticket {
    batch: Offset,
    /// Deliveries that have failed.
    attempts: u32,
}

impl Ticket {
    fn pending(self, sequence: Sequence, due: Option<Timestamp>) -> Pending {
        Pending {
            position: Position { sequence, offset: self.batch },
            attempts: self.attempts,
            due,
        }
    }
}

/// Who holds a message, and for how long.
#[derive(Clone, Copy, Debug)]
pub(super) struct Terms {
    pub consumer: ConsumerId,
    pub deadline: Instant,
    /// TOUCH cannot move the deadline past this.
    pub limit: Instant,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Lease {
    pub terms: Terms,
    ticket: Ticket,
    /// Whether the log lists it as pending, or will with the next record.
    listed: bool,
}

/// Fetching has to wait for the disk.
pub(super) struct NotInMemory;

/// Where the last walk through a batch stopped, so that small pulls from a large batch stay cheap.
#[derive(Clone, Copy, Debug, Default)]
struct Place {
    batch: Offset,
    before: Sequence,
    bookmark: Bookmark,
}

impl Place {
    fn bookmark_for(self, wanted: Position) -> Bookmark {
        match self.batch == wanted.offset && self.before <= wanted.sequence {
            true => self.bookmark,
            false => Bookmark::default(),
        }
    }
}

#[derive(Debug)]
pub(super) struct Queue {
    pub standing: Standing,
    in_flight: std::collections::HashMap<Sequence, Lease, FixedState>,
    ready: BTreeMap<Sequence, Ticket>,
    deferred: BTreeMap<(Instant, Sequence), Ticket>,
    /// `None` for a finished message.
    changes: BTreeMap<Sequence, Option<Pending>>,
    changed: bool,
    /// No lease ends before this.
    next_timeout: Instant,
    cursor_place: Place,
    ready_place: Place,
}

impl Queue {
    pub fn new(ledger: &ChannelLedger, now: Now) -> Self {
        let mut queue = Self {
            standing: ledger.standing,
            in_flight: Default::default(),
            ready: BTreeMap::new(),
            deferred: BTreeMap::new(),
            changes: BTreeMap::new(),
            changed: false,
            next_timeout: Instant::NEVER,
            cursor_place: Place::default(),
            ready_place: Place::default(),
        };
        ledger.pending.values().for_each(|&pending| queue.enqueue(pending, now));
        queue
    }

    fn enqueue(&mut self, Pending { position, attempts, due }: Pending, now: Now) {
        let ticket = Ticket { batch: position.offset, attempts };
        match due.filter(|&due| due > now.wall) {
            Some(due) => self.deferred.insert((now.instant_of(due), position.sequence), ticket),
            None => self.ready.insert(position.sequence, ticket),
        };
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
        standing.admit(batch).for_each(|pending| self.enqueue(pending, now));
        self.standing = standing;
    }

    fn relocate(&mut self, batch: &Batch<'_>) {
        let mut moved: Vec<_> = batch.messages().map(|message| message.sequence).collect();
        moved.sort_unstable();
        let leased =
            self.in_flight.iter_mut().map(|(sequence, lease)| (sequence, &mut lease.ticket.batch));
        let ready = self.ready.iter_mut().map(|(sequence, ticket)| (sequence, &mut ticket.batch));
        let deferred =
            self.deferred.iter_mut().map(|((_, sequence), ticket)| (sequence, &mut ticket.batch));
        let changed = self
            .changes
            .iter_mut()
            .filter_map(|(at, change)| Some((at, &mut change.as_mut()?.position.offset)));
        for (sequence, offset) in leased.chain(ready).chain(deferred).chain(changed) {
            if moved.binary_search(sequence).is_ok() {
                *offset = batch.header.offset;
            }
        }
    }

    /// Messages that could be delivered now if the log ended at `end`.
    pub fn depth(&self, end: Sequence) -> u64 {
        (end - self.standing.cursor.sequence).saturating_sub(self.standing.delays_ahead)
            + self.ready.len() as u64
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight.len()
    }

    pub fn deferred(&self) -> usize {
        self.deferred.len()
    }

    pub fn has_unread(&self, committed: Position) -> bool {
        self.standing.cursor.sequence < committed.sequence
    }

    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    /// The oldest message that is ready again, unless its batch is not committed yet.
    pub fn next_ready(&self, committed: Position) -> Option<Position> {
        let (&sequence, ticket) = self.ready.first_key_value()?;
        (ticket.batch < committed.offset).then_some(Position { sequence, offset: ticket.batch })
    }

    #[inline]
    fn lend(
        &mut self,
        message: &Message<'_>,
        lease: Lease,
        budget: &mut Budget,
        sink: &mut impl FnMut(&Message<'_>, u32),
    ) {
        self.in_flight.insert(message.sequence, lease);
        self.next_timeout = self.next_timeout.min(lease.terms.deadline);
        budget.spend(message);
        sink(message, lease.ticket.attempts.saturating_add(1));
    }

    /// Delivers messages that were requeued or have fallen due.
    pub fn take_ready(
        &mut self,
        (storage, committed): (&mut impl Storage, Position),
        terms: Terms,
        budget: &mut Budget,
        sink: &mut impl FnMut(&Message<'_>, u32),
    ) -> Result<(), NotInMemory> {
        while let Some(wanted) = self.next_ready(committed).filter(|_| budget.has_room()) {
            // Only an ephemeral channel can be left behind by trimming.
            let trimmed =
                storage.segments().first().is_some_and(|first| wanted.offset < first.start);
            let run = match trimmed {
                true => Default::default(),
                false => storage.fetch(wanted.offset, Access::Random).ok_or(NotInMemory)?,
            };
            let (_, ticket) = self.ready.pop_first().expect("it was just seen");
            let found = run.batches().next().and_then(|batch| {
                let mut messages = batch.messages().resume(self.ready_place.bookmark_for(wanted));
                let message = messages.find(|message| message.sequence == wanted.sequence)?;
                self.ready_place = Place {
                    batch: wanted.offset,
                    before: wanted.sequence + 1,
                    bookmark: messages.bookmark(),
                };
                Some(message)
            });
            match found {
                Some(message) => {
                    self.lend(&message, Lease { terms, ticket, listed: true }, budget, sink)
                }
                // It lay in a gap, which recovery has reported.
                None => self.note(wanted.sequence, None),
            }
        }
        Ok(())
    }

    /// Delivers messages for the first time.
    pub fn take_unread(
        &mut self,
        (storage, committed): (&mut impl Storage, Position),
        terms: Terms,
        budget: &mut Budget,
        now: Now,
        sink: &mut impl FnMut(&Message<'_>, u32),
    ) -> Result<(), NotInMemory> {
        while self.has_unread(committed) && budget.has_room() {
            let start = storage.segments().first().map_or(Offset(0), |first| first.start);
            let offset = self.standing.cursor.offset.max(start);
            if offset >= committed.offset {
                self.standing.cursor = committed;
                break;
            }
            let run = storage.fetch(offset, Access::Sequential).ok_or(NotInMemory)?;
            self.changed = true;
            for batch in run.batches().take_while(|batch| batch.end() <= committed.offset) {
                if !self.take_from(&batch, terms, budget, now, sink) {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Returns whether the cursor has left the batch behind.
    #[inline]
    fn take_from(
        &mut self,
        batch: &Batch<'_>,
        terms: Terms,
        budget: &mut Budget,
        now: Now,
        sink: &mut impl FnMut(&Message<'_>, u32),
    ) -> bool {
        let header = &batch.header;
        let mut next = self.standing.cursor.sequence.max(header.first_sequence);
        let at = Position { sequence: next, offset: header.offset };
        let mut messages = batch.messages().resume(self.cursor_place.bookmark_for(at));
        let ticket = Ticket { batch: header.offset, attempts: 0 };
        while next < header.next_sequence() {
            if !budget.has_room() {
                self.cursor_place =
                    Place { batch: header.offset, before: next, bookmark: messages.bookmark() };
                self.standing.cursor = Position { sequence: next, offset: header.offset };
                return false;
            }
            let Some(message) = messages.find(|message| message.sequence == next) else { break };
            next = next + 1;
            match message.due() {
                None => self.lend(&message, Lease { terms, ticket, listed: false }, budget, sink),
                Some(_) if message.sequence >= self.standing.delays_from => {
                    self.standing.delays_ahead = self.standing.delays_ahead.saturating_sub(1);
                }
                due => self.put_back(ticket.pending(message.sequence, due), now),
            }
        }
        self.standing.cursor =
            Position { sequence: next.max(header.next_sequence()), offset: batch.end() };
        true
    }

    fn put_back(&mut self, pending: Pending, now: Now) {
        self.note(pending.position.sequence, Some(pending));
        self.enqueue(pending, now);
    }

    /// Ends `consumer`'s lease on a message, if it has one.
    #[inline]
    pub fn recall(&mut self, sequence: Sequence, consumer: ConsumerId) -> Option<Lease> {
        let lease = self.in_flight.remove(&sequence)?;
        if lease.terms.consumer != consumer {
            self.in_flight.insert(sequence, lease);
            return None;
        }
        Some(lease)
    }

    /// Ends all leases that `ended` picks, oldest message first.
    pub fn recall_all(&mut self, ended: impl Fn(&Terms) -> bool) -> Vec<(Sequence, Lease)> {
        let mut leases: Vec<_> =
            self.in_flight.extract_if(|_, lease| ended(&lease.terms)).collect();
        leases.sort_unstable_by_key(|(sequence, _)| *sequence);
        leases
    }

    #[inline]
    pub fn finish(&mut self, sequence: Sequence, lease: Lease) {
        if lease.listed {
            self.note(sequence, None);
        }
    }

    /// Finishes a message that an earlier leader delivered and that waits to be delivered again.
    pub fn finish_ready(&mut self, sequence: Sequence) -> bool {
        let was_ready = self.ready.remove(&sequence).is_some();
        if was_ready {
            self.note(sequence, None);
        }
        was_ready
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
            ticket.pending(sequence, (!delay.is_zero()).then(|| now.wall.after(delay))),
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
            self.ready.insert(sequence, ticket);
        }
        if now.instant < self.next_timeout {
            return Vec::new();
        }
        let expired = self.recall_all(|terms| terms.deadline <= now.instant);
        let earliest = self.in_flight.values().map(|lease| lease.terms.deadline).min();
        self.next_timeout =
            earliest.map_or(Instant::NEVER, |earliest| earliest.max(now.instant + TIMEOUT_GRAIN));
        self.in_flight.shrink_to(2 * self.in_flight.len());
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
        let mut progress = Progress { channel, standing: self.standing, ..Progress::default() };
        for (&sequence, lease) in self.in_flight.iter_mut().filter(|(_, lease)| !lease.listed) {
            lease.listed = true;
            progress.pending.push(lease.ticket.pending(sequence, None));
        }
        for (sequence, change) in std::mem::take(&mut self.changes) {
            match change {
                Some(pending) => progress.pending.push(pending),
                None => progress.finished.push(sequence),
            }
        }
        progress
    }
}
