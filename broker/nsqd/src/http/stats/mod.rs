//! `/info`, `/stats` and statsd.
//!
//! Tools add up all brokers' answers, so each counts only the partitions that it leads and the
//! clients that are connected to it.

mod clients;
mod gather;
mod latency;
mod memory;
mod statsd;
mod text;

use nsq_cluster::{ChannelName, TopicName};
use serde::Serialize;
use serde_json::json;

use self::{clients::ClientStats, latency::Latency, memory::Memory};
use super::{Api, Call, Failure, Reply};
use crate::broker::{Broker, VERSION};

#[derive(Serialize)]
struct Report {
    version: &'static str,
    health: &'static str,
    start_time: u64,
    topics: Vec<TopicStats>,
    #[serde(skip_serializing_if = "Option::is_none")]
    memory: Option<Memory>,
    producers: Vec<ClientStats>,
}

/// For upstream's callers one entry covers a topic, and for the fork's one partition.
#[derive(Serialize)]
struct TopicStats {
    topic_name: TopicName,
    channels: Vec<ChannelStats>,
    /// Messages that no channel has been given. To the fork, the bytes of the log.
    depth: u64,
    backend_depth: u64,
    message_count: u64,
    message_bytes: u64,
    paused: bool,
    e2e_processing_latency: Latency,
    led_partitions: Vec<u32>,
    #[serde(flatten)]
    fork: ForkTopicStats,
}

#[derive(Serialize)]
struct ForkTopicStats {
    topic_full_name: String,
    /// `-1` unless the entry covers exactly one.
    topic_partition: String,
    statsd_name: String,
    is_leader: bool,
    is_multi_ordered: bool,
    is_multi_part: bool,
    is_ext: bool,
    is_channel_auto_create_disabled: bool,
    channel_num: usize,
    backend_start: u64,
    client_num: usize,
    client_pub_stats: Vec<clients::PubStats>,
}

#[derive(Serialize)]
struct ChannelStats {
    channel_name: ChannelName,
    #[serde(flatten)]
    counts: ChannelCounts,
    clients: Vec<ClientStats>,
    e2e_processing_latency: Latency,
}

#[derive(Default, Serialize)]
struct ChannelCounts {
    /// Messages that wait. To the fork, all that are unfinished.
    depth: u64,
    backend_depth: u64,
    in_flight_count: u64,
    deferred_count: u64,
    message_count: u64,
    requeue_count: u64,
    timeout_count: u64,
    client_count: usize,
    paused: bool,
    // The fork's.
    client_num: usize,
    backlogs: u64,
    depth_size: u64,
    delayed_queue_count: u64,
    skipped: bool,
    // Ours.
    dropped_count: u64,
    dead_letter_count: u64,
}

pub(super) async fn measure_and_push(broker: &Broker) {
    Latency::enable(broker);
    statsd::push(broker).await;
}

pub(super) fn info(call: &Call<'_>) -> Reply {
    let (broker, limits) = (call.broker, &call.broker.limits);
    Reply::json(match call.api {
        Api::Lookup => json!({"version": VERSION, "ha_support": true}),
        Api::Nsqd => json!({
            "version": VERSION,
            "ha_support": true,
            "broadcast_address": broker.registration.broadcast_address,
            "hostname": broker.registration.hostname,
            "http_port": broker.registration.http_port,
            "tcp_port": broker.registration.tcp_port,
            "start_time": broker.started_at,
            "max_heartbeat_interval": limits.max_heartbeat_interval.as_nanos() as u64,
            "max_output_buffer_size": limits.max_output_buffer_size,
            "max_output_buffer_timeout": limits.max_output_buffer_timeout.as_nanos() as u64,
            "max_deflate_level": limits.max_deflate_level,
        }),
    })
}

pub(super) fn server(call: &Call<'_>) -> Reply {
    Reply::json(json!({"version": VERSION, "health": "OK", "start_time": call.broker.started_at}))
}

/// No history is kept, and the fork's nsqadmin would show an error on every topic's page.
pub(super) fn history() -> Reply {
    Reply::json(json!({"hourly_pub_size": [], "node_hourly_pub_size_stats": []}))
}

pub(super) fn report(call: &Call<'_>) -> Result<Reply, Failure> {
    let (broker, view, fork) = (call.broker, call.broker.store.view(), call.is_forks());
    let topic = call.filled("topic");
    let by_default = !fork || topic.is_some();
    let filter = gather::Filter {
        partition: call.partition()?,
        channel: call.filled("channel"),
        clients: call
            .switch("include_clients")
            .or(call.switch("needClients"))
            .unwrap_or(by_default),
        fork,
    };
    let report = Report {
        version: VERSION,
        health: "OK",
        start_time: broker.started_at,
        topics: gather::topics(broker, &call.chosen_topics(&view), &filter),
        memory: call.switch("include_mem").unwrap_or(true).then(Memory::now),
        producers: if filter.clients { clients::producers(broker, topic) } else { Vec::new() },
    };
    Ok(match call.text("format") {
        Some("json") => Reply::json(report),
        _ => Reply::text(report.to_string()),
    })
}
