//! Seeking, pausing and tracing.

use std::time::Duration;

use anyhow::{Result, ensure};
use nsq_e2e::{Backlog, NewTopic, batch, eventually, numbered};

use super::{lose_leader, post, strings};
use crate::{
    LONE, QUIET, REPLICATED, broker_with, cluster_with, field_of_each, let_progress_commit,
    receive_exactly, texts,
};

const SEEK: &str = "/channel/setoffset?topic=orders&channel=billing";

#[test]
fn a_rewind_survives_failover_and_a_new_leader_can_rewind() -> Result<()> {
    let mut cluster = cluster_with(REPLICATED)?;
    // Several landmarks of the index apart.
    let bodies = numbered(&"x".repeat(2000), 1000);
    let mut producer = cluster[0].connect()?;
    bodies.chunks(30).try_for_each(|some| producer.call("MPUB orders", batch(some)))?;
    receive_exactly(&mut cluster[0].consumer(REPLICATED, 100)?, &bodies)?;
    post(&cluster[1], SEEK, "msgcount:701")?;

    let survivor = lose_leader(&mut cluster, REPLICATED)?;
    let mut consumer = cluster[survivor].consumer(REPLICATED, 100)?;
    receive_exactly(&mut consumer, &bodies[700..])?;
    post(&cluster[survivor], SEEK, "timestamp:1")?;
    assert_eq!(texts(&receive_exactly(&mut consumer, &bodies)?), bodies);
    Ok(())
}

#[test]
fn a_rewind_keeps_what_was_unfinished_before_its_place() -> Result<()> {
    let broker = broker_with(LONE)?;
    let bodies = numbered("m", 6);
    broker.connect()?.publish_each("orders", &bodies)?;
    let mut consumer = broker.consumer(LONE, 6)?;
    let taken = consumer.take(6)?;
    consumer.requeue(&taken[1], Duration::from_secs(3600))?;
    taken[2..].iter().try_for_each(|message| consumer.finish(message))?;
    consumer.ready(0)?;
    broker.http().await_backlog(LONE, Backlog { depth: 0, in_flight: 1, deferred: 1 })?;

    post(&broker, SEEK, "msgcount:5")?;
    broker.http().await_backlog(LONE, Backlog { depth: 3, in_flight: 0, deferred: 1 })?;
    receive_exactly(&mut broker.consumer(LONE, 6)?, &strings(&["m-0", "m-4", "m-5"])).map(drop)
}

#[test]
fn what_a_paused_topic_held_and_lost_to_emptying_stays_so_through_failover() -> Result<()> {
    let mut cluster = cluster_with(REPLICATED)?;
    let publish = |broker: &nsq_e2e::Broker, body| post(broker, "/pub?topic=orders", body);
    publish(&cluster[0], "before")?;
    post(&cluster[0], "/topic/pause?topic=orders", "")?;
    publish(&cluster[1], "emptied")?;
    post(&cluster[1], "/pub?topic=orders&defer=1", "emptied too")?;
    post(&cluster[2], "/topic/empty?topic=orders", "")?;
    publish(&cluster[2], "held")?;

    let survivor = lose_leader(&mut cluster, REPLICATED)?;
    let broker = &cluster[survivor];
    let mut late = broker.consumer(NewTopic { channel: "late", ..REPLICATED }, 10)?;
    let mut consumer = broker.consumer(REPLICATED, 10)?;
    receive_exactly(&mut consumer, &strings(&["before"]))?;
    late.expect_silence(QUIET)?;
    post(broker, "/topic/unpause?topic=orders", "")?;
    receive_exactly(&mut consumer, &strings(&["held"]))?;
    receive_exactly(&mut late, &strings(&["held"]))?;
    cluster[cluster.leader(REPLICATED, 0)?].http().await_backlog(REPLICATED, Backlog::default())
}

