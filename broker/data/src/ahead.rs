//! How far the ring has made one log durable ahead of its own file.

use std::collections::VecDeque;

use nsq_log::{Hold, Log, Offset, RingKey, Run};

/// More than this is not worth writing twice, and gets a sync of the log's own file.
const MOST_BYTES: u64 = 256 << 10;

/// Appends that are on their way to the ring.
#[derive(Debug)]
pub struct RingJob {
    pub key: RingKey,
    pub runs: Vec<Run>,
}

#[derive(Debug, Default)]
pub(super) struct Ahead {
    /// The latest appends, which the ring has not been given.
    waiting: Vec<Run>,
    /// Where the job that is under way ends, or zero if the log no longer needs it.
    writing: Option<Offset>,
    /// Each with the end of what the log has in that stretch.
    holds: VecDeque<(Hold, Offset)>,
    /// The log's own file must be synced up to here without delay.
    urgent: Offset,
}

impl Ahead {
    pub fn durable(&self, log: &Log) -> Offset {
        self.holds.back().map_or(log.synced(), |(_, end)| log.synced().max(*end))
    }

    pub fn is_held(&self) -> bool {
        !self.holds.is_empty()
    }

    pub fn must_sync(&self, log: &Log) -> bool {
        self.urgent.min(log.end()) > log.synced()
    }

    pub fn hurry(&mut self, up_to: Offset) {
        self.urgent = self.urgent.max(up_to);
    }

    pub fn appended(&mut self, run: &Run, log: &Log) {
        let from = self.waiting.first().unwrap_or(run).start();
        // A restore cannot tell a lost first file from a trimmed one.
        let rooted = log.segments().first().is_some_and(|first| first.start < log.synced());
        if rooted && run.end() - from <= MOST_BYTES {
            self.waiting.push(run.clone());
        } else {
            self.waiting = Vec::new();
            self.hurry(run.end());
        }
    }

    /// Call when the log's own file has been synced.
    pub fn synced(&mut self, log: &Log) {
        self.waiting.retain(|run| run.end() > log.synced());
        self.holds.retain(|(_, end)| *end > log.synced());
    }

    /// One at a time, and only what continues the durable part.
    pub fn begin(&mut self, key: RingKey, log: &Log) -> Option<RingJob> {
        if self.writing.is_some() || self.waiting.first()?.start() > self.durable(log) {
            return None;
        }
        self.writing = Some(log.end());
        Some(RingJob { key, runs: std::mem::take(&mut self.waiting) })
    }

    /// `hold` is `None` if the ring did not take the job.
    pub fn finish(&mut self, hold: Option<Hold>, log: &Log) {
        let Some(end) = self.writing.take().filter(|end| *end > log.synced()) else { return };
        let Some(hold) = hold else { return self.hurry(end) };
        self.holds.pop_back_if(|(last, _)| *last == hold);
        self.holds.push_back((hold, end));
    }

    /// Call only when the log's files hold all that the ring does.
    pub fn release(&mut self) {
        self.holds.clear();
        (self.waiting, self.urgent) = Default::default();
        self.writing = self.writing.and(Some(Offset(0)));
    }
}

impl Drop for Ahead {
    /// The ring must keep what a failed log could not sync, for the next start.
    fn drop(&mut self) {
        self.holds.drain(..).for_each(std::mem::forget);
    }
}
