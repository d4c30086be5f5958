//! Retiring messages that no consumer has finished, because someone asked for it.

use nsq_log::{Position, Sequence};

use super::Queue;
use crate::{
    channel::rules::Line,
    journal::{Hole, Ledger},
};

impl Queue {
    /// Discards the messages that wait behind the cursor and that `chosen` picks. Returns how many.
    pub fn discard_waiting(&mut self, chosen: impl Fn(Sequence) -> bool) -> u64 {
        let ready: Vec<_> =
            self.ready.extract_if(.., |(_, at), _| chosen(*at)).map(|(key, _)| key).collect();
        self.parked -= ready.iter().filter(|(line, _)| *line != Line::Unsorted).count();
        let deferred: Vec<_> = self.deferred.extract_if(.., |(_, at), _| chosen(*at)).collect();
        self.retries -= deferred.iter().filter(|(_, ticket)| ticket.attempts > 0).count();
        let deferred = deferred.into_iter().map(|((_, at), _)| at);
        let dead = self.dead.extract_if(.., |at, _| chosen(*at)).map(|(at, _)| at);
        let gone: Vec<_> =
            ready.into_iter().map(|(_, at)| at).chain(deferred).chain(dead).collect();
        gone.iter().for_each(|&sequence| self.note(sequence, None));
        gone.len() as u64
    }

    /// Discards the unread messages before `position`.
    pub fn drop_unread(&mut self, position: Position) {
        let cursor = &mut self.standing.cursor;
        if position.sequence > cursor.sequence {
            self.standing.dropped += position.sequence - cursor.sequence;
            *cursor = Position { offset: position.offset.max(cursor.offset), ..position };
            self.changed = true;
            self.pass_holes();
        }
    }

    /// Discards the oldest of the messages that have fallen due or were requeued, down to `most`.
    pub fn drop_ready(&mut self, most: u64) {
        while self.ready.len() as u64 > most
            && let Some(((line, sequence), _)) = self.ready.pop_first()
        {
            self.parked -= usize::from(line != Line::Unsorted);
            self.standing.dropped += 1;
            self.note(sequence, None);
        }
    }

    /// Mirrors what the ledger does with an `Emptied` record.
    pub fn add_hole(&mut self, hole: Hole) {
        let delayed = self.discard_waiting(|sequence| hole.contains(sequence));
        self.standing.delays_ahead = self.standing.delays_ahead.saturating_sub(delayed);
        self.holes.push_back(hole);
        self.pass_holes();
    }

    pub(super) fn pass_holes(&mut self) {
        let cursor = &mut self.standing.cursor;
        while let Some(hole) = self.holes.pop_front_if(|hole| hole.from.sequence <= cursor.sequence)
        {
            self.changed |= hole.to > *cursor;
            *cursor = hole.to.max(*cursor);
        }
    }

    /// Starts over from `cursor`. No message may be in flight.
    ///
    /// Going back loses nothing: what waits from before that place is kept.
    pub fn restart(&mut self, cursor: Position, ledger: &Ledger, keep_earlier: bool) {
        self.holes = ledger.holes.iter().copied().collect();
        self.discard_waiting(|sequence| !keep_earlier || sequence >= cursor.sequence);
        // Delayed messages are pending from the start, so the cursor must now stop for them again.
        (self.standing.cursor, self.standing.delays_from, self.standing.delays_ahead) =
            (cursor, ledger.next.sequence, 0);
        self.changed = true;
        self.pass_holes();
    }
}
