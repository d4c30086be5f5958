//! What administrators do to a channel and its messages.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nsq_e2e::{Backlog, Broker, NewTopic, eventually, expect_fields, numbered};
use serde_json::json;

use crate::{LONE, QUIET, REPLICATED, broker_with, cluster_with, field_of_each, receive_exactly};

const CHANNEL: &str = "topic=orders&channel=billing";

#[test]
fn a_channel_moves_to_each_kind_of_position() -> Result<()> {
    let broker = broker_with(LONE)?;
    let (http, bodies) = (broker.http(), numbered("m", 5));
    broker.connect()?.publish_each("orders", &bodies)?;
    let fourth = http.read("/message/get?topic=orders&search_mode=count&search_pos=4")?;
    let mut consumer = broker.consumer(LONE, 10)?;
    receive_exactly(&mut consumer, &bodies)?;

    let seek =
        |position: &str| http.post(&format!("/channel/setoffset?{CHANNEL}"), position.as_bytes());
    let by_offset = format!("virtual_queue:{}", fourth["offset"]);
    for (position, first) in [("timestamp:0", 0), ("msgcount:3\n", 2), (&by_offset, 3)] {
        http.await_backlog(LONE, Backlog::default())?;
        seek(position)?.success()?;
        receive_exactly(&mut consumer, &bodies[first..])?;
    }
    drop(consumer);
    broker.connect()?.publish("orders", "unread")?;
    seek("special:-1")?.success()?;
    assert_eq!(http.backlog(LONE)?, Backlog::default());

    seek("")?.refused(406, "MSG_EMPTY")?;
    let bad = ["3", "msgcount:-3", "special:0", "line:3", "timestamp:1500000000000"];
    bad.into_iter().try_for_each(|position| seek(position)?.refused(400, "INVALID_OFFSET"))
}

#[test]
fn a_call_that_names_a_partition_leaves_the_others_alone() -> Result<()> {
    let broker = broker_with(NewTopic { partitions: 2, ..LONE })?;
    let http = broker.http();
    http.post("/pub?topic=orders&partition=0", b"zero")?.success()?;
    http.post("/pub?topic=orders&partition=1", b"one")?.success()?;
    let unnamed = http.post(&format!("/channel/setoffset?{CHANNEL}"), b"msgcount:2")?;
    unnamed.refused(400, "E_BAD_PARTITION")?;

    http.order(&format!("/channel/empty?{CHANNEL}&partition=0"))?;
    receive_exactly(&mut broker.consumer(LONE, 10)?, &["one".into()]).map(drop)
}

