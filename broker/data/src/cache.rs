//! The parts of one log that are in memory. A backlog is never held here, only passed through.

use std::{
    collections::VecDeque,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use nsq_log::{Kind, Offset, Run};

/// Past this much in all, each shelf keeps no more than its least.
const BROKER_BYTES: usize = 64 << 20;
const TAIL: Allowance = Allowance { least: 64 << 10, most: 4 << 20 };
const LOADED: Allowance = Allowance { least: 2 << 20, most: 8 << 20 };
/// About what a run costs beside its bytes.
const RUN_OVERHEAD: usize = 128;

static CACHED_BYTES: AtomicUsize = AtomicUsize::new(0);

struct Allowance {
    least: usize,
    most: usize,
}

/// Runs in the order in which they came. The oldest go first. The two newest always stay, so that
/// reading ahead cannot push out what is being read.
#[derive(Debug, Default)]
struct Shelf {
    runs: VecDeque<Run>,
    bytes: usize,
}

impl Shelf {
    fn push(&mut self, run: Run, allowance: Allowance) {
        let cost = |run: &Run| run.bytes().len() + RUN_OVERHEAD;
        let crowded = CACHED_BYTES.load(Relaxed) > BROKER_BYTES;
        let limit = if crowded { allowance.least } else { allowance.most };
        let before = self.bytes;
        self.bytes += cost(&run);
        while self.runs.len() > 1
            && let Some(oldest) = self.runs.pop_front_if(|_| self.bytes > limit)
        {
            self.bytes -= cost(&oldest);
        }
        self.runs.push_back(run);
        CACHED_BYTES.fetch_add(self.bytes.wrapping_sub(before), Relaxed);
    }
}

impl Drop for Shelf {
    fn drop(&mut self) {
        CACHED_BYTES.fetch_sub(self.bytes, Relaxed);
    }
}

#[derive(Debug, Default)]
pub struct Cache {
    /// The latest writes, by offset.
    tail: Shelf,
    /// What was read from disk.
    loaded: Shelf,
    /// An offset that was a batch's may then lie in the middle of one.
    has_seen_gap: bool,
}

impl Cache {
    pub fn push_written(&mut self, run: Run) {
        // Or large messages would stay, two for each of any number of partitions.
        if run.bytes().len() <= TAIL.least || CACHED_BYTES.load(Relaxed) <= BROKER_BYTES {
            self.tail.push(run, TAIL);
        }
    }

    pub fn push_loaded(&mut self, run: Run) {
        self.has_seen_gap |= run.batches().any(|batch| batch.header.kind == Kind::Gap);
        self.loaded.push(run, LOADED);
    }

    pub fn get(&self, offset: Offset) -> Option<Run> {
        let written = self.tail.runs.partition_point(|run| run.end() <= offset);
        let candidates =
            self.tail.runs.get(written).into_iter().chain(self.loaded.runs.iter().rev());
        let has_batch = |run: &&Run| run.batches().any(|batch| batch.header.offset == offset);
        candidates
            .filter(|run| !self.has_seen_gap || has_batch(run))
            .find_map(|run| run.from(offset))
    }
}
