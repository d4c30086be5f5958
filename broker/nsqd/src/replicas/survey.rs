//! Gathers this broker's [`Survey`]. Nothing is counted for it until somebody asks.

use std::collections::BTreeMap;

use nsq_cluster::TopicName;
use nsq_partition::ChannelStats;

use super::{Host, ages::Ages};
use crate::{
    broker::Broker,
    clock,
    door::Client,
    peer::survey::{Consumer, Figures, Led, LedChannel, Survey, Usage},
};

/// Of one topic, or of all. It blocks, as the age of a message is read from the disk.
pub fn survey(broker: &Broker, topic: Option<&TopicName>) -> Survey {
    let is_wanted = |name: &TopicName| topic.is_none_or(|wanted| wanted == name);
    let (hosts, mut clients) = (broker.replicas.all(), broker.clients.all());
    let disk = rustix::fs::statvfs(broker.data.root()).ok();
    let usage = Usage {
        started_at: broker.started_at,
        consumers: clients.len(),
        producers: broker.producers.all().len(),
        disk_total_bytes: disk.as_ref().map_or(0, |it| it.f_blocks * it.f_frsize),
        disk_free_bytes: disk.as_ref().map_or(0, |it| it.f_bavail * it.f_frsize),
        log_bytes: hosts.iter().map(|host| host.sizes().0).sum(),
        refuses_publishes: broker.links.own_disk().backlog_limit.is_some(),
        metadata_connected: broker.store.is_connected(),
        awaits_recovery: broker.store.loss().is_some(),
    };

    let ages = &broker.replicas.ages;
    ages.retain(|partition| broker.replicas.get(partition).is_some());
    let led = hosts.iter().filter(|host| is_wanted(&host.topic)).filter_map(|host| host.led(ages));

    clients.retain(|client| is_wanted(&client.topic));
    let mut audiences = BTreeMap::<_, Figures>::new();
    for client in &clients {
        let audience = audiences.entry((client.topic.clone(), client.channel.clone())).or_default();
        audience.consumers += 1;
        audience.ready_count += u64::from(client.counts.lock().ready);
    }
    let listed = clients.iter().filter(|_| topic.is_some());
    Survey {
        usage,
        led: led.collect(),
        audiences: audiences.into_iter().map(|((topic, name), it)| (topic, name, it)).collect(),
        consumers: listed.map(|client| consumer(broker, client)).collect(),
    }
}

impl Host {
    fn led(&self, ages: &Ages) -> Option<Led> {
        let (epoch, stats, arrears) = {
            let core = self.core.lock();
            let machine = core.machine.as_ref()?;
            (machine.state()?.value.epoch, machine.stats()?, machine.arrears()?)
        };
        let since = ages.waiting_since(self, arrears.oldest);
        let now = clock::now().wall;
        let channel = |stats: ChannelStats| {
            let age = since.get(&stats.key).map(|since| now.since(now.min(*since)));
            let oldest_age_ms = age.map(|age| age.as_millis() as u64);
            let figures = Figures { oldest_age_ms, ..figures(&stats) };
            LedChannel { name: stats.name, paused: stats.paused, figures }
        };
        Some(Led {
            topic: self.id.topic,
            index: self.id.index,
            epoch,
            messages: stats.messages,
            body_bytes: stats.body_bytes,
            held: stats.backlog,
            log_bytes: stats.end - stats.start,
            lags: arrears.lags,
            channels: stats.channels.into_iter().map(channel).collect(),
        })
    }
}

fn figures(stats: &ChannelStats) -> Figures {
    Figures {
        depth: stats.depth,
        in_flight_count: stats.in_flight,
        deferred_count: stats.deferred,
        message_count: stats.messages,
        finished_count: stats
            .messages
            .saturating_sub(stats.depth + stats.in_flight + stats.deferred),
        requeue_count: stats.requeues,
        timeout_count: stats.timeouts,
        dropped_count: stats.dropped,
        dead_letter_count: stats.dead_letters,
        ..Figures::default()
    }
}

fn consumer(broker: &Broker, client: &Client) -> Consumer {
    let counts = *client.counts.lock();
    Consumer {
        channel: client.channel.clone(),
        broker: broker.me.clone(),
        client_id: client.labels.client_id.clone(),
        hostname: client.labels.hostname.clone(),
        user_agent: client.labels.user_agent.clone(),
        remote_address: client.address,
        connected_at: client.connected_at,
        partition: client.partition,
        ready_count: counts.ready,
        in_flight_count: counts.in_flight,
        message_count: counts.messages,
        finish_count: counts.finishes,
        requeue_count: counts.requeues,
    }
}
