//! What brokers send each other, as Protocol Buffers. A frame of an unknown kind is ignored.

use nsq_cluster::{Epoch, Hearsay, PartitionId};
use nsq_log::Position;
use nsq_partition::{Draft, Pressure, Refusal, ReplicaMessage};
use prost::{Message, Oneof};

use super::{FeedEvent, FeedRequest};
use crate::data::DiskReport;

#[derive(Clone, PartialEq, Message)]
pub struct Frame {
    #[prost(oneof = "Body", tags = "1, 2, 3, 4, 5, 6, 7, 8, 9, 10")]
    pub body: Option<Body>,
}

#[derive(Clone, PartialEq, Oneof)]
pub enum Body {
    #[prost(message, tag = "1")]
    Heartbeat(Heartbeat),
    #[prost(message, tag = "2")]
    Replica(ToReplica),
    #[prost(message, tag = "3")]
    Publish(Publish),
    #[prost(message, tag = "4")]
    Published(Published),
    #[prost(message, boxed, tag = "5")]
    ToLeader(Box<ToLeader>),
    #[prost(message, tag = "6")]
    ToConsumer(ToConsumer),
    #[prost(message, tag = "7")]
    Question(Letter),
    #[prost(message, tag = "8")]
    Response(Letter),
    /// From a broker that has lost etcd: the revision up to which it knows the states.
    #[prost(int64, tag = "9")]
    StatesWanted(i64),
    #[prost(message, tag = "10")]
    States(Hearsay),
}

/// A [`Question`](super::Question) or its response.
#[derive(Clone, PartialEq, Message)]
pub struct Letter {
    #[prost(uint64, tag = "1")]
    pub ticket: u64,
    #[prost(message, required, tag = "2")]
    pub partition: PartitionId,
    #[prost(string, tag = "3")]
    pub json: String,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Heartbeat {
    #[prost(uint32, tag = "1")]
    pressure: u32,
    #[prost(uint64, optional, tag = "2")]
    backlog_limit: Option<u64>,
}

impl From<DiskReport> for Heartbeat {
    fn from(DiskReport { pressure, backlog_limit }: DiskReport) -> Self {
        Self { pressure: pressure as u32, backlog_limit }
    }
}

impl From<Heartbeat> for DiskReport {
    fn from(Heartbeat { pressure, backlog_limit }: Heartbeat) -> Self {
        let pressure = match pressure {
            0 => Pressure::None,
            1 => Pressure::Some,
            _ => Pressure::Critical,
        };
        Self { pressure, backlog_limit }
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct ToReplica {
    #[prost(message, required, tag = "1")]
    pub partition: PartitionId,
    #[prost(message, required, tag = "2")]
    pub message: ReplicaMessage,
}

#[derive(Clone, PartialEq, Message)]
pub struct Publish {
    #[prost(uint64, tag = "1")]
    pub ticket: u64,
    #[prost(message, required, tag = "2")]
    pub partition: PartitionId,
    #[prost(message, required, tag = "3")]
    pub epoch: Epoch,
    #[prost(message, required, tag = "4")]
    pub draft: Draft,
}

/// Where the first message of a publish lies, or why it is not acknowledged.
pub type Outcome = Result<Position, Refusal>;

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Published {
    #[prost(uint64, tag = "1")]
    pub ticket: u64,
    #[prost(message, optional, tag = "2")]
    first: Option<Position>,
    #[prost(enumeration = "Refusal", tag = "3")]
    refusal: i32,
}

impl Published {
    pub fn new(ticket: u64, outcome: Outcome) -> Self {
        Self { ticket, first: outcome.ok(), refusal: outcome.err().unwrap_or_default().into() }
    }

    pub fn outcome(self) -> Outcome {
        self.first.ok_or(self.refusal())
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct ToLeader {
    #[prost(message, required, tag = "1")]
    pub partition: PartitionId,
    #[prost(fixed64, tag = "2")]
    pub consumer: u64,
    #[prost(message, required, tag = "3")]
    pub request: FeedRequest,
}

#[derive(Clone, PartialEq, Message)]
pub struct ToConsumer {
    #[prost(fixed64, tag = "1")]
    pub consumer: u64,
    #[prost(oneof = "FeedEvent", tags = "2, 3, 4, 5, 6, 7, 8")]
    pub event: Option<FeedEvent>,
}
