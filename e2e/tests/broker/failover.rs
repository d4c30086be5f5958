//! Brokers that die, lose their disks or freeze.

use std::time::Duration;

use anyhow::Result;
use nsq_cluster::Durability;
use nsq_e2e::{Cluster, NewTopic, Sandbox, SteadyPublisher, batch, numbered, with_body};

use crate::{
    QUIET, REPLICATED, cluster_with, let_progress_commit, unfinished_work::UnfinishedWork,
};

fn await_three_copies(cluster: &Cluster, topic: NewTopic) -> Result<()> {
    cluster.await_state("three copies are in sync", (topic, 0), |state| state.in_sync.len() == 3)
}

in_both_durabilities!(destroying_each_disk_in_turn_loses_nothing);
fn destroying_each_disk_in_turn_loses_nothing(durability: Durability) -> Result<()> {
    let topic = NewTopic { durability, ..REPLICATED };
    let mut cluster = cluster_with(topic)?;
    let mut acknowledged = numbered("backlog", 1000);
    cluster[0].connect()?.publish_each("orders", &acknowledged)?;

    // The leader goes first. In the end only rebuilt copies are left to deliver from.
    for victim in cluster.leader_first::<3>(topic)? {
        let publisher = SteadyPublisher::start(&cluster[victim], topic, &format!("to{victim}"))?;
        cluster[victim].destroy()?;
        acknowledged.extend(publisher.abandon());
        cluster.await_eviction(victim)?;
        cluster[victim].start()?;
        await_three_copies(&cluster, topic)?;
    }
    cluster[0].consumer(topic, 100)?.consume(&acknowledged).map(drop)
}

#[test]
fn a_leader_that_returns_empty_before_anyone_notices_erases_nothing() -> Result<()> {
    let mut cluster = cluster_with(REPLICATED)?;
    let [leader, second, third] = cluster.leader_first(REPLICATED)?;
    let bodies = numbered("m", 200);
    cluster[leader].connect()?.publish_each("orders", &bodies)?;
    let lost = cluster.state(REPLICATED, 0)?.leader;

    cluster[second].freeze()?;
    cluster[third].freeze()?;
    cluster[leader].destroy()?;
    cluster[leader].start()?;
    cluster[second].thaw()?;
    cluster[third].thaw()?;

    cluster.await_state("the lost copy is replaced", (REPLICATED, 0), |state| {
        state.in_sync.len() == 3 && !state.in_sync.contains(&lost)
    })?;
    cluster[leader].consumer(REPLICATED, 100)?.consume(&bodies).map(drop)
}

#[test]
fn a_broker_that_never_returns_is_replaced_by_a_spare() -> Result<()> {
    let mut cluster = Cluster::start_in(&Sandbox::for_test()?, 4, &["--replace-after=1s"])?;
    cluster.create_topic(REPLICATED)?;
    let leader = cluster.leader(REPLICATED, 0)?;
    let bodies = numbered("m", 1000);
    cluster[leader].connect()?.publish_each("orders", &bodies)?;
    let before = cluster.state(REPLICATED, 0)?;
    let spare = (0..4).find(|broker| before.member(&cluster[*broker].id()).is_none());
    let spare = spare.expect("three replicas leave one of four brokers free");

    cluster[leader].destroy()?;
    cluster.await_eviction(leader)?;
    await_three_copies(&cluster, REPLICATED)?;

    assert!(cluster.state(REPLICATED, 0)?.member(&cluster[spare].id()).is_some());
    assert_eq!(cluster[spare].replica_directories()?.len(), 1);
    cluster[spare].consumer(REPLICATED, 100)?.consume(&bodies).map(drop)
}

in_both_durabilities!(progress_and_attempts_survive_failover);
fn progress_and_attempts_survive_failover(durability: Durability) -> Result<()> {
    let topic = NewTopic { durability, ..REPLICATED };
    let mut cluster = cluster_with(topic)?;
    let [leader, survivor, _] = cluster.leader_first(topic)?;
    let work = UnfinishedWork::leave_on(&cluster[leader], topic)?;
    let_progress_commit();
    cluster[leader].destroy()?;
    work.assert_resumed_on(&cluster[survivor])
}

