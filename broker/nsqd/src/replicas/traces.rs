//! The latest steps of traced messages in the partitions that this broker has led.

use std::collections::VecDeque;

use parking_lot::Mutex;

use crate::peer::{TraceEvent, TraceQuery};

/// About 10 MiB.
const CAPACITY: usize = 100_000;
const MAX_FOUND: usize = 1000;

#[derive(Default)]
pub struct Traces(Mutex<VecDeque<TraceEvent>>);

impl Traces {
    pub(super) fn add(&self, event: TraceEvent) {
        let mut events = self.0.lock();
        if events.len() == CAPACITY {
            events.pop_front();
        }
        events.push_back(event);
    }

    /// The newest, if there are too many.
    pub(super) fn find(&self, query: &TraceQuery) -> Vec<TraceEvent> {
        let matches = |event: &&TraceEvent| {
            query.trace_id.is_none_or(|id| event.trace_id == Some(id))
                && query.message_id.is_none_or(|id| event.message_id == id)
                && query.topic.as_ref().is_none_or(|topic| event.topic == *topic)
        };
        let mut found: Vec<_> =
            self.0.lock().iter().rev().filter(matches).take(MAX_FOUND).cloned().collect();
        found.reverse();
        found
    }
}
