//! PUB, MPUB and DPUB.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use nsq_cluster::Durability;
use nsq_e2e::{Broker, NewTopic, batch, numbered, with_body};

use crate::{LONE, QUIET, broker_with, receive_exactly, texts};

#[test]
fn a_message_arrives_with_its_id_time_and_first_attempt() -> Result<()> {
    let broker = Broker::lone(&[])?;
    let mut consumer = broker.consumer(LONE, 1)?;
    let before = SystemTime::now();
    broker.connect()?.publish("orders", "hello")?;
    let message = consumer.message()?;

    assert_eq!(message.text(), "hello");
    assert_eq!(message.id, "0000000000000001");
    assert_eq!(message.attempts, 1);
    let stamped = UNIX_EPOCH + Duration::from_nanos(message.unix_nanos);
    assert!((before - Duration::from_secs(1)..SystemTime::now()).contains(&stamped), "{stamped:?}");
    Ok(())
}

#[test]
fn bodies_of_any_bytes_arrive_unchanged_up_to_the_largest_size() -> Result<()> {
    let broker = broker_with(LONE)?;
    let mut largest = vec![0; 1024 * 1024];
    rand::fill(&mut largest[..]);
    let bodies = [vec![0], b"\nFIN x\r\n".to_vec(), (0..=255).collect(), largest];
    let mut producer = broker.connect()?;
    bodies.iter().try_for_each(|body| producer.publish("orders", body))?;
    producer.call("MPUB orders", batch(&bodies))?;

    let messages = broker.consumer(LONE, 8)?.take(8)?;
    for (message, body) in messages.iter().zip(bodies.iter().cycle()) {
        assert!(message.body == *body, "message {} was changed", message.id);
    }
    Ok(())
}

in_both_durabilities!(one_connections_publishes_keep_their_order);
fn one_connections_publishes_keep_their_order(durability: Durability) -> Result<()> {
    let topic = NewTopic { durability, partitions: 4, ..LONE };
    let broker = broker_with(topic)?;
    let bodies = numbered("m", 3000);
    let mut producer = broker.connect()?;
    for part in bodies.chunks(500) {
        producer.send(with_body("MPUB orders", batch(&part[..200])))?;
        part[200..].iter().try_for_each(|body| producer.send(with_body("PUB orders", body)))?;
    }
    (0..6 * 301).try_for_each(|_| producer.expect_ok())?;

    let messages = receive_exactly(&mut broker.consumer(topic, 2500)?, &bodies)?;
    assert_eq!(texts(&messages), bodies);
    assert!(messages.is_sorted_by(|a, b| a.id < b.id), "ids do not rise");
    Ok(())
}

#[test]
fn pipelined_replies_keep_the_order_of_their_commands() -> Result<()> {
    let broker = broker_with(LONE)?;
    let mut client = broker.consumer(LONE, 0)?;
    // The publishes wait for the disk, one of them for a new topic too. The others need not wait.
    let commands = [
        with_body("PUB made-on-first-use", "a"),
        b"FIN 0000000000000063\n".into(),
        with_body("MPUB orders", batch(&["b", "c"])),
        b"NOP\nCLS\n".into(),
        with_body("DPUB orders 0", "d"),
        b"BOGUS\n".into(),
    ];
    client.send(commands.concat())?;

    client.expect_ok()?;
    client.expect_error("E_FIN_FAILED")?;
    client.expect_ok()?;
    assert_eq!(client.response()?, "CLOSE_WAIT");
    client.expect_ok()?;
    client.expect_fatal("E_INVALID")
}

#[test]
fn the_outer_length_of_an_mpub_may_overstate_it() -> Result<()> {
    let broker = broker_with(LONE)?;
    let body = batch(&["a", "b"]);
    let mut producer = broker.connect()?;
    // As one Java client does.
    producer
        .send([b"MPUB orders\n", &(body.len() as u32 + 4).to_be_bytes()[..], &body].concat())?;
    producer.expect_ok()?;
    producer.publish("orders", "c")?;

    assert_eq!(texts(&broker.consumer(LONE, 3)?.take(3)?), ["a", "b", "c"]);
    Ok(())
}

#[test]
fn deferred_messages_come_when_due_and_hold_up_no_others() -> Result<()> {
    let broker = broker_with(LONE)?;
    let mut producer = broker.connect()?;
    let published = Instant::now();
    producer.call("DPUB orders 3600000", "next hour")?;
    producer.call("DPUB orders 2000", "later")?;
    producer.call("DPUB orders 1000", "soon")?;
    producer.publish("orders", "now")?;

    let mut consumer = broker.consumer(LONE, 1)?;
    for (body, seconds) in [("now", 0), ("soon", 1), ("later", 2)] {
        let message = consumer.message()?;
        assert_eq!((message.text().as_str(), message.attempts), (body, 1));
        assert!(published.elapsed() >= Duration::from_secs(seconds), "{body} came early");
        consumer.finish(&message)?;
    }
    consumer.expect_silence(QUIET)
}

#[test]
fn a_named_partition_is_used_and_shows_in_the_id() -> Result<()> {
    let topic = NewTopic { partitions: 3, ..LONE };
    let broker = broker_with(topic)?;
    let mut producer = broker.connect()?;
    producer.call("PUB orders 2", "2")?;
    producer.call("MPUB orders 0", batch(&["0", "0"]))?;
    broker.http().post("/pub?topic=orders&partition=1", b"1")?.success()?;

    for message in broker.consumer(topic, 4)?.take(4)? {
        assert_eq!(message.partition()?.to_string(), message.text());
    }
    Ok(())
}
