//! Recovering from the loss of etcd's data, or of a partition's in-sync copies. GET is the dry run.

use axum::http::Method;
use futures::{StreamExt, stream};
use nsq_cluster::{BrokerId, PartitionId, RecoveryReport, TopicView, View};
use serde_json::{Value, json};

use super::{Call, Failure, Reply};
use crate::replicas::Census;

const CENSUSES_AT_ONCE: usize = 64;

pub(super) async fn cluster(call: &Call<'_>) -> Result<Reply, Failure> {
    call.require_admin()?;
    let acts = call.head.method == Method::POST;
    let without: Vec<_> = call.text("without").unwrap_or_default().split(',').collect();
    let awaited = |report: &RecoveryReport| -> Vec<_> {
        let missing = report.missing.iter().map(BrokerId::to_string);
        missing.filter(|name| !without.contains(&name.as_str())).collect()
    };
    let consent = |report: &RecoveryReport| acts && awaited(report).is_empty();
    let report = call.broker.store.recover(&call.broker.me, consent).await?;
    if report.applied {
        call.log_change();
    } else if acts && report.needed {
        let names = awaited(&report).join(",");
        return Err(Failure::conflict("BROKERS_MISSING").because(format_args!(
            "{names} may know later changes; start them, or accept the risk with without={names}"
        )));
    }
    Ok(Reply::json(report))
}

pub(super) async fn partition(call: &Call<'_>) -> Result<Reply, Failure> {
    call.require_admin()?;
    call.broker.store.ensure_sound()?;
    let (acts, view) = (call.head.method == Method::POST, call.broker.store.view());
    if !acts && call.text("topic").is_none() {
        return Ok(Reply::json(json!({"partitions": all_in_need(call, &view).await})));
    }
    let topic = call.existing(&call.topic()?).await?;
    let index = call.partition_of(&topic.topic)?;
    let index = index.ok_or(Failure::bad_request("MISSING_ARG_TOPIC_PARTITION"))?;
    let not_needed = || Failure::conflict("NOT_NEEDED");
    let census = census(call, &topic, index).await;
    let census =
        census.ok_or_else(|| not_needed().because("the partition has never had a leader"))?;
    let chosen = match call.filled("broker") {
        Some(name) => census.copies.keys().find(|broker| broker.as_str() == name),
        None => census.best(),
    };
    let mut report = describe(&view, &topic, index, &census, chosen);
    if !acts {
        return Ok(Reply::json(report));
    }
    if let Some(hope) = census.hope(&view) {
        return Err(not_needed().because(hope));
    }
    let why = "no such copy answers; a broker with an empty disk has one once it is assigned";
    let chosen = chosen.ok_or_else(|| Failure::conflict("NO_COPY").because(why))?;
    if call.text("accept_loss") != Some("true") {
        let why =
            format_args!("what the copy on {chosen} lacks is lost for good; add accept_loss=true");
        return Err(Failure::bad_request("LOSS_NOT_ACCEPTED").because(why));
    }
    if !census.rescue(call.broker, chosen).await? {
        return Err(not_needed().because("the partition's state has just changed; look again"));
    }
    call.log_change();
    report["applied"] = true.into();
    Ok(Reply::json(report))
}

async fn census(call: &Call<'_>, topic: &TopicView, index: u32) -> Option<Census> {
    let state = topic.partitions[index as usize].state.clone()?;
    Some(Census::take(call.broker, PartitionId { topic: topic.topic.id, index }, state).await)
}

async fn all_in_need(call: &Call<'_>, view: &View) -> Vec<Value> {
    let mut looks = Vec::new();
    for topic in view.topics.values() {
        for index in 0..topic.topic.config.partitions {
            looks.push(async move {
                let census =
                    census(call, topic, index).await.filter(|it| it.hope(view).is_none())?;
                Some(describe(view, topic, index, &census, census.best()))
            });
        }
    }
    let found: Vec<_> = stream::iter(looks).buffered(CENSUSES_AT_ONCE).collect().await;
    found.into_iter().flatten().collect()
}

fn describe(
    view: &View,
    topic: &TopicView,
    index: u32,
    census: &Census,
    chosen: Option<&BrokerId>,
) -> Value {
    let holders = topic.partitions[index as usize].holders();
    let unreachable: Vec<_> = holders.filter(|it| !census.copies.contains_key(it)).collect();
    let copies = census.copies.iter().map(|(broker, copy)| {
        json!({
            "broker": broker,
            "in_sync": census.is_in_sync(broker),
            "last_epoch": copy.last_epoch,
            "end_offset": copy.end,
            "damaged": copy.damaged,
        })
    });
    let hope = census.hope(view);
    let lost = "no in-sync copy answers; if a broker that had one can come back with its files, \
                start it instead";
    json!({
        "topic": topic.topic.name,
        "partition": index,
        "needed": hope.is_none(),
        "applied": false,
        "chosen": chosen.filter(|_| hope.is_none()),
        "reason": hope.as_deref().unwrap_or(lost),
        "unreachable": unreachable,
        "copies": copies.collect::<Vec<_>>(),
    })
}
