//! What clients have been told, checked against the promises. Each body is unique.

use std::{collections::BTreeMap, ops::Range};

use nsq_cluster::{Epoch, PartitionId};
use nsq_log::{Message, Offset, Position, Sequence, Timestamp};

pub const CHANNELS: usize = 2;

/// A body's number.
pub type Id = usize;

pub fn body(id: Id) -> [u8; 8] {
    (0xb0d1_e500_0000_0000 | id as u64).to_be_bytes()
}

pub fn id_of(body: &[u8]) -> Id {
    u32::from_be_bytes(body[4..].try_into().expect("a body that nobody published")) as Id
}

/// What a consumer has said about a message that it held.
#[derive(Clone, Copy, Debug)]
pub enum Verdict {
    Finished,
    NotBefore(Timestamp),
}

#[derive(Debug)]
struct Story {
    partition: PartitionId,
    not_before: Timestamp,
    /// The last number that had been acknowledged when it was published.
    after: Sequence,
    sequence: Option<Sequence>,
    acknowledged: bool,
    finished: [bool; CHANNELS],
    /// The last verdict that must be committed by now. It binds leaders from that epoch on.
    binding: [Option<(Epoch, Verdict)>; CHANNELS],
}

#[derive(Debug, Default)]
struct Record {
    numbered: BTreeMap<Sequence, Id>,
    last_acknowledged: Sequence,
    /// The place of the last message that any client has seen or been told of.
    frontier: Option<Offset>,
    /// The last epoch in which a publish was acknowledged.
    epoch: Epoch,
    /// For an ordered topic, the furthest message that each channel has been given, and by whom.
    furthest: [(Sequence, Epoch); CHANNELS],
    /// Channel records may have been lost, so messages may come again.
    may_repeat: bool,
}

#[derive(Debug, Default)]
pub struct Oracle {
    stories: Vec<Story>,
    partitions: BTreeMap<PartitionId, Record>,
}

/// Who delivers, and to whom.
#[derive(Clone, Copy)]
pub struct Delivery {
    pub partition: PartitionId,
    pub epoch: Epoch,
    pub channel: usize,
    pub ordered: bool,
    pub now: Timestamp,
}

impl Oracle {
    pub fn published(
        &mut self,
        partition: PartitionId,
        count: usize,
        not_before: Timestamp,
    ) -> Range<Id> {
        let (first, after) = (self.stories.len(), self.record(partition).last_acknowledged);
        self.stories.extend((0..count).map(|_| Story {
            partition,
            not_before,
            after,
            sequence: None,
            acknowledged: false,
            finished: Default::default(),
            binding: Default::default(),
        }));
        first..self.stories.len()
    }

    fn record(&mut self, partition: PartitionId) -> &mut Record {
        self.partitions.entry(partition).or_default()
    }

    fn seen(&mut self, partition: PartitionId, id: Id, Position { sequence, offset }: Position) {
        let story = &mut self.stories[id];
        assert_eq!(story.partition, partition, "a message came from another topic or partition");
        assert_eq!(*story.sequence.get_or_insert(sequence), sequence, "a message has two numbers");
        assert!(
            sequence > story.after,
            "a message was stored before an earlier one, in {partition}"
        );
        let record = self.record(partition);
        let known = *record.numbered.entry(sequence).or_insert(id);
        assert!(known == id, "two messages were seen under one number: {sequence} in {partition}");
        record.frontier = record.frontier.max(Some(offset));
    }

    pub fn acknowledged(
        &mut self,
        partition: PartitionId,
        ids: Range<Id>,
        first: Position,
        epoch: Epoch,
    ) {
        let record = self.record(partition);
        record.epoch = record.epoch.max(epoch);
        for (id, index) in ids.zip(0..) {
            let sequence = first.sequence + index;
            self.seen(partition, id, Position { sequence, ..first });
            self.stories[id].acknowledged = true;
            let last = &mut self.record(partition).last_acknowledged;
            *last = sequence.max(*last);
        }
    }

