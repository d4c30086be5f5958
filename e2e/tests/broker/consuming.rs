//! SUB, RDY, FIN, REQ and TOUCH, and how channels share a topic.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nsq_e2e::{Backlog, Broker, Client, Message, NewTopic, eventually, numbered};
use serde_json::json;

use crate::{LONE, QUIET, broker_with, receive_at_once, receive_exactly, sorted, texts};

const AUDIT: NewTopic = NewTopic { channel: "audit", ..LONE };

fn consumer_with_one_second_timeout(broker: &Broker) -> Result<Client> {
    let mut consumer = broker.connect()?;
    consumer.identify(json!({"msg_timeout": 1000}))?;
    consumer.subscribe("orders", "billing", 1)?;
    Ok(consumer)
}

#[test]
fn rdy_is_a_standing_cap_on_unanswered_messages() -> Result<()> {
    let topic = NewTopic { partitions: 2, ..LONE };
    let broker = broker_with(topic)?;
    let mut producer = broker.connect()?;
    (0..20).try_for_each(|n| producer.call(&format!("PUB orders {}", n % 2), "m"))?;

    let mut consumer = broker.connect()?;
    consumer.command("SUB orders billing")?;
    consumer.expect_ok()?;
    consumer.expect_silence(QUIET)?;

    consumer.command("RDY")?;
    let mut held = consumer.take(1)?;
    consumer.expect_silence(QUIET)?;

    consumer.ready(3)?;
    held.extend(consumer.take(2)?);
    consumer.finish(&held[0])?;
    held.extend(consumer.take(1)?);
    consumer.expect_silence(QUIET)?;

    consumer.ready(0)?;
    held[1..].iter().try_for_each(|message| consumer.finish(message))?;
    broker.http().await_backlog(topic, Backlog { depth: 16, ..Backlog::default() })?;
    consumer.expect_silence(QUIET)
}

#[test]
fn req_brings_a_message_back_with_one_more_attempt() -> Result<()> {
    let broker = broker_with(LONE)?;
    broker.connect()?.publish("orders", "again")?;
    let mut consumer = broker.consumer(LONE, 1)?;
    let first = consumer.message()?;

    for (attempts, delay) in [(2, 0), (3, 500), (4, 0)] {
        let (asked, delay) = (Instant::now(), Duration::from_millis(delay));
        consumer.requeue(&first, delay)?;
        assert_eq!(consumer.message()?, Message { attempts, ..first.clone() });
        assert!(asked.elapsed() >= delay, "it came back early");
    }
    Ok(())
}

#[test]
fn a_req_delay_above_the_limit_is_cut_to_it() -> Result<()> {
    let broker = Broker::lone(&["--max-req-timeout=1s"])?;
    let mut consumer = broker.consumer(LONE, 1)?;
    broker.connect()?.publish("orders", "again")?;
    let message = consumer.message()?;

    let asked = Instant::now();
    consumer.requeue(&message, Duration::from_secs(3600))?;
    assert_eq!(consumer.message()?.id, message.id);
    assert!(asked.elapsed() >= Duration::from_secs(1));
    Ok(())
}

#[test]
fn an_unanswered_message_times_out_and_can_then_not_be_finished() -> Result<()> {
    let broker = broker_with(LONE)?;
    let mut slow = consumer_with_one_second_timeout(&broker)?;
    let published = Instant::now();
    broker.connect()?.publish("orders", "slow")?;
    let first = slow.message()?;
    slow.ready(0)?;

    let mut other = broker.consumer(LONE, 1)?;
    let second = other.message()?;
    assert!(published.elapsed() >= Duration::from_secs(1), "it timed out early");
    slow.finish(&first)?;
    slow.expect_error("E_FIN_FAILED")?;
    other.finish(&second)?;
    broker.http().await_backlog(LONE, Backlog::default())?;

    assert_eq!((second.id, second.attempts), (first.id, 2));
    assert_eq!(broker.http().channel_stats(LONE)?["timeout_count"], 1);
    Ok(())
}

#[test]
fn touch_postpones_the_timeout_but_not_past_the_brokers_limit() -> Result<()> {
    let broker = Broker::lone(&["--msg-timeout=1s", "--max-msg-timeout=3s"])?;
    let mut consumer = broker.consumer(LONE, 1)?;
    let published = Instant::now();
    broker.connect()?.publish("orders", "slow")?;
    let first = consumer.message()?;

    let second = eventually("the message times out in spite of TOUCH", || {
        consumer.command(&format!("TOUCH {}", first.id))?;
        consumer.message_within(Duration::from_millis(100))
    })?;
    assert_eq!((second.id, second.attempts), (first.id, 2));
    assert!(published.elapsed() >= Duration::from_secs(3), "after {:?}", published.elapsed());
    Ok(())
}

