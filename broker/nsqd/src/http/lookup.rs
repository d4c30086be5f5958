//! nsqlookupd's questions, answered from the metadata.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use nsq_cluster::{BrokerId, ChannelName, Registration, Topic, TopicName, TopicView, View};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{Call, Failure, Reply, tombstones::hides};
use crate::door::Refused;

/// The fork's clients give a lookup 2 s.
const CREATION_WAIT: Duration = Duration::from_millis(1500);

#[derive(Clone, Serialize)]
struct Producer<'a> {
    id: &'a BrokerId,
    distributed_id: &'a BrokerId,
    remote_address: String,
    hostname: &'a str,
    broadcast_address: &'a str,
    tcp_port: u16,
    http_port: u16,
    version: &'a str,
}

impl<'a> Producer<'a> {
    fn of(view: &'a View, id: &'a BrokerId) -> Option<Self> {
        let Registration { broadcast_address, hostname, tcp_port, http_port, version, .. } =
            view.brokers.get(id)?.registration.as_ref()?;
        Some(Self {
            id,
            distributed_id: id,
            remote_address: format!("{broadcast_address}:{tcp_port}"),
            hostname,
            broadcast_address,
            tcp_port: *tcp_port,
            http_port: *http_port,
            version,
        })
    }

    fn all_live(view: &'a View) -> impl Iterator<Item = Self> {
        view.brokers.keys().filter(|id| view.is_live(id)).filter_map(|id| Self::of(view, id))
    }
}

/// Who asks.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Access {
    Upstream,
    Read,
    Write,
}

fn leaders(topic: &TopicView) -> impl Iterator<Item = (u32, &BrokerId)> {
    let partitions = (0..).zip(&topic.partitions);
    partitions.filter_map(|(index, it)| Some((index, &it.actual()?.leader.broker)))
}

fn channel_names(topic: &TopicView) -> Vec<&ChannelName> {
    topic.topic.channels.keys().collect()
}

/// All zero for a topic that does not exist.
fn meta(topic: Option<&Topic>) -> Value {
    json!({
        "partition_num": topic.map_or(0, |it| it.config.partitions),
        "replica": topic.map_or(0, |it| it.config.replication_factor),
        "extend_support": topic.is_some_and(|it| !it.listing.plain),
        "ordered": topic.is_some_and(|it| it.config.ordered),
        "multi_part": topic.is_some_and(|it| it.listing.multi_part),
        "disable_channel_auto_create": topic.is_some_and(|it| !it.config.auto_create_channels),
    })
}

pub(super) async fn topic(call: &Call<'_>) -> Result<Reply, Failure> {
    let name = call.required("topic", "MISSING_ARG_TOPIC")?;
    let access = match call.filled("access") {
        None => Access::Upstream,
        Some("r") => Access::Read,
        Some("w") => Access::Write,
        Some(_) => return Err(Failure::bad_request("INVALID_ACCESS_MODE").because("use r or w")),
    };
    if access == Access::Write {
        create_for_producer(call).await?;
    }
    let (broker, view, named) = (call.broker, call.broker.store.view(), call.partition()?);
    let topic = view.topics.get(name);
    if topic.is_none() && access != Access::Read {
        return Err(Failure::topic_not_found());
    }
    let listed = |topic: &TopicView, leader: &BrokerId| {
        let serving = view.is_live(leader) && !hides(broker, topic, leader);
        match access {
            // Some tools give up if one producer does not answer.
            Access::Upstream => serving,
            // The Java client drops its connections to a broker that vanishes during an election.
            Access::Read => true,
            Access::Write => serving && !broker.http.unlisted.include(topic.topic.config.ordered),
        }
    };
    let partitions: BTreeMap<_, _> = (topic.into_iter())
        .flat_map(|topic| leaders(topic).filter(|(_, leader)| listed(topic, leader)))
        .filter(|(index, _)| named.is_none_or(|named| named == *index))
        .filter_map(|(index, leader)| Some((index, Producer::of(&view, leader)?)))
        .collect();
    let distinct: BTreeMap<_, _> = partitions.values().map(|it| (it.id, it)).collect();
    let mut answer = json!({
        "channels": topic.map(|topic| channel_names(topic)).unwrap_or_default(),
        "producers": distinct.values().collect::<Vec<_>>(),
        "partitions": partitions,
    });
    if call.filled("metainfo").is_some() {
        answer["meta"] = meta(topic.map(|found| &*found.topic));
    }
    Ok(Reply::json(answer))
}

