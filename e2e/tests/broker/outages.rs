//! The loss of etcd, and of everything at once.

use std::time::Duration;

use anyhow::Result;
use nsq_cluster::Durability;
use nsq_e2e::{NewTopic, SteadyPublisher, with_body};

use crate::{REPLICATED, cluster_with, field_of_each};

/// Longer than a broker's lease.
const ETCD_OUTAGE: Duration = Duration::from_secs(7);

#[test]
fn healthy_brokers_carry_on_without_etcd_and_use_it_again_when_it_returns() -> Result<()> {
    let topic = NewTopic { partitions: 3, ..REPLICATED };
    let mut cluster = cluster_with(topic)?;
    let start = |door: usize| SteadyPublisher::start(&cluster[door], topic, &format!("to{door}"));
    let publishers = [start(0)?, start(1)?, start(2)?];
    let mut idle = cluster[0].connect()?;

    cluster.etcd.kill()?;
    let mut needs_etcd = cluster[0].connect()?;
    needs_etcd.send(with_body("PUB new-topic", "x"))?;
    idle.expect_silence(ETCD_OUTAGE)?;
    needs_etcd.expect_fatal("E_PUB_FAILED")?;

    let mut tail = cluster[1].consumer(NewTopic { channel: "tail#ephemeral", ..topic }, 1)?;
    tail.message()?;
    let found = cluster[2].lookup().get("/lookup?topic=orders")?.success()?.json()?;
    assert_eq!(field_of_each(&found["producers"], "broadcast_address").len(), 3);
    let acknowledged =
        publishers.into_iter().map(SteadyPublisher::finish).collect::<Result<Vec<_>>>()?;
    cluster[2].consumer(topic, 500)?.consume(&acknowledged.concat())?;

    cluster.etcd.start()?;
    idle.publish("new-topic", "x")
}

#[test]
fn a_leader_lost_while_etcd_is_down_is_replaced_when_etcd_returns() -> Result<()> {
    let mut cluster = cluster_with(REPLICATED)?;
    let [leader, door, _] = cluster.leader_first(REPLICATED)?;
    let mut producer = cluster[door].connect()?;
    producer.publish("orders", "before")?;

    cluster.etcd.kill()?;
    cluster[leader].destroy()?;
    producer.send(with_body("PUB orders", "held"))?;
    producer.expect_silence(Duration::from_secs(2))?;
    cluster.etcd.start()?;

    producer.expect_ok()?;
    cluster[door].consumer(REPLICATED, 10)?.consume(&["before".into(), "held".into()]).map(drop)
}

in_both_durabilities!(killing_the_whole_cluster_loses_nothing);
fn killing_the_whole_cluster_loses_nothing(durability: Durability) -> Result<()> {
    let topic = NewTopic { durability, partitions: 3, ..REPLICATED };
    let mut cluster = cluster_with(topic)?;
    let start = |door: usize| SteadyPublisher::start(&cluster[door], topic, &format!("to{door}"));
    let publishers = [start(0)?, start(1)?, start(2)?];

    // Frozen first, so that none reacts to another's death.
    (0..3).try_for_each(|broker| cluster[broker].freeze())?;
    (0..3).try_for_each(|broker| cluster[broker].kill())?;
    cluster.etcd.kill()?;
    let mut acknowledged: Vec<_> =
        publishers.into_iter().flat_map(SteadyPublisher::abandon).collect();

    // All start at once, the brokers ahead of etcd.
    (0..3).try_for_each(|broker| cluster[broker].process().spawn())?;
    cluster.etcd.start()?;
    (0..3).try_for_each(|broker| cluster[broker].await_ready())?;
    for broker in cluster.brokers() {
        acknowledged.extend(SteadyPublisher::start(broker, topic, broker.id().as_str())?.finish()?);
    }
    cluster[0].consumer(topic, 100)?.consume(&acknowledged).map(drop)
}
