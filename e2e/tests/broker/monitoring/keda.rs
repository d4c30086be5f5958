//! The calls of KEDA's NSQ scaler, and the depth that it works out from the answers.

use std::{collections::BTreeSet, net::SocketAddr};

use anyhow::{Context, Result, ensure};
use nsq_e2e::{Broker, Http, NewTopic, eventually, numbered};
use serde_json::Value;

use crate::{REPLICATED, cluster_with};

const SPREAD: NewTopic = NewTopic { partitions: 3, ..REPLICATED };

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// As in the scaler, any broker that fails to answer fails the poll.
fn poll(lookupd: &Broker, topic: &str, channel: &str) -> Result<u64> {
    let lookup = lookupd.lookup().header("Accept", "application/json; charset=utf-8");
    let found = lookup.get(&format!("/lookup?topic={topic}"))?;
    if found.status == 404 {
        return Ok(0);
    }
    let mut hosts = BTreeSet::<SocketAddr>::new();
    for producer in items(&found.success()?.json()?["producers"]) {
        let host = producer["broadcast_address"].as_str().context("no broadcast_address")?;
        hosts.insert(format!("{host}:{}", producer["http_port"]).parse()?);
    }
    let path = format!("/stats?format=json&include_clients=false&include_mem=false&topic={topic}");
    let mut sum = 0;
    for host in hosts {
        let stats = Http::new(host).get(&path)?.success()?.json()?;
        for entry in items(&stats["topics"]).filter(|it| it["topic_name"] == topic) {
            let named = items(&entry["channels"]).find(|it| it["channel_name"] == channel);
            if named.is_none_or(|it| it["paused"] == false) {
                sum += named.unwrap_or(entry)["depth"].as_u64().context("no depth")?;
            }
        }
    }
    Ok(sum)
}

fn await_depth(lookupd: &Broker, topic: NewTopic, wanted: u64) -> Result<()> {
    eventually(&format!("the scaler sees {wanted}"), || {
        let seen = poll(lookupd, topic.name, topic.channel)?;
        ensure!(seen == wanted, "it sees {seen}");
        Ok(())
    })
}

#[test]
fn each_message_is_counted_once_also_after_a_broker_dies() -> Result<()> {
    let mut cluster = cluster_with(SPREAD)?;
    for partition in 0..3 {
        let path = format!("/mpub?topic=orders&partition={partition}");
        cluster[0].http().post(&path, b"a\nb\nc\nd")?.success()?;
    }
    cluster.brokers().iter().try_for_each(|broker| await_depth(broker, SPREAD, 12))?;

    cluster[0].http().order("/channel/pause?topic=orders&channel=billing")?;
    await_depth(&cluster[0], SPREAD, 0)?;
    cluster[0].http().order("/channel/unpause?topic=orders&channel=billing")?;

    let [leader, survivor, _] = cluster.leader_first(SPREAD)?;
    cluster[leader].kill()?;
    await_depth(&cluster[survivor], SPREAD, 12)?;
    let mut consumer = cluster[survivor].consumer(SPREAD, 12)?;
    consumer.take(12)?.iter().try_for_each(|message| consumer.finish(message))?;
    await_depth(&cluster[survivor], SPREAD, 0)
}

#[test]
fn a_deployment_scales_up_from_zero() -> Result<()> {
    let cluster = cluster_with(SPREAD)?;
    let no_channel_yet = NewTopic { name: "mail", ..SPREAD };
    assert_eq!(poll(&cluster[0], no_channel_yet.name, no_channel_yet.channel)?, 0);
    cluster[1].connect()?.publish_each(no_channel_yet.name, &numbered("m", 5))?;
    await_depth(&cluster[0], no_channel_yet, 5)?;

    for delay_ms in [50, 600_000] {
        cluster[1].http().post(&format!("/pub?topic=orders&defer={delay_ms}"), b"m")?.success()?;
    }
    await_depth(&cluster[0], SPREAD, 1)
}
