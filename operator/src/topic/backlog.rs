//! Asks the brokers whether a topic has unconsumed messages.

use std::{collections::BTreeSet, error::Error, fmt, time::Duration};

use bytes::Bytes;
use futures::future::try_join_all;
use http_body_util::{BodyExt, Empty, Limited};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use nsq_cluster::{BrokerId, TopicName, TopicView, View};
use serde::Deserialize;

const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_ANSWER_BYTES: usize = 16 << 20;

#[derive(Debug, PartialEq, Eq)]
pub enum Backlog {
    Drained,
    Unconsumed,
    Unknown(String),
}

impl fmt::Display for Backlog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Drained => f.write_str("it has no unconsumed messages"),
            Self::Unconsumed => f.write_str("it has unconsumed messages"),
            Self::Unknown(why) => write!(f, "its backlog is unknown: {why}"),
        }
    }
}

/// No count has a default: an answer that lacks one must not read as empty.
#[derive(Deserialize)]
struct Stats {
    topics: Option<Vec<TopicStats>>,
}

#[derive(Deserialize)]
struct TopicStats {
    topic_name: String,
    led_partitions: Vec<u32>,
    depth: u64,
    channels: Vec<ChannelStats>,
}

#[derive(Deserialize)]
struct ChannelStats {
    depth: u64,
    in_flight_count: u64,
    deferred_count: u64,
}

pub async fn measure(view: &View, topic: &TopicView) -> Backlog {
    let name = &topic.topic.name;
    let states = topic.partitions.iter().filter_map(|partition| partition.state.as_ref());
    let leaders: BTreeSet<_> = states.map(|state| &state.value.leader.broker).collect();
    let answers = leaders.into_iter().map(|broker| async move {
        let answer = tokio::time::timeout(TIMEOUT, ask(view, broker, name)).await;
        answer
            .unwrap_or_else(|elapsed| Err(elapsed.into()))
            .map_err(|error| format!("broker {broker} gave no statistics: {error}"))
    });
    match try_join_all(answers).await {
        Ok(answers) => judge(name, topic.topic.config.partitions, &answers),
        Err(why) => Backlog::Unknown(why),
    }
}

async fn ask(
    view: &View,
    broker: &BrokerId,
    topic: &TopicName,
) -> Result<Stats, Box<dyn Error + Send + Sync>> {
    let registration = view.brokers.get(broker).and_then(|broker| broker.registration.as_ref());
    let registration = registration.ok_or("it is not registered")?;
    let (host, port) = (&registration.broadcast_address, registration.http_port);
    // A declared topic's name has no character that a URL would need escaped.
    let url = format!("http://{host}:{port}/stats?format=json&include_clients=false&topic={topic}");
    let response = Client::builder(TokioExecutor::new())
        .build_http::<Empty<Bytes>>()
        .get(url.parse()?)
        .await?;
    if !response.status().is_success() {
        return Err(response.status().to_string().into());
    }
    let body = Limited::new(response.into_body(), MAX_ANSWER_BYTES).collect().await?;
    Ok(serde_json::from_slice(&body.to_bytes())?)
}

fn judge(name: &TopicName, partitions: u32, answers: &[Stats]) -> Backlog {
    let mut counted = BTreeSet::<u32>::new();
    let entries = answers.iter().flat_map(|answer| answer.topics.iter().flatten());
    for topic in entries.filter(|topic| topic.topic_name == name.as_str()) {
        let mut counts =
            topic.channels.iter().flat_map(|it| [it.depth, it.in_flight_count, it.deferred_count]);
        if topic.depth > 0 || counts.any(|count| count > 0) {
            return Backlog::Unconsumed;
        }
        counted.extend(&topic.led_partitions);
    }
    match (0..partitions).find(|index| !counted.contains(index)) {
        Some(index) => Backlog::Unknown(format!("no broker answered for partition {index}")),
        None => Backlog::Drained,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn answer(
        name: &str,
        led: &[u32],
        depth: u64,
        [waiting, in_flight, deferred]: [u64; 3],
    ) -> Value {
        let channel =
            json!({"depth": waiting, "in_flight_count": in_flight, "deferred_count": deferred});
        json!({"topics": [{"topic_name": name, "led_partitions": led, "depth": depth, "channels": [channel]}]})
    }

    #[test]
    fn a_topic_is_drained_only_if_every_partition_is_counted_and_empty() {
        let unknown = || Backlog::Unknown("no broker answered for partition 2".into());
        for (second, expected) in [
            (answer("orders", &[2], 0, [0, 0, 0]), Backlog::Drained),
            (answer("orders", &[2], 1, [0, 0, 0]), Backlog::Unconsumed),
            (answer("orders", &[2], 0, [1, 0, 0]), Backlog::Unconsumed),
            (answer("orders", &[2], 0, [0, 1, 0]), Backlog::Unconsumed),
            (answer("orders", &[2], 0, [0, 0, 1]), Backlog::Unconsumed),
            (answer("orders", &[1], 0, [0, 0, 0]), unknown()),
            (answer("other", &[2], 0, [0, 0, 0]), unknown()),
            (json!({"topics": null}), unknown()),
        ] {
            let answers = json!([answer("orders", &[0, 1], 0, [0, 0, 0]), second]);
            let answers: Vec<Stats> = serde_json::from_value(answers).unwrap();
            assert_eq!(judge(&"orders".parse().unwrap(), 3, &answers), expected, "{second}");
        }
    }
}
