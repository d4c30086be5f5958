//! The unique keys of the messages in the deduplication window. Every replica reads them from the
//! log, so they survive failover.

use std::{
    collections::{HashMap, VecDeque},
    time::Duration,
};

use foldhash::fast::FixedState;
use nsq_log::{Batch, Offset, Position, Timestamp};

/// For each partition. They take about 80 bytes each.
const MAX_UNIQUE_KEYS: usize = 1_000_000;

type Digest = [u8; 16];

#[derive(Debug, Default)]
pub(crate) struct UniqueKeys {
    pub window: Duration,
    /// Oldest first.
    entries: VecDeque<(Digest, Timestamp, Position)>,
    /// Each key's latest place in `entries`, counting those that have left.
    places: HashMap<Digest, u64, FixedState>,
    forgotten: u64,
}

impl UniqueKeys {
    pub fn new(window: Duration) -> Self {
        Self { window, ..Self::default() }
    }

    pub fn note(&mut self, batch: &Batch<'_>) {
        self.expire(batch.header.timestamp);
        if batch.header.has_unique_keys {
            for message in batch.messages() {
                let Some(&digest) = message.content.unique_key else { continue };
                let position = Position { sequence: message.sequence, offset: message.offset };
                self.places.insert(digest, self.forgotten + self.entries.len() as u64);
                self.entries.push_back((digest, message.timestamp, position));
            }
        }
    }

    pub fn expire(&mut self, now: Timestamp) {
        let window = self.window;
        while let Some((digest, ..)) =
            self.entries.pop_front_if(|(_, at, _)| now.since(*at) >= window)
        {
            if self.places.get(&digest) == Some(&self.forgotten) {
                self.places.remove(&digest);
            }
            self.forgotten += 1;
            if self.entries.is_empty() {
                *self = Self::new(window);
            }
        }
    }

    /// The message that has this key, by its own offset.
    pub fn find(&self, digest: &Digest) -> Option<Position> {
        self.places.get(digest).map(|place| self.entries[(place - self.forgotten) as usize].2)
    }

    pub fn is_full(&self) -> bool {
        self.entries.len() >= MAX_UNIQUE_KEYS
    }

    pub fn oldest(&self) -> Option<Offset> {
        self.entries.front().map(|(.., position)| position.offset)
    }
}
