//! The fork's features while leaders die and partitions move.

use anyhow::{Context, Result, bail};
use nsq_e2e::{
    Client, Cluster, Event, Message, PATIENCE, batch, eventually, numbered, with_body, with_header,
    with_trace_id,
};
use serde_json::{Value, json};

use super::{consumer, strings, tagged};
use crate::{NewTopic, REPLICATED, cluster_with, receive_exactly, texts};

const TOPIC: NewTopic = NewTopic { ordered: true, ..REPLICATED };
const SUB_ORDERED: &str = "SUB_ORDERED orders billing 0";

/// Subscribes on whichever broker leads, as an SDK does after a lookup.
fn on_leader(cluster: &Cluster, settings: Value, line: &str) -> Result<Client> {
    eventually("the leader takes the subscription", || {
        consumer(&cluster[cluster.leader(TOPIC, 0)?], settings.clone(), line)
    })
}

/// Tries again on the same connection, as an SDK does.
fn publish(producer: &mut Client, line: &str, body: &[u8]) -> Result<()> {
    eventually("a publish is taken", || {
        producer.send(with_body(line, body))?;
        match producer.next(PATIENCE)? {
            Event::Response(_) => Ok(()),
            Event::Error(error) if error.starts_with("E_FAILED_ON_NOT_WRITABLE ") => bail!(error),
            other => panic!("{other:?} is no answer to a publish"),
        }
    })
}

/// Reads on from `read`, following the leader, until `last` has come.
fn read_through(cluster: &Cluster, read: &mut Vec<Message>, last: &str) -> Result<Client> {
    loop {
        let mut client = on_leader(cluster, json!({}), SUB_ORDERED)?;
        while let Event::Message(message) = client.next(PATIENCE)? {
            read.push(message.clone());
            if message.text() == last {
                return Ok(client);
            }
            if client.finish(&message).is_err() {
                break;
            }
        }
    }
}

/// A message may come twice in a row. None is skipped, and ids and offsets never fall.
fn assert_in_order(read: &[Message], bodies: &[String]) {
    let mut seen = texts(read);
    seen.dedup();
    assert_eq!(seen, bodies);
    let place = |message: &Message| (message.id.clone(), message.position.unwrap().offset);
    assert!(read.windows(2).all(|it| place(&it[0]) == place(&it[1])
        || (it[0].id < it[1].id && place(&it[0]).1 < place(&it[1]).1)));
}

#[test]
fn order_holds_through_failover() -> Result<()> {
    let (mut cluster, bodies) = (cluster_with(TOPIC)?, numbered("m", 60));
    let [leader, door, _] = cluster.leader_first(TOPIC)?;
    let (mut producer, mut read) = (cluster[door].connect()?, Vec::new());
    publish(&mut producer, "MPUB orders 0", &batch(&bodies[..40]))?;
    let _holder = read_through(&cluster, &mut read, &bodies[20])?;

    cluster[leader].destroy()?;
    bodies[40..]
        .iter()
        .try_for_each(|body| publish(&mut producer, "PUB orders 0", body.as_bytes()))?;
    read_through(&cluster, &mut read, &bodies[59])?;
    assert_in_order(&read, &bodies);
    assert_eq!(read[21].text(), bodies[20], "the one in flight must come again");
    Ok(())
}

#[test]
fn order_holds_through_a_move_and_the_old_leader_sends_its_consumers_away() -> Result<()> {
    let (mut cluster, bodies) = (cluster_with(TOPIC)?, numbered("m", 60));
    let [leader, door, _] = cluster.leader_first(TOPIC)?;
    let (mut producer, mut read) = (cluster[door].connect()?, Vec::new());
    publish(&mut producer, "MPUB orders 0", &batch(&bodies[..30]))?;
    let mut holder = read_through(&cluster, &mut read, &bodies[20])?;

    let added = cluster.add_broker()?;
    let (from, to) = (cluster[leader].id(), cluster[added].id());
    let path = format!(
        "/topic/partition/move?topic=orders&partition=0&move_leader=true&move_from={from}&move_to={to}"
    );
    eventually("the move is taken", || cluster[added].lookup().order(&path))?;
    bodies[30..]
        .iter()
        .try_for_each(|body| publish(&mut producer, "PUB orders 0", body.as_bytes()))?;
    holder.expect_fatal("E_FAILED_ON_NOT_LEADER")?;
    cluster.await_state("it has moved", (TOPIC, 0), |it| {
        it.leader.broker == to && it.member(&from).is_none()
    })?;

    let mut stale = cluster[leader].connect()?;
    stale.command(SUB_ORDERED)?;
    stale.expect_fatal("E_FAILED_ON_NOT_LEADER")?;
    read_through(&cluster, &mut read, &bodies[59])?;
    assert_in_order(&read, &bodies);
    Ok(())
}

