//! The sequences of calls that nsqadmin makes.

use anyhow::{Result, ensure};
use nsq_e2e::{Broker, NewTopic, eventually, numbered};
use serde_json::json;

use crate::{LONE, REPLICATED, broker_with, cluster_with, field_of_each, receive_exactly};

fn tombstone(at: &Broker, node: &Broker) -> Result<()> {
    let node = node.http().address();
    at.lookup().order(&format!("/topic/tombstone?topic=orders&node={node}")).map(drop)
}

fn producers(broker: &Broker) -> Result<Vec<String>> {
    let found = broker.lookup().read("/lookup?topic=orders")?;
    Ok(field_of_each(&found["producers"], "broadcast_address"))
}

#[test]
fn every_broker_accepts_the_same_creation_and_deletion_in_turn() -> Result<()> {
    let cluster = cluster_with(REPLICATED)?;
    let calls = [
        "/channel/create?topic=fresh&channel=c",
        "/channel/delete?topic=fresh&channel=c",
        "/topic/delete?topic=fresh",
    ];
    for path in calls {
        cluster[0].lookup().order(path)?;
        cluster.brokers().iter().rev().try_for_each(|it| it.http().order(path).map(drop))?;
    }
    assert_eq!(cluster[2].lookup().read("/topics")?["topics"], json!(["orders"]));
    let never_there = cluster[0].http().post("/channel/delete?topic=orders&channel=c", b"")?;
    never_there.refused(404, "CHANNEL_NOT_FOUND")
}

#[test]
fn deleting_on_a_tombstoned_broker_moves_its_leaderships_and_keeps_the_messages() -> Result<()> {
    let topic = NewTopic { partitions: 3, ..REPLICATED };
    let cluster = cluster_with(topic)?;
    let [leaving, other, _] = cluster.leader_first(topic)?;
    let bodies = numbered("m", 20);
    cluster[leaving].connect()?.publish_each("orders", &bodies)?;

    tombstone(&cluster[other], &cluster[leaving])?;
    cluster[leaving].http().order("/topic/delete?topic=orders")?;
    let await_leading = |wanted: bool| {
        eventually("the leaders have settled", || {
            let stable = cluster[other].lookup().read("/cluster/stats")?["stable"] == true;
            let leads = |partition| cluster.leader(topic, partition).is_ok_and(|it| it == leaving);
            ensure!(stable && (0..3).any(leads) == wanted);
            Ok(())
        })
    };
    await_leading(false)?;
    receive_exactly(&mut cluster[other].consumer(topic, 100)?, &bodies)?;

    let node = cluster[leaving].id();
    cluster[other]
        .lookup()
        .order(&format!("/topic/tombstone?topic=orders&node={node}&restore=true"))?;
    await_leading(true)
}

#[test]
fn a_tombstone_hides_for_its_lifetime_and_guards_until_the_whole_topic_is_deleted() -> Result<()> {
    let broker = Broker::lone(&["--tombstone-lifetime=1s"])?;
    broker.http().post("/pub?topic=orders", b"kept")?.success()?;
    tombstone(&broker, &broker)?;
    eventually("the broker is listed again", || {
        ensure!(!producers(&broker)?.is_empty());
        Ok(())
    })?;
    let answer = broker.http().order("/topic/delete?topic=orders")?;
    assert!(answer.body.starts_with("not deleted"), "{answer:?}");
    receive_exactly(&mut broker.consumer(LONE, 10)?, &["kept".into()])?;

    broker.lookup().order("/topic/delete?topic=orders")?;
    broker.http().order("/topic/delete?topic=orders")?;
    broker.lookup().get("/lookup?topic=orders")?.refused(404, "TOPIC_NOT_FOUND")
}

#[test]
fn a_tombstone_shows_in_nodes_and_can_be_lifted() -> Result<()> {
    let broker = broker_with(LONE)?;
    let marks =
        || anyhow::Ok(broker.lookup().read("/nodes")?["producers"][0]["tombstones"].clone());
    tombstone(&broker, &broker)?;
    assert_eq!((marks()?, producers(&broker)?.len()), (json!([true]), 0));
    let found = |access| broker.lookup().read(&format!("/lookup?topic=orders&access={access}"));
    assert_eq!(found("w")?["partitions"], json!({}));
    assert!(found("r")?["partitions"]["0"].is_object());

    broker.lookup().order("/topic/tombstone?topic=orders&node=local&restore=true")?;
    assert_eq!((marks()?, producers(&broker)?.len()), (json!([false]), 1));
    broker.lookup().post("/topic/tombstone?topic=orders", b"")?.refused(400, "MISSING_ARG_NODE")
}

#[test]
fn a_tombstone_under_another_name_for_the_broker_guards_too() -> Result<()> {
    let broker = broker_with(LONE)?;
    broker.connect()?.publish("orders", "kept")?;
    broker.lookup().order("/topic/tombstone?topic=orders&node=load-balancer:4151")?;
    broker.http().order("/topic/delete?topic=orders")?;
    receive_exactly(&mut broker.consumer(LONE, 10)?, &["kept".into()]).map(drop)
}
