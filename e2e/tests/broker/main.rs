//! Black-box tests of nsqd, as one binary because linking is slow.
//!
//! They need `nsqd` (built beside them, or `$NSQD`) and `etcd` (on the path, or `$ETCD`).

/// Makes two tests of a function that takes a [`Durability`].
macro_rules! in_both_durabilities {
    ($test:ident) => {
        mod $test {
            #[test]
            fn fsync() -> anyhow::Result<()> {
                super::$test(nsq_cluster::Durability::Fsync)
            }

            #[test]
            fn buffered() -> anyhow::Result<()> {
                super::$test(nsq_cluster::Durability::Buffered)
            }
        }
    };
}

mod admin;
mod bad_input;
mod consuming;
mod cuts;
mod deferral;
mod deletion;
mod depth;
mod disasters;
mod failover;
mod features;
mod fork_http;
mod fork_tcp;
mod front_door;
mod http_api;
mod limits;
mod lookup;
mod lost_packets;
mod monitoring;
mod moves;
mod outages;
mod publishing;
mod recovery;
mod session;
mod startup;
mod unfinished_work;
mod upgrades;
mod upstream_http;
mod upstream_tcp;

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use nsq_cluster::Durability;
use nsq_e2e::{Broker, Client, Cluster, Layout, Message, NewTopic, Sandbox};
use serde_json::Value;

/// How long a test listens for something that must not come. A broker delivers within
/// milliseconds, so on a slow machine this can only miss a bug, never report a false one.
const QUIET: Duration = Duration::from_millis(300);

const LONE: NewTopic = NewTopic {
    name: "orders",
    channel: "billing",
    partitions: 1,
    replicas: 1,
    durability: Durability::Fsync,
    ordered: false,
};

const REPLICATED: NewTopic = NewTopic { replicas: 3, ..LONE };

fn broker_with(topic: NewTopic) -> Result<Broker> {
    let broker = Broker::lone(&[])?;
    broker.create_topic(topic)?;
    Ok(broker)
}

/// Three brokers.
fn cluster_with(topic: NewTopic) -> Result<Cluster> {
    let cluster = Cluster::start(3)?;
    cluster.create_topic(topic)?;
    Ok(cluster)
}

/// Three brokers, which reach each other and etcd through `cluster.network()`.
fn cluster_that_can_be_cut(topic: NewTopic) -> Result<Cluster> {
    let layout = Layout { can_be_cut: true, ..Layout::PLAIN };
    let cluster = Cluster::start_as(&Sandbox::for_test()?, layout)?;
    cluster.create_topic(topic)?;
    Ok(cluster)
}

fn texts(messages: &[Message]) -> Vec<String> {
    messages.iter().map(Message::text).collect()
}

/// One text field of each object in a JSON array.
fn field_of_each(list: &Value, key: &str) -> Vec<String> {
    let objects = list.as_array().unwrap_or_else(|| panic!("{list} is not an array"));
    objects.iter().map(|object| object[key].as_str().unwrap_or_default().into()).collect()
}

fn sorted<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort();
    items
}

/// Expects these messages, once each, and no others.
fn receive_exactly(consumer: &mut Client, bodies: &[String]) -> Result<Vec<Message>> {
    let messages = consumer.consume(bodies)?;
    assert_eq!(sorted(texts(&messages)), sorted(bodies.to_vec()));
    consumer.expect_silence(QUIET)?;
    Ok(messages)
}

/// Expects these messages sooner than a message timeout or a missed heartbeat could free them.
fn receive_at_once(consumer: &mut Client, bodies: &[String]) -> Result<()> {
    let started = Instant::now();
    consumer.consume(bodies)?;
    assert!(started.elapsed() < Duration::from_secs(5), "they took {:?}", started.elapsed());
    Ok(())
}

/// Returns once a crash may no longer undo earlier FINs and REQs. Nothing shows that from
/// outside: the promise is 100 ms, and the rest is room for a busy machine.
fn let_progress_commit() {
    thread::sleep(Duration::from_secs(1));
}
