//! Deleted topics and channels stay deleted, even under their old names.

use anyhow::{Result, ensure};
use nsq_e2e::{Broker, Event, NewTopic, PATIENCE, eventually, numbered};

use crate::{LONE, REPLICATED, broker_with, cluster_with, receive_exactly};

fn await_no_files_of(broker: &Broker, topic_id: &str) -> Result<()> {
    eventually("the old topic's files are deleted", || {
        for directory in broker.replica_directories()? {
            ensure!(!directory.to_string_lossy().contains(topic_id), "{directory:?} is left");
        }
        Ok(())
    })
}

#[test]
fn deleting_a_topic_ends_its_consumers_and_its_files() -> Result<()> {
    let mut broker = broker_with(LONE)?;
    let mut producer = broker.connect()?;
    producer.publish_each("orders", &numbered("old", 10))?;
    let mut consumer = broker.consumer(LONE, 0)?;

    // nsqadmin asks every broker in turn, and reports any refusal.
    for _ in 0..2 {
        broker.http().post("/topic/delete?topic=orders", b"")?.success()?;
    }
    consumer.expect(Event::Closed, PATIENCE)?;
    await_no_files_of(&broker, "")?;

    producer.publish("orders", "new")?;
    broker.crash_and_restart()?;
    receive_exactly(&mut broker.consumer(LONE, 10)?, &["new".into()]).map(drop)
}

#[test]
fn a_channel_made_again_starts_afresh_and_leaves_the_others_alone() -> Result<()> {
    let mut broker = broker_with(LONE)?;
    let audit = NewTopic { channel: "audit", ..LONE };
    let mut consumer = broker.consumer(audit, 0)?;
    broker.connect()?.publish("orders", "old")?;

    broker.http().post("/channel/delete?topic=orders&channel=audit", b"")?.success()?;
    consumer.expect(Event::Closed, PATIENCE)?;
    broker.create_topic(audit)?;
    broker.connect()?.publish("orders", "new")?;
    broker.crash_and_restart()?;

    receive_exactly(&mut broker.consumer(audit, 10)?, &["new".into()])?;
    receive_exactly(&mut broker.consumer(LONE, 10)?, &["old".into(), "new".into()]).map(drop)
}

#[test]
fn a_broker_that_missed_a_deletion_brings_no_old_message_back() -> Result<()> {
    let mut cluster = cluster_with(REPLICATED)?;
    let [absent, second, third] = cluster.leader_first(REPLICATED)?;
    cluster[absent].connect()?.publish_each("orders", &numbered("old", 100))?;
    let old_id = cluster.topic(REPLICATED)?.topic.id.to_string();

    cluster[absent].kill()?;
    cluster[second].http().post("/topic/delete?topic=orders", b"")?.success()?;
    cluster[second].create_topic(REPLICATED)?;
    let bodies = numbered("new", 10);
    cluster[second].connect()?.publish_each("orders", &bodies)?;
    cluster[absent].start()?;

    cluster.brokers().iter().try_for_each(|broker| await_no_files_of(broker, &old_id))?;
    cluster.await_state("it has joined", (REPLICATED, 0), |state| state.in_sync.len() == 3)?;
    cluster[third].kill()?;
    receive_exactly(&mut cluster[absent].consumer(REPLICATED, 100)?, &bodies).map(drop)
}
