//! `/cluster/plan`: the moves that are under way and those that will follow. It changes nothing.

use std::{collections::BTreeMap, sync::Arc};

use axum::http::StatusCode;
use nsq_cluster::{Assignment, PartitionId, PartitionView, View, planned_assignments};
use serde_json::{Value, json};
use tokio::task::spawn_blocking;

use super::{Call, Failure, Reply, placement};

pub(super) async fn moves(call: &Call<'_>) -> Result<Reply, Failure> {
    let mut view = View::clone(&call.broker.store.view());
    if call.filled("drain").is_some() {
        let id = placement::required_broker(call, "drain")?;
        placement::require_unmanaged(&view, &id)?;
        placement::require_room_without(&view, &id)?;
        Arc::make_mut(view.brokers.entry(id).or_default()).marks.draining = true;
    }
    let with_pins = view.topics.iter().filter(|(_, it)| !it.topic.listing.pinned.is_empty());
    let pinned: Vec<_> = with_pins.map(|(name, _)| name.clone()).collect();
    for name in pinned.iter().filter(|_| call.switch("unpin") == Some(true)) {
        Arc::make_mut(&mut Arc::make_mut(&mut view.topics[name]).topic).listing.pinned.clear();
    }
    let moves = spawn_blocking(move || differences(&view)).await;
    Ok(Reply::json(json!({
        "balancer": call.broker.store.has_balancer(),
        "pinned_topics": pinned,
        "moves": moves.map_err(|_| Failure::new(StatusCode::SERVICE_UNAVAILABLE, "EXITING"))?,
    })))
}

fn differences(view: &View) -> Vec<Value> {
    let planned: BTreeMap<_, _> = planned_assignments(view).into_iter().collect();
    let mut moves = Vec::new();
    for found in view.topics.values() {
        for (index, partition) in (0..).zip(&found.partitions) {
            let later = planned.get(&PartitionId { topic: found.topic.id, index });
            let Some(goal) = later.or(partition.wanted()) else { continue };
            if later.is_some() || !has_reached(partition, goal) {
                moves.push(json!({
                    "topic": found.topic.name,
                    "partition": index,
                    "started": later.is_none(),
                    "from": {
                        "leader": partition.actual().map(|state| &state.leader.broker),
                        "replicas": partition.in_sync().collect::<Vec<_>>(),
                    },
                    "to": goal,
                    "waits_for": goal.replicas.iter().filter(|it| !view.is_live(it)).collect::<Vec<_>>(),
                }));
            }
        }
    }
    moves
}

fn has_reached(partition: &PartitionView, goal: &Assignment) -> bool {
    partition.actual().is_some_and(|state| state.matches(goal))
}