/// The fork's producers publish only to what they have looked up, so this is their first use.
async fn create_for_producer(call: &Call<'_>) -> Result<(), Failure> {
    let name = call.topic()?;
    if call.broker.topic(&name).is_err() {
        let allowed = call.require_admin_or_grant(|grants| grants.may_publish(&name)).await;
        allowed.map_err(|_| Refused::NoSuchTopic(name.clone()))?;
        call.broker.topic_on_first_use(&name, Vec::new()).await?;
        timeout(CREATION_WAIT, call.broker.await_writable(&name)).await.ok();
    }
    Ok(())
}

pub(super) fn topics(call: &Call<'_>) -> Reply {
    let view = call.broker.store.view();
    let mut answer = json!({"topics": view.topics.keys().collect::<Vec<_>>()});
    if call.text("metaInfo") == Some("true") {
        let described = view.topics.iter().map(|(name, topic)| {
            let mut info = meta(Some(&topic.topic));
            info["topic_name"] = json!(name);
            info["registered_channels"] = json!(channel_names(topic));
            info
        });
        answer["meta_info"] = described.collect();
    }
    Reply::json(answer)
}

pub(super) fn channels(call: &Call<'_>) -> Result<Reply, Failure> {
    let (name, view) = (call.required("topic", "MISSING_ARG_TOPIC")?, call.broker.store.view());
    let channels = view.topics.get(name).map(|topic| channel_names(topic)).unwrap_or_default();
    Ok(Reply::json(json!({"channels": channels})))
}

pub(super) fn nodes(call: &Call<'_>) -> Reply {
    #[derive(Serialize)]
    struct Node<'a> {
        #[serde(flatten)]
        producer: Producer<'a>,
        topics: Vec<&'a TopicName>,
        /// One for each topic.
        tombstones: Vec<bool>,
        partitions: BTreeMap<&'a TopicName, Vec<String>>,
    }
    let view = call.broker.store.view();
    let mut led = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
    for (name, topic) in &view.topics {
        for (index, leader) in leaders(topic) {
            led.entry(leader).or_default().entry(name).or_default().push(index.to_string());
        }
    }
    let nodes = Producer::all_live(&view).map(|producer| {
        let partitions = led.remove(producer.id).unwrap_or_default();
        let topics: Vec<_> = partitions.keys().copied().collect();
        let hidden = topics.iter().map(|name| hides(call.broker, &view.topics[*name], producer.id));
        Node { tombstones: hidden.collect(), producer, topics, partitions }
    });
    Reply::json(json!({"producers": nodes.collect::<Vec<_>>()}))
}

/// `/listlookup`. Every broker takes every call, so each calls itself the leader. That also leaves
/// a client with one address when no lease is held.
pub(super) fn lookup_nodes(call: &Call<'_>) -> Reply {
    let (view, me) = (call.broker.store.view(), &call.broker.me);
    let node = |id: &BrokerId, registration: &Registration| {
        json!({
            "ID": id,
            "NodeIP": registration.broadcast_address,
            "HttpPort": registration.lookup_port.to_string(),
            "TcpPort": "",
            "RpcPort": "",
            "Epoch": 0,
        })
    };
    let live = view.brokers.iter().filter(|(id, broker)| broker.live || *id == me);
    let nodes = live.filter_map(|(id, broker)| Some(node(id, broker.registration.as_ref()?)));
    Reply::json(json!({
        "lookupdnodes": nodes.collect::<Value>(),
        "lookupdleader": node(me, &call.broker.registration),
    }))
}

/// `/debug`: the producers under each `category:topic:channel`.
pub(super) fn registrations(call: &Call<'_>) -> Reply {
    let view = call.broker.store.view();
    let entry = |producer: Producer<'_>, topic: Option<&TopicView>| {
        let mut entry = json!(producer);
        entry["tombstoned"] = json!(topic.is_some_and(|it| hides(call.broker, it, producer.id)));
        entry
    };
    let clients = Producer::all_live(&view).map(|producer| entry(producer, None));
    let mut all = json!({"client::": clients.collect::<Value>()});
    for (name, topic) in &view.topics {
        let leaders: BTreeSet<_> = leaders(topic).map(|(_, leader)| leader).collect();
        let producers = Producer::all_live(&view).filter(|producer| leaders.contains(producer.id));
        let producers: Value = producers.map(|producer| entry(producer, Some(topic))).collect();
        for channel in channel_names(topic) {
            all[format!("channel:{name}:{channel}")] = producers.clone();
        }
        all[format!("topic:{name}:")] = producers;
    }
    Reply::Bare(all)
}
