//! Any broker serves any stock client, wherever the partitions are led.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use anyhow::Result;
use nsq_cluster::Durability;
use nsq_e2e::{Backlog, Cluster, NewTopic, SteadyPublisher, batch, numbered, with_body};
use serde_json::json;

use crate::{LONE, QUIET, REPLICATED, cluster_with, receive_at_once, receive_exactly, texts};

const THREE_LEADERS: NewTopic = NewTopic { partitions: 3, ..REPLICATED };

fn cluster_with_three_leaders() -> Result<Cluster> {
    let cluster = cluster_with(THREE_LEADERS)?;
    let leaders = (0..3).map(|partition| cluster.leader(THREE_LEADERS, partition));
    assert_eq!(leaders.collect::<Result<BTreeSet<_>>>()?.len(), 3);
    Ok(cluster)
}

#[test]
fn a_broker_that_holds_nothing_takes_every_kind_of_publish() -> Result<()> {
    let cluster = cluster_with(LONE)?;
    let [_, door, other] = cluster.leader_first(LONE)?;
    let bodies = numbered("m", 500);
    let mut producer = cluster[door].connect()?;
    let published = Instant::now();
    producer.call("DPUB orders 2000", "deferred")?;
    producer.publish_each("orders", &bodies[..400])?;
    producer.call("MPUB orders", batch(&bodies[400..499]))?;
    cluster[door].http().post("/pub?topic=orders", bodies[499].as_bytes())?.success()?;

    let mut received = texts(
        &cluster[other]
            .consumer(LONE, 50)?
            .consume(&[&bodies[..], &["deferred".into()]].concat())?,
    );
    assert!(published.elapsed() >= Duration::from_secs(2), "the DPUB came early");
    received.retain(|body| body != "deferred");
    assert_eq!(received, bodies);
    assert!(cluster[door].replica_directories()?.is_empty());
    Ok(())
}

#[test]
fn a_broker_that_holds_nothing_passes_on_every_kind_of_answer() -> Result<()> {
    let cluster = cluster_with(LONE)?;
    let [leader, door, _] = cluster.leader_first(LONE)?;
    let mut consumer = cluster[door].connect()?;
    consumer.identify(json!({"msg_timeout": 1000}))?;
    consumer.subscribe("orders", "billing", 1)?;
    cluster[leader].connect()?.publish("orders", "remote")?;
    let message = consumer.message()?;

    let requeued = Instant::now();
    consumer.requeue(&message, Duration::from_millis(300))?;
    assert_eq!(consumer.message()?.attempts, 2);
    assert!(requeued.elapsed() >= Duration::from_millis(300));
    for _ in 0..5 {
        consumer.command(&format!("TOUCH {}", message.id))?;
        consumer.expect_silence(QUIET)?;
    }
    assert_eq!(consumer.message()?.attempts, 3);

    consumer.finish(&message)?;
    cluster[leader].http().await_backlog(LONE, Backlog::default())?;
    consumer.finish(&message)?;
    consumer.expect_error("E_FIN_FAILED")
}

#[test]
fn replies_keep_their_order_across_leaders() -> Result<()> {
    let mut cluster = cluster_with_three_leaders()?;
    let (local, remote) = (cluster.leader(THREE_LEADERS, 0)?, cluster.leader(THREE_LEADERS, 1)?);
    let mut client = cluster[local].consumer(THREE_LEADERS, 0)?;

    cluster[remote].freeze()?;
    client.send([with_body("PUB orders 1", "slow"), b"CLS\n".into()].concat())?;
    client.send([with_body("PUB orders 0", "local"), b"BOGUS\n".into()].concat())?;
    cluster[remote].thaw()?;

    client.expect_ok()?;
    assert_eq!(client.response()?, "CLOSE_WAIT");
    client.expect_ok()?;
    client.expect_fatal("E_INVALID")
}

#[test]
fn one_message_at_a_time_drains_every_leader_without_pauses() -> Result<()> {
    // A consumer that parked its one credit on an idle leader would wait for a timer instead.
    const PAUSE: Duration = Duration::from_secs(2);
    let cluster = cluster_with_three_leaders()?;
    let mut producer = cluster[0].connect()?;
    let mut waiting = BTreeSet::new();
    // Uneven, so that partitions run dry one after another.
    for (partition, count) in [30, 100, 200].into_iter().enumerate() {
        let bodies = numbered(&format!("p{partition}"), count);
        producer.call(&format!("MPUB orders {partition}"), batch(&bodies))?;
        waiting.extend(bodies);
    }

    // As go-nsq does: a connection to every producer, and RDY 1 on one of them at a time.
    let connect = |broker: usize| cluster[broker].consumer(THREE_LEADERS, 0);
    let mut connections = [connect(0)?, connect(1)?, connect(2)?];
    let mut partitions = Vec::new();
    let started = Instant::now();
    for consumer in &mut connections {
        consumer.ready(1)?;
        for left in (0..110).rev() {
            let message = consumer.message_within(PAUSE)?;
            assert!(waiting.remove(&message.text()), "{message:?} came twice");
            assert_eq!(message.attempts, 1);
            partitions.push(message.partition()?);
            if left == 0 {
                consumer.expect_silence(QUIET)?;
                consumer.ready(0)?;
            }
            consumer.finish(&message)?;
        }
    }
    assert!(started.elapsed() < 10 * PAUSE, "many short pauses add up to {:?}", started.elapsed());
    let early: BTreeSet<_> = partitions[..30].iter().collect();
    assert_eq!(early.len(), 3, "a partition was starved: {partitions:?}");

    connections[0].ready(1)?;
    for partition in 0..3 {
        producer.call(&format!("PUB orders {partition}"), "after a lull")?;
        let message = connections[0].message_within(PAUSE)?;
        connections[0].finish(&message)?;
    }
    Ok(())
}

