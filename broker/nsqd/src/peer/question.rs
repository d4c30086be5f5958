//! What one broker asks another on an administrator's behalf. These are rare, and travel as JSON.

use nsq_cluster::{ChannelName, Revision, TopicName};
use nsq_partition::{Command, Refusal, Step, Target};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// All but `Trace` and `Survey` are for the leader of a partition.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Question {
    Command(Command),
    /// Answered with a `Position`.
    Locate(Target),
    /// Answered with a [`StoredMessage`].
    Read(Target),
    /// Answered with a [`super::Page`].
    Peek(super::Peek),
    Stats,
    /// Answered by any replica, with its `Holdings`.
    Holdings,
    /// Whether it obeys the topic's record as of this revision.
    Obeys(Revision),
    /// Answered with a list of [`TraceEvent`].
    Trace(TraceQuery),
    /// Answered with the broker's `Survey` of this topic, or of all.
    Survey(Option<TopicName>),
}

pub type Response = Result<Value, Refusal>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredMessage {
    pub sequence: u64,
    pub unix_nanos: u64,
    pub offset: u64,
    pub stored_bytes: u32,
    pub trace_id: Option<u64>,
    pub header: Option<Vec<u8>>,
    pub body: Vec<u8>,
}

/// Picks the events that match all that it gives.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TraceQuery {
    pub topic: Option<TopicName>,
    pub trace_id: Option<u64>,
    pub message_id: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TraceEvent {
    pub unix_nanos: u64,
    pub step: Step,
    pub topic: TopicName,
    pub message_id: u64,
    pub trace_id: Option<u64>,
    pub channel: Option<ChannelName>,
    /// The consumer, as its connection describes it.
    pub client: Option<std::sync::Arc<str>>,
    /// The leader that saw it.
    pub broker: nsq_cluster::BrokerId,
}
