//! Finding topics and channels, and making them on first use.

use std::sync::Arc;

use nsq_cluster::{ChannelName, Durability, StoreError, Topic, TopicConfig, TopicName, TopicView};
use nsq_partition::{ChannelKey, Refusal};
use tokio::time::timeout;

use super::PATIENCE;
use crate::broker::Broker;

/// Why the front door did not do what a client asked.
#[derive(Debug, thiserror::Error)]
#[allow(clippy::enum_variant_names, reason = "SkippingRefused is named for its HTTP code")]
pub enum Refused {
    #[error("topic {0} does not exist")]
    NoSuchTopic(TopicName),
    #[error("channel {0} does not exist")]
    NoSuchChannel(ChannelName),
    #[error("topic {0} has no partition {1}")]
    NoSuchPartition(TopicName, u32),
    #[error("topic {0} has several partitions, and this needs one to be named")]
    PartitionNeeded(TopicName),
    #[error("topic {0} is ordered, so a publish cannot be deferred")]
    DelayOnOrdered(TopicName),
    #[error("a disk that holds topic {0} is nearly full; consume its backlog or add space")]
    DiskFull(TopicName),
    #[error("topic {0} has a partition with no leader, or too few replicas in sync")]
    Unavailable(TopicName),
    #[error("topic {0} has reached its backlog limit")]
    BacklogFull(TopicName),
    #[error("topic {0} has had too many unique keys within its deduplication window")]
    TooManyKeys(TopicName),
    #[error(
        "channel {0} is declared without allowSkipping, so no consumer may sample, filter or skip"
    )]
    SkippingRefused(ChannelName),
    #[error("this broker does not lead partition {1} of topic {0}")]
    NotLeader(TopicName, u32),
    #[error("there is no such message")]
    NoSuchMessage,
    #[error(transparent)]
    Store(StoreError),
}

impl Refused {
    pub fn unless_partition_exists(topic: &Topic, named: Option<u32>) -> Result<(), Self> {
        match named.filter(|index| *index >= topic.config.partitions) {
            Some(index) => Err(Self::NoSuchPartition(topic.name.clone(), index)),
            None => Ok(()),
        }
    }

    pub(super) fn from_leader(
        refusal: Refusal,
        topic: &TopicName,
        channel: Option<&ChannelName>,
    ) -> Self {
        let topic = topic.clone();
        match (refusal, channel.cloned()) {
            (Refusal::DiskFull, _) => Self::DiskFull(topic),
            (Refusal::BacklogFull, _) => Self::BacklogFull(topic),
            (Refusal::TooManyKeys, _) => Self::TooManyKeys(topic),
            (Refusal::NoSuchMessage, _) => Self::NoSuchMessage,
            (Refusal::NoSuchChannel, Some(channel)) => Self::NoSuchChannel(channel),
            (Refusal::WouldSkip, Some(channel)) => Self::SkippingRefused(channel),
            (Refusal::NotLeader | Refusal::NoSuchChannel | Refusal::WouldSkip, _) => {
                Self::Unavailable(topic)
            }
        }
    }
}

pub(super) fn channel_key(topic: &TopicView, name: &ChannelName) -> Result<ChannelKey, Refused> {
    match topic.topic.channels.get(name) {
        Some(channel) => Ok(ChannelKey::Durable(channel.id)),
        None if name.is_ephemeral() => Ok(ChannelKey::Ephemeral(name.clone())),
        None => Err(Refused::NoSuchChannel(name.clone())),
    }
}

impl From<StoreError> for Refused {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::NoSuchTopic(name) => Self::NoSuchTopic(name),
            error => Self::Store(error),
        }
    }
}

impl Broker {
    pub fn topic(&self, name: &TopicName) -> Result<Arc<TopicView>, Refused> {
        let found = self.store.view().topics.get(name).cloned();
        found.ok_or_else(|| Refused::NoSuchTopic(name.clone()))
    }

    pub fn default_config(&self, name: &TopicName) -> TopicConfig {
        let mut config = self.store.view().default_topic_config();
        if name.is_ephemeral() {
            config.durability = Durability::Buffered;
        }
        config
    }

    /// A new topic starts with `channels`.
    pub async fn topic_on_first_use(
        &self,
        name: &TopicName,
        mut channels: Vec<ChannelName>,
    ) -> Result<Arc<TopicView>, Refused> {
        match self.topic(name) {
            Err(_) if self.options.auto_create_topics => {
                channels.extend(crate::http::known_channels(self, name).await?);
                Ok(self.store.create_topic(name, self.default_config(name), channels, None).await?)
            }
            found => found,
        }
    }

    pub async fn add_channel(
        &self,
        topic: &TopicName,
        channel: &ChannelName,
    ) -> Result<Arc<TopicView>, Refused> {
        Ok(self.store.update_topic(topic, |topic| topic.add_channels([channel.clone()])).await?)
    }

    /// Waits until every partition takes publishes.
    pub async fn await_writable(&self, name: &TopicName) -> Result<(), Refused> {
        let mut views = self.store.watch();
        let writable = views.wait_for(|view| {
            let topic = view.topics.get(name);
            topic.is_none_or(|topic| topic.partitions.iter().all(|it| view.takes_writes(it)))
        });
        timeout(PATIENCE, writable).await.map(drop).map_err(|_| Refused::Unavailable(name.clone()))
    }
}
