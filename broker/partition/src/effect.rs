//! What a partition asks of its owner.

use bytes::Bytes;
use nsq_cluster::{BrokerId, PartitionState, Revision};
use nsq_log::{Position, Sequence};

use crate::{ConsumerId, ReplicaMessage};

/// `W` is whatever the owner needs in order to answer a publisher.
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
    /// On success, where the first message lies.
    Published(W, Result<Position, NotLeader>),
    Consumer(ConsumerId, ConsumerEvent),
}

/// Catching up has its own stream, so that it does not delay commits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    Live,
    CatchUp,
}

/// Ask the next leader. A publish that is answered so may still have been stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("this broker does not lead the partition")]
pub struct NotLeader;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ConsumerEvent {
    /// The channel is committed here. The consumer may pull.
    Attached,
    /// Messages wait. Pull, for none if there is no room, so that the next consumer is told.
    Waiting,
    /// These messages of its timed out.
    Expired(Vec<Sequence>),
    /// The consumer holds nothing here any more and must attach again.
    Detached,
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
}
