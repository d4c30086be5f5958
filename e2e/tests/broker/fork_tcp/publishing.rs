//! Trace ids, headers, receipts, and errors that leave a producer connected.

use std::collections::BTreeMap;

use anyhow::Result;
use nsq_e2e::{Broker, Cluster, Position, batch, numbered, with_body, with_header, with_trace_id};
use serde_json::json;

use super::{ORDERED, consumer, strings};
use crate::{LONE, NewTopic, broker_with, receive_exactly, texts};

#[test]
fn each_receipt_says_where_its_message_lies() -> Result<()> {
    let broker = broker_with(NewTopic { partitions: 2, ..LONE })?;
    let mut producer = broker.connect()?;
    let traced = |id| json!({"##trace_id": format!("{id}")});
    let commands = [
        with_body("PUB_TRACE orders 1", with_trace_id(u64::MAX, "a")),
        with_body("PUB_TRACE orders 1", with_trace_id(0, "bb")),
        with_body("PUB_TRACE orders 1", with_trace_id(7, "ccc")),
        with_body("PUB_EXT orders 1", with_header(traced(8), "d")),
        with_body("PUB_EXT orders 1", with_header(traced(9), "ee")),
        with_body("MPUB_TRACE orders 1", batch(&[with_trace_id(10, "f"), with_trace_id(11, "g")])),
        with_body("MPUB_TRACE orders 1", batch(&[with_trace_id(12, "h")])),
    ];
    producer.send(commands.concat())?;
    let receipts = commands.iter().map(|_| producer.receipt()).collect::<Result<Vec<_>>>()?;
    let messages = consumer(&broker, json!({}), "SUB_ADVANCED orders billing 1")?.take(8)?;

    assert_eq!(texts(&messages), ["a", "bb", "ccc", "d", "ee", "f", "g", "h"]);
    assert!(messages.iter().map(|it| it.trace_id).eq([u64::MAX, 0, 7, 8, 9, 10, 11, 12].map(Some)));
    assert!(receipts.iter().map(|it| it.trace_id).eq([u64::MAX, 0, 7, 8, 9, 0, 0]));
    assert_eq!(receipts[0].id, "0004000000000001");
    for (receipt, covered) in receipts.iter().zip([0..1, 1..2, 2..3, 3..4, 4..5, 5..7, 7..8]) {
        let places: Vec<_> =
            messages[covered.clone()].iter().filter_map(|it| it.position).collect();
        let position = Position { bytes: places.iter().map(|it| it.bytes).sum(), ..places[0] };
        assert_eq!((&receipt.id, receipt.position), (&messages[covered.start].id, position));
    }
    Ok(())
}

