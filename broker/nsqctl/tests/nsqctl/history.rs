//! `peek`, `seek`, `trace` and `dead-letters`.

use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use nsq_e2e::{eventually, expect_fields};
use serde_json::{Value, json};

use crate::{LONE_ORDERS, ORDERS, lone_broker, program::expect_row, three_brokers};

fn unix_seconds() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

/// Waits for the clock's next second, and returns it.
fn next_second() -> Result<u64> {
    let next = unix_seconds() + 1;
    eventually("a second has begun", || {
        ensure!(unix_seconds() >= next);
        Ok(next)
    })
}

#[test]
fn peek_merges_partitions_by_time_and_consumes_nothing() -> Result<()> {
    let (cluster, nsqctl) = three_brokers()?;
    let publish = |number: u32| nsqctl.ok(&format!("pub orders m{number} -p {}", number * 2 % 3));
    (0..4).try_for_each(|number| publish(number).map(drop))?;
    let middle = next_second()?;
    (4..7).try_for_each(|number| publish(number).map(drop))?;

    assert_eq!(nsqctl.ok("peek orders --raw --count 4")?, "m0\nm1\nm2\nm3\n");
    assert_eq!(nsqctl.ok("peek orders --raw --newest --count 2")?, "m5\nm6\n");
    assert_eq!(nsqctl.ok(&format!("peek orders --raw --since {middle}"))?, "m4\nm5\nm6\n");
    assert_eq!(nsqctl.ok("peek orders --raw -p 2")?, "m1\nm4\n");
    assert_eq!(nsqctl.ok("peek orders --raw --id 0008000000000002")?, "m4\n");
    expect_row(&nsqctl.ok("peek orders")?, "0008000000000002 * m4")?;
    nsqctl.fails("peek orders --id 0008000000000003", 4, "is not there")?;
    nsqctl.fails("peek orders -p 3", 4, "partition")?;
    nsqctl.fails("peek orders -c nobody", 4, "has no channel nobody")?;

    let delivered = cluster[1].consumer(ORDERS, 7)?.take(7)?;
    assert!(delivered.iter().all(|message| message.attempts == 1));
    Ok(())
}

#[test]
fn peek_at_a_channel_shows_only_what_it_has_yet_to_finish() -> Result<()> {
    let (broker, nsqctl) = lone_broker()?;
    nsqctl.ok("pub orders retried finished held")?;
    let mut consumer = broker.consumer(LONE_ORDERS, 3)?;
    let taken = consumer.take(3)?;
    consumer.ready(0)?;
    consumer.requeue(&taken[0], Duration::from_secs(3600))?;
    consumer.finish(&taken[1])?;
    nsqctl.await_lines("peek orders -c billing --raw", &["retried", "held"])?;
    nsqctl.ok("pub orders unread")?;

    let unfinished = nsqctl.messages("peek orders -c billing")?;
    let summary = |it: &Value| json!([it["body"], it["attempts"], it["due"].is_u64()]);
    let wanted = json!([["retried", 1, true], ["held", 0, false], ["unread", 0, false]]);
    assert_eq!(unfinished.iter().map(summary).collect::<Value>(), wanted);
    assert_eq!(nsqctl.ok("peek orders -c billing --raw --count 1")?, "retried\n");
    assert_eq!(nsqctl.ok("peek orders --raw")?, "retried\nfinished\nheld\nunread\n");
    Ok(())
}

#[test]
fn a_table_cuts_a_long_body_and_pages_of_large_ones_lose_none() -> Result<()> {
    let (_broker, nsqctl) = lone_broker()?;
    let lines: String = ('a'..='f').map(|it| format!("{it}{}\n", "é".repeat(450_000))).collect();
    nsqctl.feed("pub orders", &lines)?.with_code(0)?;
    assert!(nsqctl.ok("peek orders --raw")? == lines);
    let table = nsqctl.ok("peek orders --count 1")?;
    expect_row(&table, &format!("* * a{}... (900001 bytes)", "é".repeat(99)))
}

