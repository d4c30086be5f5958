//! What replicas of one partition say to each other.
//!
//! Within an epoch the leader's log only grows, so each message stays true for ever, and any of
//! them may be lost, repeated or overtaken.

use bytes::Bytes;
use nsq_cluster::CopyId;
use nsq_log::{Epoch, Offset};
use prost::Message;

use crate::journal::EpochStart;

#[derive(Clone, PartialEq, Message)]
pub struct ReplicaMessage {
    #[prost(message, required, tag = "1")]
    pub(crate) epoch: Epoch,
    #[prost(oneof = "Body", tags = "2, 3, 4, 5, 6")]
    pub(crate) body: Option<Body>,
}

#[derive(Clone, PartialEq, prost::Oneof)]
pub(crate) enum Body {
    #[prost(message, tag = "2")]
    Lead(Lead),
    #[prost(message, tag = "3")]
    Append(Append),
    #[prost(message, tag = "4")]
    Ack(Ack),
    /// "I do not hear the leader of this epoch. Do you?"
    #[prost(message, tag = "5")]
    Poll(()),
    /// The answer to a poll, or to a leader that lacks something committed.
    #[prost(message, tag = "6")]
    Vote(Vote),
}

/// "I lead. Cut off what I do not have, and tell me where to go on."
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Lead {
    #[prost(message, repeated, tag = "1")]
    pub epochs: Vec<EpochStart>,
    /// The oldest batch that the leader can still send.
    #[prost(message, required, tag = "2")]
    pub start: Offset,
    /// The leader carries on as well as it can, but asks to be replaced.
    #[prost(bool, tag = "3")]
    pub withdrawn: bool,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Append {
    #[prost(message, required, tag = "1")]
    pub offset: Offset,
    /// Empty when there is only a new commit point to tell.
    #[prost(bytes = "bytes", tag = "2")]
    pub batches: Bytes,
    #[prost(message, required, tag = "3")]
    pub commit: Offset,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct Ack {
    #[prost(message, required, tag = "1")]
    pub copy: CopyId,
    #[prost(message, required, tag = "2")]
    pub stored: Offset,
    /// In answer to `Lead`: where to go on.
    #[prost(message, optional, tag = "3")]
    pub resume: Option<Offset>,
    /// The broker is shutting down.
    #[prost(bool, tag = "4")]
    pub leaving: bool,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct Vote {
    #[prost(bool, tag = "1")]
    pub hears_leader: bool,
    #[prost(message, required, tag = "2")]
    pub copy: CopyId,
    #[prost(message, required, tag = "3")]
    pub last_epoch: Epoch,
    #[prost(message, required, tag = "4")]
    pub end: Offset,
    #[prost(message, required, tag = "5")]
    pub commit: Offset,
    #[prost(bool, tag = "6")]
    pub damaged: bool,
    /// The epoch of the batch that ends at `commit`; zero if that is no longer known.
    #[prost(message, required, tag = "7")]
    pub commit_epoch: Epoch,
}
