//! The lookup port, which stands in for nsqlookupd.

use anyhow::{Context, Result, ensure};
use nsq_cluster::Durability;
use nsq_e2e::{Broker, Client, Cluster, NewTopic, eventually};
use serde_json::json;

use crate::{LONE, REPLICATED, broker_with, cluster_with, field_of_each, sorted};

#[test]
fn a_consumer_finds_the_broker_through_lookup() -> Result<()> {
    let broker = broker_with(LONE)?;
    broker.connect()?.publish("orders", "found")?;

    let found = broker.lookup().v1().get("/lookup?topic=orders")?.success()?.json()?;
    let producer = &found["producers"][0];
    assert_eq!(found["channels"], json!(["billing"]));
    assert_eq!(found["partitions"], json!({"0": producer}));
    assert_eq!(producer["http_port"], broker.http().address().port());
    for key in ["remote_address", "hostname", "version"] {
        assert!(producer[key].is_string(), "no {key} in {producer}");
    }

    let host = producer["broadcast_address"].as_str().context("no broadcast_address")?;
    let address = format!("{host}:{}", producer["tcp_port"]).parse()?;
    assert_eq!(address, broker.tcp_address());
    let mut consumer = Client::connect(address)?;
    consumer.subscribe("orders", "billing", 1)?;
    assert_eq!(consumer.message()?.text(), "found");
    Ok(())
}

#[test]
fn topics_channels_and_nodes_are_listed_and_a_lookup_creates_nothing() -> Result<()> {
    let broker = Broker::lone(&[])?;
    let lookup = broker.lookup().v1();
    lookup.get("/lookup")?.refused(400, "MISSING_ARG_TOPIC")?;
    lookup.get("/lookup?topic=orders")?.refused(404, "TOPIC_NOT_FOUND")?;
    assert_eq!(lookup.get("/topics")?.json()?, json!({"topics": []}));
    assert_eq!(lookup.get("/channels?topic=orders")?.json()?, json!({"channels": []}));

    for path in ["/topic/create?topic=orders", "/channel/create?topic=orders&channel=billing"] {
        lookup.post(path, b"")?.success()?;
        lookup.post(path, b"")?.success()?;
    }
    assert_eq!(lookup.get("/topics")?.json()?, json!({"topics": ["orders"]}));
    assert_eq!(lookup.get("/channels?topic=orders")?.json()?, json!({"channels": ["billing"]}));
    let node = &lookup.get("/nodes")?.json()?["producers"][0];
    assert_eq!((&node["topics"], &node["tombstones"]), (&json!(["orders"]), &json!([false])));
    Ok(())
}

#[test]
fn topic_settings_out_of_range_are_refused() -> Result<()> {
    let broker = Broker::lone(&[])?;
    let cases = [
        ("partition_num=0", "INVALID_ARG_TOPIC_PARTITION_NUM"),
        ("partition_num=100000", "INVALID_ARG_TOPIC_PARTITION_NUM"),
        ("partition_num=few", "INVALID_ARG_TOPIC_PARTITION_NUM"),
        ("replicator=0", "INVALID_ARG_TOPIC_REPLICATOR"),
        ("replicator=6", "INVALID_ARG_TOPIC_REPLICATOR"),
        ("syncdisk=often", "INVALID_ARG_TOPIC_SYNC_DISK"),
    ];
    for (setting, code) in cases {
        broker
            .lookup()
            .post(&format!("/topic/create?topic=t&{setting}"), b"")?
            .refused(400, code)?;
    }
    assert_eq!(broker.lookup().get("/topics")?.json()?["topics"], json!([]));
    Ok(())
}

#[test]
fn topics_get_the_settings_asked_for_or_else_the_safe_defaults() -> Result<()> {
    let cluster = Cluster::start(3)?;
    let path = "/topic/create?topic=orders&partition_num=4&replicator=2&syncdisk=1000";
    cluster[1].http().post(path, b"")?.success()?;
    cluster[2].connect()?.publish("first-use", "x")?;

    let settings = |topic| {
        let config =
            eventually("etcd has the topic", || cluster.topic(topic))?.topic.config.clone();
        anyhow::Ok((
            config.partitions,
            config.replication_factor,
            config.min_in_sync,
            config.durability,
        ))
    };
    assert_eq!(settings(LONE)?, (4, 2, 1, Durability::Buffered));
    assert_eq!(settings(NewTopic { name: "first-use", ..LONE })?, (1, 3, 2, Durability::Fsync));
    Ok(())
}

/// Waits until this broker's `/lookup` names each partition's leader, and lists each leader once.
fn await_true_lookup(cluster: &Cluster, broker: usize, topic: NewTopic) -> Result<()> {
    eventually("/lookup names the leaders", || {
        let found = cluster[broker].lookup().get("/lookup?topic=orders")?.success()?.json()?;
        let mut leaders = Vec::new();
        for partition in 0..topic.partitions as usize {
            let leader = cluster[cluster.leader(topic, partition)?].ip().to_string();
            let listed = &found["partitions"][partition.to_string()]["broadcast_address"];
            ensure!(*listed == leader, "{leader} leads partition {partition}: {found}");
            leaders.push(leader);
        }
        leaders.sort();
        leaders.dedup();
        let producers = sorted(field_of_each(&found["producers"], "broadcast_address"));
        ensure!(producers == leaders, "the leaders are {leaders:?}: {found}");
        Ok(())
    })
}

#[test]
fn every_broker_lists_the_leaders_and_drops_a_dead_one() -> Result<()> {
    let topic = NewTopic { partitions: 6, ..REPLICATED };
    let mut cluster = cluster_with(topic)?;
    (0..3).try_for_each(|broker| await_true_lookup(&cluster, broker, topic))?;
    let nodes = cluster[0].lookup().get("/nodes")?.json()?;
    let addresses = cluster.brokers().iter().map(|broker| broker.ip().to_string()).collect();
    assert_eq!(sorted(field_of_each(&nodes["producers"], "broadcast_address")), sorted(addresses));

    cluster[0].kill()?;
    let dead = cluster[0].id();
    for partition in 0..6 {
        cluster.await_state("another leads", (topic, partition), |s| s.leader.broker != dead)?;
    }
    (1..3).try_for_each(|broker| await_true_lookup(&cluster, broker, topic))
}

#[test]
fn stats_summed_over_the_brokers_count_each_message_once() -> Result<()> {
    let topic = NewTopic { partitions: 3, ..REPLICATED };
    let cluster = cluster_with(topic)?;
    let mut producer = cluster[0].connect()?;
    for partition in 0..3 {
        (0..=partition).try_for_each(|_| producer.call(&format!("PUB orders {partition}"), "m"))?;
    }

    for partition in 0..3 {
        let stats = cluster[cluster.leader(topic, partition)?].http().topic_stats("orders")?;
        assert_eq!(stats["led_partitions"], json!([partition]));
        assert_eq!(stats["message_count"], partition + 1);
        assert_eq!(stats["channels"][0]["depth"], partition + 1);
    }
    Ok(())
}
