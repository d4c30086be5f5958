//! Since when channels' oldest messages have waited.
//!
//! Channels hold positions and no times, so the time is read from the log. It is remembered while
//! the position stays, so a channel that is stuck is read once.

use std::collections::BTreeMap;

use foldhash::HashMap;
use nsq_cluster::PartitionId;
use nsq_log::{Kind, Position, Timestamp};
use nsq_partition::ChannelKey;
use parking_lot::Mutex;

use super::Host;
use crate::clock;

/// Usually enough for the one batch that is wanted. A larger batch is read whole.
const READ_BYTES: usize = 16 << 10;
/// How far to read past records, and past messages that are not due yet.
const SEARCH_BYTES: u64 = 16 << 20;

#[derive(Default)]
pub(super) struct Ages(Mutex<HashMap<PartitionId, BTreeMap<Position, Timestamp>>>);

impl Ages {
    pub fn retain(&self, is_open: impl Fn(PartitionId) -> bool) {
        self.0.lock().retain(|partition, _| is_open(*partition));
    }

    /// The earliest time among each channel's places.
    pub fn waiting_since(
        &self,
        host: &Host,
        places: Vec<(ChannelKey, Position)>,
    ) -> BTreeMap<ChannelKey, Timestamp> {
        let before = self.0.lock().remove(&host.id).unwrap_or_default();
        let (mut known, mut earliest) = (BTreeMap::new(), BTreeMap::new());
        for (channel, place) in places {
            let remembered = known.get(&place).or(before.get(&place)).copied();
            let Some(since) = remembered.or_else(|| host.due_since(place)) else { continue };
            known.insert(place, since);
            let earliest = earliest.entry(channel).or_insert(since);
            *earliest = since.min(*earliest);
        }
        if !known.is_empty() {
            self.0.lock().insert(host.id, known);
        }
        earliest
    }
}

impl Host {
    /// When the first message from `place` on that is due became so.
    fn due_since(&self, place: Position) -> Option<Timestamp> {
        let (now, mut offset) = (clock::now().wall, place.offset);
        while offset - place.offset < SEARCH_BYTES {
            let mut reader = self.core.lock().machine.as_mut()?.storage().reader(offset)?;
            let run = reader.read(READ_BYTES).ok()??;
            for batch in run.batches() {
                let in_order = batch.header.kind == Kind::Messages;
                let found = batch.messages().find(|it| {
                    (it.sequence == place.sequence || (in_order && it.sequence > place.sequence))
                        && it.due().is_none_or(|due| due <= now)
                });
                if let Some(message) = found {
                    return Some(message.due().unwrap_or(message.timestamp));
                }
            }
            offset = run.end();
        }
        None
    }
}
