//! Staying awake for a client that answers at once.
//!
//! Putting a thread to sleep and waking it takes longer than such a client does, and would halve
//! the rate of one that publishes or finishes a message at a time. Over a network, or with other
//! clients to serve, this never begins.

use std::{
    cell::Cell,
    hint::spin_loop,
    time::{Duration, Instant},
};

use tokio::task;

use super::stream::Stream;

/// A client counts as quick if its last answer came within this, the wake-up included.
const QUICK: Duration = Duration::from_micros(80);
const LIMIT: Duration = Duration::from_micros(40);

thread_local! {
    /// The connection that last wrote from this thread.
    static LAST_WRITER: Cell<Option<task::Id>> = const { Cell::new(None) };
}

#[derive(Default)]
pub(super) struct Linger {
    wrote_at: Option<Instant>,
    quick: bool,
}

impl Linger {
    /// All is written, and only the client can move next.
    pub fn wait_for_answer(&mut self, stream: &Stream) {
        let wrote_at = *self.wrote_at.insert(Instant::now());
        let alone = LAST_WRITER.replace(task::try_id()) == task::try_id();
        if std::mem::take(&mut self.quick) && alone {
            while !stream.has_input() && wrote_at.elapsed() < LIMIT {
                spin_loop();
            }
        }
    }

    pub fn heard(&mut self) {
        if let Some(wrote_at) = self.wrote_at.take() {
            self.quick = wrote_at.elapsed() < QUICK;
        }
    }
}
