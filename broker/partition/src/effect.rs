//! What a partition asks of its owner.

use std::time::Duration;

use bytes::Bytes;
use nsq_cluster::{BrokerId, ChannelId, PartitionState, Revision};
use nsq_log::{Position, Sequence, Timestamp};
use nsq_protocol::ChannelName;
use serde::{Deserialize, Serialize};

use crate::{ConsumerId, ReplicaMessage};

/// `W` is whatever the owner needs in order to answer a publish or a command.
#[derive(Debug)]
pub enum Effect<W> {
    /// It may be lost, late or out of order.
    Send {
        to: BrokerId,
        lane: Lane,
        message: ReplicaMessage,
    },
    /// Try once, then call [`Partition::swapped`](crate::Partition::swapped).
    Swap {
        expected: Revision,
        state: PartitionState,
    },
    /// Once it is committed. For a publish, the sequence number and own offset of its first message.
    Answered(W, Result<Position, Refusal>),
    Consumer(ConsumerId, ConsumerEvent),
    /// Call [`Partition::dead_letters`](crate::Partition::dead_letters) until it has none left.
    DeadLetters(ChannelId),
    Traced(Happening),
    /// How long messages took from publish to FIN.
    Finished(ChannelName, Vec<Duration>),
    /// The last channel was deleted, or its last consumer has left.
    Abandoned,
}

/// Catching up has its own stream, so that it does not delay commits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    Live,
    CatchUp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, prost::Enumeration)]
pub enum Refusal {
    /// Ask the next leader. What was asked may still have been stored.
    NotLeader = 0,
    DiskFull = 1,
    BacklogFull = 2,
    TooManyKeys = 3,
    NoSuchChannel = 4,
    NoSuchMessage = 5,
    /// The channel does not let a consumer skip messages.
    WouldSkip = 6,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ConsumerEvent {
    /// The channel is committed here. The consumer may pull.
    Attached,
    /// Messages wait. Pull, for none if there is no room, so that the next consumer is told.
    Waiting,
    /// These messages of its timed out.
    Expired(Vec<Sequence>),
    /// These were taken from it through no fault of its own.
    Recalled(Vec<Sequence>),
    /// The consumer holds nothing here any more and must attach again.
    Detached,
    /// The same, and its client must connect again.
    Dismissed,
}

/// Messages on their way into the log, already in the form of a batch's payload.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Draft {
    #[prost(bytes = "bytes", tag = "1")]
    pub payload: Bytes,
    #[prost(uint32, tag = "2")]
    pub count: u32,
    #[prost(bool, tag = "3")]
    pub has_delays: bool,
    #[prost(bool, tag = "4")]
    pub has_unique_keys: bool,
    #[prost(bool, tag = "5")]
    pub has_trace_ids: bool,
    /// The front door sends it to this number's remainder among the partitions.
    #[prost(fixed64, optional, tag = "6")]
    pub key_digest: Option<u64>,
    /// Names the sender's pipeline. Once one of its drafts is refused, so are all that follow.
    #[prost(fixed64, optional, tag = "7")]
    pub pipeline: Option<u64>,
}

/// One step in the life of a traced message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Happening {
    pub time: Timestamp,
    pub sequence: Sequence,
    pub trace_id: Option<u64>,
    pub step: Step,
    pub channel: Option<ChannelName>,
    pub consumer: Option<ConsumerId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    Published,
    Committed,
    Delivered,
    Requeued,
    TimedOut,
    /// Its consumer went away.
    Released,
    Finished,
    /// A filter or a sample rate retired it unread.
    PassedOver,
    DeadLettered,
}