#[test]
fn a_channel_is_skipped_or_deleted_only_once_every_partition_has_been_named() -> Result<()> {
    for (verb, afterwards) in [("skip", json!(true)), ("delete", json!(null))] {
        let broker = broker_with(NewTopic { partitions: 2, ..LONE })?;
        let http = broker.http();
        http.post("/pub?topic=orders&partition=0", b"zero")?.success()?;
        http.post("/pub?topic=orders&partition=1", b"one")?.success()?;
        let order =
            |partition| http.order(&format!("/channel/{verb}?{CHANNEL}&partition={partition}"));
        order(0)?;
        order(0)?;
        assert_eq!(http.channel_stats(LONE)?["skipped"], false);
        receive_exactly(&mut broker.consumer(LONE, 10)?, &["one".into()])?;

        order(1)?;
        eventually("it holds for the whole channel", || {
            ensure!(http.channel_stats(LONE)?["skipped"] == afterwards);
            Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn a_skipped_channel_discards_until_it_is_unskipped() -> Result<()> {
    let broker = broker_with(LONE)?;
    let (http, mut producer) = (broker.http(), broker.connect()?);
    producer.publish("orders", "before")?;
    http.order(&format!("/channel/skip?{CHANNEL}"))?;
    producer.publish("orders", "meanwhile")?;
    expect_fields(&http.channel_stats(LONE)?, json!({"skipped": true}))?;
    http.order(&format!("/channel/unskip?{CHANNEL}"))?;
    producer.publish("orders", "after")?;
    receive_exactly(&mut broker.consumer(LONE, 10)?, &["after".into()]).map(drop)
}

#[test]
fn an_ordered_channel_waits_for_each_message_which_an_admin_can_finish() -> Result<()> {
    let broker = broker_with(LONE)?;
    let (http, bodies) = (broker.http(), numbered("m", 4));
    http.order(&format!("/channel/setorder?{CHANNEL}&order=true"))?;
    broker.connect()?.publish_each("orders", &bodies)?;
    let mut consumer = broker.consumer(LONE, 10)?;
    consumer.message()?;
    consumer.expect_silence(QUIET)?;

    let finish = format!("/message/finish?{CHANNEL}&msgid=1");
    http.order(&finish)?;
    assert_eq!(consumer.message()?.text(), bodies[1]);
    http.post(&finish, b"")?.refused(404, "MESSAGE_NOT_FOUND")?;
    http.order(&format!("/channel/setorder?{CHANNEL}&order=false"))?;
    receive_exactly(&mut consumer, &bodies[2..]).map(drop)
}

#[test]
fn a_rate_limit_slows_a_channel_until_it_is_lifted() -> Result<()> {
    let broker = broker_with(LONE)?;
    let bodies = numbered(&"x".repeat(1024), 200);
    broker.connect()?.publish_each("orders", &bodies)?;
    let started = Instant::now();
    broker.http().order(&format!("/channel/ratelimit?{CHANNEL}&ratekilobytes=4"))?;
    let mut consumer = broker.consumer(LONE, 1)?;
    consumer.consume(&bodies[..12])?;
    assert!(started.elapsed() > Duration::from_secs(1), "it took {:?}", started.elapsed());

    broker.http().order(&format!("/channel/ratelimit?{CHANNEL}&ratekilobytes=0"))?;
    let started = Instant::now();
    consumer.consume(&bodies[12..])?;
    assert!(started.elapsed() < Duration::from_secs(30), "the limit still holds");
    Ok(())
}

fn await_life(broker: &Broker, query: &str, steps: &[&str]) -> Result<serde_json::Value> {
    eventually("the trace has every step", || {
        let events = broker.http().read(&format!("/message/trace?{query}"))?["events"].take();
        ensure!(field_of_each(&events, "step") == steps, "{events}");
        Ok(events)
    })
}

#[test]
fn any_broker_tells_a_messages_life() -> Result<()> {
    let cluster = cluster_with(REPLICATED)?;
    let [leader, second, third] = cluster.leader_first(REPLICATED)?.map(|index| &cluster[index]);
    let mut consumer = second.consumer(REPLICATED, 1)?;
    leader.http().post("/pubtrace?topic=orders&trace_id=42", b"traced")?.success()?;
    let message = consumer.message()?;
    consumer.requeue(&message, Duration::ZERO)?;
    consumer.consume(&["traced".into()])?;
    let steps = ["published", "committed", "delivered", "requeued", "delivered", "finished"];
    let events = await_life(third, "trace_id=42", &steps)?;
    expect_fields(
        &events[5],
        json!({"id": message.id, "channel": "billing", "broker": leader.id()}),
    )?;

    for (switch, steps) in
        [("enable", &["published", "committed", "delivered", "finished"][..]), ("disable", &[])]
    {
        third.http().order(&format!("/message/trace/{switch}?topic=orders"))?;
        third.http().order(&format!("/message/trace/{switch}?{CHANNEL}"))?;
        leader.connect()?.publish("orders", switch)?;
        let id = &consumer.consume(&[switch.into()])?[0].id;
        await_life(third, &format!("topic=orders&id={id}"), steps)?;
    }
    third.http().get("/message/trace?msgid=1")?.refused(400, "INVALID_REQUEST")
}

#[test]
fn dead_letters_are_sent_back_to_their_channel() -> Result<()> {
    let broker = broker_with(LONE)?;
    let (http, bodies) = (broker.http(), numbered("m", 3));
    http.order(&format!("/channel/config?{CHANNEL}&max_attempts=1&dead_letter_topic=dead"))?;
    broker.connect()?.publish_each("orders", &bodies)?;
    let mut consumer = broker.consumer(LONE, 10)?;
    consumer.take(3)?.iter().try_for_each(|message| consumer.requeue(message, Duration::ZERO))?;
    eventually("they are dead", || {
        expect_fields(&http.channel_stats(LONE)?, json!({"dead_letter_count": 3}))
    })?;

    for (limit, count) in [("1", 1), ("", 2)] {
        let outcome = http.order(&format!("/topic/redrive?topic=dead&limit={limit}"))?.json()?;
        expect_fields(&outcome, json!({"sent_back": count, "left": 0}))?;
    }
    receive_exactly(&mut consumer, &bodies)?;
    http.post("/topic/redrive?topic=missing", b"")?.refused(404, "TOPIC_NOT_FOUND")
}

#[test]
fn an_ordered_topic_grows_only_once_it_is_drained() -> Result<()> {
    let topic = NewTopic { partitions: 2, ordered: true, ..REPLICATED };
    let cluster = cluster_with(topic)?;
    let elsewhere = &cluster[(cluster.leader(topic, 1)? + 1) % 3];
    elsewhere.http().post("/pub?topic=orders&partition=1", b"last")?.success()?;
    let mut consumer = elsewhere.consumer(topic, 1)?;
    let held = consumer.message()?;
    for route in ["partition/expand", "create"] {
        let path = format!("/topic/{route}?topic=orders&partition_num=3");
        elsewhere.lookup().post(&path, b"")?.refused(409, "TOPIC_NOT_DRAINED")?;
    }

    consumer.finish(&held)?;
    let expand = "/topic/partition/expand?topic=orders&partition_num=3";
    eventually("it is drained", || elsewhere.lookup().order(expand))?;
    elsewhere.http().post("/pub?topic=orders&partition=2", b"new")?.success().map(drop)
}
