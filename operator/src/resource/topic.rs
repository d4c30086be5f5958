use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{CustomResource, KubeSchema};
use nsq_cluster::{MAX_PARTITIONS, MAX_REPLICATION_FACTOR};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ByteSize, ChannelSpec, MAX_CLUSTER_NAME, NSQ_NAME, Period};

/// The topic as it should be.
#[derive(Clone, Debug, CustomResource, KubeSchema, Serialize, Deserialize)]
#[kube(
    group = "nsq-operator.dev",
    version = "v1alpha1",
    kind = "NsqTopic",
    namespaced,
    category = "nsq",
    doc = "A partitioned, replicated topic on an NsqCluster.",
    status = "NsqTopicStatus",
    selectable = ".spec.cluster",
    printcolumn(name = "Cluster", type_ = "string", json_path = ".spec.cluster"),
    printcolumn(name = "Partitions", type_ = "integer", json_path = ".status.partitions"),
    printcolumn(name = "Replicas", type_ = "integer", json_path = ".status.replicationFactor"),
    printcolumn(name = "In-Sync", type_ = "integer", json_path = ".status.inSyncPartitions"),
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type=='Ready')].status"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[?(@.type=='Ready')].reason"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    validation = Rule::new("has(self.spec.topicName) || size(self.metadata.name) <= 64")
        .message("a topic's name has at most 64 characters: shorten metadata.name or set spec.topicName"),
    validation = Rule::new(
        "(has(self.spec.topicName) ? self.spec.topicName : self.metadata.name) == \
         (has(oldSelf.spec.topicName) ? oldSelf.spec.topicName : oldSelf.metadata.name)"
    )
    .message("a topic cannot be renamed")
    .field_path(".spec.topicName")
)]
#[x_kube(
    validation = Rule::new(
        "!has(self.minInSync) || self.minInSync <= (has(self.replicationFactor) ? self.replicationFactor : 3)"
    )
    .message("must not be more than replicationFactor")
    .field_path(".minInSync")
)]
#[serde(rename_all = "camelCase")]
pub struct NsqTopicSpec {
    /// The name of an NsqCluster in the same namespace. It cannot be changed.
    #[schemars(length(max = MAX_CLUSTER_NAME), pattern(r"^[a-z]([-a-z0-9]*[a-z0-9])?$"))]
    #[x_kube(validation = Rule::new("self == oldSelf").message("a topic cannot move to another cluster"))]
    pub cluster: String,

    /// The name that clients use, if it is not metadata.name: for names that Kubernetes forbids,
    /// such as Order_Events. It cannot be changed.
    #[schemars(length(max = 64), pattern(NSQ_NAME))]
    pub topic_name: Option<String>,

    /// How many logs the topic is split into, each with its own leader. It can only grow. An
    /// ordered topic grows once it is drained.
    #[serde(default = "one")]
    #[schemars(range(min = 1, max = MAX_PARTITIONS))]
    #[x_kube(validation = Rule::new("self >= oldSelf").message("partitions can only be added"))]
    pub partitions: u32,

    /// How many brokers hold each partition. The default is 3, or the cluster's size if smaller.
    #[schemars(range(min = 1, max = MAX_REPLICATION_FACTOR))]
    pub replication_factor: Option<u32>,

    /// The fewest replicas that hold a message when it is acknowledged. With fewer in sync,
    /// publishes wait. The default is half of replicationFactor, rounded up.
    #[schemars(range(min = 1, max = MAX_REPLICATION_FACTOR))]
    pub min_in_sync: Option<u32>,

    /// When a publish is acknowledged. Fsync: once it is on the disk of every in-sync replica.
    /// Buffered: once each has handed it to its operating system, which is faster, but may lose
    /// messages if all of them lose power together.
    #[serde(default)]
    pub durability: Durability,

    /// Whether each partition delivers in order, one message at a time. It cannot be changed.
    #[serde(default)]
    #[x_kube(validation = Rule::new("self == oldSelf").message("cannot be changed"))]
    pub ordered: bool,

    /// How long consumed messages stay on disk, such as 12h or 7d. The default is 3d. Unconsumed
    /// messages are dropped only if maxBacklog says so.
    pub retention: Option<Period>,

    /// How far a channel may fall behind. By default only the disk limits it.
    pub max_backlog: Option<MaxBacklog>,

    /// A publish that repeats a unique key within this time is acknowledged and not stored. The
    /// default is 2m, and the most is 24h.
    pub deduplication_window: Option<Period>,

    /// Whether subscribing creates a channel that does not exist, if the cluster allows that too.
    /// The default is true.
    pub auto_create_channels: Option<bool>,

    /// Channels that exist before the first publish. Channels that are not listed, or no longer
    /// listed, are left alone.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1024))]
    #[x_kube(merge_strategy = ListMerge::Map(vec!["name".into()]))]
    pub channels: Vec<ChannelSpec>,

    /// What deleting this resource does to the topic. DeleteIfDrained deletes it only if it has no
    /// unconsumed messages. Delete deletes it with its messages. Retain keeps it.
    #[serde(default)]
    pub deletion_policy: DeletionPolicy,
}

fn one() -> u32 {
    1
}

#[derive(Clone, Copy, Debug, Default, JsonSchema, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MaxBacklog {
    /// The most unfinished messages in one channel of one partition.
    #[schemars(range(min = 1))]
    pub messages: Option<u64>,

    /// The most unread data in one channel of one partition, such as 500Mi or 20Gi.
    pub bytes: Option<ByteSize>,

    /// Refuse fails publishes until consumers catch up. DropOldest discards unread messages.
    #[serde(default)]
    pub when_full: WhenFull,
}

#[derive(Clone, Copy, Debug, Default, JsonSchema, Serialize, Deserialize)]
pub enum WhenFull {
    #[default]
    Refuse,
    DropOldest,
}

#[derive(Clone, Copy, Debug, Default, JsonSchema, Serialize, Deserialize)]
pub enum Durability {
    #[default]
    Fsync,
    Buffered,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, JsonSchema, Serialize, Deserialize)]
pub enum DeletionPolicy {
    #[default]
    DeleteIfDrained,
    Delete,
    Retain,
}

/// The topic as it was last seen.
#[derive(Clone, Debug, Default, PartialEq, KubeSchema, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NsqTopicStatus {
    /// Ready is True when the topic matches the spec and every partition takes writes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[x_kube(merge_strategy = ListMerge::Map(vec!["type".into()]))]
    pub conditions: Vec<Condition>,

    /// The metadata.generation that this status describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,

    /// How many partitions the topic has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partitions: Option<u32>,

    /// The replication factor in effect.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replication_factor: Option<u32>,

    /// How many partitions have all their replicas in sync.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub in_sync_partitions: Option<u32>,
}
