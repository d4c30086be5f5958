//! `pub` and `tail`.

use std::{fs, io::Write, sync::mpsc::Receiver};

use anyhow::{Context, Result};
use nsq_e2e::{Backlog, Broker, eventually, expect_fields};
use serde_json::json;

use crate::{
    LONE_ORDERS, Nsqctl, lone_broker,
    program::{next_line, sorted},
    three_brokers,
};

#[test]
fn lines_pass_through_pub_and_tail_unchanged() -> Result<()> {
    let (_cluster, nsqctl) = three_brokers()?;
    let lines: String = (0..30_000).map(|number| format!("line {number}\té \x1b\n")).collect();
    let published = nsqctl.feed("pub orders", &lines)?.with_code(0)?;
    assert_eq!(published, "published 30000 messages to orders\n");
    for reader in [
        "peek orders --all",
        "tail orders --since start --count 30000",
        "tail orders -c billing --count 30000",
    ] {
        assert!(sorted(nsqctl.ok(reader)?.lines()) == sorted(lines.lines()), "{reader}");
    }
    nsqctl.await_lines("peek orders -c billing --all", &[])
}

#[test]
fn a_file_gives_the_same_messages_however_its_lines_end() -> Result<()> {
    let (_broker, nsqctl) = lone_broker()?;
    let files = [
        "a\n b \nc\n",
        "a\r\n b \r\nc\r\n",
        "a\n b \nc",
        "a\r\n b \r\nc",
        "\u{feff}a\r\n\r\n b \n\nc\r\n\r\n",
    ];
    for (content, number) in files.iter().zip(0..) {
        fs::write(nsqctl.path("input"), content)?;
        nsqctl.ok(&format!("pub file-{number} --file input"))?;
        nsqctl.feed(&format!("pub pipe-{number}"), content)?.with_code(0)?;
        for topic in ["file", "pipe"] {
            assert_eq!(nsqctl.ok(&format!("peek {topic}-{number} --all"))?, "a\n b \nc\n");
        }
    }
    nsqctl.feed("pub orders", b"\xff\xfea\0\r\0\n\0")?.failed(1, "save it as UTF-8")?;
    nsqctl.fails("pub orders -f missing", 1, "cannot read missing")?;

    nsqctl.feed("pub orders --whole", b"\xff\xfe\r\n")?.with_code(0)?;
    assert_eq!(nsqctl.run("peek orders --raw")?.stdout, b"\xff\xfe\r\n\n");
    Ok(())
}

#[test]
fn a_line_is_published_before_the_input_ends() -> Result<()> {
    let (broker, nsqctl) = lone_broker()?;
    let mut consumer = broker.consumer(LONE_ORDERS, 2)?;
    let (mut publisher, printed) = nsqctl.start("pub orders")?;
    let mut input = publisher.0.stdin.take().context("no pipe")?;
    input.write_all(b"first\nsec")?;
    assert_eq!(consumer.message()?.text(), "first");
    input.write_all(b"ond")?;
    drop(input);
    assert_eq!(consumer.message()?.text(), "second");
    assert_eq!(next_line(&printed)?, "published 2 messages to orders");
    Ok(())
}

#[test]
fn a_refused_line_ends_it_with_the_count_of_those_stored() -> Result<()> {
    let broker = Broker::lone(&["--max-msg-size=10"])?;
    let nsqctl = Nsqctl::of(&broker)?;
    let outcome = nsqctl.feed("pub orders", "one\ntwo\nfar too long a line\nfour\n")?;
    outcome.failed(1, "2 messages stored")?;
    outcome.failed(1, "--max-msg-size")?;
    assert_eq!(nsqctl.ok("peek orders --all")?, "one\ntwo\n");
    Ok(())
}

#[test]
fn keys_headers_and_delays_reach_the_message() -> Result<()> {
    let (_cluster, nsqctl) = three_brokers()?;
    nsqctl.ok("pub orders placed -p 2 -H region=eu=west --trace-id 18446744073709551615")?;
    let wanted = json!({
        "body": "placed", "partition": 2, "attempts": 0, "trace_id": "18446744073709551615",
        "header": r###"{"##trace_id":"18446744073709551615","region":"eu=west"}"###,
    });
    expect_fields(&nsqctl.messages("tail orders -c billing --count 1")?[0], wanted)?;

    nsqctl.ok("topic create steps -p 8 --ordered -c worker")?;
    nsqctl.fails("pub steps lost", 1, "give --key or --partition")?;
    nsqctl.ok("pub steps 1 2 3 --key customer-7")?;
    for _ in 0..2 {
        nsqctl.ok("pub steps 4 --key customer-7 --unique-key once")?;
    }
    nsqctl.fails("pub steps 5 6 --key customer-7 --unique-key twice", 2, "one message")?;
    assert_eq!(nsqctl.ok("peek steps --all")?, "1\n2\n3\n4\n");
    let consumed = nsqctl.messages("tail steps -c worker --count 4")?;
    assert_eq!(consumed.iter().map(|it| &it["body"]).collect::<Vec<_>>(), ["1", "2", "3", "4"]);

    nsqctl.ok("pub orders later --defer 1h")?;
    assert_eq!(nsqctl.json("channel describe orders billing")?["deferred_count"], 1);
    Ok(())
}

#[test]
fn tail_on_a_channel_takes_no_more_than_it_prints() -> Result<()> {
    let (broker, nsqctl) = lone_broker()?;
    nsqctl.ok("pub orders a b c d e")?;
    assert_eq!(nsqctl.ok("tail orders -c billing --count 2")?, "a\nb\n");
    let rest = broker.consumer(LONE_ORDERS, 3)?.take(3)?;
    let rest: Vec<_> = rest.iter().map(|it| (it.text(), it.attempts)).collect();
    assert_eq!(rest, [("c".into(), 1), ("d".into(), 1), ("e".into(), 1)]);

    nsqctl.fails("tail orders -c billing --idle 100ms", 2, "With no --count")?;
    assert_eq!(nsqctl.ok("tail orders -c new --idle 100ms --yes")?, "");
    assert_eq!(nsqctl.ok("tail orders --since start --idle 100ms")?, "a\nb\nc\nd\ne\n");
    nsqctl.fails("tail odrers", 4, "there is no topic odrers")
}

/// Nothing says when `tail` has begun, so this publishes until it shows. Returns how many that took.
fn publish_until_seen(broker: &Broker, topic: &str, printed: &Receiver<String>) -> Result<u64> {
    let (mut producer, mut published) = (broker.connect()?, 0);
    let first = eventually("tail prints", || {
        producer.publish(topic, "new")?;
        published += 1;
        Ok(printed.try_recv()?)
    })?;
    assert_eq!(first, "new");
    Ok(published)
}

#[test]
fn tail_shows_what_is_new_and_consumes_nothing_even_where_no_channel_exists_yet() -> Result<()> {
    let (broker, nsqctl) = lone_broker()?;
    for name in ["orders", "unread"] {
        nsqctl.ok(&format!("pub {name} old"))?;
        let (mut tail, printed) = nsqctl.start(&format!("tail {name} --count 1"))?;
        let depth = 1 + publish_until_seen(&broker, name, &printed)?;
        assert!(tail.wait()?.success());

        nsqctl.ok(&format!("channel create {name} billing"))?;
        let topic = nsq_e2e::NewTopic { name, ..LONE_ORDERS };
        broker.http().await_backlog(topic, Backlog { depth, ..Backlog::default() })?;
    }
    Ok(())
}
