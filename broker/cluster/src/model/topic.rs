use std::{collections::BTreeMap, fmt, num::ParseIntError, str::FromStr, time::Duration};

use nsq_protocol::{ChannelName, TopicName};
use serde::{Deserialize, Serialize};

pub const MAX_PARTITIONS: u32 = 1024;
pub const MAX_REPLICATION_FACTOR: u32 = 5;
pub const DEFAULT_REPLICATION_FACTOR: u32 = 3;
pub const DEFAULT_RETENTION: Duration = Duration::from_secs(3 * 24 * 60 * 60);

/// Drawn at random, so that a topic made again under an old name shares nothing with the old one.
#[derive(
    Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, prost::Message,
)]
#[serde(try_from = "String", into = "String")]
pub struct TopicId(#[prost(fixed64, tag = "1")] pub u64);

impl fmt::Display for TopicId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl FromStr for TopicId {
    type Err = ParseIntError;

    fn from_str(hex: &str) -> Result<Self, ParseIntError> {
        u64::from_str_radix(hex, 16).map(Self)
    }
}

impl TryFrom<String> for TopicId {
    type Error = ParseIntError;

    fn try_from(hex: String) -> Result<Self, ParseIntError> {
        hex.parse()
    }
}

impl From<TopicId> for String {
    fn from(id: TopicId) -> Self {
        id.to_string()
    }
}

/// What must have happened to a message on every in-sync copy before it is acknowledged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Durability {
    #[default]
    Fsync,
    Buffered,
}

/// What a user chooses about a topic.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicConfig {
    pub partitions: u32,
    pub replication_factor: u32,
    pub min_in_sync: u32,
    pub durability: Durability,
    pub ordered: bool,
    /// How long consumed messages are kept.
    #[serde(with = "humantime_serde")]
    pub retention: Duration,
}

impl TopicConfig {
    /// The defaults for a topic with this many replicas.
    pub fn replicated(replication_factor: u32) -> Self {
        Self {
            partitions: 1,
            replication_factor,
            min_in_sync: replication_factor.div_ceil(2),
            durability: Durability::Fsync,
            ordered: false,
            retention: DEFAULT_RETENTION,
        }
    }
}

/// A channel's number within its topic, from 1. Numbers are never used again.
#[derive(
    Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, prost::Message,
)]
pub struct ChannelId(#[prost(uint64, tag = "1")] pub u64);

/// A durable channel. Ephemeral ones live only in partition leaders' memory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Channel {
    pub id: ChannelId,
    /// The topic had no channel before the change that added this one, so it starts with the
    /// messages held until then. Other channels start at the end.
    pub takes_backlog: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Topic {
    pub id: TopicId,
    pub name: TopicName,
    pub config: TopicConfig,
    pub channels: BTreeMap<ChannelName, Channel>,
    /// The highest id given out. A channel counts as deleted only if it is missing from
    /// `channels` and its id is at most this, so an outdated record deletes nothing.
    pub last_channel: ChannelId,
    /// `namespace/name` of the `NsqTopic` that declares this topic.
    pub owner: Option<String>,
}

impl Topic {
    /// Adds those of `names` that are missing.
    pub fn add_channels(&mut self, names: impl IntoIterator<Item = ChannelName>) {
        let takes_backlog = self.channels.is_empty();
        for name in names {
            self.channels.entry(name).or_insert_with(|| {
                self.last_channel.0 += 1;
                Channel { id: self.last_channel, takes_backlog }
            });
        }
    }
}
