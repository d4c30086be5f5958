//! Where a channel's oldest messages are.

use std::ops::Bound::{Excluded, Unbounded};

use nsq_log::{Position, Sequence};

use super::Queue;

impl Queue {
    /// The first message that is in flight or due again, and the first unread one. Either may have
    /// waited longer, as a delayed message waits only from when it is due.
    pub fn oldest(&self, end: Sequence) -> [Option<Position>; 2] {
        let first_of_each_line =
            std::iter::successors(self.ready.first_key_value(), |((line, _), _)| {
                self.ready.range((Excluded((*line, Sequence(u64::MAX))), Unbounded)).next()
            });
        let pending = first_of_each_line
            .map(|((_, sequence), ticket)| (sequence, ticket))
            .chain(self.dead.first_key_value())
            .map(|(sequence, ticket)| (*sequence, *ticket))
            .chain(self.in_flight.iter().map(|(sequence, lease)| (sequence, lease.ticket)))
            .min_by_key(|(sequence, _)| *sequence)
            .map(|(sequence, ticket)| Position { sequence, offset: ticket.batch });
        let has_unread = self.depth(end) > (self.ready.len() + self.dead.len()) as u64;
        [pending, has_unread.then_some(self.standing.cursor)]
    }
}
