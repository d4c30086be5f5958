//! Channel records: the payloads of `Record` batches.
//!
//! A record is a Protocol Buffers message, split into fragments of bounded size. Each fragment is
//! one batch and starts with a byte that marks the first and the last. A record counts only when
//! it is whole, so a snapshot that was cut short is simply not there.

use nsq_cluster::ChannelId;
use nsq_log::{Epoch, Offset, Position, Sequence, Timestamp};
use prost::Message;

use super::PendingList;

const FRAGMENT_BYTES: usize = 1 << 20;
const FIRST: u8 = 1;
const LAST: u8 = 2;

#[derive(Clone, PartialEq, prost::Oneof)]
pub(crate) enum Record {
    /// Opens every segment, so that any segment can be the first of a log.
    #[prost(message, tag = "1")]
    Snapshot(Snapshot),
    #[prost(message, tag = "2")]
    ChannelCreated(ChannelImage),
    #[prost(message, tag = "3")]
    ChannelDeleted(ChannelId),
    #[prost(message, tag = "4")]
    Progress(Progress),
    /// Ephemeral channels have passed everything before this.
    #[prost(message, tag = "5")]
    BacklogMoved(Position),
    /// Nothing before this offset is needed any more.
    #[prost(message, tag = "6")]
    Trimmed(Offset),
    /// The topic is paused: messages from here on are held back from the channels.
    #[prost(message, tag = "7")]
    Paused(Position),
    #[prost(message, tag = "8")]
    Resumed(()),
    /// Held messages were discarded.
    #[prost(message, tag = "9")]
    Emptied(Hole),
}

/// A stretch of messages that every channel passes over.
#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub(crate) struct Hole {
    #[prost(message, required, tag = "1")]
    pub from: Position,
    #[prost(message, required, tag = "2")]
    pub to: Position,
}

impl Hole {
    pub fn contains(&self, sequence: Sequence) -> bool {
        (self.from.sequence..self.to.sequence).contains(&sequence)
    }
}

/// The start of a batch of messages, in the sparse index.
#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub(crate) struct Landmark {
    #[prost(message, required, tag = "1")]
    pub position: Position,
    /// No earlier message is newer than this, even if the clock has stepped back.
    #[prost(message, required, tag = "2")]
    pub newest_before: Timestamp,
}

#[derive(Message)]
struct Envelope {
    #[prost(oneof = "Record", tags = "1, 2, 3, 4, 5, 6, 7, 8, 9")]
    record: Option<Record>,
}

/// Where an epoch's batches begin.
#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub struct EpochStart {
    #[prost(message, required, tag = "1")]
    pub epoch: Epoch,
    #[prost(message, required, tag = "2")]
    pub offset: Offset,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Snapshot {
    #[prost(message, repeated, tag = "1")]
    pub epochs: Vec<EpochStart>,
    #[prost(message, required, tag = "2")]
    pub start: Offset,
    #[prost(message, required, tag = "3")]
    pub backlog: Position,
    #[prost(uint64, tag = "4")]
    pub body_bytes: u64,
    #[prost(message, required, tag = "5")]
    pub last_channel: ChannelId,
    #[prost(message, repeated, tag = "6")]
    pub channels: Vec<ChannelImage>,
    #[prost(message, optional, tag = "7")]
    pub held_from: Option<Position>,
    #[prost(message, repeated, tag = "8")]
    pub holes: Vec<Hole>,
    #[prost(message, repeated, tag = "9")]
    pub landmarks: Vec<Landmark>,
    #[prost(message, required, tag = "10")]
    pub newest: Timestamp,
    /// The oldest message whose unique key was still remembered.
    #[prost(message, optional, tag = "11")]
    pub keys_from: Option<Offset>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct ChannelImage {
    #[prost(message, required, tag = "1")]
    pub id: ChannelId,
    #[prost(message, required, tag = "2")]
    pub standing: Standing,
    #[prost(message, required, tag = "3")]
    pub pending: PendingList,
}

/// All of a channel's durable state but its pending messages.
#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub(crate) struct Standing {
    /// The first message that it ever had.
    #[prost(message, required, tag = "1")]
    pub first: Sequence,
    /// Every message before this is finished or pending.
    #[prost(message, required, tag = "2")]
    pub cursor: Position,
    /// Delayed messages from here on became pending when they were published, so that they come
    /// on time whatever the backlog. The cursor passes over them.
    #[prost(message, required, tag = "3")]
    pub delays_from: Sequence,
    /// How many of those are still ahead of the cursor.
    #[prost(uint64, tag = "4")]
    pub delays_ahead: u64,
    #[prost(uint64, tag = "5")]
    pub requeues: u64,
    #[prost(uint64, tag = "6")]
    pub timeouts: u64,
    /// Messages that a backlog limit or a skip has discarded.
    #[prost(uint64, tag = "7")]
    pub dropped: u64,
    #[prost(uint64, tag = "8")]
    pub dead_letters: u64,
}

/// What changed in a channel since its last record.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Progress {
    #[prost(message, required, tag = "1")]
    pub channel: ChannelId,
    #[prost(message, required, tag = "2")]
    pub standing: Standing,
    #[prost(message, required, tag = "3")]
    pub pending: PendingList,
    /// Messages that were pending.
    #[prost(uint64, repeated, tag = "4")]
    pub finished: Vec<u64>,
}

impl Record {
    pub fn into_fragments(self) -> impl Iterator<Item = Vec<u8>> {
        let bytes = Envelope { record: Some(self) }.encode_to_vec();
        let last = bytes.len().div_ceil(FRAGMENT_BYTES) - 1;
        (0..=last).map(move |index| {
            let marks = u8::from(index == 0) * FIRST + u8::from(index == last) * LAST;
            let rest = &bytes[index * FRAGMENT_BYTES..];
            [&[marks][..], &rest[..rest.len().min(FRAGMENT_BYTES)]].concat()
        })
    }
}

/// Joins fragments.
#[derive(Debug, Default)]
pub(crate) struct Assembler {
    partial: Option<(Offset, Vec<u8>)>,
}

impl Assembler {
    /// Returns a record that is now whole, and the offset of its first fragment.
    pub fn push(&mut self, offset: Offset, payload: &[u8]) -> Option<(Offset, Record)> {
        let (marks, bytes) = payload.split_first()?;
        if marks & FIRST != 0 {
            self.partial = Some((offset, Vec::new()));
        }
        self.partial.as_mut()?.1.extend_from_slice(bytes);
        let (start, bytes) = self.partial.take_if(|_| marks & LAST != 0)?;
        Some((start, Envelope::decode(&bytes[..]).ok()?.record?))
    }

    pub fn reset(&mut self) {
        self.partial = None;
    }
}
