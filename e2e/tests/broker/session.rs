//! IDENTIFY, heartbeats and the end of a connection.

use std::time::{Duration, Instant};

use anyhow::Result;
use nsq_e2e::{Backlog, Broker, Event, PATIENCE, numbered};
use serde_json::{Value, json};

use crate::{LONE, QUIET, broker_with};

#[test]
fn identify_without_negotiation_is_answered_ok() -> Result<()> {
    let broker = Broker::lone(&[])?;
    let mut client = broker.connect()?;
    let settings = json!({"client_id": "a", "not_a_known_key": [1], "msg_timeout": null});
    assert_eq!(client.identify(settings)?, "OK");
    client.publish("orders", "hello")
}

#[test]
fn negotiation_reports_the_defaults() -> Result<()> {
    let broker = Broker::lone(&[])?;
    let text =
        broker.connect()?.identify(json!({"feature_negotiation": true, "msg_timeout": 0}))?;
    let reply: Value = serde_json::from_str(&text)?;

    assert_eq!(reply["max_rdy_count"], 2500);
    assert_eq!(reply["msg_timeout"], 60_000);
    assert_eq!(reply["max_msg_timeout"], 900_000);
    assert_eq!(reply["sample_rate"], 0);
    assert_eq!(reply["version"], broker.http().get("/info")?.json()?["version"]);
    // Java clients search the text, so it must be compact and keep a comma after this number.
    for feature in ["tls_v1", "snappy", "deflate", "auth_required"] {
        assert!(text.contains(&format!("\"{feature}\":false")), "{text}");
    }
    assert!(text.contains(&format!("\"deflate_level\":{},", reply["deflate_level"])), "{text}");
    for key in ["max_deflate_level", "output_buffer_size", "output_buffer_timeout"] {
        assert!(reply[key].is_number(), "no {key} in {text}");
    }
    Ok(())
}

#[test]
fn negotiation_reports_the_brokers_limits_and_the_clients_choice() -> Result<()> {
    let broker = Broker::lone(&["--max-rdy-count=7", "--max-msg-timeout=2m"])?;
    let settings = json!({"feature_negotiation": true, "msg_timeout": 5000});
    let reply: Value = serde_json::from_str(&broker.connect()?.identify(settings)?)?;

    assert_eq!(reply["max_rdy_count"], 7);
    assert_eq!(reply["max_msg_timeout"], 120_000);
    assert_eq!(reply["msg_timeout"], 5000);
    Ok(())
}

#[test]
fn a_feature_that_the_broker_lacks_is_declined_without_an_error() -> Result<()> {
    let broker = Broker::lone(&[])?;
    let mut client = broker.connect()?;
    let reply = client.identify(json!({"feature_negotiation": true, "tls_v1": true}))?;

    assert!(reply.contains("\"tls_v1\":false"), "{reply}");
    client.publish("orders", "still in the clear")
}

#[test]
fn heartbeats_keep_a_client_that_answers_and_drop_one_that_does_not() -> Result<()> {
    let broker = Broker::lone(&[])?;
    let (mut answering, mut mute) = (broker.connect()?, broker.connect()?);
    let started = Instant::now();
    mute.identify(json!({"heartbeat_interval": 1000}))?;
    answering.identify(json!({"heartbeat_interval": 1000}))?;

    for beat in 1..=5 {
        assert_eq!(answering.read_event(Instant::now() + PATIENCE)?, Event::Heartbeat);
        assert!(started.elapsed() >= Duration::from_secs(beat), "heartbeat {beat} came early");
        answering.command("NOP")?;
    }
    answering.publish("orders", "still here")?;

    let mut heard = 0;
    while mute.read_event(Instant::now() + PATIENCE)? == Event::Heartbeat {
        heard += 1;
        assert!(heard <= 4, "a client that never answered is still connected");
    }
    assert!(heard >= 2, "dropped after only {heard} heartbeats");
    mute.expect(Event::Closed, QUIET)
}

#[test]
fn commands_may_end_in_crlf_and_arrive_byte_by_byte() -> Result<()> {
    let broker = broker_with(LONE)?;
    let mut producer = broker.connect()?;
    for byte in b"NOP\r\nPUB orders\r\n\0\0\0\x02hi" {
        producer.expect_silence(Duration::from_millis(2))?;
        producer.send([*byte])?;
    }
    producer.expect_ok()?;

    assert_eq!(broker.consumer(LONE, 1)?.message()?.text(), "hi");
    Ok(())
}

#[test]
fn identify_sub_and_rdy_may_be_pipelined_and_no_message_precedes_the_ok() -> Result<()> {
    let broker = broker_with(LONE)?;
    broker.connect()?.publish("orders", "waiting")?;

    let mut consumer = broker.connect()?;
    consumer.send(b"IDENTIFY\n\0\0\0\x02{}SUB orders billing\nRDY 1\n")?;
    consumer.expect_ok()?;
    consumer.expect_ok()?;
    assert_eq!(consumer.message()?.text(), "waiting");
    Ok(())
}

#[test]
fn cls_stops_delivery_and_still_takes_answers() -> Result<()> {
    let broker = broker_with(LONE)?;
    broker.connect()?.publish_each("orders", &numbered("m", 5))?;
    let mut consumer = broker.consumer(LONE, 2)?;
    let held = consumer.take(2)?;

    consumer.command("CLS")?;
    assert_eq!(consumer.response()?, "CLOSE_WAIT");
    consumer.ready(10)?;
    consumer.command(&format!("TOUCH {}", held[0].id))?;
    consumer.finish(&held[0])?;
    consumer.requeue(&held[1], Duration::ZERO)?;

    broker.http().await_backlog(LONE, Backlog { depth: 4, ..Backlog::default() })?;
    consumer.expect_silence(QUIET)
}
