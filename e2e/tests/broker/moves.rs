//! Planned work fails no publish on a broker that stays up.

use anyhow::{Result, ensure};
use nsq_cluster::{Durability, Marks, progress};
use nsq_e2e::{Cluster, NewTopic, SteadyPublisher, batch, eventually, numbered};

use crate::{REPLICATED, cluster_with, receive_exactly, unfinished_work::UnfinishedWork};

/// Waits until each broker holds this many replicas, in etcd and on its disk, and leads this many.
fn await_placement(cluster: &Cluster, wanted: &[(usize, usize)]) -> Result<()> {
    eventually(&format!("the brokers' replicas and leaders are {wanted:?}"), || {
        let progress = progress(&cluster.view());
        for (broker, wanted) in cluster.brokers().iter().zip(wanted) {
            let counts = [&progress.replicas, &progress.leaders];
            let [replicas, leaders] = counts.map(|of| of.get(&broker.id()).copied().unwrap_or(0));
            ensure!(progress.moving == 0 && (replicas, leaders) == *wanted, "{progress:?}");
            let on_disk = broker.replica_directories()?;
            ensure!(on_disk.len() == replicas, "{} has {on_disk:?}", broker.id());
        }
        Ok(())
    })
}

in_both_durabilities!(a_rolling_restart_fails_no_publish);
fn a_rolling_restart_fails_no_publish(durability: Durability) -> Result<()> {
    let topic = NewTopic { durability, ..REPLICATED };
    let mut cluster = cluster_with(topic)?;
    let mut acknowledged = Vec::new();
    for round in 0..3 {
        let [leader, second, third] = cluster.leader_first(topic)?;
        let start =
            |door: usize| SteadyPublisher::start(&cluster[door], topic, &format!("{round}.{door}"));
        let mut publishers = [start(second)?, start(third)?];

        cluster[leader].terminate()?;
        publishers.iter_mut().try_for_each(SteadyPublisher::await_progress)?;
        let stopped = cluster[leader].id();
        cluster.await_state("it has left", (topic, 0), |state| state.member(&stopped).is_none())?;
        cluster[leader].start()?;
        cluster.await_state("it has rejoined", (topic, 0), |state| state.in_sync.len() == 3)?;
        for publisher in publishers {
            acknowledged.extend(publisher.finish()?);
        }
    }
    cluster[0].consumer(topic, 100)?.consume(&acknowledged).map(drop)
}

#[test]
fn sigterm_hands_over_even_the_latest_progress() -> Result<()> {
    let mut cluster = cluster_with(REPLICATED)?;
    let [leader, survivor, _] = cluster.leader_first(REPLICATED)?;
    let work = UnfinishedWork::leave_on(&cluster[leader], REPLICATED)?;
    cluster[leader].terminate()?;
    work.assert_resumed_on(&cluster[survivor])
}

#[test]
fn a_cordon_moves_leadership_only_and_clients_stay_connected() -> Result<()> {
    let topic = NewTopic { partitions: 6, ..REPLICATED };
    let cluster = cluster_with(topic)?;
    await_placement(&cluster, &[(6, 2); 3])?;
    let mut consumer = cluster[0].consumer(topic, 100)?;
    let publisher = SteadyPublisher::start(&cluster[0], topic, "steady")?;

    cluster.set_marks(0, Marks { cordoned: true, ..Marks::default() })?;
    await_placement(&cluster, &[(6, 0), (6, 3), (6, 3)])?;

    consumer.consume(&publisher.finish()?).map(drop)
}

in_both_durabilities!(replicas_move_to_an_added_broker_and_off_a_draining_one);
fn replicas_move_to_an_added_broker_and_off_a_draining_one(durability: Durability) -> Result<()> {
    let topic = NewTopic { durability, partitions: 12, ..REPLICATED };
    let mut cluster = cluster_with(topic)?;
    let mut acknowledged = Vec::new();
    for partition in 0..12 {
        let bodies = numbered(&format!("p{partition}"), 200);
        cluster[0].connect()?.call(&format!("MPUB orders {partition}"), batch(&bodies))?;
        acknowledged.extend(bodies);
    }
    let start = |door: usize| SteadyPublisher::start(&cluster[door], topic, &format!("to{door}"));
    let publishers = [start(0)?, start(1)?, start(2)?];

    let added = cluster.add_broker()?;
    await_placement(&cluster, &[(9, 3); 4])?;
    cluster.set_marks(0, Marks { draining: true, ..Marks::default() })?;
    await_placement(&cluster, &[(0, 0), (12, 4), (12, 4), (12, 4)])?;

    for publisher in publishers {
        acknowledged.extend(publisher.finish()?);
    }
    cluster[0].destroy()?;
    cluster[added].consumer(topic, 500)?.consume(&acknowledged).map(drop)
}

#[test]
fn a_partition_with_one_replica_moves_with_its_messages_and_progress() -> Result<()> {
    let topic = NewTopic { replicas: 1, ..REPLICATED };
    let mut cluster = Cluster::start(1)?;
    cluster.create_topic(topic)?;
    let work = UnfinishedWork::leave_on(&cluster[0], topic)?;

    let added = cluster.add_broker()?;
    cluster.set_marks(0, Marks { draining: true, ..Marks::default() })?;
    await_placement(&cluster, &[(0, 0), (1, 1)])?;
    cluster[0].destroy()?;
    work.assert_resumed_on(&cluster[added])
}

#[test]
fn new_partitions_start_with_the_topics_channels_and_reach_their_consumers() -> Result<()> {
    let cluster = cluster_with(REPLICATED)?;
    let audit = NewTopic { channel: "audit", ..REPLICATED };
    cluster.create_topic(audit)?;
    let mut early = cluster[0].consumer(REPLICATED, 10)?;

    cluster[1].create_topic(NewTopic { partitions: 3, ..REPLICATED })?;
    let bodies = numbered("p", 3);
    for (partition, body) in bodies.iter().enumerate() {
        cluster[1].connect()?.call(&format!("PUB orders {partition}"), body)?;
    }

    receive_exactly(&mut early, &bodies)?;
    receive_exactly(&mut cluster[2].consumer(audit, 10)?, &bodies).map(drop)
}
