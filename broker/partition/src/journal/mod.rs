//! A copy's log together with the ledger that it adds up to. Every batch passes through both.

mod index;
mod ledger;
mod pending;
mod record;
mod unique;

use std::time::Duration;

pub use index::Target;
pub(crate) use ledger::{ChannelLedger, Ledger};
use nsq_log::{Batch, Epoch, Header, Kind, Offset, Position, Run, Timestamp};
pub(crate) use pending::{Pending, PendingList};
pub use record::EpochStart;
pub(crate) use record::{ChannelImage, Hole, Progress, Record, Standing};

use crate::Storage;

/// What a leader stamps on its batches.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stamp {
    pub epoch: Epoch,
    pub timestamp: Timestamp,
}

#[derive(Debug)]
pub(crate) struct Journal<S> {
    pub storage: S,
    pub ledger: Ledger,
    /// Batches that are in the ledger and wait to share one write.
    staged: Vec<u8>,
    segment_bytes: u64,
    /// Until this is committed, no snapshot or trim may rest on where messages have been moved to.
    /// A power cut could keep that record and tear the moved messages before it.
    pub moved_until: Option<Offset>,
}

impl<S: Storage> Journal<S> {
    pub fn open(storage: S, segment_bytes: u64, key_window: Duration) -> Self {
        let mut journal = Self {
            storage,
            ledger: Ledger::new(key_window),
            staged: Vec::new(),
            segment_bytes,
            moved_until: None,
        };
        journal.load();
        journal
    }

    /// Replays the log from the last segment that has a whole snapshot, which is nearly always
    /// the last, or from the oldest unique key that must be remembered.
    fn load(&mut self) {
        let starts: Vec<_> = self.storage.segments().iter().map(|segment| segment.start).collect();
        let mut first = starts.len();
        self.replay(&[]);
        while first > 0 && self.ledger.snapshot.is_none() {
            first -= 1;
            self.replay(&starts[first..]);
        }
        if let Some(oldest_key) = self.ledger.keys_from {
            let holder = starts.partition_point(|start| *start <= oldest_key).saturating_sub(1);
            if holder < first {
                self.replay(&starts[holder..]);
            }
        }
    }

    fn replay(&mut self, segments: &[Offset]) {
        self.ledger = Ledger::new(self.ledger.keys.window);
        for &start in segments {
            self.storage.replay(start, &mut |run| {
                run.batches().for_each(|batch| self.ledger.apply(&batch))
            });
        }
    }

    pub fn start(&self) -> Offset {
        self.storage.segments().first().map_or(Offset(0), |segment| segment.start)
    }

    /// Whether the log starts later than its own records say.
    pub fn lacks_head(&self) -> bool {
        self.ledger.snapshot.is_some()
            && self.ledger.gap.is_none()
            && self.ledger.start < self.start()
    }

    pub fn end(&self) -> Offset {
        self.ledger.next.offset
    }

    /// Stores what the leader sent.
    pub fn extend(&mut self, run: &Run) {
        self.storage.append(run);
        run.batches().for_each(|batch| self.ledger.apply(&batch));
    }

    pub fn cut(&mut self, end: Offset) {
        if end < self.end() {
            self.storage.cut(end);
            self.load();
        }
    }

    /// Makes the last segment start with a whole snapshot, as a new leader must before it writes.
    pub fn prepare(&mut self, stamp: Stamp) {
        let ledger = &mut self.ledger;
        if ledger.snapshot.is_none() && ledger.next.offset > Offset(0) {
            // Damage took every snapshot. Starting all channels over repeats messages and loses none.
            let start = self.storage.segments().first().map_or(Offset(0), |segment| segment.start);
            ledger.backlog = Position { offset: start, ..Ledger::FIRST };
            ledger.channels.clear();
            ledger.last_channel = Default::default();
        }
        let lacks_snapshot =
            ledger.snapshot.as_ref().is_none_or(|it| it.start < ledger.segment.offset);
        if lacks_snapshot || ledger.gap.is_some() {
            self.roll(stamp);
        }
    }

    /// Starts a new segment.
    pub fn roll(&mut self, stamp: Stamp) {
        let snapshot = Record::Snapshot(self.ledger.take_snapshot(stamp.epoch));
        let start = self.end();
        // The ledger is what the snapshot says, so reading that back would only double its memory.
        for (index, fragment) in snapshot.into_fragments().enumerate() {
            let header = Header { starts_segment: index == 0, ..self.header(Kind::Record, stamp) };
            header.put(&fragment, &mut self.staged);
            self.ledger.pass(&Batch { header, payload: &fragment });
        }
        (self.ledger.snapshot, self.ledger.gap) = (Some(start..self.end()), None);
    }

    pub fn record(&mut self, record: Record, stamp: Stamp) {
        for fragment in record.into_fragments() {
            self.stage(self.header(Kind::Record, stamp), &fragment);
        }
    }

    /// The header of an empty batch at the end of the log.
    pub fn header(&self, kind: Kind, Stamp { epoch, timestamp }: Stamp) -> Header {
        let Position { sequence: first_sequence, offset } = self.ledger.next;
        Header {
            offset,
            epoch,
            first_sequence,
            count: 0,
            timestamp,
            kind,
            starts_segment: false,
            has_delays: false,
            has_unique_keys: false,
        }
    }

    pub fn stage<'a>(&mut self, header: Header, payload: &'a [u8]) -> Batch<'a> {
        header.put(payload, &mut self.staged);
        let batch = Batch { header, payload };
        self.ledger.apply(&batch);
        batch
    }

    /// Writes what is staged, in one go.
    pub fn flush(&mut self, stamp: Stamp) -> Option<Run> {
        if self.staged.is_empty() {
            return None;
        }
        // Segments grow with the snapshot, so that snapshots stay a small part of the log.
        let snapshot_bytes = self.ledger.snapshot_bytes();
        if self.end() - self.ledger.segment.offset >= self.segment_bytes.max(4 * snapshot_bytes)
            && self.moved_until.is_none()
        {
            self.roll(stamp);
        }
        let start = Offset(self.end().0 - self.staged.len() as u64);
        let run = Run::fresh(start, std::mem::take(&mut self.staged));
        self.storage.append(&run);
        Some(run)
    }
}
