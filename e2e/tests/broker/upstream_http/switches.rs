//! Pausing and emptying.

use anyhow::Result;
use nsq_e2e::{Backlog, Broker, Event, NewTopic, PATIENCE, expect_fields, numbered};
use serde_json::json;

use crate::{LONE, QUIET, REPLICATED, broker_with, cluster_with, receive_exactly};

const AUDIT: NewTopic = NewTopic { channel: "audit", ..LONE };

#[test]
fn a_paused_topic_holds_its_messages_for_every_channel_even_over_a_restart() -> Result<()> {
    let mut broker = broker_with(LONE)?;
    broker.http().order("/topic/pause?topic=orders")?;
    let bodies = numbered("m", 5);
    broker.connect()?.publish_each("orders", &bodies)?;
    broker.crash_and_restart()?;
    let mut consumers = [broker.consumer(LONE, 10)?, broker.consumer(AUDIT, 10)?];
    consumers[0].expect_silence(QUIET)?;
    expect_fields(&broker.http().topic_stats("orders")?, json!({"paused": true, "depth": 5}))?;

    broker.http().order("/topic/unpause?topic=orders")?;
    consumers.iter_mut().try_for_each(|consumer| receive_exactly(consumer, &bodies).map(drop))
}

#[test]
fn emptying_a_topic_drops_only_what_no_channel_has_been_given() -> Result<()> {
    let broker = broker_with(LONE)?;
    let (http, mut producer) = (broker.http(), broker.connect()?);
    producer.publish("orders", "given")?;
    http.order("/topic/pause?topic=orders")?;
    producer.publish("orders", "held")?;
    http.order("/topic/empty?topic=orders")?;
    http.order("/topic/unpause?topic=orders")?;
    producer.publish("orders", "later")?;
    receive_exactly(&mut broker.consumer(LONE, 10)?, &["given".into(), "later".into()]).map(drop)
}

#[test]
fn any_broker_pauses_and_empties_a_channel_in_all_partitions() -> Result<()> {
    let topic = NewTopic { partitions: 3, ..REPLICATED };
    let cluster = cluster_with(topic)?;
    let publish = |prefix| -> Result<Vec<String>> {
        let bodies = numbered(prefix, 3);
        for (partition, body) in bodies.iter().enumerate() {
            cluster[0].connect()?.call(&format!("PUB orders {partition}"), body)?;
        }
        Ok(bodies)
    };
    let (mut paused, mut other) =
        (cluster[0].consumer(topic, 10)?, cluster[1].consumer(AUDIT, 10)?);
    cluster[1].http().order("/channel/pause?topic=orders&channel=billing")?;
    receive_exactly(&mut other, &publish("dropped")?)?;
    paused.expect_silence(QUIET)?;

    cluster[2].http().order("/channel/empty?topic=orders&channel=billing")?;
    for broker in cluster.brokers() {
        expect_fields(&broker.http().channel_stats(topic)?, json!({"paused": true, "depth": 0}))?;
    }
    let kept = publish("kept")?;
    cluster[0].http().order("/channel/unpause?topic=orders&channel=billing")?;
    receive_exactly(&mut paused, &kept).map(drop)
}

#[test]
fn an_ephemeral_channel_can_be_paused_emptied_and_deleted_twice() -> Result<()> {
    let (broker, tail) = (broker_with(LONE)?, NewTopic { channel: "tail#ephemeral", ..LONE });
    let mut consumer = broker.consumer(tail, 10)?;
    let order = |verb| {
        broker.http().order(&format!("/channel/{verb}?topic=orders&channel=tail%23ephemeral"))
    };
    order("pause")?;
    broker.connect()?.publish("orders", "dropped")?;
    broker.http().await_backlog(tail, Backlog { depth: 1, ..Backlog::default() })?;
    order("empty")?;
    order("unpause")?;
    broker.connect()?.publish("orders", "kept")?;
    receive_exactly(&mut consumer, &["kept".into()])?;

    order("delete")?;
    consumer.expect(Event::Closed, PATIENCE)?;
    order("delete").map(drop)
}

#[test]
fn a_switch_for_what_does_not_exist_is_refused() -> Result<()> {
    let broker = Broker::lone(&[])?;
    let http = broker.http();
    http.order("/topic/create?topic=orders")?;
    for verb in ["pause", "unpause", "empty"] {
        let post = |kind, query| http.post(&format!("/{kind}/{verb}?{query}"), b"");
        post("topic", "")?.refused(400, "MISSING_ARG_TOPIC")?;
        post("topic", "topic=missing")?.refused(404, "TOPIC_NOT_FOUND")?;
        post("channel", "topic=missing&channel=c")?.refused(404, "TOPIC_NOT_FOUND")?;
        post("channel", "topic=orders&channel=c")?.refused(404, "CHANNEL_NOT_FOUND")?;
        post("channel", "topic=orders&channel=c%23ephemeral")?.refused(404, "CHANNEL_NOT_FOUND")?;
    }
    Ok(())
}
