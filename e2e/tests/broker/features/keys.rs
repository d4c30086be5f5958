use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use nsq_e2e::{NewTopic, eventually, numbered};
use serde_json::json;

use super::{lose_leader, post, publish_with_header, strings};
use crate::{LONE, REPLICATED, broker_with, cluster_with, receive_exactly};

#[test]
fn a_key_stays_in_one_partition_and_in_order_through_any_broker_and_failover() -> Result<()> {
    let topic = NewTopic { partitions: 4, ordered: true, ..REPLICATED };
    let mut cluster = cluster_with(topic)?;
    let (keys, mut bodies) = (numbered("customer", 12), Vec::new());
    let mut doors = vec![0, 1, 2];
    for round in 0..4 {
        if round == 2 {
            doors = vec![lose_leader(&mut cluster, topic)?];
        }
        for (key, door) in keys.iter().zip(doors.iter().cycle().skip(round)) {
            let body = format!("{key} {round}");
            match round % 2 {
                0 => post(&cluster[*door], &format!("/pub?topic=orders&key={key}"), &body)?,
                _ => publish_with_header(&cluster[*door], &json!({"##key": key}), &body)?,
            }
            bodies.push(body);
        }
    }

    let mut by_key = BTreeMap::<_, (BTreeSet<_>, Vec<_>)>::new();
    for message in cluster[doors[0]].consumer(topic, 10)?.consume(&bodies)? {
        let text = message.text();
        let (key, round) = text.split_once(' ').unwrap_or_default();
        let (partitions, rounds) = by_key.entry(key.to_owned()).or_default();
        partitions.insert(message.partition()?);
        rounds.push(round.to_owned());
    }
    assert!(
        by_key.values().all(|(partitions, rounds)| partitions.len() == 1 && rounds.is_sorted()),
        "{by_key:?}"
    );
    let used: BTreeSet<_> = by_key.values().flat_map(|(partitions, _)| partitions).collect();
    assert!(used.len() > 1, "all keys went to {used:?}");
    Ok(())
}

#[test]
fn a_repeated_unique_key_is_stored_once_through_any_broker_and_failover() -> Result<()> {
    let topic = NewTopic { partitions: 3, ..REPLICATED };
    let mut cluster = cluster_with(topic)?;
    let keys = numbered("payment", 20);
    for key in &keys {
        post(&cluster[0], &format!("/pub?topic=orders&unique_key={key}"), key)?;
        publish_with_header(&cluster[1], &json!({"##unique_key": key}), "repeat")?;
    }

    let survivor = lose_leader(&mut cluster, topic)?;
    for key in &keys {
        post(&cluster[survivor], &format!("/pub?topic=orders&unique_key={key}"), "repeat")?;
    }
    // Leaders are being evened out, which may repeat a delivery but stores nothing new.
    let mut consumer = cluster[survivor].consumer(topic, 100)?;
    let mut last = Vec::new();
    for partition in 0..3 {
        last.push(format!("end of {partition}"));
        post(
            &cluster[survivor],
            &format!("/pub?topic=orders&partition={partition}"),
            &last[partition],
        )?;
    }
    let messages = consumer.consume(&[keys, last].concat())?;
    assert!(messages.iter().all(|message| message.text() != "repeat"), "{messages:?}");
    Ok(())
}

#[test]
fn unique_keys_in_earlier_segments_survive_a_restart() -> Result<()> {
    let mut broker = broker_with(LONE)?;
    post(&broker, "/topic/config?topic=orders&deduplication_window=1h", "")?;
    post(&broker, "/pub?topic=orders&unique_key=early", "first")?;
    let mut producer = broker.connect()?;
    (0..70).try_for_each(|_| producer.publish("orders", vec![0; 1 << 20]))?;
    broker.crash_and_restart()?;

    post(&broker, "/pub?topic=orders&unique_key=early", "repeat")?;
    assert_eq!(broker.http().topic_stats("orders")?["message_count"], 71);
    Ok(())
}

#[test]
fn a_unique_key_is_free_again_after_the_window() -> Result<()> {
    let broker = broker_with(LONE)?;
    post(&broker, "/topic/config?topic=orders&deduplication_window=1s", "")?;
    let started = std::time::Instant::now();
    post(&broker, "/pub?topic=orders&unique_key=k", "first")?;
    eventually("the key is taken again", || {
        post(&broker, "/pub?topic=orders&unique_key=k", "second")?;
        ensure!(broker.http().topic_stats("orders")?["message_count"] == 2);
        Ok(())
    })?;
    assert!(started.elapsed().as_secs() >= 1, "the window ended early");
    receive_exactly(&mut broker.consumer(LONE, 10)?, &strings(&["first", "second"])).map(drop)
}

#[test]
fn messages_with_and_without_keys_keep_their_order_in_one_partition() -> Result<()> {
    let topic = NewTopic { ordered: true, ..LONE };
    let broker = broker_with(topic)?;
    let headers =
        [json!({"##key": "k"}), json!({}), json!({"##unique_key": "u"}), json!({"##key": "j"})];
    let bodies = numbered("m", headers.len());
    let item = |(header, body): (&serde_json::Value, &String)| {
        let header = header.to_string();
        [&(header.len() as u16).to_be_bytes()[..], header.as_bytes(), body.as_bytes()].concat()
    };
    let items: Vec<_> = headers.iter().zip(&bodies).map(item).collect();
    broker.connect()?.call("MPUB_EXT orders 0", nsq_e2e::batch(&items))?;
    assert_eq!(crate::texts(&broker.consumer(topic, 1)?.consume(&bodies)?), bodies);
    Ok(())
}
