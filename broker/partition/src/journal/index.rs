//! A sparse index of the messages. It rides in every snapshot, so it needs no file of its own and
//! is the same on every replica.

use nsq_log::{Header, Message, Offset, Position, Sequence, Timestamp};
use serde::{Deserialize, Serialize};

use super::record::Landmark;

const LEAST_SPACING: u64 = 256 << 10;
/// Landmarks are spaced to give this many, and thinned when there are twice as many.
const LANDMARKS: u64 = 2048;

/// A place in a partition's history: the first message that is at or after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Target {
    Time(Timestamp),
    Offset(Offset),
    Sequence(Sequence),
    End,
}

impl Target {
    pub fn is_reached_by(self, message: &Message<'_>) -> bool {
        match self {
            Self::Time(time) => message.timestamp >= time,
            Self::Offset(offset) => message.offset + message.stored_bytes.into() > offset,
            Self::Sequence(sequence) => message.sequence >= sequence,
            Self::End => false,
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Index {
    pub(super) landmarks: Vec<Landmark>,
    pub(super) newest: Timestamp,
}

impl Index {
    /// Takes note of a batch of new messages, in a log that begins at `start`.
    pub fn note(&mut self, header: &Header, start: Offset) {
        let spacing = ((header.offset - start) / LANDMARKS).max(LEAST_SPACING);
        if self.landmarks.last().is_none_or(|last| header.offset - last.position.offset >= spacing)
        {
            let position = Position { sequence: header.first_sequence, offset: header.offset };
            self.landmarks.push(Landmark { position, newest_before: self.newest });
        }
        if self.landmarks.len() as u64 > 2 * LANDMARKS {
            self.landmarks
                .dedup_by(|next, kept| next.position.offset - kept.position.offset < spacing);
        }
        self.newest = self.newest.max(header.timestamp);
    }

    /// The last landmark before which no message reaches `target`.
    pub fn before(&self, target: Target) -> Option<Position> {
        let passed =
            self.landmarks.partition_point(|Landmark { position, newest_before }| match target {
                Target::Time(time) => *newest_before < time,
                Target::Offset(offset) => position.offset <= offset,
                Target::Sequence(sequence) => position.sequence <= sequence,
                Target::End => true,
            });
        self.landmarks[..passed].last().map(|landmark| landmark.position)
    }
}

#[cfg(test)]
mod tests {
    use nsq_log::{Epoch, Kind};

    use super::*;

    const BATCH_BYTES: u64 = 100_000;

    /// One message in each batch, with these times.
    fn index_of(times: impl Iterator<Item = u64>) -> Index {
        let mut index = Index::default();
        for (time, number) in times.zip(0..) {
            let header = Header {
                offset: Offset(number * BATCH_BYTES),
                epoch: Epoch(1),
                first_sequence: Sequence(number + 1),
                count: 1,
                timestamp: Timestamp(time),
                kind: Kind::Messages,
                starts_segment: false,
                has_delays: false,
                has_unique_keys: false,
            };
            index.note(&header, Offset(0));
        }
        index
    }

    #[test]
    fn a_long_log_has_few_landmarks_and_none_far_from_the_next() {
        let index = index_of(1..=1_000_000);
        assert!(index.landmarks.len() as u64 <= 2 * LANDMARKS);
        for wanted in [1, 2, 777, 400_000, 1_000_000] {
            let found = index.before(Target::Sequence(Sequence(wanted))).unwrap();
            assert!(
                found.sequence.0 <= wanted
                    && wanted - found.sequence.0 <= 2 * 1_000_000 / LANDMARKS
            );
            assert_eq!(index.before(Target::Time(Timestamp(wanted))), Some(found));
        }
    }

    #[test]
    fn a_clock_that_stepped_back_hides_no_message() {
        let index = index_of((100..200).chain(50..300));
        assert!(index.before(Target::Time(Timestamp(150))).unwrap().sequence <= Sequence(51));
    }
}
