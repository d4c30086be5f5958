//! Binary ids, SUB_ORDERED and SUB_ADVANCED.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nsq_e2e::{Backlog, Broker, Event, PATIENCE, batch, eventually, numbered, with_trace_id};
use serde_json::json;

use super::{ORDERED, consumer, strings};
use crate::{LONE, NewTopic, QUIET, broker_with, receive_exactly, texts};

#[test]
fn any_sign_of_the_fork_makes_ids_binary_and_nothing_else_does() -> Result<()> {
    let broker = Broker::lone(&[])?;
    let cases = [
        (json!({"desired_tag": ""}), "", true),
        (json!({"multiplexing": false}), "", true),
        (json!({"extend_support": false}), "", true),
        (json!({"ext_filter": null}), "", true),
        (json!({}), " 0", true),
        (json!({"user_agent": "go-nsq/1.7.12-HA"}), "", false),
        (json!({}), " -1", false),
        (json!({}), " ", false),
    ];
    for (n, (settings, partition, binary)) in cases.into_iter().enumerate() {
        broker.connect()?.publish(&format!("t{n}"), "body")?;
        let mut client = broker.connect()?;
        client.identify(settings.clone())?;
        client.subscribe_with(&format!("SUB t{n} c{partition}"), 1)?;
        let message = client.message()?;
        assert_eq!(
            (message.trace_id.is_some(), &*message.text()),
            (binary, "body"),
            "{settings} {partition:?}"
        );
    }
    Ok(())
}

#[test]
fn ids_that_hold_spaces_and_line_ends_can_be_answered() -> Result<()> {
    let broker = broker_with(LONE)?;
    let bodies = numbered("m", 40);
    let traced: Vec<_> =
        bodies.iter().map(|it| with_trace_id(u64::from_be_bytes(*b"\nFIN \n \r"), it)).collect();
    let mut producer = broker.connect()?;
    producer.send(nsq_e2e::with_body("MPUB_TRACE orders", batch(&traced)))?;
    producer.receipt()?;
    let mut client = consumer(&broker, json!({}), "SUB orders billing 0")?;

    for message in client.take(40)? {
        client.send([&b"TOUCH "[..], &message.wire_id, b"\n"].concat())?;
        client.requeue(&message, Duration::ZERO)?;
    }
    let again = receive_exactly(&mut client, &bodies)?;
    assert!(again.iter().all(|message| message.attempts == 2));
    broker.http().await_backlog(LONE, Backlog::default())?;
    client.finish(&again[0])?;
    client.expect_error("E_FIN_FAILED")?;
    client.publish("other", "still in step")
}

#[test]
fn a_stock_subscription_keeps_its_ids_when_the_client_later_names_a_partition() -> Result<()> {
    let broker = broker_with(LONE)?;
    broker.connect()?.publish("other", "makes the topic")?;
    let mut client = broker.consumer(LONE, 1)?;
    client.call("PUB other 0", "x")?;
    broker.connect()?.publish("orders", "hex")?;
    assert_eq!(receive_exactly(&mut client, &strings(["hex"]))?[0].trace_id, None);
    broker.http().await_backlog(LONE, Backlog::default())
}

#[test]
fn sub_ordered_gives_one_message_at_a_time_on_any_topic() -> Result<()> {
    for topic in [ORDERED, NewTopic { ordered: false, ..ORDERED }] {
        let (broker, bodies) = (broker_with(topic)?, numbered("m", 20));
        broker.connect()?.call("MPUB orders 1", batch(&bodies))?;
        broker.connect()?.call("PUB orders 0", "of another partition")?;
        let mut client = consumer(&broker, json!({}), "SUB_ORDERED orders billing 1")?;

        let first = client.message()?;
        client.expect_silence(QUIET)?;
        client.requeue(&first, Duration::ZERO)?;
        let messages = receive_exactly(&mut client, &bodies)?;
        assert_eq!(texts(&messages), bodies);
        assert!(
            messages.is_sorted_by(|a, b| a.position.unwrap().offset < b.position.unwrap().offset)
        );
    }
    Ok(())
}

