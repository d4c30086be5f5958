//! Adds up the figures of led partitions and connected clients, by topic and channel.

use std::{collections::BTreeMap, sync::Arc};

use nsq_cluster::{ChannelName, PartitionId, Topic, TopicName};
use nsq_partition::ChannelKey;

use super::{ChannelStats, ClientStats, Latency, TopicStats};
use crate::{broker::Broker, door::Client};

const SUBSCRIBED: u8 = 3;
const CLOSING: u8 = 4;

pub(super) struct Filter<'a> {
    pub topic: Option<&'a str>,
    pub channel: Option<&'a str>,
    pub clients: bool,
}

pub(super) fn topics(broker: &Broker, filter: &Filter<'_>) -> Vec<TopicStats> {
    let mut clients = BTreeMap::<TopicName, Vec<_>>::new();
    for client in broker.clients.all() {
        clients.entry(client.topic.clone()).or_default().push(client);
    }
    let view = broker.store.view();
    let wanted: Vec<_> = match filter.topic {
        Some(name) => view.topics.get(name).into_iter().collect(),
        None => view.topics.values().collect(),
    };
    let gather = |found: &Arc<nsq_cluster::TopicView>| {
        topic(broker, &found.topic, clients.remove(&found.topic.name).unwrap_or_default(), filter)
    };
    wanted.into_iter().filter_map(gather).collect()
}

fn topic(
    broker: &Broker,
    topic: &Topic,
    clients: Vec<Arc<Client>>,
    filter: &Filter<'_>,
) -> Option<TopicStats> {
    let led: Vec<_> = (0..topic.config.partitions)
        .filter_map(|index| {
            Some((index, broker.replicas.get(PartitionId { topic: topic.id, index })?.stats()?))
        })
        .collect();
    if led.is_empty() && clients.is_empty() {
        return None;
    }
    let names: BTreeMap<_, _> =
        topic.channels.iter().map(|(name, channel)| (channel.id, name)).collect();
    let mut channels = Channels::default();
    for stats in led.iter().flat_map(|(_, stats)| &stats.channels) {
        let name = match &stats.key {
            ChannelKey::Durable(id) => names.get(id).copied(),
            ChannelKey::Ephemeral(name) => Some(name),
        };
        let Some(sum) = name.map(|name| &mut channels.entry(name).counts) else { continue };
        sum.depth += stats.depth;
        sum.backend_depth += stats.depth;
        sum.in_flight_count += stats.in_flight;
        sum.deferred_count += stats.deferred;
        sum.message_count += stats.messages;
        sum.requeue_count += stats.requeues;
        sum.timeout_count += stats.timeouts;
    }
    for client in &clients {
        let channel = channels.entry(&client.channel);
        channel.counts.client_count += 1;
        channel.clients.extend(filter.clients.then(|| describe(client)));
    }
    channels.0.retain(|name, _| filter.channel.is_none_or(|wanted| name.as_str() == wanted));
    if filter.channel.is_some() && channels.0.is_empty() {
        return None;
    }
    let depth = led.iter().map(|(_, stats)| stats.backlog).sum();
    Some(TopicStats {
        topic_name: topic.name.clone(),
        channels: channels.0.into_values().collect(),
        depth,
        backend_depth: depth,
        message_count: led.iter().map(|(_, stats)| stats.messages).sum(),
        message_bytes: led.iter().map(|(_, stats)| stats.body_bytes).sum(),
        paused: false,
        led_partitions: led.iter().map(|(index, _)| *index).collect(),
        e2e_processing_latency: Latency::default(),
    })
}

#[derive(Default)]
struct Channels(BTreeMap<ChannelName, ChannelStats>);

impl Channels {
    fn entry(&mut self, name: &ChannelName) -> &mut ChannelStats {
        self.0.entry(name.clone()).or_insert_with(|| ChannelStats {
            channel_name: name.clone(),
            counts: Default::default(),
            clients: Vec::new(),
            e2e_processing_latency: Latency::default(),
        })
    }
}

fn describe(client: &Client) -> ClientStats {
    let counts = *client.counts.lock();
    ClientStats {
        client_id: client.labels.client_id.clone(),
        hostname: client.labels.hostname.clone(),
        user_agent: client.labels.user_agent.clone(),
        version: "V2",
        remote_address: client.address.to_string(),
        state: if counts.closing { CLOSING } else { SUBSCRIBED },
        ready_count: counts.ready,
        in_flight_count: counts.in_flight,
        message_count: counts.messages,
        finish_count: counts.finishes,
        requeue_count: counts.requeues,
        connect_ts: client.connected_at,
        ..ClientStats::default()
    }
}
