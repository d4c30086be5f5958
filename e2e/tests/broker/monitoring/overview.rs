//! `/cluster/overview`, `/cluster/topics`, `/cluster/partitions` and `/cluster/consumers`.

use std::{
    fs,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use nsq_e2e::{Broker, Http, NewTopic, eventually, expect_fields, numbered};
use serde_json::{Value, json};

use crate::{LONE, REPLICATED, broker_with, cluster_with, field_of_each};

/// Waits until the part of an answer at `pointer` has these fields, and returns that part.
fn await_fields(http: &Http, path: &str, pointer: &str, wanted: Value) -> Result<Value> {
    eventually(&format!("{path} shows {wanted}"), || {
        let answer = http.read(path)?;
        let part = answer.pointer(pointer).with_context(|| format!("no {pointer} in {answer}"))?;
        expect_fields(part, wanted.clone()).map(|()| part.clone())
    })
}

fn await_channel(broker: &Broker, wanted: Value) -> Result<Value> {
    await_fields(&broker.http(), "/cluster/topics?topic=orders", "/topics/0/channels/0", wanted)
}

#[test]
fn any_broker_adds_up_all_partitions_and_consumers() -> Result<()> {
    let topic = NewTopic { partitions: 3, ..REPLICATED };
    let cluster = cluster_with(topic)?;
    for partition in 0..3 {
        let path = format!("/mpub?topic=orders&partition={partition}");
        cluster[0].http().post(&path, b"a\nb\nc\nd")?.success()?;
    }
    let mut consumer = cluster[1].connect()?;
    consumer.identify(json!({"client_id": "till-7"}))?;
    consumer.subscribe(topic.name, topic.channel, 5)?;
    let messages = consumer.take(5)?;
    consumer.ready(0)?;
    consumer.finish(&messages[0])?;
    consumer.requeue(&messages[1], Duration::from_secs(600))?;

    let figures = json!({
        "depth": 7, "in_flight_count": 3, "deferred_count": 1, "message_count": 12,
        "finished_count": 1, "requeue_count": 1, "consumers": 1,
    });
    for broker in cluster.brokers() {
        assert_eq!(await_channel(broker, figures.clone())?["waits_for"], "ready");
        await_fields(&broker.http(), "/cluster/overview", "/totals", figures.clone())?;
        let summary = json!({"health": "ok", "topics": 1, "channels": 1, "published_count": 12});
        await_fields(&broker.http(), "/cluster/overview", "", summary)?;
        let client = json!({"client_id": "till-7", "broker": "nsqd-1", "in_flight_count": 3});
        await_fields(&broker.http(), "/cluster/consumers?topic=orders", "/consumers/0", client)?;
    }
    Ok(())
}

#[test]
fn a_channel_says_what_it_waits_for() -> Result<()> {
    let broker = broker_with(LONE)?;
    let expect = |cause: Value| await_channel(&broker, json!({"waits_for": cause})).map(drop);
    expect(Value::Null)?;
    broker.http().order("/topic/pause?topic=orders")?;
    broker.connect()?.publish_each(LONE.name, &numbered("m", 2))?;
    expect("topic_unpause".into())?;
    broker.http().order("/topic/unpause?topic=orders")?;
    expect("consumers".into())?;
    let mut consumer = broker.consumer(LONE, 0)?;
    expect("ready".into())?;
    consumer.ready(1)?;
    expect("processing".into())?;
    broker.http().order("/channel/pause?topic=orders&channel=billing")?;
    expect("unpause".into())
}

#[test]
fn the_oldest_age_follows_the_message_that_has_waited_longest() -> Result<()> {
    let mut broker = broker_with(LONE)?;
    let age = |broker: &Broker| {
        let age = await_channel(broker, json!({}))?["oldest_age_ms"].as_u64();
        age.map(Duration::from_millis).context("it has no age")
    };
    broker.http().post("/pub?topic=orders&defer=600000", b"not due")?.success()?;
    await_channel(&broker, json!({"deferred_count": 1, "oldest_age_ms": null}))?;

    broker.connect()?.publish(LONE.name, "old")?;
    let old_stored = Instant::now();
    eventually("it has aged", || {
        ensure!(age(&broker)? > Duration::from_millis(300));
        Ok(())
    })?;
    let new_sent = Instant::now();
    broker.connect()?.publish(LONE.name, "new")?;
    let expect_old = |broker: &Broker| {
        let least = old_stored.elapsed() - Duration::from_millis(1);
        ensure!(age(broker)? >= least);
        Ok(())
    };

    broker.crash_and_restart()?;
    await_channel(&broker, json!({"depth": 2}))?;
    expect_old(&broker)?;
    let mut consumer = broker.consumer(LONE, 1)?;
    let old = consumer.message()?;
    expect_old(&broker)?;

    consumer.finish(&old)?;
    let new = consumer.message()?;
    assert!(age(&broker)? <= new_sent.elapsed());
    consumer.finish(&new)?;
    await_channel(&broker, json!({"finished_count": 2, "oldest_age_ms": null})).map(drop)
}

#[test]
fn a_lost_broker_shows_with_its_lag_until_it_has_caught_up() -> Result<()> {
    let mut cluster = cluster_with(REPLICATED)?;
    let [leader, witness, lost] = cluster.leader_first(REPLICATED)?;
    let (http, lost_name) = (cluster[witness].http(), cluster[lost].id().to_string());
    cluster[lost].terminate()?;
    cluster[leader].connect()?.publish(REPLICATED.name, vec![b'x'; 100_000])?;

    let row = json!({"reachable": false, "out_of_sync": 1, "usage": null});
    await_fields(&http, "/cluster/overview", &format!("/brokers/{lost}"), row)?;
    await_fields(&http, "/cluster/overview", "", json!({"health": "degraded"}))?;
    let (path, state) =
        ("/cluster/partitions?unsettled=true", json!({"state": "under_replicated"}));
    let partition = await_fields(&http, path, "/partitions/0", state)?;
    let mut replicas = partition["replicas"].as_array().into_iter().flatten();
    let replica = replicas.find(|it| it["broker"] == *lost_name).context("it is not listed")?;
    assert!(replica["lag_bytes"].as_u64() >= Some(100_000), "{replica}");

    cluster[lost].start()?;
    await_fields(&http, "/cluster/overview", "", json!({"health": "ok", "bytes_to_copy": 0}))?;
    await_fields(&http, path, "", json!({"total": 0})).map(drop)
}

#[test]
fn brokers_that_have_stopped_for_lost_metadata_do_not_look_healthy() -> Result<()> {
    let mut cluster = cluster_with(REPLICATED)?;
    cluster.etcd.kill()?;
    fs::remove_dir_all(cluster.etcd.data_path(0))?;
    cluster.etcd.start()?;
    let http = cluster[0].http();
    await_fields(&http, "/cluster/overview", "/brokers/0/usage", json!({"awaits_recovery": true}))?;
    assert_eq!(http.read("/cluster/overview")?["health"], "unavailable");
    assert!(http.get("/metrics")?.body.contains("\nnsq_awaiting_recovery 1\n"));
    Ok(())
}

#[test]
fn topics_are_searched_sorted_and_paged() -> Result<()> {
    let broker = broker_with(LONE)?;
    for (name, depth) in [("Alerts", 1), ("mail", 3), ("payments", 2)] {
        broker.connect()?.publish_each(name, &numbered("m", depth))?;
    }
    for (query, total, names) in [
        ("", 4, &["Alerts", "mail", "orders", "payments"][..]),
        ("sort=depth&offset=1&limit=2", 4, &["payments", "Alerts"]),
        ("search=aLE", 1, &["Alerts"]),
        ("search=bill", 1, &["orders"]),
        ("offset=9", 4, &[]),
    ] {
        let answer = broker.http().read(&format!("/cluster/topics?{query}"))?;
        assert_eq!(answer["total"], total, "{query}");
        assert_eq!(field_of_each(&answer["topics"], "name"), names, "{query}");
    }
    broker.http().get("/cluster/topics?topic=none")?.refused(404, "TOPIC_NOT_FOUND")?;
    broker.http().get("/cluster/topics?sort=size")?.refused(400, "INVALID_VALUE")?;
    broker.http().get("/cluster/partitions?limit=-1")?.refused(400, "INVALID_VALUE")
}
