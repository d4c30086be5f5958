//! Adds up the figures of led partitions and connected clients, by topic and channel.

use std::{collections::BTreeMap, sync::Arc};

use nsq_cluster::{ChannelName, PartitionId, Topic, TopicName, TopicView};
use nsq_partition::Stats;

use super::{
    ChannelCounts, ChannelStats, ClientStats, ForkTopicStats, Latency, TopicStats,
    clients::PubStats,
};
use crate::{broker::Broker, door::Client};

#[derive(Default)]
pub(super) struct Filter<'a> {
    pub partition: Option<u32>,
    pub channel: Option<&'a str>,
    pub clients: bool,
    /// An entry for each partition, with the fork's meaning of depth.
    pub fork: bool,
}

/// What one entry covers.
#[derive(Default)]
pub(super) struct Share {
    pub led: Vec<(u32, Stats)>,
    consumers: Vec<Arc<Client>>,
    producers: Vec<PubStats>,
}

pub(super) fn topics(
    broker: &Broker,
    topics: &[&Arc<TopicView>],
    filter: &Filter<'_>,
) -> Vec<TopicStats> {
    let mut entries = Vec::new();
    for (topic, share) in shares(broker, topics) {
        let shares = if filter.fork { share.by_partition(filter.partition) } else { vec![share] };
        entries.extend(shares.into_iter().filter_map(|share| share.entry(broker, topic, filter)));
    }
    entries
}

pub(super) fn shares<'a>(
    broker: &Broker,
    topics: &[&'a Arc<TopicView>],
) -> Vec<(&'a Topic, Share)> {
    let mut shares = BTreeMap::<TopicName, Share>::new();
    for client in broker.clients.all() {
        shares.entry(client.topic.clone()).or_default().consumers.push(client);
    }
    for producer in broker.producers.all() {
        for (topic, count) in producer.pub_counts.lock().iter() {
            shares
                .entry(topic.clone())
                .or_default()
                .producers
                .push(PubStats::of(&producer, *count));
        }
    }
    let share_of = |found: &&'a Arc<TopicView>| {
        let topic = &*found.topic;
        let stats = |index| broker.replicas.get(PartitionId { topic: topic.id, index })?.stats();
        let led = (0..topic.config.partitions).filter_map(|index| Some((index, stats(index)?)));
        (topic, Share { led: led.collect(), ..shares.remove(&topic.name).unwrap_or_default() })
    };
    topics.iter().map(share_of).collect()
}

impl Share {
    /// Clients that name no partition go with the first, so that each is counted once.
    fn by_partition(self, only: Option<u32>) -> Vec<Self> {
        let mut shares: Vec<_> =
            self.led.into_iter().map(|led| Self { led: vec![led], ..Self::default() }).collect();
        let Some(first) = shares.first_mut() else { return shares };
        first.producers = self.producers;
        for client in self.consumers {
            let named = shares.iter().position(|share| Some(share.led[0].0) == client.partition);
            shares[named.unwrap_or(0)].consumers.push(client);
        }
        shares.retain(|share| only.is_none_or(|only| share.led[0].0 == only));
        shares
    }

    pub fn entry(
        mut self,
        broker: &Broker,
        topic: &Topic,
        filter: &Filter<'_>,
    ) -> Option<TopicStats> {
        let mut channels = self.channels(broker, topic, filter);
        let channel_num = channels.len();
        let latency = Latency::of(broker, &topic.name, channels.iter().map(|it| &it.channel_name));
        channels
            .retain(|it| filter.channel.is_none_or(|wanted| it.channel_name.as_str() == wanted));
        if channels.is_empty() && (self.led.is_empty() || filter.channel.is_some()) {
            return None;
        }
        let client_num = self.producers.len();
        self.producers.retain(|_| filter.clients && filter.fork);
        let sum = |figure: fn(&Stats) -> u64| self.led.iter().map(|(_, it)| figure(it)).sum();
        let (depth, backend_depth) = match filter.fork {
            true => (sum(|it| it.end - it.start), sum(|it| it.end.0)),
            false => (sum(|it| it.backlog), sum(|it| it.backlog)),
        };
        let partition = match self.led[..] {
            [(index, _)] => index.to_string(),
            _ => "-1".into(),
        };
        Some(TopicStats {
            topic_name: topic.name.clone(),
            channels,
            depth,
            backend_depth,
            message_count: sum(|it| it.messages),
            message_bytes: sum(|it| it.body_bytes),
            paused: topic.paused,
            e2e_processing_latency: latency,
            led_partitions: self.led.iter().map(|(index, _)| *index).collect(),
            fork: ForkTopicStats {
                topic_full_name: format!("{}-{partition}", topic.name),
                topic_partition: partition,
                statsd_name: topic.name.to_string(),
                is_leader: !self.led.is_empty(),
                is_multi_ordered: topic.config.ordered,
                is_multi_part: topic.listing.multi_part,
                is_ext: !topic.listing.plain,
                is_channel_auto_create_disabled: !topic.config.auto_create_channels,
                channel_num,
                backend_start: sum(|it| it.start.0),
                client_num,
                client_pub_stats: self.producers,
            },
        })
    }

    fn channels(&self, broker: &Broker, topic: &Topic, filter: &Filter<'_>) -> Vec<ChannelStats> {
        let mut channels = BTreeMap::<&ChannelName, (ChannelCounts, Vec<_>)>::new();
        for stats in self.led.iter().flat_map(|(_, stats)| &stats.channels) {
            let sum = &mut channels.entry(&stats.name).or_default().0;
            let unfinished = stats.depth + stats.in_flight + stats.deferred;
            sum.depth += if filter.fork { unfinished } else { stats.depth };
            sum.backlogs += unfinished;
            sum.in_flight_count += stats.in_flight;
            sum.deferred_count += stats.deferred;
            sum.message_count += stats.messages;
            sum.requeue_count += stats.requeues;
            sum.timeout_count += stats.timeouts;
            sum.depth_size += stats.unread_bytes;
            sum.dropped_count += stats.dropped;
            sum.dead_letter_count += stats.dead_letters;
            sum.paused |= stats.paused;
        }
        for client in &self.consumers {
            let (counts, clients) = channels.entry(&client.channel).or_default();
            counts.client_count += 1;
            clients.extend(filter.clients.then(|| ClientStats::of_consumer(client)));
        }
        let complete = |(name, (counts, clients)): (&ChannelName, (ChannelCounts, _))| {
            let switches = topic.channels.get(name).map(|it| it.switches).unwrap_or_default();
            ChannelStats {
                channel_name: name.clone(),
                counts: ChannelCounts {
                    backend_depth: counts.depth,
                    client_num: counts.client_count,
                    delayed_queue_count: counts.deferred_count,
                    paused: counts.paused || switches.paused,
                    skipped: switches.skipped,
                    ..counts
                },
                clients,
                e2e_processing_latency: Latency::of(broker, &topic.name, [name]),
            }
        };
        channels.into_iter().map(complete).collect()
    }
}
