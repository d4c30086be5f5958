//! Where replicas are, and moving them by hand.

use std::cmp::Reverse;

use axum::http::StatusCode;
use nsq_cluster::{Assignment, BrokerId, InvalidConfig, Marks, Topic, View, progress};
use serde_json::{Value, json};
use tokio::task::spawn_blocking;

use super::{Call, Failure, Reply};

const DEFAULT_TOP_TOPICS: usize = 100;

/// By its name, or by `HOST:PORT` of its HTTP or TCP port.
pub(super) fn broker_named(view: &View, text: &str) -> Option<BrokerId> {
    let address = text.rsplit_once(':').and_then(|(host, port)| {
        Some((host.trim_start_matches('[').trim_end_matches(']'), port.parse::<u16>().ok()?))
    });
    let found = view.brokers.iter().filter(|(id, broker)| {
        let at = |(host, port)| {
            let registered = broker.registration.as_ref();
            registered.is_some_and(|it| {
                it.broadcast_address == host && [it.http_port, it.tcp_port].contains(&port)
            })
        };
        id.as_str() == text || address.is_some_and(at)
    });
    // A broker that has gone may have left its address to another.
    found.max_by_key(|(_, broker)| broker.live).map(|(id, _)| id.clone())
}

pub(super) fn required_broker(call: &Call<'_>, key: &str) -> Result<BrokerId, Failure> {
    let missing = || Failure::bad_request("MISSING_ARG_NODE").because(format_args!("give {key}"));
    let text = call.filled(key).ok_or_else(missing)?;
    broker_named(&call.broker.store.view(), text).ok_or_else(|| {
        let why = format_args!("{key}: there is no broker {text:?}; /nodes lists them");
        Failure::new(StatusCode::NOT_FOUND, "NODE_NOT_FOUND").because(why)
    })
}

/// Answers once the move is recorded. The brokers then carry it out.
pub(super) async fn move_partition(call: &Call<'_>) -> Result<Reply, Failure> {
    let name = call.topic()?;
    call.require_admin()?;
    let index = call.partition_of(&call.existing(&name).await?.topic)?;
    let index = index.ok_or(Failure::bad_request("MISSING_ARG_TOPIC_PARTITION"))?;
    let (from, to) = (required_broker(call, "move_from")?, required_broker(call, "move_to")?);
    let leadership = call.text("move_leader") == Some("true");
    let change = |assignment: &mut Assignment| {
        let refusal = |what| InvalidConfig {
            field: "move_from",
            problem: format!("{from} {what} partition {index}"),
        };
        let place = assignment.replicas.iter().position(|broker| *broker == from);
        let place = place.ok_or_else(|| refusal("has no replica of"))?;
        if leadership && assignment.leader != from {
            return Err(refusal("does not lead"));
        }
        if !(leadership && assignment.replicas.contains(&to)) {
            assignment.replicas[place] = to.clone();
        }
        if assignment.leader == from {
            assignment.leader = to.clone();
        }
        Ok(())
    };
    call.broker.store.pin_partition(&name, index, change).await?;
    call.log_change();
    Ok(Reply::Empty)
}

pub(super) async fn unpin(call: &Call<'_>) -> Result<Reply, Failure> {
    let name = call.topic()?;
    call.require_admin()?;
    let release = |topic: &mut Topic| -> Result<(), Failure> {
        let named = call.partition_of(topic)?;
        topic.listing.pinned.retain(|index, _| named.is_some_and(|named| named != *index));
        Ok(())
    };
    call.broker.store.try_update_topic(&name, release).await?;
    call.log_change();
    Ok(Reply::Empty)
}

/// Drains a broker, and forgets one that is empty and has stopped.
pub(super) async fn remove_node(call: &Call<'_>) -> Result<Reply, Failure> {
    call.require_admin()?;
    let (id, store) = (required_broker(call, "remove_node")?, &call.broker.store);
    let view = store.view();
    let broker = view.brokers.get(&id).cloned().unwrap_or_default();
    require_unmanaged(&view, &id)?;
    let draining = call.text("restore") != Some("true");
    let mut partitions = view.topics.values().flat_map(|topic| &topic.partitions);
    let in_use = partitions.any(|partition| partition.holders().any(|holder| *holder == id));
    if draining && !in_use && !broker.live {
        store.forget_broker(&id).await?;
    } else {
        draining.then(|| require_room_without(&view, &id)).transpose()?;
        store.set_marks(&id, Marks { draining, ..broker.marks.clone() }).await?;
    }
    call.log_change();
    Ok(Reply::Empty)
}