    pub fn delivered(&mut self, delivery: Delivery, message: &Message<'_>) -> Id {
        let Delivery { partition, epoch, channel, ordered, now } = delivery;
        let (id, sequence) = (id_of(message.content.body), message.sequence);
        assert_eq!(message.content.body, body(id), "a damaged body was delivered");
        self.seen(partition, id, Position { sequence, offset: message.offset });
        let (story, record) = (&self.stories[id], self.partitions.get_mut(&partition).unwrap());
        assert!(
            story.not_before <= now,
            "a deferred message came early: {sequence} in {partition}"
        );
        if record.may_repeat {
            return id;
        }
        match story.binding[channel].filter(|(since, _)| epoch >= *since) {
            Some((_, Verdict::Finished)) => {
                panic!(
                    "a message came again after its FIN was committed: {sequence} in {partition}"
                )
            }
            Some((_, Verdict::NotBefore(due))) => {
                assert!(due <= now, "a requeued message came early: {sequence} in {partition}")
            }
            None => {}
        }
        if ordered {
            let previous = record.numbered.get(&Sequence(sequence.0 - 1));
            let in_turn =
                sequence.0 == 1 || previous.is_some_and(|id| self.stories[*id].finished[channel]);
            assert!(in_turn, "a message overtook another: {sequence} in {partition}");
            // A leader that has been replaced without knowing it may be behind.
            let (furthest, by) = record.furthest[channel];
            assert!(
                epoch < by || sequence >= furthest,
                "an ordered channel went back: {furthest} to {sequence} in {partition}"
            );
            if sequence > furthest {
                record.furthest[channel] = (sequence, epoch);
            }
        }
        id
    }

    pub fn finished(&mut self, id: Id, channel: usize) {
        self.stories[id].finished[channel] = true;
    }

    pub fn bind(&mut self, id: Id, channel: usize, epoch: Epoch, verdict: Verdict) {
        let binding = &mut self.stories[id].binding[channel];
        if binding.is_none_or(|(since, _)| since <= epoch) {
            *binding = Some((epoch, verdict));
        }
    }

    /// Every copy that is in sync must have stored the log beyond this offset, and into this epoch.
    pub fn frontier(&self, partition: PartitionId) -> Option<(Offset, Epoch)> {
        let record = self.partitions.get(&partition)?;
        Some((record.frontier?, record.epoch))
    }

    pub fn last_acknowledged(&self, partition: PartitionId) -> Sequence {
        self.partitions.get(&partition).map_or(Sequence(0), |record| record.last_acknowledged)
    }

    /// The acknowledged messages that some channel has not finished.
    pub fn owed(&self, partition: PartitionId) -> impl Iterator<Item = Sequence> {
        let numbered = self.partitions.get(&partition).into_iter().flat_map(|it| &it.numbered);
        let is_owed = |story: &Story| story.acknowledged && story.finished != [true; CHANNELS];
        numbered.filter(move |(_, id)| is_owed(&self.stories[**id])).map(|(sequence, _)| *sequence)
    }

    /// Something beyond the promises has happened: only the messages up to the last that
    /// `survives` are still owed, and the numbers of the others may be used again.
    pub fn forgive_tail(&mut self, partition: PartitionId, survives: impl Fn(Id) -> bool) {
        let record = self.partitions.entry(partition).or_default();
        while let Some(last) = record.numbered.last_entry().filter(|last| !survives(*last.get())) {
            last.remove();
        }
        let last = record.numbered.last_key_value().map_or(Sequence(0), |(sequence, _)| *sequence);
        record.last_acknowledged = record.last_acknowledged.min(last);
        (record.frontier, record.epoch, record.may_repeat) = (None, Epoch(0), true);
    }

    /// The same for messages anywhere in the log.
    pub fn forgive(&mut self, partition: PartitionId, lost: &[Id]) {
        lost.iter().for_each(|id| self.stories[*id].acknowledged = false);
        self.record(partition).may_repeat = true;
    }
}