#[test]
fn a_sub_that_cannot_be_served_gets_the_forks_code() -> Result<()> {
    let broker = Broker::lone(&["--auto-create-channels=false"])?;
    broker.create_topic(ORDERED)?;
    let fatal = [
        (json!({}), "SUB orders billing 0", "E_SUB_ORDER_IS_MUST"),
        (json!({}), "SUB_ADVANCED orders billing 0", "E_SUB_ORDER_IS_MUST"),
        (json!({"sample_rate": 5}), "SUB_ORDERED orders billing 0", "E_INVALID"),
        (json!({}), "SUB_ORDERED orders billing 2", "E_TOPIC_NOT_EXIST"),
        (json!({}), "SUB unknown billing 0", "E_TOPIC_NOT_EXIST"),
        (json!({}), "SUB_ORDERED orders unknown 0", "E_SUB_CHANNEL_NOT_REGISTERED"),
    ];
    for (settings, line, code) in fatal {
        let mut client = broker.connect()?;
        client.identify(settings)?;
        client.command(line)?;
        client.expect_fatal(code).context(line)?;
    }

    let mut client = broker.connect()?;
    let passing = [
        ("SUB_ORDERED orders billing", "E_BAD_PARTITION"),
        ("SUB_ORDERED orders billing one", "E_BAD_PARTITION"),
        ("SUB_ADVANCED orders billing 0 yesterday", "E_INVALID"),
        ("SUB_ADVANCED orders billing 0 msgcount:-3", "E_INVALID"),
        ("SUB_ADVANCED orders billing 0 special:0", "E_INVALID"),
    ];
    for (line, code) in passing {
        client.command(line)?;
        client.expect_error(code).context(line)?;
    }
    client.subscribe_with("SUB_ORDERED orders billing 0", 1)
}

#[test]
fn sub_ordered_never_merges_the_partitions_of_a_topic_that_grows() -> Result<()> {
    let broker = broker_with(LONE)?;
    let mut client = consumer(&broker, json!({}), "SUB_ORDERED orders billing")?;
    broker.create_topic(NewTopic { partitions: 2, ..LONE })?;
    client.expect(Event::Closed, PATIENCE)
}

#[test]
fn sub_advanced_starts_where_it_is_told_if_it_is_alone() -> Result<()> {
    let (broker, bodies) = (broker_with(NewTopic { partitions: 2, ..LONE })?, numbered("m", 6));
    broker.connect()?.call("MPUB orders 1", batch(&bodies))?;
    let alone_from = |position: &str| {
        eventually("the last consumer has gone", || {
            ensure!(broker.http().channel_stats(LONE)?["client_count"] == 0);
            Ok(())
        })?;
        consumer(&broker, json!({}), &format!("SUB_ADVANCED orders billing 1 {position}"))
    };
    let read = receive_exactly(&mut alone_from("")?, &bodies)?;
    let offset = read[4].position.context("no position")?.offset;
    let second = read[0].unix_nanos / 1_000_000_000;

    let cases = [
        ("msgcount:3".into(), 2),
        (format!("virtual_queue:{offset}"), 4),
        (format!("timestamp:{second}"), 0),
        (format!("timestamp:{}", second + 3600), 6),
    ];
    for (position, skipped) in cases {
        receive_exactly(&mut alone_from(&position)?, &bodies[skipped..]).context(position)?;
    }

    broker.connect()?.call("PUB orders 1", "skipped")?;
    let mut first = alone_from("special:-1")?;
    consumer(&broker, json!({}), "SUB_ADVANCED orders billing 1 msgcount:1")?
        .expect_silence(QUIET)?;
    first.expect_silence(QUIET)
}
