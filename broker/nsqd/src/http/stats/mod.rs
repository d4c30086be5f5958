//! `/info` and `/stats`.
//!
//! Tools add up all brokers' answers, so each counts only the partitions that it leads and the
//! clients that are connected to it.

mod gather;
mod text;

use nsq_cluster::{ChannelName, TopicName};
use nsq_protocol::identify;
use serde::Serialize;
use serde_json::json;

use super::{Api, Call, Reply};
use crate::broker::VERSION;

#[derive(Serialize)]
struct Report {
    version: &'static str,
    health: &'static str,
    start_time: u64,
    topics: Vec<TopicStats>,
}

#[derive(Serialize)]
struct TopicStats {
    topic_name: TopicName,
    channels: Vec<ChannelStats>,
    /// Messages that are held for the first channel.
    depth: u64,
    backend_depth: u64,
    message_count: u64,
    message_bytes: u64,
    paused: bool,
    led_partitions: Vec<u32>,
    e2e_processing_latency: Latency,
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
    depth: u64,
    backend_depth: u64,
    in_flight_count: u64,
    deferred_count: u64,
    message_count: u64,
    requeue_count: u64,
    timeout_count: u64,
    client_count: usize,
    paused: bool,
}

#[derive(Default, Serialize)]
struct ClientStats {
    client_id: String,
    hostname: String,
    user_agent: String,
    version: &'static str,
    remote_address: String,
    state: u8,
    ready_count: u32,
    in_flight_count: u32,
    message_count: u64,
    finish_count: u64,
    requeue_count: u64,
    connect_ts: u64,
    sample_rate: u8,
    deflate: bool,
    snappy: bool,
    tls: bool,
}

#[derive(Default, Serialize)]
struct Latency {
    count: u64,
    percentiles: Option<()>,
}

pub(super) fn info(call: &Call<'_>) -> Reply {
    let broker = &call.broker;
    Reply::json(match call.api {
        Api::Lookup => json!({"version": VERSION}),
        Api::Nsqd => json!({
            "version": VERSION,
            "broadcast_address": broker.registration.broadcast_address,
            "hostname": broker.registration.hostname,
            "http_port": broker.registration.http_port,
            "tcp_port": broker.registration.tcp_port,
            "start_time": broker.started_at,
            "max_heartbeat_interval": broker.limits.max_heartbeat_interval.as_nanos() as u64,
            "max_output_buffer_size": identify::MAX_OUTPUT_BUFFER_SIZE,
            "max_output_buffer_timeout": identify::MAX_OUTPUT_BUFFER_TIMEOUT.as_nanos() as u64,
            "max_deflate_level": identify::MAX_DEFLATE_LEVEL,
        }),
    })
}

pub(super) fn report(call: &Call<'_>) -> Reply {
    let filter = gather::Filter {
        topic: call.text("topic").filter(|name| !name.is_empty()),
        channel: call.text("channel").filter(|name| !name.is_empty()),
        clients: call.switch("include_clients").unwrap_or(true),
    };
    let topics = gather::topics(&call.broker, &filter);
    let report =
        Report { version: VERSION, health: "OK", start_time: call.broker.started_at, topics };
    match call.text("format") {
        Some("json") => Reply::json(report),
        _ => Reply::Text(report.to_string().into()),
    }
}