#[test]
fn a_finished_message_does_not_time_out() -> Result<()> {
    let broker = broker_with(LONE)?;
    let mut consumer = consumer_with_one_second_timeout(&broker)?;
    broker.connect()?.publish("orders", "once")?;
    consumer.consume(&["once".into()])?;
    consumer.expect_silence(Duration::from_millis(1500))
}

#[test]
fn what_a_closed_socket_held_goes_to_another_consumer_at_once() -> Result<()> {
    let broker = broker_with(LONE)?;
    let bodies = numbered("m", 100);
    broker.connect()?.publish_each("orders", &bodies)?;
    let mut leaving = broker.consumer(LONE, 100)?;
    leaving.take(100)?;
    let mut staying = broker.consumer(LONE, 100)?;
    staying.expect_silence(QUIET)?;

    drop(leaving);
    receive_at_once(&mut staying, &bodies)
}

#[test]
fn the_first_channel_gets_the_backlog_and_later_ones_start_at_the_end() -> Result<()> {
    let broker = Broker::lone(&[])?;
    let (early, late) = (numbered("early", 50), numbered("late", 50));
    let mut producer = broker.connect()?;
    producer.publish_each("orders", &early)?;

    let mut first = broker.consumer(LONE, 100)?;
    let mut second = broker.consumer(AUDIT, 100)?;
    producer.publish_each("orders", &late)?;

    receive_exactly(&mut second, &late)?;
    receive_exactly(&mut first, &[early, late].concat())?;
    Ok(())
}

#[test]
fn every_channel_gets_every_message_at_its_own_pace() -> Result<()> {
    let broker = broker_with(LONE)?;
    drop(broker.consumer(AUDIT, 0)?);
    let bodies = numbered("m", 500);
    broker.connect()?.publish_each("orders", &bodies)?;

    let billed = receive_exactly(&mut broker.consumer(LONE, 50)?, &bodies)?;
    assert_eq!(broker.http().backlog(AUDIT)?.depth, 500);
    let audited = receive_exactly(&mut broker.consumer(AUDIT, 7)?, &bodies)?;
    assert_eq!(billed, audited);
    Ok(())
}

#[test]
fn consumers_of_one_channel_share_its_messages() -> Result<()> {
    let broker = broker_with(LONE)?;
    let mut consumers = (0..3).map(|_| broker.consumer(LONE, 10)).collect::<Result<Vec<_>>>()?;
    let bodies = numbered("m", 30);
    broker.connect()?.publish_each("orders", &bodies)?;

    let mut received = Vec::new();
    for consumer in &mut consumers {
        received.extend(texts(&consumer.take(10)?));
    }
    assert_eq!(sorted(received), sorted(bodies));
    Ok(())
}

#[test]
fn an_ephemeral_channel_goes_with_its_last_consumer() -> Result<()> {
    let broker = broker_with(LONE)?;
    let tail = NewTopic { channel: "tail#ephemeral", ..LONE };
    let mut producer = broker.connect()?;
    let mut consumer = broker.consumer(tail, 1)?;
    producer.publish_each("orders", &numbered("old", 2))?;
    assert_eq!(consumer.message()?.text(), "old-0");

    drop(consumer);
    eventually("the channel is gone", || {
        let stats = broker.http().channel_stats(tail)?;
        ensure!(stats.is_null(), "{stats}");
        Ok(())
    })?;
    let mut consumer = broker.consumer(tail, 10)?;
    producer.publish("orders", "new")?;
    receive_exactly(&mut consumer, &["new".into()])?;
    assert_eq!(broker.http().backlog(LONE)?.depth, 3);
    Ok(())
}

#[test]
fn a_consumer_that_stops_reading_holds_up_nobody_else() -> Result<()> {
    let broker = broker_with(LONE)?;
    let _stalled = broker.consumer(AUDIT, 2500)?;
    // Far more than the stalled socket can buffer.
    let bodies = numbered(&"x".repeat(64 * 1024), 300);
    let mut producer = broker.connect()?;
    bodies.chunks(20).try_for_each(|part| producer.publish_each("orders", part))?;

    assert_eq!(broker.consumer(LONE, 10)?.consume(&bodies)?.len(), bodies.len());
    Ok(())
}
