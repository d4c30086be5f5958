//! Where the messages are that someone wants to look at. It comes from the ledger, so it trails a
//! channel by what has yet to be recorded, and disturbs no delivery.

use std::{collections::BTreeMap, ops::Range};

use nsq_cluster::ChannelId;
use nsq_log::{Message, Offset, Sequence, Timestamp};

use super::Partition;
use crate::{Refusal, Storage};

/// A message that is in flight, requeued or deferred.
#[derive(Clone, Copy, Debug)]
pub struct Unfinished {
    pub batch: Offset,
    pub attempts: u32,
    pub due: Option<Timestamp>,
}

#[derive(Clone, Debug)]
pub struct Outline {
    /// These may lie before `stretch`, and outlive the segments that they were published in.
    pub unfinished: BTreeMap<Sequence, Unfinished>,
    /// The next messages that follow each other in the log.
    pub stretch: Range<Sequence>,
    /// From here on, a delayed message that is not in `unfinished` has been finished.
    delays_from: Sequence,
}

impl Outline {
    /// For a message within `stretch`.
    pub fn includes(&self, message: &Message<'_>) -> bool {
        message.due().is_none()
            || message.sequence < self.delays_from
            || self.unfinished.contains_key(&message.sequence)
    }
}

impl<S: Storage, W> Partition<S, W> {
    /// Covers the first `limit` messages from `from` on: those that `channel` has yet to finish, or
    /// else all that are retained.
    pub fn outline(
        &self,
        channel: Option<ChannelId>,
        from: Sequence,
        limit: usize,
    ) -> Result<Outline, Refusal> {
        let (ledger, never) = (&self.replica.journal.ledger, Sequence(u64::MAX));
        let chosen = ledger.channels.iter().filter(|(id, _)| channel.is_none_or(|it| it == **id));
        let pending = chosen.flat_map(|(_, it)| it.pending.first_from(from, limit));
        let unfinished = pending.map(|(sequence, it)| {
            (sequence, Unfinished { batch: it.batch, attempts: it.attempts, due: it.due })
        });
        let mut outline =
            Outline { unfinished: unfinished.collect(), stretch: from..never, delays_from: never };
        let Some(channel) = channel else { return Ok(outline) };

        let standing = ledger.channels.get(&channel).ok_or(Refusal::NoSuchChannel)?.standing;
        outline.delays_from = standing.delays_from;
        let stretch = &mut outline.stretch;
        stretch.start = from.max(standing.cursor.sequence);
        for hole in &ledger.holes {
            if hole.contains(stretch.start) {
                stretch.start = hole.to.sequence;
            } else if hole.from.sequence > stretch.start {
                stretch.end = stretch.end.min(hole.from.sequence);
            }
        }
        Ok(outline)
    }
}
