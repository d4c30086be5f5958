//! Moving partitions and removing brokers by hand.

use anyhow::{Result, ensure};
use nsq_e2e::{Broker, Cluster, NewTopic, eventually, expect_fields, numbered};
use serde_json::json;

use crate::{LONE, REPLICATED, cluster_with, field_of_each, receive_exactly, sorted};

fn await_stable(cluster: &Cluster) -> Result<()> {
    eventually("the cluster is stable", || {
        expect_fields(&cluster[0].lookup().read("/cluster/stats")?, json!({"stable": true}))
    })
}

fn leaders(cluster: &Cluster, topic: NewTopic) -> Result<Vec<usize>> {
    (0..topic.partitions as usize).map(|partition| cluster.leader(topic, partition)).collect()
}

#[test]
fn leaders_stay_where_they_are_put_until_they_are_unpinned() -> Result<()> {
    let topic = NewTopic { partitions: 3, ..REPLICATED };
    let cluster = cluster_with(topic)?;
    let await_leaders = |wanted: [usize; 3]| {
        await_stable(&cluster)?;
        eventually(&format!("{wanted:?} lead"), || {
            ensure!(sorted(leaders(&cluster, topic)?) == wanted);
            Ok(())
        })
    };
    for partition in 0..3 {
        // The balancer answers each move with one of its own among the partitions that are left.
        eventually("the move is taken", || {
            let from = cluster[cluster.leader(topic, partition)?].id();
            let nodes = format!("move_leader=true&move_from={from}&move_to=nsqd-1");
            let path = format!("/topic/partition/move?topic=orders&partition={partition}&{nodes}");
            cluster[0].lookup().order(&path)
        })?;
    }
    await_leaders([1, 1, 1])?;

    cluster[0].lookup().order("/topic/partition/unpin?topic=orders")?;
    await_leaders([0, 1, 2])
}

#[test]
fn a_replica_moves_with_its_messages_and_bad_moves_are_refused() -> Result<()> {
    let cluster = cluster_with(LONE)?;
    let [from, to, third] = cluster.leader_first(LONE)?.map(|index| cluster[index].id());
    let bodies = numbered("m", 50);
    cluster[0].connect()?.publish_each("orders", &bodies)?;
    let attempt = |rest: String| {
        cluster[0].lookup().post(&format!("/topic/partition/move?topic=orders&{rest}"), b"")
    };
    let refusals = [
        (format!("partition=0&move_from={third}&move_to={to}"), 400, "INVALID_REQUEST"),
        (format!("partition=0&move_from={from}&move_to=nobody"), 404, "NODE_NOT_FOUND"),
        (format!("partition=0&move_from={from}"), 400, "MISSING_ARG_NODE"),
        (format!("partition=1&move_from={from}&move_to={to}"), 404, "E_TOPIC_NOT_EXIST"),
        (format!("move_from={from}&move_to={to}"), 400, "MISSING_ARG_TOPIC_PARTITION"),
    ];
    for (rest, status, code) in refusals {
        attempt(rest)?.refused(status, code)?;
    }

    attempt(format!("partition=0&move_from={from}&move_to={to}"))?.success()?;
    await_stable(&cluster)?;
    let entry = &cluster[0].http().read("/coordinator/stats?topic=orders")?["topic_coord_stats"][0];
    expect_fields(entry, json!({"node": to, "partition": 0, "pinned": true, "catchup_stats": []}))?;
    assert_eq!(field_of_each(&entry["isr_stats"], "node_id"), [to.as_str()]);
    receive_exactly(&mut cluster[0].consumer(LONE, 100)?, &bodies).map(drop)
}

#[test]
fn a_broker_is_emptied_and_forgotten_unless_a_topic_needs_it() -> Result<()> {
    let topic = NewTopic { partitions: 3, ..REPLICATED };
    let mut cluster = cluster_with(topic)?;
    let (lookup, bodies) = (cluster[0].lookup(), numbered("m", 50));
    cluster[2].connect()?.publish_each("orders", &bodies)?;
    let remove = "/cluster/node/remove?remove_node=nsqd-2";
    lookup.post(remove, b"")?.refused(409, "TOO_FEW_NODES")?;

    cluster.add_broker()?;
    eventually("there is room", || lookup.order(remove))?;
    await_stable(&cluster)?;
    let node = &lookup.read("/cluster/stats")?["node_stat_list"][2];
    expect_fields(node, json!({"node_id": "nsqd-2", "draining": true, "node_load_factor": 0}))?;
    cluster[2].terminate()?;
    eventually("it is forgotten", || {
        lookup.order(remove)?;
        let nodes = field_of_each(&lookup.read("/cluster/stats")?["node_stat_list"], "node_id");
        ensure!(nodes == ["nsqd-0", "nsqd-1", "nsqd-3"], "{nodes:?}");
        Ok(())
    })?;
    receive_exactly(&mut cluster[3].consumer(topic, 100)?, &bodies).map(drop)
}

#[test]
fn the_last_broker_is_not_removed() -> Result<()> {
    let broker = Broker::lone(&[])?;
    let refusal = broker.lookup().post("/cluster/node/remove?remove_node=local", b"")?;
    refusal.refused(409, "TOO_FEW_NODES")?;
    broker.connect()?.publish("orders", "still placed")
}