#[test]
fn any_broker_tells_a_messages_life_across_a_change_of_leader() -> Result<()> {
    let cluster = cluster_with(REPLICATED)?;
    let [leader, door, other] = cluster.leader_first(REPLICATED)?;
    post(&cluster[door], "/pubtrace?topic=orders&trace_id=77", "traced")?;
    post(&cluster[door], "/pub?topic=orders", "plain")?;
    let mut consumer = cluster[door].connect()?;
    consumer.identify(serde_json::json!({"client_id": "worker-9"}))?;
    consumer.subscribe("orders", "billing", 1)?;
    let first = consumer.message()?;
    consumer.ready(0)?;
    consumer.requeue(&first, Duration::ZERO)?;
    let_progress_commit();

    cluster.set_marks(leader, nsq_cluster::Marks { cordoned: true, ..Default::default() })?;
    let old = cluster[leader].id();
    cluster.await_state("another leads", (REPLICATED, 0), |state| state.leader.broker != old)?;
    consumer.ready(1)?;
    consumer.consume(&strings(&["traced", "plain"]))?;

    for query in ["trace_id=77", "topic=orders&id=0000000000000001"] {
        let events = eventually("the life is complete", || {
            let found =
                cluster[other].http().get(&format!("/message/trace?{query}"))?.success()?.json()?;
            let steps = field_of_each(&found["events"], "step");
            ensure!(
                steps
                    == ["published", "committed", "delivered", "requeued", "delivered", "finished"],
                "{found}"
            );
            Ok(found["events"].clone())
        })?;
        assert!(
            field_of_each(&events, "client")[2..].iter().all(|it| it.contains("worker-9")),
            "{events}"
        );
        assert_ne!(events[0]["broker"], events[5]["broker"]);
    }
    Ok(())
}

#[test]
fn consumed_messages_go_after_the_retention_even_under_steady_publishing() -> Result<()> {
    let cluster = cluster_with(REPLICATED)?;
    let name = REPLICATED.name.parse()?;
    let shorten = |topic: &mut nsq_cluster::Topic| topic.config.retention = Duration::ZERO;
    cluster.with_store(async |store| store.update_topic(&name, shorten).await)?;
    let (mut producer, mut consumer) = (cluster[0].connect()?, cluster[0].consumer(REPLICATED, 1)?);

    eventually("every copy has let go of its first segment", || {
        producer.publish("orders", "m")?;
        consumer.consume(&strings(&["m"]))?;
        for broker in cluster.brokers() {
            let first = broker.replica_directories()?.remove(0).join("0".repeat(20));
            ensure!(["log", "open"].iter().all(|end| !first.with_extension(end).exists()));
        }
        Ok(())
    })
}

#[test]
fn a_deferred_message_does_not_halt_a_channel_that_was_made_ordered() -> Result<()> {
    let broker = broker_with(LONE)?;
    post(&broker, "/channel/setorder?topic=orders&channel=billing&order=true", "")?;
    let (mut producer, bodies) = (broker.connect()?, numbered("m", 6));
    producer.publish_each("orders", &bodies[..3])?;
    producer.call("DPUB orders 3600000", "next hour")?;
    producer.publish_each("orders", &bodies[3..])?;
    assert_eq!(texts(&receive_exactly(&mut broker.consumer(LONE, 10)?, &bodies)?), bodies);
    Ok(())
}

#[test]
fn tracing_goes_on_after_the_leader_is_lost() -> Result<()> {
    let mut cluster = cluster_with(REPLICATED)?;
    post(&cluster[0], "/pubtrace?topic=orders&trace_id=77", "traced")?;
    let survivor = lose_leader(&mut cluster, REPLICATED)?;
    cluster[survivor].consumer(REPLICATED, 1)?.consume(&strings(&["traced"]))?;
    eventually("the new leader has seen the rest", || {
        let found = cluster[survivor].http().read("/message/trace?trace_id=77")?;
        ensure!(field_of_each(&found["events"], "step") == ["delivered", "finished"], "{found}");
        Ok(())
    })
}
