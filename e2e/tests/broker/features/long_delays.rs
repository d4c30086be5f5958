use std::fs;

use anyhow::{Context, Result};
use nsq_cluster::Durability;
use nsq_e2e::{Backlog, Broker, NewTopic, numbered, with_body};

use super::{lose_leader, strings};
use crate::{LONE, REPLICATED, broker_with, cluster_with, receive_at_once, receive_exactly};

fn own_memory_bytes(broker: &mut Broker) -> Result<u64> {
    let status = fs::read_to_string(format!(
        "/proc/{}/status",
        broker.process().id().context("no process")?
    ))?;
    let line =
        status.lines().find_map(|line| line.strip_prefix("RssAnon:")).context("no RssAnon")?;
    Ok(line.trim().trim_end_matches(" kB").parse::<u64>()? * 1024)
}

#[test]
fn a_million_deferred_bodies_stay_on_disk_while_other_messages_flow() -> Result<()> {
    const COUNT: u64 = 1_000_000;
    let topic = NewTopic { durability: Durability::Buffered, ..LONE };
    let mut broker = broker_with(topic)?;
    let mut consumer = broker.consumer(topic, 100)?;
    let mut producer = broker.connect()?;
    let thousand = with_body("DPUB orders 3600000", [7; 1024]).repeat(1000);
    for _ in 0..COUNT / 1000 {
        producer.send(&thousand)?;
        (0..1000).try_for_each(|_| producer.expect_ok())?;
    }

    let bodies = numbered("m", 100);
    producer.publish_each("orders", &bodies)?;
    consumer.consume(&bodies)?;
    let more = numbered("more", 100);
    producer.publish_each("orders", &more)?;
    receive_at_once(&mut consumer, &more)?;
    broker.http().await_backlog(topic, Backlog { deferred: COUNT, ..Backlog::default() })?;
    let memory = own_memory_bytes(&mut broker)?;
    assert!(memory < COUNT * 1024 / 2, "it holds {} MiB", memory >> 20);
    Ok(())
}

#[test]
fn delays_of_three_days_survive_failover() -> Result<()> {
    let mut cluster = cluster_with(REPLICATED)?;
    let mut client = cluster[0].consumer(REPLICATED, 1)?;
    let mut producer = cluster[0].connect()?;
    producer.call("DPUB orders 259200000", "deferred")?;
    producer.publish("orders", "requeued")?;
    let message = client.message()?;
    client.requeue(&message, std::time::Duration::from_secs(72 * 3600))?;
    crate::let_progress_commit();

    let survivor = lose_leader(&mut cluster, REPLICATED)?;
    drop(client);
    cluster[survivor].connect()?.publish("orders", "now")?;
    receive_exactly(&mut cluster[survivor].consumer(REPLICATED, 10)?, &strings(&["now"]))?;
    let leader = cluster.leader(REPLICATED, 0)?;
    cluster[leader].http().await_backlog(REPLICATED, Backlog { deferred: 2, ..Backlog::default() })
}
