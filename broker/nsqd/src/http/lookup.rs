//! nsqlookupd's questions, answered from the metadata.

use std::collections::{BTreeMap, BTreeSet};

use nsq_cluster::{BrokerId, ChannelName, Registration, TopicName, TopicView, View};
use serde::Serialize;
use serde_json::json;

use super::{Call, Failure, Reply};
use crate::door::Refused;

#[derive(Clone, Serialize)]
struct Producer<'a> {
    remote_address: String,
    hostname: &'a str,
    broadcast_address: &'a str,
    tcp_port: u16,
    http_port: u16,
    version: &'a str,
}

impl<'a> Producer<'a> {
    /// `None` for a broker that is not live: some callers give up if one producer does not answer.
    fn of(view: &'a View, broker: &BrokerId) -> Option<Self> {
        let found = view.brokers.get(broker).filter(|found| found.live)?;
        let Registration { broadcast_address, hostname, tcp_port, http_port, version, .. } =
            found.registration.as_ref()?;
        Some(Self {
            remote_address: format!("{broadcast_address}:{tcp_port}"),
            hostname,
            broadcast_address,
            tcp_port: *tcp_port,
            http_port: *http_port,
            version,
        })
    }
}

#[derive(Serialize)]
struct Node<'a> {
    #[serde(flatten)]
    producer: Producer<'a>,
    topics: Vec<&'a TopicName>,
    /// One for each topic.
    tombstones: Vec<bool>,
}

fn leaders(topic: &TopicView) -> impl Iterator<Item = (usize, &BrokerId)> {
    let partitions = topic.partitions.iter().enumerate();
    partitions.filter_map(|(index, it)| Some((index, &it.state.as_ref()?.value.leader.broker)))
}

fn channel_names(topic: &TopicView) -> Vec<&ChannelName> {
    topic.topic.channels.keys().collect()
}

pub(super) fn topic(call: &Call<'_>) -> Result<Reply, Failure> {
    let (name, view) = (call.topic_or("INVALID_ARG_TOPIC")?, call.broker.store.view());
    let topic = view.topics.get(&name).ok_or(Refused::NoSuchTopic(name))?;
    let partitions: BTreeMap<_, _> = leaders(topic)
        .filter_map(|(index, leader)| Some((index, Producer::of(&view, leader)?)))
        .collect();
    let distinct: BTreeSet<_> = leaders(topic).map(|(_, leader)| leader).collect();
    let producers: Vec<_> = distinct.into_iter().filter_map(|it| Producer::of(&view, it)).collect();
    Ok(Reply::json(json!({
        "channels": channel_names(topic),
        "producers": producers,
        "partitions": partitions,
    })))
}

pub(super) fn topics(call: &Call<'_>) -> Reply {
    Reply::json(json!({"topics": call.broker.store.view().topics.keys().collect::<Vec<_>>()}))
}

pub(super) fn channels(call: &Call<'_>) -> Result<Reply, Failure> {
    let (name, view) = (call.required("topic", "MISSING_ARG_TOPIC")?, call.broker.store.view());
    let channels = view.topics.get(name).map(|topic| channel_names(topic)).unwrap_or_default();
    Ok(Reply::json(json!({"channels": channels})))
}

pub(super) fn nodes(call: &Call<'_>) -> Reply {
    let view = call.broker.store.view();
    let mut led = BTreeMap::<_, Vec<_>>::new();
    for (name, topic) in &view.topics {
        let distinct: BTreeSet<_> = leaders(topic).map(|(_, leader)| leader).collect();
        distinct.into_iter().for_each(|leader| led.entry(leader).or_default().push(name));
    }
    let nodes = view.brokers.keys().filter_map(|broker| {
        let topics = led.remove(broker).unwrap_or_default();
        Some(Node {
            producer: Producer::of(&view, broker)?,
            tombstones: vec![false; topics.len()],
            topics,
        })
    });
    Reply::json(json!({"producers": nodes.collect::<Vec<_>>()}))
}
