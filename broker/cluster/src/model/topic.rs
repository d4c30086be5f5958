use std::{collections::BTreeMap, fmt, num::ParseIntError, str::FromStr, time::Duration};

pub use nsq_log::MAX_BODY_BYTES;
use nsq_protocol::{ChannelName, TopicName};
use serde::{Deserialize, Serialize};

use super::{Channel, ChannelId, Listing};

pub const MAX_TOPICS: usize = 100_000;
/// A topic's channels share its record, which must fit in one request to etcd.
pub const MAX_CHANNELS: usize = 4000;
pub const MAX_PARTITIONS: u32 = 1024;
pub const MAX_REPLICATION_FACTOR: u32 = 5;
pub const DEFAULT_REPLICATION_FACTOR: u32 = 3;
pub const DEFAULT_RETENTION: Duration = Duration::from_secs(3 * 24 * 60 * 60);
pub const DEFAULT_DEDUPLICATION_WINDOW: Duration = Duration::from_secs(2 * 60);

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
    /// A message that repeats a unique key within this time is acknowledged and not stored.
    #[serde(with = "humantime_serde")]
    pub deduplication_window: Duration,
    pub max_backlog: BacklogLimit,
    /// Whether a SUB may create a channel, if the broker allows that too.
    pub auto_create_channels: bool,
}

/// How far the slowest channel may fall behind, in each partition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BacklogLimit {
    pub messages: Option<u64>,
    pub bytes: Option<u64>,
    pub when_full: WhenFull,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum WhenFull {
    #[default]
    Refuse,
    DropOldest,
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
            deduplication_window: DEFAULT_DEDUPLICATION_WINDOW,
            max_backlog: BacklogLimit::default(),
            auto_create_channels: true,
        }
    }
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
    /// Publishes are taken, and held back from the channels.
    #[serde(default)]
    pub paused: bool,
    /// Every message's life is recorded, not only that of messages with a trace id.
    #[serde(default)]
    pub traced: bool,
    #[serde(default)]
    pub listing: Listing,
}

impl Topic {
    pub fn new(id: TopicId, name: TopicName, config: TopicConfig) -> Self {
        let (channels, last_channel, listing) = Default::default();
        Self {
            id,
            name,
            config,
            channels,
            last_channel,
            owner: None,
            paused: false,
            traced: false,
            listing,
        }
    }

    /// Adds those of `names` that are missing.
    pub fn add_channels(&mut self, names: impl IntoIterator<Item = ChannelName>) {
        let takes_backlog = self.channels.is_empty();
        for name in names {
            self.channels.entry(name).or_insert_with(|| {
                self.last_channel.0 += 1;
                Channel { id: self.last_channel, takes_backlog, ..Channel::default() }
            });
        }
    }
}
