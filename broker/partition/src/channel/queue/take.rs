//! Reading a channel's messages from the log and handing them out.

use nsq_log::{Batch, Bookmark, Message, Offset, Position, Run, Sequence};

use super::{Lease, Queue, Terms, Ticket};
use crate::{
    Access, Budget, Now, Step, Storage,
    channel::{
        Horizon,
        rules::{Judge, Line, Verdict},
        watch::Watch,
    },
};

/// Fetching has to wait for the disk.
pub(in crate::channel) struct NotInMemory;

/// One pull by one consumer.
pub(in crate::channel) struct Taker<'a, F> {
    pub terms: Terms,
    pub budget: Budget,
    pub judge: Judge<'a>,
    pub watch: &'a mut Watch,
    pub now: Now,
    pub horizon: Horizon,
    /// No message may overtake one that has to wait.
    pub in_order: bool,
    /// Takes each message with the number of this attempt.
    pub sink: F,
}

/// Where the last walk through a batch stopped, so that small pulls from a large batch stay cheap.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Place {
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

    /// `None` if the message lay in a gap, which recovery has reported.
    fn find<'a>(&mut self, wanted: Position, run: &'a Run) -> Option<Message<'a>> {
        let mut messages = run.batches().next()?.messages().resume(self.bookmark_for(wanted));
        let message = messages.find(|message| message.sequence == wanted.sequence)?;
        *self = Self {
            batch: wanted.offset,
            before: wanted.sequence + 1,
            bookmark: messages.bookmark(),
        };
        Some(message)
    }
}

fn fetch_pending(storage: &mut impl Storage, batch: Offset) -> Result<Run, NotInMemory> {
    // Only an ephemeral channel can be left behind by trimming.
    match storage.segments().first().is_some_and(|first| batch < first.start) {
        true => Ok(Run::default()),
        false => storage.fetch(batch, Access::Random).ok_or(NotInMemory),
    }
}

impl Queue {
    /// `listed` says whether the log has the message as pending.
    #[inline]
    fn offer(
        &mut self,
        message: &Message<'_>,
        ticket: Ticket,
        listed: bool,
        taker: &mut Taker<'_, impl FnMut(&Message<'_>, u32)>,
    ) {
        let (sequence, terms) = (message.sequence, taker.terms);
        let step = match taker.judge.verdict(message) {
            Verdict::Deliver => {
                self.in_flight.insert(sequence, Lease { terms, ticket, listed });
                self.next_timeout = self.next_timeout.min(terms.deadline);
                taker.budget.spend(message);
                (taker.sink)(message, ticket.attempts.saturating_add(1));
                Step::Delivered
            }
            Verdict::Retire => {
                self.finish(sequence, Lease { terms, ticket, listed });
                Step::PassedOver
            }
            Verdict::Park(line) => {
                if !listed {
                    self.note(sequence, Some(ticket.pending(None)));
                }
                self.ready.insert((line, sequence), ticket);
                self.parked += 1;
                return;
            }
        };
        taker.watch.saw(message, step, Some(terms.consumer), taker.now.wall);
    }

    /// Delivers messages that were parked or requeued, or have fallen due.
    pub fn take_ready(
        &mut self,
        line: Line,
        storage: &mut impl Storage,
        taker: &mut Taker<'_, impl FnMut(&Message<'_>, u32)>,
    ) -> Result<(), NotInMemory> {
        while let Some(wanted) =
            self.first_in(line, taker.horizon).filter(|_| taker.budget.has_room())
        {
            let run = fetch_pending(storage, wanted.offset)?;
            let ticket = self.ready.remove(&(line, wanted.sequence)).expect("it was just seen");
            self.parked -= usize::from(line != Line::Unsorted);
            match self.ready_place.find(wanted, &run) {
                Some(message) => self.offer(&message, ticket, true, taker),
                None => self.note(wanted.sequence, None),
            }
        }
        Ok(())
    }

    /// Delivers messages for the first time.
    pub fn take_unread(
        &mut self,
        storage: &mut impl Storage,
        taker: &mut Taker<'_, impl FnMut(&Message<'_>, u32)>,
    ) -> Result<(), NotInMemory> {
        let readable = taker.horizon.readable;
        while self.has_unread(readable) && self.may_go_on(taker) {
            let limit = self.holes.front().map_or(readable, |hole| hole.from.min(readable));
            let start = storage.segments().first().map_or(Offset(0), |first| first.start);
            let offset = self.standing.cursor.offset.max(start);
            if offset >= limit.offset {
                self.standing.cursor = limit;
            } else {
                let run = storage.fetch(offset, Access::Sequential).ok_or(NotInMemory)?;
                for batch in run.batches().take_while(|batch| batch.end() <= limit.offset) {
                    if !self.take_from(&batch, taker) {
                        break;
                    }
                }
            }
            self.changed = true;
            self.pass_holes();
        }
        Ok(())
    }

    #[inline]
    fn may_go_on<F>(&self, taker: &Taker<'_, F>) -> bool {
        taker.budget.has_room() && !(taker.in_order && self.would_overtake(taker.horizon))
    }

    /// Returns whether the cursor has left the batch behind.
    #[inline]
    fn take_from(
        &mut self,
        batch: &Batch<'_>,
        taker: &mut Taker<'_, impl FnMut(&Message<'_>, u32)>,
    ) -> bool {
        let header = &batch.header;
        let mut next = self.standing.cursor.sequence.max(header.first_sequence);
        let at = Position { sequence: next, offset: header.offset };
        let mut messages = batch.messages().resume(self.cursor_place.bookmark_for(at));
        let ticket = Ticket { batch: header.offset, attempts: 0 };
        while next < header.next_sequence() {
            if !self.may_go_on(taker) {
                self.cursor_place =
                    Place { batch: header.offset, before: next, bookmark: messages.bookmark() };
                self.standing.cursor = Position { sequence: next, offset: header.offset };
                return false;
            }
            let Some(message) = messages.find(|message| message.sequence == next) else { break };
            next = next + 1;
            match message.due() {
                None => self.offer(&message, ticket, false, taker),
                Some(_) if message.sequence >= self.standing.delays_from => {
                    self.standing.delays_ahead = self.standing.delays_ahead.saturating_sub(1);
                }
                due => self.put_back(message.sequence, ticket.pending(due), taker.now),
            }
        }
        self.standing.cursor =
            Position { sequence: next.max(header.next_sequence()), offset: batch.end() };
        true
    }

    /// Shows the oldest dead letters to `sink`, each with its failed attempts, while it wants more.
    pub fn show_dead(
        &mut self,
        storage: &mut impl Storage,
        mut sink: impl FnMut(&Message<'_>, u32) -> bool,
    ) {
        let mut lost = Vec::new();
        for (&sequence, ticket) in &self.dead {
            let Ok(run) = fetch_pending(storage, ticket.batch) else { break };
            match self.ready_place.find(Position { sequence, offset: ticket.batch }, &run) {
                Some(message) if sink(&message, ticket.attempts) => {}
                Some(_) => break,
                None => lost.push(sequence),
            }
        }
        lost.into_iter().for_each(|sequence| self.finish_dead(sequence));
    }
}
