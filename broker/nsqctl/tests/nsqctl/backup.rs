//! `backup` and `restore`.

use std::fs;

use anyhow::{Result, ensure};
use nsq_e2e::{Broker, Sandbox, SmallDisk, eventually};
use serde_json::{Value, json};

use crate::{LONE_ORDERS, Nsqctl, lone_broker, three_brokers};

/// What must survive, in the order of each partition.
fn contents(nsqctl: &Nsqctl, source: &str) -> Result<Vec<Value>> {
    let mut messages = nsqctl.messages(&format!("peek {source} --all"))?;
    messages.sort_by_key(|it| (it["partition"].as_u64(), it["sequence"].as_u64()));
    let kept = ["partition", "header", "trace_id", "body", "body_base64"];
    Ok(messages
        .iter()
        .map(|message| kept.iter().map(|key| message[key].clone()).collect())
        .collect())
}

#[test]
fn a_topic_comes_back_on_another_cluster_with_its_messages_settings_and_places() -> Result<()> {
    let (_cluster, nsqctl) = three_brokers()?;
    nsqctl.ok("topic create orders --retention 12h --max-backlog-messages 100000 --deduplication-window 1ms --yes")?;
    nsqctl.ok(
        "channel create orders audit --max-attempts 3 --dead-letter-topic dead --filter-tags *",
    )?;
    nsqctl.ok("channel pause orders audit")?;
    let bulk: String = (0..12_000).map(|number| format!("{number:0100}\n")).collect();
    nsqctl.feed("pub orders -p 1", bulk)?.with_code(0)?;
    nsqctl.ok("tail orders -c billing --count 11990")?;
    nsqctl.feed("pub orders --whole -p 2 -H a=b --trace-id 9", b"\xff\0\r\n")?.with_code(0)?;
    // A publish would take the second for a repeat, on a topic with the usual window.
    eventually("one unique key is stored twice", || {
        nsqctl.ok("pub orders again --unique-key k")?;
        ensure!(nsqctl.json("topic describe orders")?["message_count"] == 12_003);
        Ok(())
    })?;
    nsqctl.ok("pub orders later --defer 1h")?;
    eventually("the FINs are recorded", || {
        ensure!(contents(&nsqctl, "orders -c billing")?.len() == 14);
        Ok(())
    })?;
    assert_eq!(nsqctl.json("backup orders saved")?["messages"], 12_004);

    let other = Broker::lone(&[])?;
    let restorer = Nsqctl::of(&other)?;
    fs::copy(nsqctl.path("saved"), restorer.path("saved"))?;
    restorer.fails("restore saved", 1, "--replicas")?;
    assert_eq!(restorer.ok("restore saved --replicas 1")?, "restored 12004 messages to orders\n");

    for source in ["orders", "orders -c billing", "orders -c audit"] {
        assert!(contents(&restorer, source)? == contents(&nsqctl, source)?, "{source}");
    }
    let mut settings = nsqctl.json("topic describe orders")?["settings"].take();
    (settings["replication_factor"], settings["min_in_sync"]) = (json!(1), json!(1));
    assert_eq!(restorer.json("topic describe orders")?["settings"], settings);

    let delivered = restorer.ok("tail orders -c billing --count 13")?;
    assert!(!delivered.contains("later"));
    eventually("the deferred message still waits", || {
        ensure!(restorer.json("channel describe orders billing")?["deferred_count"] == 1);
        Ok(())
    })?;
    restorer.fails("restore saved", 1, "has messages already")
}

#[test]
fn a_deferred_message_that_has_outlived_its_segment_is_still_saved() -> Result<()> {
    let sandbox = Sandbox::for_test()?;
    let disk = SmallDisk::mount(&sandbox, 40)?;
    let mut broker = Broker::with_data_path(&sandbox, "nsqd", disk.data_path(), &[])?;
    broker.start()?;
    broker.create_topic(LONE_ORDERS)?;
    let nsqctl = Nsqctl::of(&broker)?;
    nsqctl.ok("pub orders reminder --defer 1h")?;
    let mut consumer = broker.consumer(LONE_ORDERS, 1)?;
    let mut pass_one = || {
        eventually("there is room", || {
            broker.http().post("/pub?topic=orders", &[b'.'; 500_000])?.success()
        })?;
        let message = consumer.message()?;
        consumer.finish(&message)
    };
    // More than the disk holds, so the first segment has gone by the end.
    (0..100).try_for_each(|_| pass_one())?;
    broker.http().get("/message/get?topic=orders&msgid=2")?.refused(404, "MESSAGE_NOT_FOUND")?;

    for source in ["orders", "orders -c billing"] {
        assert_eq!(nsqctl.ok(&format!("peek {source} --raw --count 1"))?, "reminder\n");
    }
    let saved: Value =
        serde_json::from_str(nsqctl.ok("backup orders -")?.lines().nth(1).unwrap_or(""))?;
    assert_eq!((&saved["body"], saved["due"].is_u64()), (&json!("reminder"), true));
    Ok(())
}

#[test]
fn a_backup_passes_through_a_pipe_and_into_an_empty_topic() -> Result<()> {
    let (_broker, nsqctl) = lone_broker()?;
    nsqctl.ok("pub orders a b")?;
    nsqctl.ok("channel create orders audit --filter-header region=eu")?;
    let saved = nsqctl.ok("backup orders -")?;
    nsqctl.ok("topic create tight --max-backlog-messages 1 --when-full drop-oldest")?;
    nsqctl.feed("restore - --topic tight", &saved)?.failed(1, "take the limit off")?;
    nsqctl.ok("topic create wide -p 2")?;
    nsqctl.feed("restore - --topic wide", &saved)?.failed(1, "the backup has 1 partition")?;

    nsqctl.ok("topic create made --retention 1h -c own")?;
    nsqctl.feed("restore - --topic made", saved.replace('\n', "\r\n").trim_end())?.with_code(0)?;
    assert_eq!(nsqctl.json("topic describe made")?["retention"], "1h");
    assert!(nsqctl.ok("channel describe made audit")?.contains("region is eu"));
    for channel in ["own", "billing"] {
        assert_eq!(nsqctl.ok(&format!("tail made -c {channel} --count 2"))?, "a\nb\n");
    }
    Ok(())
}

#[test]
fn a_damaged_backup_is_refused_before_anything_is_made() -> Result<()> {
    let (_broker, nsqctl) = lone_broker()?;
    nsqctl.ok("pub orders pay-10 pay-20")?;
    nsqctl.ok("backup orders saved")?;
    nsqctl.fails("backup orders saved", 2, "Replace saved?")?;
    nsqctl.fails("backup orders nowhere/saved", 1, "cannot write the backup")?;
    let saved = fs::read_to_string(nsqctl.path("saved"))?;

    let damaged = [
        (saved.replace("pay-10", "pay-90"), "checksum"),
        (saved.lines().take(3).collect::<Vec<_>>().join("\n"), "cut short"),
        (saved[..saved.find("pay-20").unwrap_or(0)].into(), "line 3"),
        (saved.repeat(2), "after its end"),
        (saved.replace(r#""nsq_backup":1"#, r#""nsq_backup":2"#), "newer nsqctl"),
        ("pay-10\n".into(), "was not written by"),
        (String::new(), "was not written by"),
    ];
    for (content, advice) in damaged {
        fs::write(nsqctl.path("damaged"), content)?;
        nsqctl.fails("restore damaged --topic copy", 1, advice)?;
    }
    nsqctl.fails("topic describe copy", 4, "no topic copy")
}
