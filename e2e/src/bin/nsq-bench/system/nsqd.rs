//! This project's broker.

use std::{net::SocketAddr, sync::Arc};

use anyhow::{Result, ensure};
use nsq_cluster::{Durability, PartitionState};
use nsq_e2e::{Broker, Cluster, Http, NewTopic, Sandbox};

use super::nsq::{DEAD_TOPIC, Servers};
use crate::{
    job::Usage,
    wire::{CHANNEL, TAG, TOPIC},
};

const KEYED_PARTITIONS: u32 = 8;

pub struct LoneNsqd {
    pub broker: Broker,
    pub topic: NewTopic,
}

pub struct ReplicatedNsqd {
    cluster: Cluster,
    front: usize,
    settled: PartitionState,
    topic: NewTopic,
}

/// Makes the topic that `usage` needs. `create` makes one and waits until it is ready.
fn prepare(
    broker: &Broker,
    (replicas, durability): (u32, Durability),
    usage: Usage,
    create: impl Fn(NewTopic) -> Result<()>,
) -> Result<NewTopic> {
    let partitions = if usage == Usage::Keyed { KEYED_PARTITIONS } else { 1 };
    let ordered = usage == Usage::Ordered;
    let topic =
        NewTopic { name: TOPIC, channel: CHANNEL, partitions, replicas, durability, ordered };
    create(topic)?;
    let policy = format!("/channel/policy?topic={TOPIC}&channel={CHANNEL}");
    let change = match usage {
        Usage::ChannelFilter => format!("{policy}&tags=red%7C%7Cgreen%7C%7C{TAG}"),
        Usage::DeadLetters => {
            create(NewTopic { name: DEAD_TOPIC, ..topic })?;
            format!("{policy}&max_attempts=1&dead_letter_topic={DEAD_TOPIC}")
        }
        Usage::Limited => {
            format!("/topic/meta/update?topic={TOPIC}&max_backlog_messages=100000000")
        }
        _ => return Ok(topic),
    };
    broker.http().post(&change, b"")?.success()?;
    Ok(topic)
}

impl LoneNsqd {
    pub fn start(
        sandbox: &Arc<Sandbox>,
        durability: Durability,
        usage: Usage,
        flags: &[&str],
    ) -> Result<Self> {
        let mut broker = Broker::new(sandbox, "nsqd", flags)?;
        broker.start()?;
        let topic = prepare(&broker, (1, durability), usage, |topic| broker.create_topic(topic))?;
        Ok(Self { broker, topic })
    }
}

impl Servers for LoneNsqd {
    fn front(&self) -> (SocketAddr, Http) {
        (self.broker.tcp_address(), self.broker.http())
    }

    fn process_ids(&self) -> Vec<u32> {
        self.broker.process_id().into_iter().collect()
    }
}

impl ReplicatedNsqd {
    pub fn start(
        sandbox: &Arc<Sandbox>,
        durability: Durability,
        usage: Usage,
        flags: &[&str],
    ) -> Result<Self> {
        let cluster = Cluster::start_in(sandbox, 3, flags)?;
        let topic = prepare(&cluster[0], (3, durability), usage, |new| cluster.create_topic(new))?;
        let [leader, follower, _] = cluster.leader_first(topic)?;
        let front = if usage == Usage::Forwarded { follower } else { leader };
        Ok(Self { settled: cluster.state(topic, 0)?, cluster, front, topic })
    }
}

impl Servers for ReplicatedNsqd {
    fn front(&self) -> (SocketAddr, Http) {
        let broker = &self.cluster[self.front];
        (broker.tcp_address(), broker.http())
    }

    fn reporters(&self) -> Vec<Http> {
        self.cluster.brokers().iter().map(Broker::http).collect()
    }

    fn process_ids(&self) -> Vec<u32> {
        self.cluster.brokers().iter().filter_map(Broker::process_id).collect()
    }

    fn check_undisturbed(&self) -> Result<()> {
        let state = self.cluster.state(self.topic, 0)?;
        ensure!(state == self.settled, "the in-sync set changed during the run: {state:?}");
        Ok(())
    }
}
