//! What one broker says about itself and all that it leads, in answer to one question.

use std::net::SocketAddr;

use nsq_cluster::{BrokerId, ChannelName, Epoch, PartitionId, TopicId, TopicName};
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
pub struct Survey {
    pub usage: Usage,
    pub led: Vec<Led>,
    /// The consumers that are connected to this broker, counted by channel.
    pub audiences: Vec<(TopicName, ChannelName, Figures)>,
    /// The same one by one, if the survey is of one topic.
    pub consumers: Vec<Consumer>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Usage {
    pub started_at: u64,
    pub consumers: usize,
    pub producers: usize,
    pub disk_total_bytes: u64,
    pub disk_free_bytes: u64,
    pub log_bytes: u64,
    /// The disk is so full that the largest backlogs take no publishes.
    pub refuses_publishes: bool,
    pub metadata_connected: bool,
    /// etcd has lost data, so the broker has stopped its partitions. Its view stands still.
    pub awaits_recovery: bool,
}

/// A partition, as its leader sees it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Led {
    pub topic: TopicId,
    pub index: u32,
    pub epoch: Epoch,
    pub messages: u64,
    pub body_bytes: u64,
    /// Messages that no channel has been given.
    pub held: u64,
    pub log_bytes: u64,
    pub lags: Vec<(BrokerId, u64)>,
    pub channels: Vec<LedChannel>,
}

impl Led {
    pub fn id(&self) -> PartitionId {
        PartitionId { topic: self.topic, index: self.index }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct LedChannel {
    pub name: ChannelName,
    pub paused: bool,
    pub figures: Figures,
}

/// What adds up over a channel's partitions and consumers.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Figures {
    pub depth: u64,
    pub in_flight_count: u64,
    pub deferred_count: u64,
    pub message_count: u64,
    /// Retired in any way: also emptied, dropped, filtered out or moved to dead letters.
    pub finished_count: u64,
    pub requeue_count: u64,
    pub timeout_count: u64,
    pub dropped_count: u64,
    pub dead_letter_count: u64,
    pub oldest_age_ms: Option<u64>,
    pub consumers: u64,
    pub ready_count: u64,
}

impl Figures {
    pub fn add(&mut self, other: &Self) {
        self.depth += other.depth;
        self.in_flight_count += other.in_flight_count;
        self.deferred_count += other.deferred_count;
        self.message_count += other.message_count;
        self.finished_count += other.finished_count;
        self.requeue_count += other.requeue_count;
        self.timeout_count += other.timeout_count;
        self.dropped_count += other.dropped_count;
        self.dead_letter_count += other.dead_letter_count;
        self.oldest_age_ms = self.oldest_age_ms.max(other.oldest_age_ms);
        self.consumers += other.consumers;
        self.ready_count += other.ready_count;
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Consumer {
    pub channel: ChannelName,
    pub broker: BrokerId,
    pub client_id: String,
    pub hostname: String,
    pub user_agent: String,
    pub remote_address: SocketAddr,
    pub connected_at: u64,
    pub partition: Option<u32>,
    pub ready_count: u32,
    pub in_flight_count: u32,
    pub message_count: u64,
    pub finish_count: u64,
    pub requeue_count: u64,
}
