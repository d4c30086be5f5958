//! What HTTP calls change in one running broker. A restart forgets it.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use super::{lookupds::Lookupds, metrics::Tally, overview};

#[derive(Debug, Default)]
pub struct State {
    /// The topics to which this broker takes no publish.
    pub(super) refused: Topics,
    /// The topics for which its lookups give producers no broker.
    pub(super) unlisted: Topics,
    pub(super) lookupds: Lookupds,
    pub(super) census: overview::Turns,
    pub(super) tally: tokio::sync::Mutex<Tally>,
}

impl State {
    /// Whether `/disable/write` has stopped publishes to this kind of topic.
    pub fn refuses_writes(&self, ordered: bool) -> bool {
        self.refused.include(ordered)
    }
}

pub(super) enum Kinds {
    None,
    Ordered,
    All,
}

#[derive(Debug, Default)]
pub(super) struct Topics(AtomicU8);

impl Topics {
    pub fn set(&self, kinds: Kinds) {
        self.0.store(kinds as u8, Relaxed);
    }

    pub fn include(&self, ordered: bool) -> bool {
        self.0.load(Relaxed) >= if ordered { Kinds::Ordered } else { Kinds::All } as u8
    }
}
