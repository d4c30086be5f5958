use std::time::Duration;

use anyhow::Result;
use nsq_e2e::{Backlog, Broker, Client, NewTopic, eventually, numbered};
use serde_json::{Value, json};

use super::{lose_leader, post, publish_with_header, strings};
use crate::{
    LONE, QUIET, REPLICATED, broker_with, cluster_with, let_progress_commit, receive_exactly,
};

const DEAD: NewTopic = NewTopic { name: "orders-dead", channel: "inspect", ..LONE };

fn allow_attempts(broker: &Broker, count: u32) -> Result<()> {
    let path = "/channel/config?topic=orders&channel=billing&dead_letter_topic=orders-dead";
    post(broker, &format!("{path}&max_attempts={count}"), "")
}

/// Requeues the next message, which must be on this attempt.
fn fail_attempt(consumer: &mut Client, attempt: u16) -> Result<()> {
    let message = consumer.message()?;
    assert_eq!(message.attempts, attempt);
    consumer.requeue(&message, Duration::ZERO)
}

#[test]
fn attempts_count_across_failover_and_the_last_ends_in_the_dead_letter_topic() -> Result<()> {
    let mut cluster = cluster_with(REPLICATED)?;
    allow_attempts(&cluster[0], 4)?;
    publish_with_header(&cluster[0], &json!({"customer": "c-7"}), "poison")?;
    let mut consumer = cluster[0].consumer(REPLICATED, 1)?;
    (1..=2).try_for_each(|attempt| fail_attempt(&mut consumer, attempt))?;
    assert_eq!(consumer.message()?.attempts, 3);
    let_progress_commit();

    let survivor = lose_leader(&mut cluster, REPLICATED)?;
    // If the first consumer's broker lives, it has the message again. Give it back uncounted.
    consumer.command("CLS").ok();
    let broker = &cluster[survivor];
    drop(consumer);
    let mut consumer = broker.consumer(REPLICATED, 1)?;
    let first = consumer.message()?;
    assert!((3..=4).contains(&first.attempts), "{first:?}");
    consumer.requeue(&first, Duration::ZERO)?;
    (first.attempts + 1..=4).try_for_each(|attempt| fail_attempt(&mut consumer, attempt))?;

    receive_exactly(&mut broker.consumer(DEAD, 1)?, &strings(&["poison"]))?;
    consumer.expect_silence(QUIET)?;
    let path = "/message/get?topic=orders-dead&search_mode=id&search_pos=1&needext=true";
    let stored = broker.http().get(path)?.success()?.json()?;
    let header: Value = serde_json::from_str(stored["ext"].as_str().unwrap_or_default())?;
    let expected = json!({
        "customer": "c-7",
        "##dead_topic": "orders",
        "##dead_channel": "billing",
        "##dead_attempts": "4",
        "##dead_id": first.id,
    });
    assert_eq!(header, expected);
    Ok(())
}

#[test]
fn a_dead_letter_is_kept_until_its_topic_takes_it() -> Result<()> {
    let mut broker = broker_with(LONE)?;
    broker.create_topic(DEAD)?;
    post(&broker, "/topic/config?topic=orders-dead&max_backlog_messages=1", "")?;
    post(&broker, "/pub?topic=orders-dead", "in the way")?;
    allow_attempts(&broker, 1)?;
    let mut consumer = broker.consumer(LONE, 1)?;
    broker.connect()?.publish_each("orders", &strings(&["poison", "good"]))?;
    fail_attempt(&mut consumer, 1)?;
    receive_exactly(&mut consumer, &strings(&["good"]))?;
    let_progress_commit();

    broker.crash_and_restart()?;
    broker.http().await_backlog(LONE, Backlog { depth: 1, ..Backlog::default() })?;
    receive_exactly(&mut broker.consumer(DEAD, 1)?, &strings(&["in the way", "poison"]))?;
    broker.http().await_backlog(LONE, Backlog::default())
}

#[test]
fn dead_letters_go_back_to_their_own_channel_only() -> Result<()> {
    let mut cluster = cluster_with(REPLICATED)?;
    let audit = NewTopic { channel: "audit", ..REPLICATED };
    cluster[0].create_topic(audit)?;
    cluster[0].create_topic(NewTopic { replicas: 3, ..DEAD })?;
    allow_attempts(&cluster[0], 1)?;
    let bodies = numbered("m", 600);
    cluster[0].connect()?.publish_each("orders", &bodies)?;
    let mut failing = cluster[0].consumer(REPLICATED, 100)?;
    bodies.iter().try_for_each(|_| fail_attempt(&mut failing, 1))?;
    receive_exactly(&mut cluster[0].consumer(DEAD, 100)?, &bodies)?;
    post(&cluster[0], "/pub?topic=orders-dead", "no dead letter")?;
    drop(failing);
    let_progress_commit();

    let survivor = lose_leader(&mut cluster, REPLICATED)?;
    let broker = &cluster[survivor];
    let redrive = |query: &str| {
        broker
            .http()
            .post(&format!("/topic/redrive?topic=orders-dead{query}"), b"")?
            .success()?
            .json()
    };
    assert_eq!(redrive("&limit=100")?["sent_back"], 100);
    let rest = redrive("")?;
    assert_eq!((&rest["sent_back"], &rest["left"]), (&json!(500), &json!(1)));

    let again = receive_exactly(&mut broker.consumer(REPLICATED, 100)?, &bodies)?;
    assert!(again.iter().all(|message| message.attempts == 1));
    receive_exactly(&mut broker.consumer(audit, 100)?, &bodies)?;
    eventually("nothing is left to send back", || {
        anyhow::ensure!(redrive("")?["sent_back"] == 0);
        Ok(())
    })
}

#[test]
fn an_ordered_channel_goes_on_once_its_dead_letter_is_stored() -> Result<()> {
    let topic = NewTopic { ordered: true, ..LONE };
    let broker = broker_with(topic)?;
    allow_attempts(&broker, 2)?;
    broker.connect()?.publish_each("orders", &strings(&["poison", "next"]))?;
    let mut consumer = broker.consumer(topic, 5)?;
    (1..=2).try_for_each(|attempt| fail_attempt(&mut consumer, attempt))?;

    assert_eq!(consumer.message()?.text(), "next");
    assert_eq!(broker.http().topic_stats("orders-dead")?["message_count"], 1);
    Ok(())
}
