//! The lookups of the fork's clients.

use anyhow::Result;
use nsq_e2e::{Broker, Http, NewTopic, expect_fields};
use serde_json::json;

use crate::{LONE, REPLICATED, broker_with, cluster_with, field_of_each};

#[test]
fn a_reader_finds_nothing_of_an_unknown_topic_and_a_writer_creates_it() -> Result<()> {
    let broker = Broker::lone(&[])?;
    let find =
        |access| broker.lookup().read(&format!("/lookup?topic=t&metainfo=true&access={access}"));
    let nothing = find("r")?;
    expect_fields(&nothing, json!({"channels": [], "producers": [], "partitions": {}}))?;
    expect_fields(&nothing["meta"], json!({"partition_num": 0, "extend_support": false}))?;

    let made = find("w")?;
    expect_fields(
        &made["meta"],
        json!({"partition_num": 1, "replica": 1, "extend_support": true}),
    )?;
    nsq_e2e::eventually("its leader is listed", || {
        let found = find("w")?;
        expect_fields(&found, json!({"producers": [found["partitions"]["0"]]}))
    })?;
    broker.lookup().get("/lookup?topic=t&access=rw")?.refused(400, "INVALID_ACCESS_MODE")
}

#[test]
fn a_writer_creates_nothing_when_that_is_switched_off() -> Result<()> {
    let broker = Broker::lone(&["--auto-create-topics=false"])?;
    broker.lookup().get("/lookup?topic=t&access=w")?.refused(404, "TOPIC_NOT_FOUND")
}

#[test]
fn a_lookup_can_name_a_partition_and_nodes_list_theirs() -> Result<()> {
    let broker = broker_with(NewTopic { partitions: 3, ..LONE })?;
    let found = broker.lookup().read("/lookup?topic=orders&partition=1")?;
    expect_fields(&found, json!({"partitions": {"1": found["producers"][0]}, "meta": null}))?;
    let node = &broker.lookup().read("/nodes")?["producers"][0];
    expect_fields(
        node,
        json!({"distributed_id": "local", "partitions": {"orders": ["0", "1", "2"]}}),
    )?;
    let info = &broker.lookup().read("/topics?metaInfo=true")?["meta_info"][0];
    expect_fields(info, json!({"topic_name": "orders", "registered_channels": ["billing"]}))
}

#[test]
fn every_node_in_listlookup_takes_admin_calls() -> Result<()> {
    let cluster = cluster_with(REPLICATED)?;
    let list = cluster[1].lookup().read("/listlookup")?;
    let nodes = &list["lookupdnodes"];
    assert_eq!(field_of_each(nodes, "ID"), ["nsqd-0", "nsqd-1", "nsqd-2"]);
    assert!(nodes.as_array().is_some_and(|nodes| nodes.contains(&list["lookupdleader"])), "{list}");

    let ports = field_of_each(nodes, "HttpPort");
    for (index, (host, port)) in field_of_each(nodes, "NodeIP").iter().zip(ports).enumerate() {
        let node = Http::new(format!("{host}:{port}").parse()?);
        node.order(&format!("/topic/create?topic=t{index}&partition_num=1&replicator=2"))?;
    }
    Ok(())
}

#[test]
fn writes_can_be_disabled_for_ordered_topics_or_for_all() -> Result<()> {
    let broker = broker_with(LONE)?;
    broker.create_topic(NewTopic { name: "ledger", ordered: true, ..LONE })?;
    for (kind, open) in
        [("ordered", [true, false]), ("all", [false, false]), ("none", [true, true])]
    {
        broker.http().order(&format!("/disable/write?type={kind}"))?;
        broker.lookup().order(&format!("/disable/write?type={kind}"))?;
        for (topic, open) in ["orders", "ledger"].into_iter().zip(open) {
            let response = broker.http().post(&format!("/pub?topic={topic}"), b"x")?;
            match open {
                true => drop(response.success()?),
                false => response.refused(400, "E_FAILED_ON_NOT_WRITABLE")?,
            }
            let listed = |access| {
                let found =
                    broker.lookup().read(&format!("/lookup?topic={topic}&access={access}"))?;
                anyhow::Ok(found["producers"] != json!([]))
            };
            assert_eq!((listed("w")?, listed("r")?), (open, true), "{topic} under {kind}");
        }
    }
    Ok(())
}
