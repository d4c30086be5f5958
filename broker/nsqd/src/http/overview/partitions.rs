//! Where each partition is, and how it is doing.

use nsq_cluster::{BrokerId, Epoch, PartitionView, Topic, TopicName, TopicView, View, is_moving};
use serde::Serialize;

use super::Census;

/// From best to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    #[default]
    Ok,
    Moving,
    UnderReplicated,
    Unavailable,
}

impl Condition {
    pub fn of(view: &View, topic: &Topic, partition: &PartitionView) -> Self {
        let live_copies = partition.in_sync().filter(|broker| view.is_live(broker)).count();
        if !view.takes_writes(partition) {
            Self::Unavailable
        } else if live_copies < topic.config.replication_factor as usize {
            Self::UnderReplicated
        } else if is_moving(partition) {
            Self::Moving
        } else {
            Self::Ok
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Role {
    Leader,
    InSync,
    /// In sync, until the replicas that are wanted are.
    Leaving,
    CatchingUp,
    Down,
}

#[derive(Serialize)]
pub(super) struct ReplicaRow<'a> {
    pub broker: &'a BrokerId,
    pub role: Role,
    pub lag_bytes: Option<u64>,
}

#[derive(Serialize)]
pub(super) struct PartitionRow<'a> {
    topic: &'a TopicName,
    partition: u32,
    pub state: Condition,
    leader: Option<&'a BrokerId>,
    wanted_leader: Option<&'a BrokerId>,
    epoch: Epoch,
    pub message_count: Option<u64>,
    pub log_bytes: Option<u64>,
    pub replicas: Vec<ReplicaRow<'a>>,
}

pub(super) fn rows<'a>(
    census: &'a Census,
    found: &'a TopicView,
) -> impl Iterator<Item = PartitionRow<'a>> {
    (0..).zip(&found.partitions).map(|(index, partition)| {
        let (view, topic) = (&census.view, &*found.topic);
        let led = census.led(topic, index);
        let leader = partition.actual().map(|state| &state.leader.broker);
        let replica = |broker| {
            let in_sync = partition.in_sync().any(|member| member == broker);
            // A lease outlasts its broker by some seconds, and the in-sync set does not.
            let is_up = census.usage.contains_key(broker) || (in_sync && view.is_live(broker));
            let role = if !is_up {
                Role::Down
            } else if leader == Some(broker) {
                Role::Leader
            } else if !in_sync {
                Role::CatchingUp
            } else if partition.replicas().contains(broker) {
                Role::InSync
            } else {
                Role::Leaving
            };
            let lag = led.and_then(|led| led.lags.iter().find(|(follower, _)| follower == broker));
            ReplicaRow { broker, role, lag_bytes: lag.map(|(_, bytes)| *bytes) }
        };
        PartitionRow {
            topic: &topic.name,
            partition: index,
            state: Condition::of(view, topic, partition),
            leader,
            wanted_leader: partition.wanted().map(|wanted| &wanted.leader),
            epoch: partition.actual().map(|state| state.epoch).unwrap_or_default(),
            message_count: led.map(|led| led.messages),
            log_bytes: led.map(|led| led.log_bytes),
            replicas: partition.holders().map(replica).collect(),
        }
    })
}