in_both_durabilities!(a_frozen_leader_is_replaced_and_loses_nothing_when_it_wakes);
fn a_frozen_leader_is_replaced_and_loses_nothing_when_it_wakes(
    durability: Durability,
) -> Result<()> {
    let topic = NewTopic { durability, ..REPLICATED };
    let mut cluster = cluster_with(topic)?;
    let [leader, door, _] = cluster.leader_first(topic)?;
    let mut attached = cluster[leader].connect()?;
    attached.publish("orders", "before")?;
    let mut publisher = SteadyPublisher::start(&cluster[door], topic, "steady")?;

    cluster[leader].freeze()?;
    // It reads these on waking, while it may still believe that it leads.
    let stale = numbered("stale", 20);
    stale.iter().try_for_each(|body| attached.send(with_body("PUB orders", body)))?;
    cluster.await_eviction(leader)?;
    publisher.await_progress()?;
    cluster[leader].thaw()?;

    stale.iter().try_for_each(|_| attached.expect_ok())?;
    await_three_copies(&cluster, topic)?;
    let acknowledged = [publisher.finish()?, stale, vec!["before".into()]].concat();
    // What it acknowledged must be on the others too.
    cluster[leader].destroy()?;
    cluster[door].consumer(topic, 100)?.consume(&acknowledged).map(drop)
}

#[test]
fn a_frozen_follower_is_evicted_and_rejoins() -> Result<()> {
    let mut cluster = cluster_with(REPLICATED)?;
    let [leader, follower, _] = cluster.leader_first(REPLICATED)?;
    let mut publisher = SteadyPublisher::start(&cluster[leader], REPLICATED, "steady")?;

    cluster[follower].freeze()?;
    cluster.await_eviction(follower)?;
    publisher.await_progress()?;
    cluster[follower].thaw()?;
    await_three_copies(&cluster, REPLICATED)?;

    cluster[follower].consumer(REPLICATED, 100)?.consume(&publisher.finish()?).map(drop)
}

#[test]
fn with_too_few_copies_nothing_is_acknowledged_or_delivered_until_one_returns() -> Result<()> {
    let mut cluster = cluster_with(REPLICATED)?;
    let [leader, second, third] = cluster.leader_first(REPLICATED)?;
    let mut consumer = cluster[leader].consumer(REPLICATED, 10)?;
    cluster[second].kill()?;
    cluster.await_eviction(second)?;
    cluster[third].kill()?;

    let commands = [
        (with_body("PUB orders", "x"), "E_PUB_FAILED"),
        (with_body("MPUB orders", batch(&["x"])), "E_MPUB_FAILED"),
        (with_body("DPUB orders 1", "x"), "E_DPUB_FAILED"),
        (b"SUB orders new-channel\n".into(), "E_SUB_FAILED"),
    ];
    let mut clients = Vec::new();
    for (command, code) in commands {
        let mut client = cluster[leader].connect()?;
        client.send(command)?;
        clients.push((client, code));
    }
    cluster[leader].http().post("/pub?topic=orders", b"x")?.with_status(503)?;
    clients.iter_mut().try_for_each(|(client, code)| client.expect_fatal(code))?;
    consumer.expect_silence(QUIET)?;
    assert_eq!(cluster.state(REPLICATED, 0)?.in_sync.len(), 2);

    // Not the one that the state still names: a new copy must do as well.
    cluster[second].start()?;
    cluster[leader].connect()?.publish("orders", "resumed")?;
    consumer.consume(&["resumed".into()]).map(drop)
}

in_both_durabilities!(an_ordered_topic_stays_in_order_through_failover);
fn an_ordered_topic_stays_in_order_through_failover(durability: Durability) -> Result<()> {
    const COUNT: usize = 60;
    let topic = NewTopic { durability, partitions: 2, ordered: true, ..REPLICATED };
    let mut cluster = cluster_with(topic)?;
    let [leader, door, _] = cluster.leader_first(topic)?;
    let mut producer = cluster[door].connect()?;
    let bodies: Vec<_> = (1..=COUNT).map(|number| number.to_string()).collect();
    producer.call("MPUB orders 0", batch(&bodies))?;
    producer.call("MPUB orders 1", batch(&bodies))?;
    producer.send(with_body("PUB orders", "no partition named"))?;
    producer.expect_fatal("E_BAD_PARTITION")?;

    let mut consumer = cluster[door].consumer(topic, 100)?;
    let firsts = consumer.take(2)?;
    consumer.expect_silence(QUIET)?;
    firsts.iter().try_for_each(|message| consumer.requeue(message, Duration::ZERO))?;

    let (mut last, mut repeats) = ([0; 2], 0);
    while last != [COUNT; 2] {
        let message = consumer.message()?;
        let (partition, number) = (message.partition()?, message.text().parse::<usize>()?);
        let is_repeat = number == last[partition];
        assert!(is_repeat || number == last[partition] + 1, "{number} after {last:?}: {message:?}");
        if (partition, number, is_repeat) == (0, COUNT / 2, false) {
            cluster[leader].destroy()?;
        }
        consumer.finish(&message)?;
        last[partition] = number;
        repeats += usize::from(is_repeat);
    }
    assert!(repeats <= 2, "{repeats} repeats, with at most two messages in flight");
    Ok(())
}