#[test]
fn seek_takes_a_time_as_people_type_it() -> Result<()> {
    let (_cluster, nsqctl) = three_brokers()?;
    nsqctl.ok("pub orders early")?;
    let middle = next_second()?;
    nsqctl.ok("pub orders late")?;
    let rfc_3339 = jiff::Timestamp::from_second(middle.try_into()?)?
        .display_with_offset(jiff::tz::offset(-5))
        .to_string();

    nsqctl.fails("seek orders billing end", 2, "add --yes")?;
    let moves = [
        ("end", &[][..]),
        ("-15m", &["early", "late"]),
        (&middle.to_string(), &["late"]),
        ("-1h", &["early", "late"]),
        (&rfc_3339, &["late"]),
        ("start", &["early", "late"]),
    ];
    for (time, left) in moves {
        let moved = nsqctl.json(&format!("seek orders billing {time} --yes"))?;
        assert_eq!(moved["unfinished"], left.len(), "{time}");
        nsqctl.await_lines("peek orders -c billing --raw", left)?;
    }
    nsqctl.fails(&format!("seek orders billing {middle}000 -y"), 2, "whole seconds")?;
    nsqctl.fails("seek orders billing 2026-01-01T10:00 -y", 2, "no time zone")?;
    nsqctl.await_lines("tail orders -c billing --count 2", &["early", "late"])
}

#[test]
fn trace_tells_a_messages_life() -> Result<()> {
    let (_cluster, nsqctl) = three_brokers()?;
    nsqctl.fails("trace 77", 4, "--trace-id")?;
    nsqctl.ok("pub orders paid --trace-id 77")?;
    nsqctl.ok("tail orders -c billing --count 1")?;
    eventually("all its steps show", || {
        let events = nsqctl.json("trace 77")?;
        let steps: Value =
            events.as_array().into_iter().flatten().map(|it| it["step"].clone()).collect();
        ensure!(steps == json!(["published", "committed", "delivered", "finished"]), "{steps}");
        expect_row(&nsqctl.ok("trace 77")?, "* * finished orders billing")
    })?;

    for switch in ["topic trace orders", "channel trace orders billing"] {
        nsqctl.ok(&format!("{switch} on"))?;
        nsqctl.ok("pub orders plain")?;
        let message = nsqctl.messages("tail orders -c billing --count 1")?.remove(0);
        let trace = format!("trace --topic orders --id {}", message["id"].as_str().unwrap_or(""));
        eventually("it is traced", || expect_row(&nsqctl.ok(&trace)?, "* * delivered"))?;
        nsqctl.ok(&format!("{switch} off"))?;
    }
    let settings = &nsqctl.json("topic describe orders")?["settings"];
    assert_eq!([&settings["traced"], &settings["channels"][0]["traced"]], [false, false]);
    Ok(())
}

#[test]
fn dead_letters_are_listed_until_they_are_sent_back() -> Result<()> {
    let (cluster, nsqctl) = three_brokers()?;
    nsqctl.ok("channel create orders billing --max-attempts 1 --dead-letter-topic dead")?;
    expect_row(&nsqctl.ok("dead-letters list")?, "dead 0 orders billing 1 0")?;
    nsqctl.ok("pub orders a b c -p 1")?;
    let mut consumer = cluster[1].consumer(ORDERS, 3)?;
    for message in consumer.take(3)? {
        consumer.requeue(&message, Duration::ZERO)?;
    }
    nsqctl.await_lines("dead-letters list dead --raw", &["a", "b", "c"])?;
    expect_row(&nsqctl.ok("dead-letters list dead")?, "* * orders billing 1 b")?;

    let listed = nsqctl.ok("dead-letters list dead --raw")?;
    let listed: Vec<_> = listed.lines().map(String::from).collect();
    nsqctl.fails("dead-letters redrive dead --count 2", 2, "up to 2 dead letters")?;
    let outcome = nsqctl.json("dead-letters redrive dead --count 2 --yes")?;
    expect_fields(&outcome, json!({"sent_back": 2, "left": 0}))?;
    consumer.consume(&listed[..2])?;
    nsqctl.await_lines("dead-letters list dead --raw", &[&listed[2]])?;
    expect_row(&nsqctl.ok("dead-letters list")?, "dead 1 orders billing 1 3")
}
