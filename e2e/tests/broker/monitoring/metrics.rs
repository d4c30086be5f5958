//! The values in `/metrics`.

use std::time::Duration;

use anyhow::{Result, ensure};
use nsq_e2e::{Broker, eventually, numbered};

use crate::{LONE, REPLICATED, broker_with, cluster_with};

const PUBLISHED: &str = r#"nsq_topic_messages_total{topic="orders"}"#;

fn of_billing(name: &str) -> String {
    format!(r#"nsq_channel_{name}{{topic="orders",channel="billing"}}"#)
}

fn value(broker: &Broker, series: &str) -> Result<Option<f64>> {
    let text = broker.http().get("/metrics")?.success()?.body;
    let found = text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
    Ok(found.map(str::parse).transpose()?)
}

fn await_value(broker: &Broker, series: &str, wanted: f64) -> Result<()> {
    eventually(&format!("{series} is {wanted}"), || {
        let seen = value(broker, series)?;
        ensure!(seen == Some(wanted), "it is {seen:?}");
        Ok(())
    })
}

#[test]
fn a_channel_is_counted_and_no_counter_falls_with_a_seek() -> Result<()> {
    let broker = broker_with(LONE)?;
    broker.connect()?.publish_each(LONE.name, &numbered("m", 10))?;
    let mut consumer = broker.consumer(LONE, 4)?;
    let messages = consumer.take(4)?;
    consumer.ready(0)?;
    messages[..2].iter().try_for_each(|message| consumer.finish(message))?;
    consumer.requeue(&messages[2], Duration::from_secs(600))?;

    await_value(&broker, PUBLISHED, 10.)?;
    for (name, wanted) in [
        ("depth", 6.),
        ("in_flight_messages", 1.),
        ("deferred_messages", 1.),
        ("finished_total", 2.),
        ("requeues_total", 1.),
        ("consumers", 1.),
    ] {
        await_value(&broker, &of_billing(name), wanted)?;
    }

    let seek = "/channel/setoffset?topic=orders&channel=billing";
    broker.http().post(seek, b"timestamp:0")?.success()?;
    await_value(&broker, &of_billing("depth"), 10.)?;
    assert_eq!(value(&broker, &of_billing("finished_total"))?, Some(2.));
    Ok(())
}

#[test]
fn a_new_leader_counts_only_what_comes_after() -> Result<()> {
    let mut cluster = cluster_with(REPLICATED)?;
    let [first, door, _] = cluster.leader_first(REPLICATED)?;
    cluster[door].connect()?.publish_each(REPLICATED.name, &numbered("before", 20))?;
    assert_eq!(value(&cluster[first], PUBLISHED)?, Some(20.));
    assert_eq!(value(&cluster[door], PUBLISHED)?, None);

    cluster[first].kill()?;
    let dead = cluster[first].id();
    cluster.await_state("another leads", (REPLICATED, 0), |it| it.leader.broker != dead)?;
    let next = &cluster[cluster.leader(REPLICATED, 0)?];
    await_value(next, &of_billing("depth"), 20.)?;
    next.connect()?.publish_each(REPLICATED.name, &numbered("after", 3))?;
    assert_eq!(value(next, PUBLISHED)?, Some(3.));
    await_value(next, r#"nsq_leader_changes_total{cause="election"}"#, 1.)?;
    await_value(next, r#"nsq_cluster_partitions{state="under_replicated"}"#, 1.)
}

#[test]
fn commits_syncs_and_refusals_are_counted_for_each_batch() -> Result<()> {
    let broker = broker_with(LONE)?;
    broker.http().order("/topic/config?topic=orders&max_backlog_messages=3")?;
    broker.http().post("/mpub?topic=orders", b"a\nb\nc")?.success()?;
    broker.http().post("/mpub?topic=orders", b"d\ne")?.refused(429, "BACKLOG_FULL")?;
    assert_eq!(value(&broker, "nsq_commit_duration_seconds_count")?, Some(1.));
    assert_eq!(value(&broker, r#"nsq_publish_refusals_total{reason="backlog_full"}"#)?, Some(1.));
    assert!(value(&broker, "nsq_fsync_duration_seconds_sum")? > Some(0.));
    Ok(())
}

#[test]
fn ephemeral_channels_share_one_series() -> Result<()> {
    let broker = broker_with(LONE)?;
    let mut tails = [broker.connect()?, broker.connect()?];
    for (number, tail) in tails.iter_mut().enumerate() {
        tail.subscribe(LONE.name, &format!("tail{number}#ephemeral"), 0)?;
    }
    await_value(&broker, r##"nsq_channel_consumers{topic="orders",channel="#ephemeral"}"##, 2.)
}
