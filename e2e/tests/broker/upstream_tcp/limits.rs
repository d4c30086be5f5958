//! Sampling, the limit on consumers, and errors in upstream's own words.

use anyhow::{Result, ensure};
use nsq_e2e::{
    Backlog, Broker, Event, PATIENCE, batch, eventually, expect_fields, numbered, with_body,
};
use serde_json::json;

use super::{expect_last_words, negotiated};
use crate::{LONE, broker_with};

#[test]
fn a_sampling_consumer_gets_its_share_and_the_rest_is_retired() -> Result<()> {
    let broker = broker_with(LONE)?;
    broker.connect()?.call("MPUB orders", batch(&numbered("m", 2000)))?;
    let mut consumer = broker.connect()?;
    assert_eq!(consumer.negotiate(json!({"sample_rate": 25}), None)?["sample_rate"], 25);
    consumer.subscribe("orders", "billing", 2500)?;

    let Backlog { in_flight, .. } = eventually("the channel is drained", || {
        let backlog = broker.http().backlog(LONE)?;
        ensure!(backlog.depth == 0, "{backlog:?}");
        Ok(backlog)
    })?;
    // Ten standard deviations either way.
    assert!((300..700).contains(&in_flight), "it got {in_flight} of 2000");
    consumer.take(in_flight as usize).map(drop)
}

#[test]
fn a_channel_takes_only_so_many_consumers() -> Result<()> {
    let broker = Broker::lone(&["--max-channel-consumers=2"])?;
    let (first, _second) = (broker.consumer(LONE, 1)?, broker.consumer(LONE, 1)?);
    let mut third = broker.connect()?;
    third.command("SUB orders billing")?;
    expect_last_words(
        &mut third,
        "E_SUB_FAILED SUB failed consumers for orders:billing exceeds limit of 2",
    )?;
    broker.connect()?.subscribe("orders", "audit", 1)?;

    drop(first);
    eventually("there is room again", || broker.consumer(LONE, 1)).map(drop)
}

#[test]
fn errors_have_upstreams_texts() -> Result<()> {
    let broker = Broker::lone(&["--max-msg-size=5", "--max-req-timeout=1h"])?;
    let cases: [(Vec<u8>, &str); 10] = [
        (b"WHAT\n".into(), "E_INVALID invalid command WHAT"),
        (b"SUB a\n".into(), "E_INVALID SUB insufficient number of parameters"),
        (b"SUB a b!\n".into(), r#"E_BAD_CHANNEL SUB channel name "b!" is not valid"#),
        (b"PUB a!\n".into(), r#"E_BAD_TOPIC PUB topic name "a!" is not valid"#),
        (with_body("PUB a", ""), "E_BAD_MESSAGE PUB invalid message body size 0"),
        (with_body("PUB a", "123456"), "E_BAD_MESSAGE PUB message too big 6 > 5"),
        (
            with_body("MPUB a", batch(&["x", ""])),
            "E_BAD_MESSAGE MPUB invalid message(1) body size 0",
        ),
        (b"DPUB a 3600001\n".into(), "E_INVALID DPUB timeout 3600001 out of range 0-3600000"),
        (with_body("AUTH x", "y"), "E_INVALID AUTH invalid number of parameters"),
        (
            with_body("IDENTIFY", r#"{"sample_rate":100}"#),
            "E_BAD_BODY IDENTIFY sample rate (100) is invalid",
        ),
    ];
    for (command, error) in cases {
        let mut client = broker.connect()?;
        client.send(command)?;
        expect_last_words(&mut client, error)?;
    }
    Ok(())
}

#[test]
fn identify_takes_keys_in_any_case_and_reports_the_output_buffer() -> Result<()> {
    let broker = Broker::lone(&["--max-output-buffer-size=1000"])?;
    let cases = [
        (json!({"Snappy": true}), json!({"snappy": true})),
        (
            json!({"output_buffer_size": 5000}),
            json!({"output_buffer_size": 1000, "output_buffer_timeout": 250}),
        ),
        (
            json!({"output_buffer_size": -1}),
            json!({"output_buffer_size": 1, "output_buffer_timeout": 0}),
        ),
        (json!({"output_buffer_timeout": -1}), json!({"output_buffer_timeout": 0})),
    ];
    for (asked, wanted) in cases {
        expect_fields(&broker.connect()?.negotiate(asked, None)?, wanted)?;
    }
    Ok(())
}

#[test]
fn any_rdy_after_cls_is_ignored() -> Result<()> {
    let broker = broker_with(LONE)?;
    let mut client = negotiated(&broker, json!({}))?;
    client.subscribe("orders", "billing", 1)?;
    client.send(b"CLS\nRDY 3600000\nRDY 1\n")?;
    client.expect(Event::Response("CLOSE_WAIT".into()), PATIENCE)?;
    client.publish("orders", "not for this consumer")?;
    client.expect_silence(crate::QUIET)
}
