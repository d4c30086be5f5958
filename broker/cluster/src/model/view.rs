use std::{collections::BTreeMap, sync::Arc};

use imbl::{OrdMap, ordmap::DiffItem};
use nsq_protocol::TopicName;
use serde::{Deserialize, Serialize};

use super::*;

/// The store's count of changes. Zero stands for a record that does not exist.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Revision(pub i64);

/// A record, and the revision of its last change.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Versioned<T> {
    pub value: T,
    pub revision: Revision,
}

/// Views share what is unchanged, so a change takes no longer for there being many topics.
pub type Topics = OrdMap<TopicName, Arc<TopicView>>;

/// Each topic that differs, as it was and as it is.
pub fn changed_topics<'a>(
    old: &'a Topics,
    new: &'a Topics,
) -> impl Iterator<Item = (Option<&'a TopicView>, Option<&'a TopicView>)> {
    old.diff(new).map(|change| match change {
        DiffItem::Add(_, new) => (None, Some(&**new)),
        DiffItem::Update { old: (_, old), new: (_, new) } => (Some(&**old), Some(&**new)),
        DiffItem::Remove(_, old) => (Some(&**old), None),
    })
}

/// All metadata as of one revision. A topic that did not change keeps its `Arc` in the next view.
#[derive(Clone, Debug, Default)]
pub struct View {
    pub revision: Revision,
    /// Drawn at random when the store is first used. Brokers keep it beside their data.
    pub cluster_uid: Option<String>,
    pub recovery: Recovery,
    pub settings: Settings,
    pub brokers: BTreeMap<BrokerId, Arc<BrokerView>>,
    pub topics: Topics,
    /// Only an entry here permits a broker to delete a whole topic's files.
    pub deleted: Arc<BTreeMap<TopicId, Deletion>>,
}

impl View {
    /// The settings of a topic that is created on first use.
    pub fn default_topic_config(&self) -> TopicConfig {
        let size = self.settings.size.unwrap_or(DEFAULT_REPLICATION_FACTOR);
        TopicConfig::replicated(size.clamp(1, DEFAULT_REPLICATION_FACTOR))
    }
}

/// Settings that hold for the whole cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    /// How many brokers the cluster is meant to have.
    pub size: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BrokerView {
    pub registration: Option<Registration>,
    pub marks: Marks,
    /// Whether the broker holds its lease. Only placement and lookup use this, never failover.
    pub live: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicView {
    pub topic: Arc<Topic>,
    pub revision: Revision,
    /// One entry for each of `topic.config.partitions`.
    pub partitions: Vec<PartitionView>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PartitionView {
    pub assignment: Option<Versioned<Assignment>>,
    pub state: Option<Versioned<PartitionState>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Deletion {
    pub name: TopicName,
    pub unix_seconds: u64,
}
