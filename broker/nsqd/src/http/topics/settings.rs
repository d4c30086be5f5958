//! `/topic/settings`: all that has been chosen about topics and their channels.

use humantime::format_duration;
use nsq_cluster::{Channel, ChannelName, Topic};
use serde_json::{Value, json};

use crate::http::{Call, Failure, Reply, policies};

pub(in crate::http) async fn settings(call: &Call<'_>) -> Result<Reply, Failure> {
    let topics: Vec<_> = match call.filled("topic") {
        Some(_) => vec![of_topic(&call.broker.store.current_topic(&call.topic()?).await?.topic)],
        None => call.broker.store.view().topics.values().map(|it| of_topic(&it.topic)).collect(),
    };
    Ok(Reply::json(json!({"topics": topics})))
}

fn of_topic(topic: &Topic) -> Value {
    let config = &topic.config;
    json!({
        "name": topic.name,
        "owner": topic.owner,
        "partitions": config.partitions,
        "replication_factor": config.replication_factor,
        "min_in_sync": config.min_in_sync,
        "durability": config.durability,
        "ordered": config.ordered,
        "retention": format_duration(config.retention).to_string(),
        "deduplication_window": format_duration(config.deduplication_window).to_string(),
        "max_backlog_messages": config.max_backlog.messages,
        "max_backlog_bytes": config.max_backlog.bytes,
        "when_full": policies::when_full(config),
        "auto_create_channels": config.auto_create_channels,
        "extend": !topic.listing.plain,
        "paused": topic.paused,
        "traced": topic.traced,
        "channels": topic.channels.iter().map(of_channel).collect::<Value>(),
    })
}

fn of_channel((name, Channel { policy, switches, .. }): (&ChannelName, &Channel)) -> Value {
    json!({
        "name": name,
        "max_attempts": policy.dead_letters.as_ref().map(|it| it.max_attempts),
        "dead_letter_topic": policy.dead_letters.as_ref().map(|it| &it.topic),
        "filter_tags": policy.filter.tags,
        "filter_headers": policy.filter.headers,
        "allow_skipping": !policy.refuse_skipping,
        "paused": switches.paused,
        "skipped": switches.skipped,
        "ordered": switches.ordered,
        "traced": switches.traced,
        "bytes_per_second": switches.bytes_per_second,
    })
}
