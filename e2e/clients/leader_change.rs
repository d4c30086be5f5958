//! Clients that were written for a broker with no replicas, while a partition's leader changes.

use std::{
    collections::BTreeSet,
    sync::mpsc::{self, TryRecvError},
    thread,
};

use anyhow::{Context, Result};
use nsq_e2e::{Broker, Cluster, NewTopic};

use crate::{
    Discovery, TOPIC, await_consumer, await_finished,
    driver::{Driver, Library},
};

const REPLICATED: NewTopic = NewTopic { replicas: 3, ..TOPIC };

with_each_library! {
    killed_by_address: nothing_fails_or_is_lost(Discovery::Address, Broker::kill);
    killed_by_lookup: nothing_fails_or_is_lost(Discovery::Lookup, Broker::kill);
    stopped_by_address: nothing_fails_or_is_lost(Discovery::Address, Broker::terminate);
}

/// The producer and the consumer are each given one follower. By lookup, the consumer ends up on
/// the leader, and has to find the next one.
fn nothing_fails_or_is_lost(
    library: Library,
    discovery: Discovery,
    end: fn(&mut Broker) -> Result<()>,
) -> Result<()> {
    let mut cluster = Cluster::start(3)?;
    cluster.create_topic(REPLICATED)?;
    let [leader, second, third] = cluster.leader_first(REPLICATED)?;
    let mut consumer = library.consumer(&discovery.through(&cluster[second], REPLICATED))?;
    let mut producer =
        library.producer(&Discovery::Address.through(&cluster[third], REPLICATED))?;
    await_consumer(cluster.brokers(), REPLICATED)?;
    producer.publish(b"first")?;
    assert_eq!(consumer.delivery()?.body, b"first");

    let (running, ended) = mpsc::channel::<()>();
    let publishing = thread::spawn(move || {
        let mut acknowledged = BTreeSet::new();
        loop {
            // The last publish starts after the change.
            let is_last = ended.try_recv() != Err(TryRecvError::Empty);
            let body = format!("message {}", acknowledged.len()).into_bytes();
            producer.publish(&body)?;
            acknowledged.insert(body);
            if is_last {
                return anyhow::Ok(acknowledged);
            }
        }
    });
    let early = (0..20).map(|_| Ok(consumer.delivery()?.body)).collect::<Result<BTreeSet<_>>>()?;
    end(&mut cluster[leader])?;
    let old = cluster[leader].id();
    cluster.await_state("another leads", (REPLICATED, 0), |state| state.leader.broker != old)?;
    drop(running);

    let acknowledged = publishing.join().expect("publishing does not panic")?;
    receive_all(&mut consumer, &acknowledged - &early, discovery)?;
    await_finished([&cluster[second], &cluster[third]], REPLICATED)
}

fn receive_all(
    consumer: &mut Driver,
    mut missing: BTreeSet<Vec<u8>>,
    discovery: Discovery,
) -> Result<()> {
    while !missing.is_empty() {
        let delivery = match discovery {
            Discovery::Address => consumer.delivery(),
            Discovery::Lookup => consumer.delivery_despite_errors(),
        };
        missing.remove(&delivery.with_context(|| format!("{} never came", missing.len()))?.body);
    }
    Ok(())
}
