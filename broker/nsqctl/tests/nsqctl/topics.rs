//! `topic` and `channel`.

use anyhow::Result;
use nsq_e2e::{Cluster, NewTopic, eventually, expect_fields};
use serde_json::json;

use crate::{Nsqctl, ORDERS, lone_broker, program::expect_row, three_brokers};

#[test]
fn a_topic_is_created_with_its_settings_listed_described_and_deleted() -> Result<()> {
    let cluster = Cluster::start(3)?;
    let nsqctl = Nsqctl::of(&cluster[1])?;
    let created = nsqctl.ok(
        "topic create orders -p 3 -r 3 --min-in-sync 3 --durability buffered --retention 36h \
         --max-backlog-messages 500 --when-full drop-oldest --deduplication-window 1h -c billing,audit",
    )?;
    assert_eq!(created, "topic orders created\n");
    cluster.await_settled(ORDERS)?;
    nsqctl.ok("pub orders a b c d")?;

    let described = nsqctl.json("topic describe orders")?;
    let settings = json!({
        "partitions": 3, "replication_factor": 3, "min_in_sync": 3, "durability": "Buffered",
        "retention": "1day 12h", "max_backlog_messages": 500, "when_full": "drop_oldest",
        "deduplication_window": "1h",
    });
    expect_fields(&described["settings"], settings)?;
    assert_eq!(described["placement"][2]["replicas"].as_array().map(Vec::len), Some(3));
    eventually("the tables show it", || {
        expect_row(&nsqctl.ok("topic list")?, "orders ok 3 3 2 4 4")?;
        let described = nsqctl.ok("topic describe orders")?;
        expect_row(&described, "Backlog limit: 500 messages in each partition, then drop oldest")?;
        expect_row(&described, "orders audit 4")?;
        expect_row(&described, "orders 2 ok")
    })?;
    assert_eq!(nsqctl.json("topic list nothing")?, json!([]));

    assert_eq!(nsqctl.ok("topic create orders -p 4")?, "topic orders configured\n");
    for change in ["--retention 1s", "--max-backlog-messages 1", "--when-full drop-oldest"] {
        nsqctl.fails(&format!("topic create orders {change}"), 2, "can drop messages")?;
    }
    nsqctl.fails("channel create orders audit --filter-tags x", 2, "fail this filter")?;
    nsqctl.fails("topic create orders -p 2", 1, "cannot shrink from 4 to 2")?;
    nsqctl.fails("topic delete orders", 2, "with 2 channels and 4 unfinished messages")?;
    nsqctl.ok("topic delete orders --yes")?;
    nsqctl.fails("topic describe orders", 4, "nsqctl topic list")
}

#[test]
fn a_paused_topic_holds_messages_back_and_emptying_drops_only_those() -> Result<()> {
    let (_cluster, nsqctl) = three_brokers()?;
    nsqctl.ok("pub orders before")?;
    nsqctl.ok("topic pause orders")?;
    nsqctl.ok("pub orders held")?;
    assert_eq!(nsqctl.json("topic describe orders")?["held"], 1);
    nsqctl.fails("topic empty orders", 2, "--yes")?;
    nsqctl.ok("topic empty orders -y")?;
    nsqctl.ok("topic unpause orders")?;
    nsqctl.ok("pub orders after")?;
    nsqctl.await_lines("peek orders -c billing --raw", &["before", "after"])?;

    nsqctl.ok("topic empty orders --channels -y")?;
    nsqctl.await_lines("peek orders -c billing --raw", &[])
}

#[test]
fn figures_that_leave_out_a_partition_say_so() -> Result<()> {
    let mut cluster = Cluster::start(2)?;
    cluster.create_topic(NewTopic { partitions: 2, replicas: 1, ..ORDERS })?;
    cluster[1].kill()?;
    Nsqctl::of(&cluster[0])?.fails("topic delete orders", 2, "leave out 1 partition")
}

#[test]
fn a_topic_that_a_tombstone_guards_is_not_reported_as_deleted() -> Result<()> {
    let (broker, nsqctl) = lone_broker()?;
    let node = broker.http().address();
    broker.lookup().order(&format!("/topic/tombstone?topic=orders&node={node}"))?;
    nsqctl.fails("topic delete orders -y", 1, "tombstone")?;
    nsqctl.ok("topic describe orders").map(drop)
}

#[test]
fn a_channel_is_created_paused_described_emptied_and_deleted() -> Result<()> {
    let (cluster, nsqctl) = three_brokers()?;
    nsqctl.ok(
        "channel create orders audit --max-attempts 5 --dead-letter-topic dead --filter-header region=eu",
    )?;
    let described = nsqctl.ok("channel describe orders audit")?;
    expect_row(&described, "Dead letters: to dead after 5 attempts")?;
    expect_row(&described, "Filter: region is eu")?;

    nsqctl.ok("channel pause orders billing")?;
    nsqctl.ok("pub orders a b c")?;
    let mut consumer = cluster[2].connect()?;
    consumer.identify(json!({"client_id": "worker\u{1b}[2J"}))?;
    consumer.subscribe("orders", "billing", 1)?;
    let listed = nsqctl.ok("channel list orders")?;
    expect_row(&listed, "orders billing 3 * 0 0 1 paused")?;
    expect_row(&listed, "orders audit 3 * 0 0 0 no consumers")?;

    nsqctl.ok("channel unpause orders billing")?;
    consumer.message()?;
    eventually("the consumer is shown with its message", || {
        expect_row(&nsqctl.ok("channel describe orders billing")?, r"worker\x1b[2J * nsqd-2 1 1")
    })?;

    nsqctl.fails("channel empty orders billing", 2, "3 unfinished messages")?;
    nsqctl.ok("channel empty orders billing --yes")?;
    let emptied = nsqctl.json("channel describe orders billing")?;
    expect_fields(&emptied, json!({"depth": 0, "in_flight_count": 0}))?;

    nsqctl.fails("channel delete orders audit", 2, "--yes")?;
    nsqctl.ok("channel delete orders audit --yes")?;
    nsqctl.fails("channel describe orders audit", 4, "nsqctl channel list orders")?;
    nsqctl.fails("channel pause orders audit", 4, "topic orders has no channel audit")
}
