//! What clients have seen, checked against the promises.

use std::collections::{BTreeMap, BTreeSet};

use nsq_log::{Message, Sequence, Timestamp};

pub const CHANNELS: usize = 2;

#[derive(Debug, Default)]
pub struct Oracle {
    /// Whatever was acknowledged or delivered under each sequence number.
    bodies: BTreeMap<Sequence, u64>,
    pub acknowledged: BTreeSet<Sequence>,
    finished: [BTreeSet<Sequence>; CHANNELS],
    /// For an ordered topic, the furthest message that each channel has been given.
    furthest: [Sequence; CHANNELS],
}

impl Oracle {
    fn seen(&mut self, sequence: Sequence, body: u64) {
        let known = *self.bodies.entry(sequence).or_insert(body);
        assert_eq!(known, body, "two messages were seen as number {sequence}");
    }

    pub fn acknowledged(&mut self, sequence: Sequence, body: u64) {
        self.seen(sequence, body);
        self.acknowledged.insert(sequence);
    }

    /// `current` is false for a leader that has been replaced without knowing it.
    pub fn delivered(
        &mut self,
        channel: usize,
        message: &Message<'_>,
        now: Timestamp,
        ordered: bool,
        current: bool,
    ) {
        let sequence = message.sequence;
        self.seen(sequence, u64::from_be_bytes(message.content.body.try_into().unwrap()));
        assert!(message.due().is_none_or(|due| due <= now), "message {sequence} came early");
        if ordered {
            let furthest = &mut self.furthest[channel];
            let previous = Sequence(sequence.0 - 1);
            assert!(
                previous.0 == 0 || self.finished[channel].contains(&previous),
                "{sequence} overtook another"
            );
            assert!(!current || sequence >= *furthest, "went back from {furthest} to {sequence}");
            *furthest = sequence.max(*furthest);
        }
    }

    pub fn finished(&mut self, channel: usize, sequence: Sequence) {
        self.finished[channel].insert(sequence);
    }

    pub fn unfinished(&self) -> Vec<Sequence> {
        self.finished
            .iter()
            .flat_map(|finished| self.acknowledged.difference(finished))
            .copied()
            .collect()
    }
}
