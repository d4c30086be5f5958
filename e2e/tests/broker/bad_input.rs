//! Malformed and oversized commands get NSQ's error codes, and hurt nobody else.

use std::{fs, time::Duration};

use anyhow::{Context, Result};
use nsq_e2e::{Backlog, Broker, Client, NewTopic, SteadyPublisher, batch, with_body};
use serde_json::json;

use crate::{LONE, QUIET, broker_with, receive_exactly};

const MAX_MESSAGE: i32 = 1024 * 1024;
const MAX_BODY: i32 = 5 * 1024 * 1024;
const SUBSCRIBE: &str = "SUB other c\n";

/// Sends each input on a connection of its own, beside a producer and a consumer who must notice
/// nothing. Each must get its error, be disconnected, and publish nothing.
fn assert_all_fatal(cases: &[(Vec<u8>, &str)]) -> Result<()> {
    let broker = broker_with(LONE)?;
    let mut consumer = broker.consumer(LONE, 10)?;
    let publisher = SteadyPublisher::start(&broker, LONE, "bystander")?;
    let mut wrong = Vec::new();
    for (input, code) in cases {
        let mut client = broker.connect()?;
        client.send(input)?;
        if input.starts_with(SUBSCRIBE.as_bytes()) {
            client.expect_ok()?;
        }
        if let Err(error) = client.expect_fatal(code) {
            wrong.push(format!("{}: {error:#}", input[..input.len().min(120)].escape_ascii()));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    receive_exactly(&mut consumer, &publisher.finish()?).map(drop)
}

fn line(text: &str) -> Vec<u8> {
    format!("{text}\n").into()
}

fn subscribed(text: &str) -> Vec<u8> {
    line(&format!("{SUBSCRIBE}{text}"))
}

/// A command and the lengths that follow it, but none of the bytes that they announce.
fn announcing(text: &str, lengths: &[i32]) -> Vec<u8> {
    line(text).into_iter().chain(lengths.iter().flat_map(|length| length.to_be_bytes())).collect()
}

#[test]
fn malformed_or_misplaced_commands_are_invalid() -> Result<()> {
    let inputs = [
        line("BOGUS"),
        line(""),
        line("pub orders"),
        b"\xff\xfe\0\n".into(),
        line("PUB"),
        line("MPUB"),
        line("SUB orders"),
        with_body("DPUB orders", "x"),
        with_body("DPUB orders soon", "x"),
        with_body("DPUB orders -1", "x"),
        with_body("DPUB orders 259200001", "x"),
        with_body("DPUB orders 99999999999999999999999", "x"),
        line("RDY 1"),
        line("FIN 0000000000000001"),
        line("REQ 0000000000000001 0"),
        line("TOUCH 0000000000000001"),
        line("CLS"),
        subscribed("SUB other d"),
        [subscribed("NOP"), with_body("IDENTIFY", "{}")].concat(),
        subscribed("RDY 2501"),
        subscribed("RDY -1"),
        subscribed("RDY many"),
        subscribed("FIN"),
        subscribed("FIN 1"),
        subscribed("TOUCH 00000000000000001"),
        subscribed("REQ 0000000000000001"),
        subscribed("REQ 0000000000000001 -5"),
    ];
    assert_all_fatal(&inputs.map(|input| (input, "E_INVALID")))
}

#[test]
fn lengths_out_of_range_are_refused_before_their_bytes_are_sent() -> Result<()> {
    let mut cases = Vec::new();
    for bad in [0, -1, i32::MIN, i32::MAX] {
        cases.extend([
            (announcing("PUB orders", &[bad]), "E_BAD_MESSAGE"),
            (announcing("DPUB orders 5", &[bad]), "E_BAD_MESSAGE"),
            (announcing("IDENTIFY", &[bad]), "E_BAD_BODY"),
            (announcing("MPUB orders", &[bad]), "E_BAD_BODY"),
            (announcing("MPUB orders", &[100, bad]), "E_BAD_BODY"),
            (announcing("MPUB orders", &[100, 1, bad]), "E_BAD_MESSAGE"),
        ]);
    }
    cases.extend([
        (announcing("PUB orders", &[MAX_MESSAGE + 1]), "E_BAD_MESSAGE"),
        (announcing("IDENTIFY", &[MAX_BODY + 1]), "E_BAD_BODY"),
        (announcing("MPUB orders", &[MAX_BODY + 1]), "E_BAD_BODY"),
        (announcing("MPUB orders", &[MAX_BODY, (MAX_BODY - 4) / 5 + 1]), "E_BAD_BODY"),
        (announcing("MPUB orders", &[MAX_BODY, 1, MAX_MESSAGE + 1]), "E_BAD_MESSAGE"),
        // The good message before the bad one must not be published either.
        (with_body("MPUB orders", batch(&["good", ""])), "E_BAD_MESSAGE"),
    ]);
    assert_all_fatal(&cases)
}

#[test]
fn bad_names_are_refused() -> Result<()> {
    let too_long = ["n".repeat(65), format!("{}#ephemeral", "n".repeat(55))];
    let names = ["a/b", "../x", "a#b", "#ephemeral", "é", "a\0", &too_long[0], &too_long[1]];
    let mut cases = Vec::new();
    for name in names {
        cases.extend([
            (with_body(&format!("PUB {name}"), "x"), "E_BAD_TOPIC"),
            (with_body(&format!("MPUB {name}"), batch(&["x"])), "E_BAD_TOPIC"),
            (with_body(&format!("DPUB {name} 1"), "x"), "E_BAD_TOPIC"),
            (line(&format!("SUB {name} c")), "E_BAD_TOPIC"),
            (line(&format!("SUB orders {name}")), "E_BAD_CHANNEL"),
        ]);
    }
    assert_all_fatal(&cases)
}

#[test]
fn bad_settings_are_refused() -> Result<()> {
    let bodies = [
        "{",
        "[1]",
        r#"{"client_id":7}"#,
        r#"{"heartbeat_interval":"often"}"#,
        r#"{"heartbeat_interval":999}"#,
        r#"{"heartbeat_interval":60001}"#,
        r#"{"heartbeat_interval":-2}"#,
        r#"{"msg_timeout":999}"#,
        r#"{"msg_timeout":900001}"#,
        r#"{"sample_rate":100}"#,
        r#"{"output_buffer_timeout":30001}"#,
    ];
    let mut cases = bodies.map(|body| (with_body("IDENTIFY", body), "E_BAD_BODY")).to_vec();
    let both = r#"{"feature_negotiation":true,"snappy":true,"deflate":true}"#;
    cases.push((with_body("IDENTIFY", both), "E_IDENTIFY_FAILED"));
    cases.push((with_body("AUTH", "secret"), "E_AUTH_DISABLED"));
    assert_all_fatal(&cases)
}

#[test]
fn a_wrong_magic_is_refused() -> Result<()> {
    let broker = Broker::lone(&[])?;
    for magic in ["  V1", "GET "] {
        let mut client = Client::without_magic(broker.tcp_address())?;
        client.send(magic)?;
        client.expect_fatal("E_BAD_PROTOCOL")?;
    }
    Ok(())
}

#[test]
fn a_line_without_end_is_cut_off() -> Result<()> {
    assert_all_fatal(&[(vec![b'A'; 17 * 1024], "E_INVALID")])
}

#[test]
fn sub_is_refused_without_heartbeats() -> Result<()> {
    let broker = Broker::lone(&[])?;
    let mut client = broker.connect()?;
    client.identify(json!({"heartbeat_interval": -1}))?;
    client.publish("orders", "a producer may do without")?;
    client.command("SUB orders billing")?;
    client.expect_fatal("E_INVALID")
}

#[test]
fn an_mpub_is_bounded_by_its_real_size_whatever_it_declares() -> Result<()> {
    let broker = Broker::lone(&["--max-msg-size=100", "--max-body-size=300"])?;
    broker.create_topic(LONE)?;
    let mut client = broker.connect()?;
    client.send([announcing("MPUB orders", &[50]), batch(&[[0; 100]; 4])].concat())?;
    client.expect_fatal("E_BAD_BODY")?;

    assert_eq!(broker.http().backlog(LONE)?, Backlog::default());
    Ok(())
}

#[test]
fn a_publish_that_is_never_completed_publishes_nothing_and_blocks_nobody() -> Result<()> {
    let broker = broker_with(LONE)?;
    let whole = with_body("MPUB orders", batch(&["first", "second"]));
    let mut stalled = broker.connect()?;
    stalled.send(&whole[..whole.len() - 1])?;
    let mut consumer = broker.consumer(LONE, 10)?;
    broker.connect()?.publish("orders", "other")?;
    consumer.consume(&["other".into()])?;

    drop(stalled);
    consumer.expect_silence(QUIET)
}

#[test]
fn answering_for_a_message_that_one_does_not_hold_fails_and_changes_nothing() -> Result<()> {
    let broker = broker_with(LONE)?;
    broker.connect()?.publish("orders", "held")?;
    let mut holder = broker.consumer(LONE, 1)?;
    let held = holder.message()?;

    let mut other = broker.consumer(LONE, 1)?;
    for id in
        [&held.id, "0000000000000000", "00000000000000ff", "ffffffffffffffff", "not-hexadecimal!"]
    {
        for (verb, suffix) in [("FIN", ""), ("REQ", " 0"), ("TOUCH", "")] {
            other.command(&format!("{verb} {id}{suffix}"))?;
            other.expect_error(&format!("E_{verb}_FAILED")).with_context(|| id.to_owned())?;
        }
    }
    other.expect_silence(QUIET)?;

    holder.ready(0)?;
    holder.requeue(&held, Duration::ZERO)?;
    assert_eq!(other.message()?.id, held.id);
    other.finish(&held)?;
    other.finish(&held)?;
    other.expect_error("E_FIN_FAILED")
}

#[test]
fn names_that_look_like_paths_are_only_names() -> Result<()> {
    let longest: &str = "n".repeat(64).leak();
    let topics =
        [(".", ".."), ("..", "."), ("...", "-"), (longest, longest), ("A", "c"), ("a", "c")]
            .map(|(name, channel)| NewTopic { name, channel, ..LONE });
    let mut broker = Broker::lone(&[])?;
    let parent = broker.data_path().parent().context("no parent")?.to_owned();
    let neighbours = fs::read_dir(&parent)?.count();
    for topic in topics {
        drop(broker.consumer(topic, 0)?);
        broker.connect()?.publish(topic.name, topic.name)?;
    }

    broker.crash_and_restart()?;
    for topic in &topics[..2] {
        assert_eq!(broker.consumer(*topic, 1)?.message()?.text(), topic.name);
        broker.http().post(&format!("/topic/delete?topic={}", topic.name), b"")?.success()?;
    }
    broker.crash_and_restart()?;

    for topic in &topics[2..] {
        assert_eq!(broker.consumer(*topic, 1)?.message()?.text(), topic.name);
    }
    assert_eq!(fs::read_dir(&parent)?.count(), neighbours);
    Ok(())
}