pub(super) fn require_unmanaged(view: &View, id: &BrokerId) -> Result<(), Failure> {
    if view.brokers.get(id).is_some_and(|broker| broker.marks.host.is_some()) {
        let why = format_args!("the operator manages {id}; scale its NsqCluster instead");
        return Err(Failure::conflict("NODE_IS_MANAGED").because(why));
    }
    Ok(())
}

pub(super) fn require_room_without(view: &View, leaving: &BrokerId) -> Result<(), Failure> {
    let left = view.brokers.keys().filter(|id| *id != leaving && view.may_hold(id)).count();
    let mut topics = view.topics.values().map(|found| &found.topic);
    let why = match topics.find(|it| it.config.replication_factor as usize > left) {
        Some(topic) => {
            let (name, replicas) = (&topic.name, topic.config.replication_factor);
            format!("topic {name} has {replicas} replicas, and {left} brokers would be left")
        }
        None if left == 0 => "no broker would be left".into(),
        None => return Ok(()),
    };
    Err(Failure::conflict("TOO_FEW_NODES").because(why))
}

/// `/cluster/stats`. Its load factors are what the planner counts: leaderships and replicas.
pub(super) async fn cluster(call: &Call<'_>) -> Result<Reply, Failure> {
    let top = call.number("topn", "INVALID_REQUEST", |_| true)?.unwrap_or(DEFAULT_TOP_TOPICS);
    let view = call.broker.store.view();
    let planned = view.clone();
    let progress = spawn_blocking(move || progress(&planned)).await;
    let progress =
        progress.map_err(|_| Failure::new(StatusCode::SERVICE_UNAVAILABLE, "EXITING"))?;
    let nodes = view.brokers.iter().filter_map(|(id, broker)| {
        let registration = broker.registration.as_ref()?;
        Some(json!({
            "node_id": id,
            "hostname": registration.hostname,
            "broadcast_address": registration.broadcast_address,
            "tcp_port": registration.tcp_port,
            "http_port": registration.http_port,
            "live": broker.live,
            "draining": broker.marks.draining,
            "leader_load_factor": progress.leaders.get(id).unwrap_or(&0),
            "node_load_factor": progress.replicas.get(id).unwrap_or(&0),
        }))
    });
    let replicas = |topic: &Topic| topic.config.partitions * topic.config.replication_factor;
    let mut topics: Vec<_> = view.topics.values().map(|found| &found.topic).collect();
    topics.sort_by_key(|topic| Reverse(replicas(topic)));
    let largest = topics.iter().take(top);
    let largest = largest.map(|topic| json!({"topic": topic.name, "load_factor": replicas(topic)}));
    Ok(Reply::json(json!({
        "stable": progress.is_balanced() && progress.under_replicated == 0,
        "node_stat_list": nodes.collect::<Value>(),
        "topn_topics": largest.collect::<Value>(),
    })))
}

/// `/coordinator/stats`, for the whole cluster.
pub(super) fn partitions(call: &Call<'_>) -> Result<Reply, Failure> {
    let (view, named) = (call.broker.store.view(), call.partition()?);
    let node = |id: &BrokerId| {
        let registration = view.brokers.get(id).and_then(|broker| broker.registration.as_ref());
        json!({"node_id": id, "hostname": registration.map_or("", |it| &it.hostname)})
    };
    let mut entries = Vec::new();
    for topic in call.chosen_topics(&view) {
        let chosen = |(index, _): &(u32, _)| named.is_none_or(|named| named == *index);
        for (index, partition) in (0..).zip(&topic.partitions).filter(chosen) {
            let behind = |id: &&BrokerId| partition.in_sync().all(|other| other != *id);
            let pin = topic.topic.listing.pinned.get(&index);
            entries.push(json!({
                "node": partition.actual().map_or("", |state| state.leader.broker.as_str()),
                "name": topic.topic.name,
                "partition": index,
                "epoch": partition.actual().map(|state| state.epoch),
                "pinned": pin.is_some() && pin == partition.wanted(),
                "isr_stats": partition.in_sync().map(node).collect::<Value>(),
                "catchup_stats": partition.replicas().iter().filter(behind).map(node).collect::<Value>(),
            }));
        }
    }
    Ok(Reply::json(json!({"rpc_stats": null, "topic_coord_stats": entries})))
}
