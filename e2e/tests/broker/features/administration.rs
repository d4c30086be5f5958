use std::time::{Duration, Instant};

use anyhow::Result;
use nsq_e2e::{Backlog, NewTopic, numbered};

use super::{lose_leader, post, strings};
use crate::{LONE, QUIET, REPLICATED, broker_with, cluster_with, receive_exactly};

#[test]
fn a_skip_a_rate_limit_and_a_forced_finish_hold_through_failover() -> Result<()> {
    let mut cluster = cluster_with(REPLICATED)?;
    let [skipped, slow] = ["skipped", "slow"].map(|channel| NewTopic { channel, ..REPLICATED });
    [skipped, slow].into_iter().try_for_each(|channel| cluster[0].create_topic(channel))?;
    post(&cluster[1], "/channel/skip?topic=orders&channel=skipped", "")?;
    post(&cluster[1], "/channel/ratelimit?topic=orders&channel=slow&ratekilobytes=10", "")?;
    let bodies = numbered(&"x".repeat(1024), 21);
    cluster[0].connect()?.publish_each("orders", &bodies[..1])?;
    let mut holder = cluster[0].consumer(REPLICATED, 1)?;
    let held = holder.message()?;
    post(&cluster[2], &format!("/message/finish?topic=orders&channel=billing&id={}", held.id), "")?;
    drop(holder);

    let survivor = lose_leader(&mut cluster, REPLICATED)?;
    let broker = &cluster[survivor];
    broker.connect()?.publish_each("orders", &bodies[1..])?;
    receive_exactly(&mut broker.consumer(REPLICATED, 100)?, &bodies[1..])?;
    broker.consumer(skipped, 100)?.expect_silence(QUIET)?;
    cluster[cluster.leader(REPLICATED, 0)?].http().await_backlog(skipped, Backlog::default())?;
    let started = Instant::now();
    broker.consumer(slow, 100)?.consume(&bodies)?;
    assert!(started.elapsed() >= Duration::from_secs(2), "21 KiB came in {:?}", started.elapsed());
    Ok(())
}

#[test]
fn a_partition_that_was_skipped_and_unskipped_is_spared_when_another_is_skipped() -> Result<()> {
    let topic = NewTopic { partitions: 2, ..LONE };
    let broker = broker_with(topic)?;
    let call = |verb, index| {
        post(
            &broker,
            &format!("/channel/{verb}?topic=orders&channel=billing&partition={index}"),
            "",
        )
    };
    call("skip", 0)?;
    call("unskip", 0)?;
    post(&broker, "/pub?topic=orders&partition=0", "kept")?;
    call("skip", 1)?;
    receive_exactly(&mut broker.consumer(topic, 1)?, &strings(&["kept"])).map(drop)
}

#[test]
fn a_mistaken_call_leaves_the_backlog_for_its_first_consumer() -> Result<()> {
    let broker = nsq_e2e::Broker::lone(&[])?;
    post(&broker, "/pub?topic=orders", "kept")?;
    let refusal = |path: &str, code| broker.http().post(path, b"x")?.refused(400, code);
    refusal("/topic/redrive?topic=orders", "NOT_A_DEAD_LETTER_TOPIC")?;
    refusal("/topic/redrive?topic=orders&channel=c%23ephemeral", "INVALID_ARG_CHANNEL")?;
    refusal("/pub?topic=orders&unique_key=%FF", "INVALID_REQUEST")?;
    let mut client = broker.connect()?;
    client.command("SUB_ADVANCED orders billing 0 timestamp:1800000000000")?;
    client.expect_error("E_INVALID")?;
    receive_exactly(&mut broker.consumer(LONE, 10)?, &strings(&["kept"])).map(drop)
}
