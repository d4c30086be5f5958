//! A topic's backlog limit, and channels that are told to skip.

use nsq_cluster::{BacklogLimit, WhenFull};
use nsq_log::{Offset, Position, Sequence};

use super::{ChannelKey, Channels, Horizon};
use crate::{
    Storage,
    journal::{Journal, Ledger, Record, Stamp, Target},
};

impl Channels {
    /// Whether the limit refuses publishes now. Ephemeral channels hold up nobody.
    pub fn is_full(&self, limit: BacklogLimit, ledger: &Ledger) -> bool {
        if limit.when_full != WhenFull::Refuse || (limit.messages, limit.bytes) == (None, None) {
            return false;
        }
        let next = ledger.next;
        let durable = self.channels.iter().filter(|(key, _)| matches!(key, ChannelKey::Durable(_)));
        let queues = durable.map(|(_, channel)| &channel.queue);
        let behind = queues.map(|queue| (queue.unfinished(next.sequence), queue.standing.cursor));
        let held = ledger
            .channels
            .is_empty()
            .then(|| (next.sequence - ledger.backlog.sequence, ledger.backlog));
        behind.chain(held).any(|(messages, from)| {
            limit.messages.is_some_and(|most| messages >= most)
                || limit.bytes.is_some_and(|most| {
                    from.sequence < next.sequence && next.offset - from.offset >= most
                })
        })
    }

    pub fn may_drop(&self, limit: BacklogLimit) -> bool {
        limit.when_full == WhenFull::DropOldest
            || self.channels.values().any(|it| it.rules.switches.skipped)
    }

    /// Drops the oldest unread messages past a limit that says so, and all of a skipped channel's.
    pub fn drop_surplus(
        &mut self,
        limit: BacklogLimit,
        horizon: Horizon,
        (journal, stamp): (&mut Journal<impl Storage>, Stamp),
    ) {
        let first_kept = first_kept(limit, horizon.readable, &journal.ledger);
        for channel in self.channels.values_mut() {
            if channel.rules.switches.skipped {
                channel.queue.standing.dropped += channel.queue.discard_waiting(|_| true);
                channel.queue.drop_unread(horizon.readable);
            } else if limit.when_full == WhenFull::DropOldest {
                first_kept.into_iter().for_each(|kept| channel.queue.drop_unread(kept));
                let by_bytes = limit.bytes.map(|most| most / journal.ledger.mean_message_bytes());
                by_bytes
                    .into_iter()
                    .chain(limit.messages)
                    .for_each(|most| channel.queue.drop_ready(most));
            }
        }
        let backlog = journal.ledger.backlog;
        if let Some(first_kept) = first_kept.filter(|kept| kept.sequence > backlog.sequence)
            && journal.ledger.channels.is_empty()
        {
            let offset = first_kept.offset.max(backlog.offset);
            journal.record(Record::BacklogMoved(Position { offset, ..first_kept }), stamp);
        }
    }
}

/// A limit in bytes is kept only as closely as the index allows, and errs on the side of keeping.
fn first_kept(limit: BacklogLimit, end: Position, ledger: &Ledger) -> Option<Position> {
    if limit.when_full != WhenFull::DropOldest {
        return None;
    }
    let by_count = limit.messages.map(|most| {
        let sequence = Sequence(end.sequence.0.saturating_sub(most));
        let offset =
            ledger.index.before(Target::Sequence(sequence)).map_or(Offset(0), |it| it.offset);
        Position { sequence, offset }
    });
    let oldest_byte = limit.bytes.map(|most| Offset(end.offset.0.saturating_sub(most)));
    by_count.max(oldest_byte.and_then(|offset| ledger.index.before(Target::Offset(offset))))
}
