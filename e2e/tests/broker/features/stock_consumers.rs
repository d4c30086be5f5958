//! Consumers that know nothing of partitions miss nothing when those change.

use anyhow::Result;
use nsq_cluster::Marks;
use nsq_e2e::{NewTopic, numbered};

use super::post;
use crate::{REPLICATED, cluster_with, receive_at_once, receive_exactly};

#[test]
fn a_channel_that_connects_late_gets_all_from_a_partition_added_meanwhile() -> Result<()> {
    let cluster = cluster_with(REPLICATED)?;
    let late = NewTopic { channel: "late", ..REPLICATED };
    cluster[0].create_topic(late)?;
    let mut early = cluster[0].consumer(REPLICATED, 10)?;

    post(&cluster[1], "/topic/create?topic=orders&partition_num=2", "")?;
    let bodies = numbered("m", 20);
    for (number, body) in bodies.iter().enumerate() {
        post(&cluster[1], &format!("/pub?topic=orders&partition={}", number % 2), body)?;
    }

    receive_exactly(&mut early, &bodies)?;
    receive_exactly(&mut cluster[2].consumer(late, 10)?, &bodies).map(drop)
}

#[test]
fn a_consumer_that_came_first_needs_no_new_lookup_when_the_leader_moves() -> Result<()> {
    let cluster = nsq_e2e::Cluster::start(3)?;
    let mut consumer = cluster[0].consumer(REPLICATED, 10)?;
    cluster.await_settled(REPLICATED)?;
    for round in 0..2 {
        let bodies = numbered(&format!("round{round}"), 10);
        let [leader, door, _] = cluster.leader_first(REPLICATED)?;
        cluster[door].connect()?.publish_each("orders", &bodies)?;
        receive_at_once(&mut consumer, &bodies)?;

        let old = cluster[leader].id();
        cluster.set_marks(leader, Marks { cordoned: true, ..Marks::default() })?;
        cluster
            .await_state("another leads", (REPLICATED, 0), |state| state.leader.broker != old)?;
    }
    let last = numbered("last", 10);
    cluster[1].connect()?.publish_each("orders", &last)?;
    receive_at_once(&mut consumer, &last)
}