#[test]
fn what_a_remote_consumer_held_goes_to_another_at_once() -> Result<()> {
    let mut cluster = cluster_with(REPLICATED)?;
    let [leader, door, other] = cluster.leader_first(REPLICATED)?;
    for door_dies in [false, true] {
        let bodies = numbered(&format!("{door_dies}"), 100);
        let mut leaving = cluster[door].consumer(REPLICATED, 100)?;
        cluster[leader].connect()?.publish_each("orders", &bodies)?;
        leaving.take(100)?;
        let mut staying = cluster[other].consumer(REPLICATED, 100)?;
        staying.expect_silence(QUIET)?;

        if door_dies {
            cluster[door].kill()?;
        } else {
            drop(leaving);
        }
        receive_at_once(&mut staying, &bodies)?;
        cluster[leader].http().await_backlog(REPLICATED, Backlog::default())?;
    }
    Ok(())
}

in_both_durabilities!(publishes_are_held_while_the_leader_is_replaced);
fn publishes_are_held_while_the_leader_is_replaced(durability: Durability) -> Result<()> {
    let topic = NewTopic { durability, ..REPLICATED };
    let mut cluster = cluster_with(topic)?;
    let [leader, second, third] = cluster.leader_first(topic)?;
    // One of these brokers will take over, and the other will forward to it.
    let on_second = SteadyPublisher::start(&cluster[second], topic, "second")?;
    let on_third = SteadyPublisher::start(&cluster[third], topic, "third")?;

    cluster[leader].kill()?;
    cluster[second].http().post("/pub?topic=orders", b"http")?.success()?;
    let sent = [on_second.finish()?, on_third.finish()?, vec!["http".into()]];

    let received = texts(&cluster[third].consumer(topic, 100)?.consume(&sent.concat())?);
    for bodies in sent {
        // A publish that was under way may be stored twice, but never behind a later one.
        let firsts = bodies.iter().map(|body| received.iter().position(|seen| seen == body));
        assert!(firsts.is_sorted(), "out of order: {received:?}");
    }
    Ok(())
}

#[test]
fn a_consumers_connection_outlives_the_leader() -> Result<()> {
    let mut cluster = cluster_with(REPLICATED)?;
    let [leader, door, _] = cluster.leader_first(REPLICATED)?;
    let mut consumer = cluster[door].consumer(REPLICATED, 10)?;
    let (before, after) = (numbered("before", 50), numbered("after", 50));
    let mut producer = cluster[door].connect()?;
    producer.publish_each("orders", &before)?;
    let held = consumer.take(10)?;

    cluster[leader].kill()?;
    producer.publish_each("orders", &after)?;
    // An error frame for these would end some clients' processes, and it would fail `consume`.
    held.iter().try_for_each(|message| consumer.finish(message))?;

    let mut unseen = [before, after].concat();
    unseen.retain(|body| !texts(&held).contains(body));
    consumer.consume(&unseen).map(drop)
}

#[test]
fn a_new_channel_misses_nothing_published_after_its_ok() -> Result<()> {
    let cluster = cluster_with_three_leaders()?;
    let mut producer = cluster[1].connect()?;
    for channel in ["audit", "tail#ephemeral", "archive"] {
        let mut consumer = cluster[0].consumer(NewTopic { channel, ..THREE_LEADERS }, 10)?;
        let bodies = numbered(channel, 3);
        for (partition, body) in bodies.iter().enumerate() {
            producer.call(&format!("PUB orders {partition}"), body)?;
        }
        receive_exactly(&mut consumer, &bodies)?;
    }
    Ok(())
}

#[test]
fn brokers_that_race_to_create_a_topic_make_one() -> Result<()> {
    let cluster = Cluster::start(3)?;
    let bodies = numbered("first", 3);
    let mut producers =
        cluster.brokers().iter().map(|b| b.connect()).collect::<Result<Vec<_>>>()?;
    for (producer, body) in producers.iter_mut().zip(&bodies) {
        producer.send(with_body("PUB orders", body))?;
    }
    producers.iter_mut().try_for_each(|producer| producer.expect_ok())?;

    receive_exactly(&mut cluster[0].consumer(REPLICATED, 10)?, &bodies).map(drop)
}