#[test]
fn a_header_and_any_body_arrive_byte_for_byte_and_stock_consumers_see_only_the_body() -> Result<()>
{
    let broker = broker_with(LONE)?;
    let (mut stock, header) = (broker.connect()?, r#"{ "nsq.client.compress":"3",  "é":[1] }"#);
    stock.subscribe("orders", "stock", 10)?;
    let body: Vec<u8> = (0..=255).collect();
    let mut producer = broker.connect()?;
    producer.call("PUB_EXT orders", with_header(header, &body))?;
    producer
        .call("MPUB_EXT orders -1", batch(&[with_header("", &body), with_header(header, &body)]))?;
    producer.call("PUB orders ", &body)?;

    let messages = consumer(&broker, json!({}), "SUB orders billing 0")?.take(4)?;
    assert!(messages.iter().map(|it| it.header.as_deref()).eq([
        Some(header),
        None,
        Some(header),
        None
    ]));
    for (fork, stock) in messages.iter().zip(stock.take(4)?) {
        assert_eq!((&fork.body, &stock.body, &fork.id), (&body, &body, &stock.id));
        assert_eq!((fork.trace_id, stock.trace_id), (Some(0), None));
    }
    Ok(())
}

#[test]
fn a_bad_header_trace_id_or_partition_is_answered_in_its_turn_and_stores_nothing() -> Result<()> {
    let broker = broker_with(LONE)?;
    let good = with_header("{}", "of a bad batch");
    let cases = [
        (with_body("PUB_EXT orders", with_header("{", "x")), "E_INVALID_JSON_HEADER"),
        (with_body("PUB_EXT orders", with_header("", "x")), "E_INVALID_JSON_HEADER"),
        (
            with_body("PUB_EXT orders", with_header(json!({"##key": ""}), "x")),
            "E_INVALID_JSON_HEADER",
        ),
        (
            with_body("PUB_EXT orders", with_header(json!({"##trace_id": 7}), "x")),
            "INVALID_TRACE_ID",
        ),
        (with_body("PUB_EXT orders", with_header("{}", "")), "E_BAD_BODY"),
        (with_body("PUB_EXT orders", b"\xff\xff{}"), "E_BAD_BODY"),
        (with_body("PUB_TRACE orders", "12345678"), "E_BAD_BODY"),
        (
            with_body("MPUB_TRACE orders", batch(&[with_trace_id(1, "x"), b"short".into()])),
            "E_BAD_MESSAGE",
        ),
        (
            with_body("MPUB_EXT orders", batch(&[&good, &with_header("[]", "x"), &good])),
            "E_INVALID_JSON_HEADER",
        ),
        (with_body("PUB orders first", "NOP\n"), "E_BAD_PARTITION"),
        (with_body("MPUB orders -2", batch(&["x", "y"])), "E_BAD_PARTITION"),
        (with_body("PUB orders 1", "x"), "E_TOPIC_NOT_EXIST"),
        (with_body("PUB unknown 0", "x"), "E_TOPIC_NOT_EXIST"),
    ];
    let (mut producer, bodies) = (broker.connect()?, numbered("good", cases.len()));
    let twice_then_good = |((bad, _), body): (&(Vec<u8>, _), _)| {
        [bad.repeat(2), with_body("PUB_EXT orders", with_header("{}", body))].concat()
    };
    producer.send(cases.iter().zip(&bodies).flat_map(twice_then_good).collect::<Vec<_>>())?;
    for (_, code) in cases {
        producer.expect_error(code)?;
        producer.expect_error(code)?;
        producer.expect_ok()?;
    }
    receive_exactly(&mut broker.consumer(LONE, 100)?, &bodies)?;
    assert_eq!(broker.lookup().read("/topics")?["topics"], json!(["orders"]));

    producer.send(with_body("PUB orders", ""))?;
    producer.expect_fatal("E_BAD_BODY")
}

#[test]
fn pipelined_keys_keep_their_partition_and_order_and_unique_keys_count_once() -> Result<()> {
    let broker = broker_with(ORDERED)?;
    let (mut producer, bodies) = (broker.connect()?, numbered("m", 60));
    let keyed = |n: usize| with_header(json!({"##key": n % 10, "##unique_key": n}), &bodies[n]);
    producer.send(
        (0..60)
            .chain(0..60)
            .flat_map(|n| with_body("PUB_EXT orders", keyed(n)))
            .collect::<Vec<_>>(),
    )?;
    (0..120).try_for_each(|_| producer.expect_ok())?;

    let mut by_key = BTreeMap::new();
    for message in receive_exactly(&mut broker.consumer(ORDERED, 10)?, &bodies)? {
        let n = bodies.iter().position(|body| *body == message.text()).unwrap();
        let earlier = by_key.insert(n % 10, (message.partition()?, n));
        assert!(
            earlier.is_none_or(|it| it == (message.partition().unwrap(), n - 10)),
            "{n} after {earlier:?}"
        );
    }
    Ok(())
}

#[test]
fn disabled_writes_are_refused_in_each_familys_way() -> Result<()> {
    let broker = broker_with(ORDERED)?;
    let mut fork = broker.connect()?;
    broker.http().order("/disable/write?type=ordered")?;
    fork.send(with_body("PUB orders 0", "refused"))?;
    fork.expect_error("E_FAILED_ON_NOT_WRITABLE")?;
    broker.connect()?.publish("unordered", "taken")?;

    broker.http().order("/disable/write?type=all")?;
    let mut stock = broker.connect()?;
    stock.send(with_body("MPUB unordered", batch(&["refused"])))?;
    stock.expect_fatal("E_MPUB_FAILED")?;

    broker.http().order("/disable/write?type=none")?;
    fork.call("PUB orders 0", "taken")?;
    receive_exactly(&mut broker.consumer(ORDERED, 10)?, &strings(["taken"])).map(drop)
}

#[test]
fn internal_create_topic_grows_a_topic_to_hold_the_partition() -> Result<()> {
    let broker = Broker::lone(&[])?;
    let mut client = broker.connect()?;
    client.send(b"INTERNAL_CREATE_TOPIC t 0 true\nINTERNAL_CREATE_TOPIC t 2 true\nINTERNAL_CREATE_TOPIC t 1\n")?;
    (0..3).try_for_each(|_| client.expect_ok())?;
    client.call("PUB t 2", "x")?;
    let meta = &broker.lookup().read("/lookup?topic=t&access=r&metainfo=true")?["meta"];
    assert_eq!((&meta["partition_num"], &meta["extend_support"]), (&json!(3), &json!(true)));

    broker.create_topic(ORDERED)?;
    for (rest, code) in [
        ("t -1", "E_BAD_PARTITION"),
        ("t 0 maybe", "E_BAD_EXT"),
        ("u 99999", "E_CREATE_TOPIC_FAILED"),
        ("orders 2", "E_CREATE_TOPIC_FAILED"),
    ] {
        client.command(&format!("INTERNAL_CREATE_TOPIC {rest}"))?;
        client.expect_error(code)?;
    }
    Ok(())
}

#[test]
fn internal_create_topic_has_the_partition_led_by_the_broker_that_was_asked() -> Result<()> {
    let cluster = Cluster::start(4)?;
    let mut producer = cluster[3].connect()?;
    for partition in 0..4 {
        producer.command(&format!("INTERNAL_CREATE_TOPIC t {partition}"))?;
        producer.expect_ok()?;
        producer.call(&format!("PUB t {partition}"), "here")?;
    }
    for partition in 0..4 {
        let mut client = consumer(&cluster[3], json!({}), &format!("SUB t c {partition}"))?;
        assert_eq!(client.message()?.partition()?, partition);
    }
    Ok(())
}

#[test]
fn internal_create_topic_is_no_way_around_the_token_or_the_switch() -> Result<()> {
    let token = tempfile::NamedTempFile::new()?;
    std::fs::write(&token, "token")?;
    let flag = format!("--admin-token-file={}", token.path().display());
    let broker = Broker::lone(&[&flag, "--auto-create-topics=false"])?;
    broker.lookup().bearing("token").order("/topic/create?topic=orders")?;
    let mut client = broker.connect()?;
    for rest in ["orders 1", "new 0"] {
        client.command(&format!("INTERNAL_CREATE_TOPIC {rest}"))?;
        client.expect_error("E_CREATE_TOPIC_FAILED")?;
    }
    client.send(with_body("PUB new", "x"))?;
    client.expect_error("E_TOPIC_NOT_EXIST")?;

    let mut stock = broker.connect()?;
    stock.send(with_body("PUB new", "x"))?;
    stock.expect_fatal("E_PUB_FAILED")
}
