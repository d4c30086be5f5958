//! Brokers on a small file system of their own.

use anyhow::{Result, bail};
use nsq_e2e::{Broker, Cluster, Layout, NewTopic, Sandbox, SmallDisk, eventually, numbered};

use super::post;
use crate::{LONE, REPLICATED};

const MEBIBYTES: u32 = 100;

fn lone_broker() -> Result<(SmallDisk, Broker)> {
    let sandbox = Sandbox::for_test()?;
    let disk = SmallDisk::mount(&sandbox, MEBIBYTES)?;
    let mut broker = Broker::with_data_path(&sandbox, "nsqd", disk.data_path(), &[])?;
    broker.start()?;
    Ok((disk, broker))
}

/// Publishes to `orders` until that is refused, and returns what was acknowledged.
fn publish_until_full(broker: &Broker) -> Result<Vec<String>> {
    let mut acknowledged = Vec::new();
    let refusal = loop {
        let body = format!("{}{}", acknowledged.len(), " ".repeat(100_000));
        match broker.http().post("/pub?topic=orders", body.as_bytes())? {
            response if response.status != 200 => break response,
            _ if acknowledged.len() > 1100 => bail!("the disk never filled"),
            _ => acknowledged.push(body),
        }
    };
    refusal.refused(503, "DISK_FULL")?;
    assert!(acknowledged.len() > 800, "only {} fitted", acknowledged.len());
    Ok(acknowledged)
}

/// More than the reserve is then written, so the space must have been given back.
fn consume_and_resume(broker: &Broker, topic: NewTopic, acknowledged: &[String]) -> Result<()> {
    let mut consumer = broker.consumer(topic, 10)?;
    consumer.consume(acknowledged)?;
    for _ in 0..300 {
        eventually("writes resume", || post(broker, "/pub?topic=orders", &acknowledged[0]))?;
    }
    Ok(())
}

#[test]
fn a_full_disk_refuses_the_largest_backlog_first_and_consuming_frees_it() -> Result<()> {
    let (_disk, broker) = lone_broker()?;
    post(&broker, "/pub?topic=small", "first")?;
    let acknowledged = publish_until_full(&broker)?;
    post(&broker, "/pub?topic=small", "second")?;
    consume_and_resume(&broker, LONE, &acknowledged)
}

#[test]
fn a_followers_full_disk_makes_its_leader_refuse_until_consuming_frees_it() -> Result<()> {
    let layout = Layout { small_disk_mebibytes: Some(MEBIBYTES), ..Layout::PLAIN };
    let cluster = Cluster::start_as(&Sandbox::for_test()?, layout)?;
    cluster.create_topic(REPLICATED)?;
    if cluster.leader(REPLICATED, 0)? == 0 {
        cluster.move_leader((REPLICATED, 0), 1)?;
    }
    let acknowledged = publish_until_full(&cluster[2])?;
    consume_and_resume(&cluster[2], REPLICATED, &acknowledged)?;
    cluster.await_settled(REPLICATED)
}

/// No reserve helps against another program, so writes really fail.
#[test]
fn a_disk_that_another_program_fills_costs_no_message_and_needs_no_restart() -> Result<()> {
    let (disk, broker) = lone_broker()?;
    broker.create_topic(LONE)?;
    let mut acknowledged = numbered("before", 100);
    broker.connect()?.publish_each("orders", &acknowledged)?;

    disk.fill()?;
    broker.http().post("/pub?topic=orders", &[b'x'; 100_000])?.refused(503, "DISK_FULL")?;
    broker.consumer(LONE, 100)?.take(100)?;
    disk.release()?;

    eventually("writes resume", || post(&broker, "/pub?topic=orders", "after"))?;
    acknowledged.push("after".into());
    broker.consumer(LONE, 100)?.consume(&acknowledged).map(drop)
}

#[test]
fn a_broker_starts_on_a_disk_with_no_free_byte_and_serves_once_there_is_room() -> Result<()> {
    let (disk, mut broker) = lone_broker()?;
    broker.create_topic(LONE)?;
    let bodies = numbered("m", 100);
    broker.connect()?.publish_each("orders", &bodies)?;

    disk.fill()?;
    broker.crash_and_restart()?;
    disk.release()?;

    eventually("writes resume", || post(&broker, "/pub?topic=orders", "after"))?;
    broker.consumer(LONE, 100)?.consume(&bodies).map(drop)
}
