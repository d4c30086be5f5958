use std::collections::BTreeMap;

use nsq_protocol::TopicName;
use serde::{Deserialize, Serialize};

/// A channel's number within its topic, from 1. Numbers are never used again.
#[derive(
    Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, prost::Message,
)]
pub struct ChannelId(#[prost(uint64, tag = "1")] pub u64);

/// A durable channel. Ephemeral ones live only in partition leaders' memory.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Channel {
    pub id: ChannelId,
    /// The topic had no channel before the change that added this one, so it starts with the
    /// messages held until then. Other channels start at the end.
    pub takes_backlog: bool,
    #[serde(default)]
    pub policy: ChannelPolicy,
    #[serde(default)]
    pub switches: ChannelSwitches,
}

/// What an `NsqTopic` can declare about a channel.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ChannelPolicy {
    pub dead_letters: Option<DeadLetters>,
    pub filter: ChannelFilter,
    /// Refuses consumers whose sample rate, filter or forward seek would retire messages unread.
    pub refuse_skipping: bool,
}

/// A message whose delivery has failed `max_attempts` times is moved to `topic`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeadLetters {
    pub max_attempts: u32,
    pub topic: TopicName,
}

/// The channel gets only messages that meet every condition. Each is a list of values such as
/// `a || b`, or `*` for any.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ChannelFilter {
    pub tags: Option<String>,
    pub headers: BTreeMap<String, String>,
}

/// What someone on call turns on and off.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ChannelSwitches {
    pub paused: bool,
    /// Messages are discarded as they come.
    pub skipped: bool,
    /// Delivers in order, though its topic need not.
    pub ordered: bool,
    /// Every message's life is recorded, not only that of messages with a trace id.
    pub traced: bool,
    /// For each partition.
    pub bytes_per_second: Option<u64>,
}
