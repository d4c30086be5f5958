//! Letting go of old segments. The leader decides and writes it in the log, so all copies agree.
//!
//! A message that some channel still needs is never let go of.

use std::{collections::VecDeque, time::Duration};

use nsq_log::{Offset, Position, Segment, Timestamp};

use crate::{
    Access, Storage,
    journal::{Journal, Ledger, Record, Stamp},
};

/// A quiet topic starts a segment this many times per retention period, so that old ones can expire.
const SEGMENTS_PER_RETENTION: u32 = 4;
/// Unfinished messages are moved only if that frees at least this many times their size.
const WORTHWHILE: u64 = 4;
const SMALL_SNAPSHOT_BYTES: u64 = 1 << 20;
const MOVE_BYTES: usize = 1 << 20;

/// How badly the disks of the in-sync copies need space.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pressure {
    None,
    /// The oldest consumed segment goes before its time.
    Some,
    /// All consumed messages go.
    Critical,
}

pub(crate) fn tidy(
    journal: &mut Journal<impl Storage>,
    mover: &mut Mover,
    retention: Duration,
    pressure: Pressure,
    (stamp, commit): (Stamp, Offset),
) {
    let last = journal.storage.segments().last().copied();
    let (Some(last), None) = (last, journal.moved_until) else { return };
    let ledger = &journal.ledger;
    let aged = stamp.timestamp.since(last.begun) >= retention / SEGMENTS_PER_RETENTION;
    let spent = pressure == Pressure::Critical && ledger.unread_from() == ledger.next.offset;
    // Each new segment repeats the snapshot, which is large when many messages are deferred.
    let affordable =
        ledger.snapshot_bytes() <= SMALL_SNAPSHOT_BYTES.max((last.end - last.start) / 2);
    if ledger.segment.sequence < ledger.next.sequence && (aged || spent) && affordable {
        journal.roll(stamp);
    }

    let ledger = &journal.ledger;
    let segments = journal.storage.segments();
    let segments = &segments[segments.partition_point(|segment| segment.start < ledger.start)..];
    let allowed = expendable(segments, retention, pressure, stamp.timestamp);
    if allowed == 0 || ledger.snapshot.is_none() {
        return;
    }
    let snapshot = ledger.snapshot.as_ref().map_or(Offset(0), |snapshot| snapshot.start);
    // Trimming forgets epochs, by which a copy that is behind finds what it may keep.
    let read = ledger.unread_from().min(snapshot).min(commit);
    let keys = ledger.keys.oldest().filter(|_| pressure == Pressure::None);
    let needed = ledger.oldest_pending().into_iter().chain(keys).fold(read, Offset::min);
    match segments[..allowed].iter().take_while(|segment| segment.end <= needed).last() {
        Some(segment) => journal.record(Record::Trimmed(segment.end), stamp),
        None if pressure > Pressure::None && segments[0].end <= read => {
            mover.plan(ledger, segments[0])
        }
        None => {}
    }
}

/// How many of the oldest segments may go if they are consumed. The last never does.
fn expendable(
    segments: &[Segment],
    retention: Duration,
    pressure: Pressure,
    now: Timestamp,
) -> usize {
    let successors = segments.get(1..).unwrap_or_default();
    let expired = successors.iter().take_while(|next| now.since(next.begun) >= retention).count();
    match pressure {
        Pressure::None => expired,
        Pressure::Some => expired.max(1).min(successors.len()),
        Pressure::Critical => successors.len(),
    }
}

/// Appends the few unfinished messages of an old segment again, so that they do not pin the log.
#[derive(Debug, Default)]
pub(crate) struct Mover {
    /// By sequence number.
    left: VecDeque<Position>,
}

impl Mover {
    fn plan(&mut self, ledger: &Ledger, segment: Segment) {
        let mut pinning: Vec<_> = ledger.pending().filter(|at| at.offset < segment.end).collect();
        pinning.sort_unstable();
        pinning.dedup_by_key(|at| at.sequence);
        if pinning.len() as u64 * ledger.mean_message_bytes() * WORTHWHILE
            <= segment.end - segment.start
        {
            self.left = pinning.into();
        }
    }

    /// The payload of the next `Moved` batch, from what is in memory.
    pub fn next_payload(&mut self, storage: &mut impl Storage) -> Option<Vec<u8>> {
        let mut payload = Vec::new();
        while let Some(first) = self.left.front().copied().filter(|_| payload.len() < MOVE_BYTES) {
            if storage.segments().first().is_some_and(|segment| segment.start <= first.offset) {
                let Some(run) = storage.fetch(first.offset, Access::Random) else { break };
                for message in run.batches().take(1).flat_map(|batch| batch.messages()) {
                    let here = Position { sequence: message.sequence, offset: first.offset };
                    if self.left.pop_front_if(|wanted| *wanted == here).is_some() {
                        message.put_moved(&mut payload);
                    }
                }
            }
            self.left.pop_front_if(|wanted| *wanted == first);
        }
        (!payload.is_empty()).then_some(payload)
    }
}
