//! Brokers that live on, with their clients, while the others cannot reach them.

use std::time::Duration;

use anyhow::{Result, ensure};
use nsq_cluster::Marks;
use nsq_e2e::{Cluster, Event, NewTopic, SteadyPublisher, eventually, numbered, with_body};

use crate::{QUIET, REPLICATED, cluster_that_can_be_cut, receive_exactly};

/// It is read only at the end, so it shows what was stored.
const AUDIT: NewTopic = NewTopic { channel: "audit", ..REPLICATED };

#[derive(Clone, Copy, PartialEq)]
enum Cut {
    Everything,
    Peers,
    Outgoing,
    Incoming,
}

fn cut_off(cluster: &Cluster, broker: usize, cut: Cut) {
    let (name, network) = (cluster[broker].id().to_string(), cluster.network());
    let peers = cluster.broker_names();
    match cut {
        Cut::Everything => network.sever(&name, &[peers, cluster.etcd.names()].concat()),
        Cut::Peers => network.sever(&name, &peers),
        Cut::Outgoing => peers.iter().for_each(|peer| network.cut(&name, peer)),
        Cut::Incoming => peers.iter().for_each(|peer| network.cut(peer, &name)),
    }
}

#[test]
fn a_leader_cut_off_from_everything_loses_nothing() -> Result<()> {
    cut_off_the_leader(Cut::Everything)
}

/// It can still change the in-sync set, and races the others to do so.
#[test]
fn a_leader_that_reaches_only_etcd_loses_nothing() -> Result<()> {
    cut_off_the_leader(Cut::Peers)
}

#[test]
fn a_leader_that_is_not_heard_loses_nothing() -> Result<()> {
    cut_off_the_leader(Cut::Outgoing)
}

#[test]
fn a_leader_that_does_not_hear_loses_nothing() -> Result<()> {
    cut_off_the_leader(Cut::Incoming)
}

fn cut_off_the_leader(cut: Cut) -> Result<()> {
    let mut cluster = cluster_that_can_be_cut(REPLICATED)?;
    cluster.create_topic(AUDIT)?;
    let [leader, door, _] = cluster.leader_first(REPLICATED)?;
    let (mut producer, mut consumer) =
        (cluster[leader].connect()?, cluster[leader].consumer(REPLICATED, 2500)?);
    let attached = SteadyPublisher::start(&cluster[leader], REPLICATED, "attached")?;
    let mut outside = SteadyPublisher::start(&cluster[door], REPLICATED, "outside")?;

    cut_off(&cluster, leader, cut);
    producer.send(with_body("PUB orders", "in the dark"))?;
    cluster.await_eviction(leader)?;
    outside.await_progress()?;
    let answer = producer.next(QUIET)?;
    ensure!(matches!(answer, Event::Silence | Event::Error(_)), "it answered {answer:?}");
    while let Event::Message(message) = consumer.next(QUIET)? {
        assert_ne!(message.text(), "in the dark", "it delivered what is not committed");
    }

    cluster.network().heal();
    cluster.await_state("it is back", (REPLICATED, 0), |state| state.in_sync.len() == 3)?;
    let acknowledged = [outside.finish()?, attached.abandon()].concat();
    // What it acknowledged must be on the others too.
    cluster[leader].destroy()?;
    cluster[door].consumer(AUDIT, 500)?.consume(&acknowledged).map(drop)
}