#[test]
fn a_publish_that_cannot_commit_fails_sooner_than_a_stock_one_and_the_connection_stays()
-> Result<()> {
    let mut cluster = cluster_with(REPLICATED)?;
    let [leader, second, third] = cluster.leader_first(REPLICATED)?;
    let (mut stock, mut fork) = (cluster[leader].connect()?, cluster[leader].connect()?);
    cluster[second].kill()?;
    cluster[third].kill()?;

    stock.send(with_body("PUB orders", "held"))?;
    fork.send(with_body("PUB orders 0", "refused").repeat(2))?;
    (0..2).try_for_each(|_| fork.expect_error("E_FAILED_ON_NOT_WRITABLE"))?;
    stock.expect_silence(crate::QUIET)?;

    cluster[second].start()?;
    publish(&mut fork, "PUB orders 0", b"taken")
}

#[test]
fn headers_tags_and_filters_survive_the_leader() -> Result<()> {
    let mut cluster = cluster_with(REPLICATED)?;
    cluster.create_topic(NewTopic { channel: "audit", ..REPLICATED })?;
    let [leader, door, _] = cluster.leader_first(REPLICATED)?;
    let filter = json!({"type": 3, "filter_ext_key": "##client_dispatch_tag", "filter_data": "b*"});
    // Naming no partition, these two stay connected.
    let mut red = consumer(&cluster[door], json!({"desired_tag": "red"}), "SUB orders billing")?;
    let mut filtered = consumer(&cluster[door], json!({"ext_filter": filter}), "SUB orders audit")?;
    let (mut producer, header) = (cluster[door].connect()?, json!({"##trace_id": "5", "a": "b"}));
    producer.send(with_body("PUB_EXT orders 0", with_header(&header, "traced")))?;
    let receipt = producer.receipt()?;
    publish(
        &mut producer,
        "MPUB_EXT orders 0",
        &batch(&[tagged("blue", "blue 1"), tagged("red", "red 1")]),
    )?;
    assert_eq!(
        (red.message()?.text(), filtered.message()?.text()),
        ("red 1".into(), "blue 1".into())
    );

    cluster[leader].destroy()?;
    publish(
        &mut producer,
        "MPUB_EXT orders 0",
        &batch(&[tagged("blue", "blue 2"), tagged("red", "red 2")]),
    )?;
    for (client, colour) in [(&mut red, "red"), (&mut filtered, "blue")] {
        let messages = client.consume(&[format!("{colour} 1"), format!("{colour} 2")])?;
        assert!(messages.iter().all(|it| it.text().starts_with(colour)), "{messages:?}");
    }
    let rest = on_leader(&cluster, json!({}), "SUB_ADVANCED orders billing 0")?
        .consume(&strings(["traced", "blue 1", "blue 2"]))?;
    let traced = rest.iter().find(|it| it.text() == "traced").context("it was consumed")?;
    assert_eq!(
        (&traced.id, traced.trace_id, traced.position),
        (&receipt.id, Some(5), Some(receipt.position))
    );
    assert_eq!(traced.header, Some(header.to_string()));
    Ok(())
}

#[test]
fn a_receipts_offset_and_a_rewind_hold_on_the_next_leader() -> Result<()> {
    let (mut cluster, bodies) = (cluster_with(REPLICATED)?, numbered("m", 10));
    let mut producer = cluster[0].connect()?;
    let mut receipts = Vec::new();
    for body in &bodies {
        producer.send(with_body("PUB_TRACE orders 0", with_trace_id(1, body)))?;
        receipts.push(producer.receipt()?);
    }
    let from = |n: usize| {
        format!("SUB_ADVANCED orders replay 0 virtual_queue:{}", receipts[n].position.offset)
    };
    let mut holder = on_leader(&cluster, json!({}), &from(6))?;
    assert_eq!(texts(&holder.take(4)?), bodies[6..]);

    let leader = cluster.leader(REPLICATED, 0)?;
    cluster[leader].destroy()?;
    let mut resumed = on_leader(&cluster, json!({}), "SUB orders replay 0")?;
    receive_exactly(&mut resumed, &bodies[6..])?;
    let line = from(3).replace("replay", "billing");
    receive_exactly(&mut on_leader(&cluster, json!({}), &line)?, &bodies[3..]).map(drop)
}
