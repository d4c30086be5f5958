//! Publishing with trace ids, headers and keys.

use std::collections::BTreeMap;

use anyhow::Result;
use nsq_e2e::{Backlog, Broker, NewTopic, batch, expect_fields};
use serde_json::{Value, json};

use crate::{LONE, REPLICATED, broker_with, cluster_with, receive_exactly};

fn escaped(text: &str) -> String {
    text.bytes().map(|byte| format!("%{byte:02X}")).collect()
}

fn stored(broker: &Broker, count: u64) -> Result<Value> {
    let search = format!("search_mode=count&search_pos={count}&needext=true");
    broker.http().read(&format!("/message/get?topic=orders&{search}"))
}

#[test]
fn a_receipt_says_where_the_message_lies() -> Result<()> {
    let broker = broker_with(NewTopic { partitions: 2, ..LONE })?;
    let (http, publish) = (broker.http(), "/pubtrace?topic=orders&partition=1&trace_id=77");
    http.post(publish, b"first")?.success()?;
    let receipt = http.post(publish, b"second")?.success()?.json()?;
    expect_fields(&receipt, json!({"status": "OK", "id": (1u64 << 50) + 2, "trace_id": "77"}))?;

    let (id, offset) = (&receipt["id"], &receipt["queue_offset"]);
    let searches = [
        format!("search_mode=id&search_pos={id}"),
        format!("search_mode=virtual_offset&search_pos={offset}&partition=1"),
        "search_mode=count&search_pos=2&partition=1".into(),
        "id=0004000000000002".into(),
    ];
    for search in searches {
        let found = http.read(&format!("/message/get?topic=orders&{search}"))?;
        expect_fields(
            &found,
            json!({"id": id, "trace_id": 77, "body": "second", "offset": offset}),
        )?;
    }
    Ok(())
}

#[test]
fn a_header_is_stored_whether_it_is_encoded_once_or_twice() -> Result<()> {
    let broker = broker_with(LONE)?;
    let header = r#"{"sum":"1+1=100%","zone":"eu"}"#;
    for (count, ext) in [(1, escaped(header)), (2, escaped(&escaped(header)))] {
        let path = format!("/pub_ext?topic=orders&ext={ext}");
        assert_eq!(broker.http().post(&path, b"x")?.success()?.body, "OK");
        assert_eq!(stored(&broker, count)?["ext"], header);
    }

    let path =
        format!("/pub_ext?topic=orders&ext={}", escaped(r###"{"##trace_id":"9","zone":"eu"}"###));
    let receipt = broker.http().header("X-Nsqext-Zone", "us").post(&path, b"\xff\x00")?.json()?;
    assert_eq!(receipt["trace_id"], "9");
    let wanted = json!({"ext": r###"{"##trace_id":"9","zone":"us"}"###, "body_hex": "ff00"});
    expect_fields(&stored(&broker, 3)?, wanted)
}

#[test]
fn a_bad_header_trace_id_or_key_publishes_nothing() -> Result<()> {
    let broker = broker_with(LONE)?;
    let ext = |text| format!("/pub_ext?topic=orders&ext={}", escaped(text));
    let cases = [
        ("/pub_ext?topic=orders".into(), "E_INVALID_JSON_HEADER"),
        (ext("[1]"), "E_INVALID_JSON_HEADER"),
        (ext("%zz"), "E_INVALID_JSON_HEADER"),
        (ext(r###"{"##trace_id":5}"###), "INVALID_TRACE_ID"),
        ("/pubtrace?topic=orders".into(), "INVALID_TRACE_ID"),
        ("/pubtrace?topic=orders&trace_id=-1".into(), "INVALID_TRACE_ID"),
        ("/pub?topic=orders&key=".into(), "INVALID_KEY"),
        (format!("/pub?topic=orders&unique_key={}", "k".repeat(1025)), "INVALID_KEY"),
        ("/mpub?topic=orders&unique_key=k".into(), "INVALID_KEY"),
        ("/pub?topic=orders&partition=first".into(), "E_BAD_PARTITION"),
    ];
    for (path, code) in cases {
        broker.http().header("X-Nsqext-A", "b").post(&path, b"x")?.refused(400, code)?;
    }
    assert_eq!(broker.http().backlog(LONE)?, Backlog::default());
    Ok(())
}

#[test]
fn a_key_keeps_its_messages_in_one_partition_through_any_broker() -> Result<()> {
    let topic = NewTopic { partitions: 4, ordered: true, ..REPLICATED };
    let cluster = cluster_with(topic)?;
    let mut bodies = Vec::new();
    for key in 0..12 {
        let [a, b, c, d] = [0, 1, 2, 3].map(|step| format!("{key}/{step}"));
        let query = format!("topic=orders&key=customer-{key}");
        cluster[0].http().post(&format!("/pub?{query}"), a.as_bytes())?.success()?;
        cluster[1].http().post(&format!("/mpub?{query}"), b.as_bytes())?.success()?;
        cluster[2]
            .http()
            .post(&format!("/mpub?{query}&binary=true"), &batch(&[&c, &d]))?
            .success()?;
        bodies.extend([a, b, c, d]);
    }

    let mut by_key = BTreeMap::<String, Vec<_>>::new();
    for message in receive_exactly(&mut cluster[0].consumer(topic, 10)?, &bodies)? {
        let text = message.text();
        let (key, step) = text.split_at(text.len() - 1);
        by_key.entry(key.into()).or_default().push((message.partition()?, step.parse::<u8>()?));
    }
    for seen in by_key.values() {
        assert_eq!(*seen, [0, 1, 2, 3].map(|step| (seen[0].0, step)));
    }
    assert!(by_key.values().any(|seen| seen[0].0 != by_key["0/"][0].0), "{by_key:?}");
    Ok(())
}

#[test]
fn a_repeated_unique_key_is_acknowledged_and_stored_once() -> Result<()> {
    let topic = NewTopic { partitions: 3, ..REPLICATED };
    let cluster = cluster_with(topic)?;
    for broker in cluster.brokers() {
        for key in ["a", "b"] {
            let path = format!("/pub?topic=orders&unique_key={key}");
            assert_eq!(broker.http().post(&path, key.as_bytes())?.success()?.body, "OK");
        }
    }
    receive_exactly(&mut cluster[0].consumer(topic, 10)?, &["a".into(), "b".into()]).map(drop)
}

#[test]
fn a_publish_to_a_partition_with_no_leader_fails_in_the_forks_words() -> Result<()> {
    let mut cluster = cluster_with(LONE)?;
    let [only, other, _] = cluster.leader_first(LONE)?;
    cluster[only].kill()?;
    let refusal = cluster[other].http().post("/pub?topic=orders&partition=0", b"x")?;
    refusal.refused(400, "E_FAILED_ON_NOT_WRITABLE")
}
