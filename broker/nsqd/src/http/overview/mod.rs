//! The whole cluster as seen from any broker, for the admin page and nsqctl.
//!
//! Each call asks every broker one question, whatever the number of partitions.

mod census;
mod partitions;
mod summary;
mod topics;

use std::{cmp::Reverse, sync::Arc};

use nsq_cluster::{BrokerId, TopicName, TopicView};
use serde::Serialize;
use serde_json::json;
use tokio::task::block_in_place;

use self::{census::Census, partitions::PartitionRow, summary::Summary, topics::TopicRow};
pub(super) use self::{census::Turns, partitions::Condition};
use super::{Call, Failure, Reply};

pub(super) async fn summary(call: &Call<'_>) -> Result<Reply, Failure> {
    let census = Census::take(call.broker, None).await;
    Ok(block_in_place(|| Reply::json(Summary::of(&census, &call.broker.me))))
}

pub(super) async fn topics(call: &Call<'_>) -> Result<Reply, Failure> {
    #[derive(Serialize)]
    struct Answer<'a> {
        time_ms: u64,
        total: usize,
        topics: &'a [TopicRow<'a>],
    }
    let order: fn(&TopicRow<'_>) -> u64 = match call.filled("sort") {
        None | Some("name") => |_| 0,
        Some("depth") => |row| row.depth,
        Some("age") => |row| row.oldest_age_ms.unwrap_or(0),
        Some(other) => {
            let why = format_args!("sort must be name, depth or age, not {other:?}");
            return Err(Failure::bad_request("INVALID_VALUE").because(why));
        }
    };
    let choice = Choice::of(call).await?;
    let census = Census::take(call.broker, choice.topic.as_ref()).await;
    block_in_place(|| {
        let mut rows = topics::rows(&census, choice.topics(&census));
        if call.switch("dead_letters") == Some(true) {
            rows.retain(|row| !row.dead_letters_from.is_empty());
        }
        rows.sort_by_key(|row| Reverse(order(row)));
        let topics = choice.page(&rows);
        Ok(Reply::json(Answer { time_ms: census.time_ms, total: rows.len(), topics }))
    })
}

pub(super) async fn partitions(call: &Call<'_>) -> Result<Reply, Failure> {
    #[derive(Serialize)]
    struct Answer<'a> {
        time_ms: u64,
        total: usize,
        brokers: Vec<&'a BrokerId>,
        partitions: &'a [PartitionRow<'a>],
    }
    let choice = Choice::of(call).await?;
    let census = Census::take(call.broker, choice.topic.as_ref()).await;
    block_in_place(|| {
        let mut rows: Vec<_> =
            choice.topics(&census).flat_map(|found| partitions::rows(&census, found)).collect();
        if call.switch("unsettled") == Some(true) {
            rows.retain(|row| row.state != Condition::Ok);
        }
        if let Some(broker) = call.filled("broker") {
            rows.retain(|row| row.replicas.iter().any(|it| it.broker.as_str() == broker));
        }
        rows.sort_by_key(|row| Reverse(row.state));
        Ok(Reply::json(Answer {
            time_ms: census.time_ms,
            total: rows.len(),
            brokers: census.view.brokers.keys().collect(),
            partitions: choice.page(&rows),
        }))
    })
}

pub(super) async fn consumers(call: &Call<'_>) -> Result<Reply, Failure> {
    let (name, channel) = (call.topic()?, call.filled("channel"));
    let choice = Choice::of(call).await?;
    let census = Census::take(call.broker, Some(&name)).await;
    let mut rows: Vec<_> = census.consumers.iter().collect();
    rows.retain(|it| channel.is_none_or(|wanted| it.channel.as_str() == wanted));
    rows.sort_by_key(|it| (&it.channel, it.connected_at, it.remote_address));
    let (time_ms, consumers) = (census.time_ms, choice.page(&rows));
    Ok(Reply::json(json!({"time_ms": time_ms, "total": rows.len(), "consumers": consumers})))
}

/// Which rows a call wants.
struct Choice {
    topic: Option<TopicName>,
    search: String,
    offset: usize,
    limit: usize,
}

impl Choice {
    async fn of(call: &Call<'_>) -> Result<Self, Failure> {
        let number = |key| call.number::<usize>(key, "INVALID_VALUE", |_| true);
        let topic = call.filled("topic").map(|_| call.topic()).transpose()?;
        if let Some(name) = &topic {
            call.existing(name).await?;
        }
        Ok(Self {
            topic,
            search: call.text("search").unwrap_or_default().to_ascii_lowercase(),
            offset: number("offset")?.unwrap_or(0),
            limit: number("limit")?.unwrap_or(usize::MAX),
        })
    }

    fn topics<'a>(&'a self, census: &'a Census) -> impl Iterator<Item = &'a TopicView> {
        let matches = |name: &str| name.to_ascii_lowercase().contains(&self.search);
        census.view.topics.values().map(Arc::as_ref).filter(move |found| {
            let topic = &found.topic;
            self.topic.as_ref().is_none_or(|wanted| *wanted == topic.name)
                && (matches(topic.name.as_str())
                    || topic.channels.keys().any(|channel| matches(channel.as_str())))
        })
    }

    fn page<'a, T>(&self, rows: &'a [T]) -> &'a [T] {
        let rest = rows.get(self.offset..).unwrap_or_default();
        &rest[..rest.len().min(self.limit)]
    }
}
