use anyhow::Result;
use nsq_e2e::{Backlog, NewTopic, eventually, numbered, with_body};

use super::{lose_leader, post};
use crate::{LONE, REPLICATED, broker_with, cluster_with, receive_exactly};

#[test]
fn an_unread_channel_stops_publishes_at_the_limit_until_it_is_consumed() -> Result<()> {
    let mut cluster = cluster_with(REPLICATED)?;
    post(&cluster[0], "/topic/config?topic=orders&max_backlog_messages=10", "")?;
    let bodies = numbered("m", 10);
    bodies.iter().try_for_each(|body| post(&cluster[0], "/pub?topic=orders", body))?;

    let survivor = lose_leader(&mut cluster, REPLICATED)?;
    let broker = &cluster[survivor];
    broker.http().post("/pub?topic=orders", b"x")?.refused(429, "BACKLOG_FULL")?;
    let mut producer = broker.connect()?;
    producer.send(with_body("PUB orders", "x"))?;
    producer.expect_fatal("E_PUB_FAILED")?;

    receive_exactly(&mut broker.consumer(REPLICATED, 10)?, &bodies)?;
    eventually("there is room again", || post(broker, "/pub?topic=orders", "more"))
}

#[test]
fn a_limit_in_bytes_counts_what_waits_for_the_first_channel() -> Result<()> {
    let broker = nsq_e2e::Broker::lone(&[])?;
    post(&broker, "/topic/create?topic=orders", "")?;
    post(&broker, "/topic/config?topic=orders&max_backlog_bytes=10000", "")?;
    let body = "x".repeat(4000);
    (0..3).try_for_each(|_| post(&broker, "/pub?topic=orders", &body))?;
    broker.http().post("/pub?topic=orders", b"x")?.refused(429, "BACKLOG_FULL")
}

#[test]
fn a_topic_that_says_so_drops_the_oldest_only_from_channels_that_are_behind() -> Result<()> {
    let mut cluster = cluster_with(REPLICATED)?;
    let audit = NewTopic { channel: "audit", ..REPLICATED };
    let mut keeping_up = cluster[0].consumer(audit, 10)?;
    post(
        &cluster[0],
        "/topic/config?topic=orders&max_backlog_messages=10&when_full=drop_oldest",
        "",
    )?;
    let bodies = numbered("m", 35);
    for some in bodies.chunks(7) {
        cluster[0].connect()?.publish_each("orders", some)?;
        keeping_up.consume(some)?;
    }

    let survivor = lose_leader(&mut cluster, REPLICATED)?;
    receive_exactly(&mut cluster[survivor].consumer(REPLICATED, 100)?, &bodies[25..]).map(drop)
}

#[test]
fn dropping_by_bytes_keeps_at_least_the_limit_and_the_newest() -> Result<()> {
    let broker = broker_with(LONE)?;
    post(
        &broker,
        "/topic/config?topic=orders&max_backlog_bytes=1000000&when_full=drop_oldest",
        "",
    )?;
    let bodies = numbered(&"x".repeat(100_000), 50);
    bodies.iter().try_for_each(|body| post(&broker, "/pub?topic=orders", body))?;

    let kept = eventually("the oldest are dropped", || {
        let Backlog { depth, .. } = broker.http().backlog(LONE)?;
        anyhow::ensure!((10..=13).contains(&depth), "{depth} are kept");
        Ok(depth as usize)
    })?;
    let messages = broker.consumer(LONE, 100)?.consume(&bodies[40..])?;
    assert!(messages.len() <= kept);
    Ok(())
}
