//! Snappy and deflate, alone and inside TLS.

use std::{fs, io::Write};

use anyhow::{Context, Result};
use flate2::{Compression, write::DeflateEncoder};
use nsq_e2e::{Broker, Certificates, Event, PATIENCE, expect_fields, numbered, with_body};
use serde_json::json;

use super::{broker_with_tls, negotiated};
use crate::{LONE, broker_with, receive_exactly};

const KINDS: [&str; 2] = ["snappy", "deflate"];

#[test]
fn messages_of_any_size_cross_every_upgrade_unchanged() -> Result<()> {
    let certificates = Certificates::new()?;
    let broker = broker_with_tls(&certificates, &[])?;
    let noise: Vec<u8> = (0..300_000).map(|_| rand::random()).collect();
    let large = [vec![b'x'; 1 << 20], noise];
    let upgrades = [
        ("none", true),
        ("snappy", false),
        ("snappy", true),
        ("deflate", false),
        ("deflate", true),
    ];
    for (kind, tls) in upgrades {
        let topic = format!("{kind}-{tls}");
        let connect = || -> Result<_> {
            let (mut client, config) = (broker.connect()?, certificates.client_config(None)?);
            let granted = client.negotiate(json!({kind: true}), tls.then_some(config))?;
            let wanted =
                json!({"tls_v1": tls, "snappy": kind == "snappy", "deflate": kind == "deflate"});
            expect_fields(&granted, wanted).map(|()| client)
        };
        let (mut producer, mut consumer, small) = (connect()?, connect()?, numbered("m", 500));
        consumer.subscribe(&topic, "c", 100)?;
        large.iter().try_for_each(|body| producer.publish(&topic, body))?;
        producer.publish_each(&topic, &small)?;

        for body in &large {
            assert!(consumer.message()?.body == *body, "a message changed in {topic}");
        }
        receive_exactly(&mut consumer, &small)?;
        // An error is compressed too.
        producer.command("BOGUS")?;
        producer.expect_fatal("E_INVALID")?;
    }
    Ok(())
}

#[test]
fn a_consumer_that_reads_late_gets_everything() -> Result<()> {
    let certificates = Certificates::new()?;
    let broker = broker_with_tls(&certificates, &[])?;
    let noise: Vec<u8> = (0..1 << 20).map(|_| rand::random()).collect();
    let mut consumers = Vec::new();
    for kind in ["none", "snappy"] {
        let mut consumer = broker.connect()?;
        consumer.negotiate(json!({kind: true}), Some(certificates.client_config(None)?))?;
        consumer.subscribe("orders", kind, 100)?;
        consumers.push(consumer);
    }
    // More than the sockets hold.
    (0..10).try_for_each(|_| broker.connect()?.publish("orders", &noise))?;

    for mut consumer in consumers {
        assert!(consumer.take(10)?.iter().all(|message| message.body == noise));
    }
    Ok(())
}

#[test]
fn a_stream_may_arrive_a_byte_at_a_time() -> Result<()> {
    let broker = broker_with(LONE)?;
    let command = with_body("PUB orders", "trickled");
    let mut snappy = snap::write::FrameEncoder::new(Vec::new());
    snappy.write_all(&command)?;
    let mut deflate = DeflateEncoder::new(Vec::new(), Compression::best());
    deflate.write_all(&command)?;
    deflate.flush()?;

    for (kind, stream) in KINDS.into_iter().zip([&snappy.into_inner()?, deflate.get_ref()]) {
        let mut client = negotiated(&broker, json!({kind: true}))?;
        stream.chunks(1).try_for_each(|byte| client.send_uncompressed(byte))?;
        client.expect_ok().context(kind)?;
    }
    Ok(())
}

#[test]
fn the_flags_decline_compression_and_cap_its_level() -> Result<()> {
    let broker = Broker::lone(&["--snappy=false", "--max-deflate-level=3"])?;
    let cases = [
        (json!({"snappy": true}), json!({"snappy": false, "deflate": false})),
        (json!({"snappy": true, "deflate": true}), json!({"deflate": true, "deflate_level": 3})),
        (
            json!({"deflate": true, "deflate_level": 9}),
            json!({"deflate_level": 3, "max_deflate_level": 3}),
        ),
        (json!({"deflate": true, "deflate_level": 1}), json!({"deflate_level": 1})),
    ];
    for (asked, wanted) in cases {
        let mut client = broker.connect()?;
        expect_fields(&client.negotiate(asked, None)?, wanted)?;
        client.publish("orders", "works")?;
    }
    Ok(())
}

#[test]
fn a_corrupt_stream_or_a_second_upgrade_ends_only_its_connection() -> Result<()> {
    let broker = broker_with(LONE)?;
    for kind in KINDS {
        let mut client = negotiated(&broker, json!({kind: true}))?;
        client.send_uncompressed(b"\x07\xff\xff\xffPUB orders\n")?;
        client.expect(Event::Closed, PATIENCE).context(kind)?;

        let mut client = negotiated(&broker, json!({kind: true}))?;
        client.send(with_body(
            "IDENTIFY",
            json!({"feature_negotiation": true, kind: true}).to_string(),
        ))?;
        client.expect_fatal("E_IDENTIFY_FAILED")?;
    }
    broker.connect()?.publish("orders", "the only one")?;
    receive_exactly(&mut broker.consumer(LONE, 10)?, &["the only one".into()]).map(drop)
}

#[test]
fn a_stream_that_expands_enormously_takes_little_memory() -> Result<()> {
    let mut broker = broker_with(LONE)?;
    let status = format!("/proc/{}/status", broker.process().id().context("not running")?);
    let peak_kib = || -> Result<u64> {
        let text = fs::read_to_string(&status)?;
        let line = text.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no VmHWM")?;
        Ok(line.trim_end_matches("kB").trim().parse()?)
    };
    // It refers to nothing before it, so it can be repeated.
    let mut block = DeflateEncoder::new(Vec::new(), Compression::best());
    block.write_all(format!("NOP {}\n", " ".repeat(8187)).repeat(128).as_bytes())?;
    block.flush()?;
    let mut client = negotiated(&broker, json!({"deflate": true}))?;
    let before = peak_kib()?;

    client.send_uncompressed(&block.get_ref().repeat(128))?;
    client.publish("orders", "after 128 MiB")?;
    let growth = peak_kib()? - before;
    assert!(growth < 32 << 10, "memory grew by {growth} KiB");
    Ok(())
}
