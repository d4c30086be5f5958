//! What HTTP calls change in one running broker. A restart forgets it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

#[derive(Debug, Default)]
pub struct State {
    /// For unordered topics, then for ordered ones.
    refuses_writes: [AtomicBool; 2],
}

impl State {
    /// Whether `/disable/write` has stopped publishes to this kind of topic.
    pub fn refuses_writes(&self, ordered: bool) -> bool {
        self.refuses_writes[usize::from(ordered)].load(Relaxed)
    }
}