/// Its lease, its streams and its connection to etcd have all ended when it wakes.
#[test]
fn a_leader_that_is_paused_for_a_minute_loses_nothing() -> Result<()> {
    let mut cluster = cluster_that_can_be_cut(REPLICATED)?;
    let [leader, door, _] = cluster.leader_first(REPLICATED)?;
    let attached = SteadyPublisher::start(&cluster[leader], REPLICATED, "attached")?;

    cluster[leader].freeze()?;
    cluster.await_eviction(leader)?;
    let meanwhile = numbered("meanwhile", 100);
    let mut producer = cluster[door].connect()?;
    producer.publish_each("orders", &meanwhile)?;
    producer.expect_silence(Duration::from_secs(60))?;
    cluster[leader].thaw()?;

    cluster.await_state("it is back", (REPLICATED, 0), |state| state.in_sync.len() == 3)?;
    cluster[leader].connect()?.publish("orders", "awake")?;
    let acknowledged = [attached.abandon(), meanwhile, vec!["awake".into()]].concat();
    cluster[leader].destroy()?;
    cluster[door].consumer(REPLICATED, 500)?.consume(&acknowledged).map(drop)
}

#[test]
fn a_follower_that_alone_misses_the_leader_does_not_depose_it() -> Result<()> {
    let cluster = cluster_that_can_be_cut(REPLICATED)?;
    let [leader, follower, door] = cluster.leader_first(REPLICATED)?;
    let before = cluster.state(REPLICATED, 0)?;
    let mut publisher = SteadyPublisher::start(&cluster[door], REPLICATED, "steady")?;

    cluster.network().sever(cluster[leader].id().as_str(), &[cluster[follower].id().to_string()]);
    cluster.await_eviction(follower)?;
    publisher.await_progress()?;
    cluster.network().heal();
    cluster.await_settled(REPLICATED)?;

    assert_eq!(cluster.state(REPLICATED, 0)?.epoch, before.epoch);
    cluster[follower].consumer(REPLICATED, 500)?.consume(&publisher.finish()?).map(drop)
}

#[test]
fn a_broker_that_alone_has_lost_etcd_follows_changes_of_leader() -> Result<()> {
    let mut cluster = cluster_that_can_be_cut(REPLICATED)?;
    let [leader, successor, blind] = cluster.leader_first(REPLICATED)?;
    let mut consumer = cluster[blind].consumer(REPLICATED, 500)?;
    let mut publisher = SteadyPublisher::start(&cluster[blind], REPLICATED, "steady")?;

    let id = cluster[blind].id();
    cluster.network().sever(id.as_str(), &cluster.etcd.names());
    eventually("its lease has ended", || {
        ensure!(!cluster.view().is_live(&id));
        Ok(())
    })?;
    cluster.set_marks(leader, Marks { cordoned: true, ..Marks::default() })?;
    let next = cluster[successor].id();
    cluster.await_state("another leads", (REPLICATED, 0), |state| state.leader.broker == next)?;
    publisher.await_progress()?;

    // Writes now need it as a follower too.
    cluster[leader].kill()?;
    consumer.consume(&publisher.finish()?)?;

    cluster.network().heal();
    cluster.await_live(blind)?;
    cluster[blind].connect()?.publish("orders", "back")
}

#[test]
fn a_leader_that_is_cut_off_while_its_topic_is_made_again_brings_nothing_back() -> Result<()> {
    let mut cluster = cluster_that_can_be_cut(REPLICATED)?;
    let [stale, second, third] = cluster.leader_first(REPLICATED)?;
    cluster[stale].connect()?.publish_each("orders", &numbered("old", 100))?;
    let old_id = cluster.topic(REPLICATED)?.topic.id;

    cut_off(&cluster, stale, Cut::Everything);
    cluster[second].http().order("/topic/delete?topic=orders")?;
    // The new topic may be given to it until its lease ends, and then waits to be taken over.
    eventually("the topic is made again", || cluster[second].create_topic(REPLICATED))?;
    let bodies = numbered("new", 10);
    cluster[second].connect()?.publish_each("orders", &bodies)?;
    cluster.network().heal();

    cluster.await_state("it has joined", (REPLICATED, 0), |state| state.in_sync.len() == 3)?;
    assert_ne!(cluster.topic(REPLICATED)?.topic.id, old_id);
    cluster[third].kill()?;
    receive_exactly(&mut cluster[stale].consumer(REPLICATED, 100)?, &bodies).map(drop)
}
