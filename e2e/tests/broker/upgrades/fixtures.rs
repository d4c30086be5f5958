//! Data that an earlier build wrote. It is never written again: a new format gets a new folder.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use nsq_cluster::Durability;
use nsq_e2e::{
    Backlog, Broker, Etcd, Http, NewTopic, Sandbox, eventually, numbered, with_header,
    with_trace_id,
};
use serde_json::json;

use crate::{
    LONE,
    disasters::{read_tree, write_tree},
    let_progress_commit, receive_exactly, sorted, texts,
};

const FORMAT: &str = "format-1";
const AUDIT: NewTopic = NewTopic { channel: "audit", ..LONE };
const EVENTS: NewTopic =
    NewTopic { name: "events", partitions: 2, durability: Durability::Buffered, ..LONE };
const HEADER: &str = r#"{"region":"north"}"#;
const FIFTY_YEARS: Duration = Duration::from_secs(50 * 365 * 24 * 3600);
const FLAGS: [&str; 1] = ["--max-req-timeout=60years"];
const NAMES: [&str; 2] = ["nsqd-0", "nsqd-1"];

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(FORMAT).join(name)
}

pub fn broker_from(sandbox: &std::sync::Arc<Sandbox>, name: &str) -> Result<Broker> {
    let broker = Broker::new(sandbox, name, &FLAGS)?;
    write_tree(broker.data_path(), &read_tree(&fixture(name))?)?;
    Ok(broker)
}

/// An etcd with the dump's records, and the two brokers that belong to it, yet to be started.
pub fn cluster_from(sandbox: &std::sync::Arc<Sandbox>) -> Result<(Etcd, Vec<Broker>)> {
    let mut etcd = Etcd::new(sandbox)?;
    etcd.start()?;
    let dump: BTreeMap<String, String> = serde_json::from_slice(&fs::read(fixture("etcd.json"))?)?;
    for (key, value) in dump {
        let put = json!({"key": BASE64.encode(key), "value": BASE64.encode(value)});
        gateway(&etcd)?.post("/v3/kv/put", put.to_string().as_bytes())?.success()?;
    }
    let mut brokers =
        NAMES.map(|name| broker_from(sandbox, name)).into_iter().collect::<Result<Vec<_>>>()?;
    brokers.iter_mut().for_each(|broker| broker.use_etcd(&etcd.url()));
    Ok((etcd, brokers))
}

fn gateway(etcd: &Etcd) -> Result<Http> {
    Ok(Http::new(etcd.url().trim_start_matches("http://").parse()?))
}

/// Leaves one of everything that is stored.
fn fill(broker: &Broker, replicas: u32) -> Result<()> {
    let deleted = NewTopic { name: "deleted", ..LONE };
    for topic in [LONE, EVENTS, deleted] {
        broker.create_topic(NewTopic { replicas, ..topic })?;
    }
    let http = broker.http();
    http.order("/topic/delete?topic=deleted")?;
    http.order("/channel/create?topic=orders&channel=audit")?;
    http.order("/channel/config?topic=orders&channel=audit&max_attempts=7&dead_letter_topic=dead")?;
    let (mut producer, mut consumer) = (broker.connect()?, broker.consumer(LONE, 10)?);
    producer.publish_each("orders", &numbered("finished", 5))?;
    consumer.consume(&numbered("finished", 5))?;
    producer.publish("orders", "postponed")?;
    let postponed = consumer.message()?;
    consumer.requeue(&postponed, FIFTY_YEARS)?;
    producer.publish("orders", "in flight")?;
    let failed_once = consumer.message()?;
    consumer.requeue(&failed_once, Duration::ZERO)?;
    consumer.message()?;
    consumer.ready(0)?;
    let_progress_commit();

    producer.publish_each("orders", &numbered("unread", 5))?;
    producer.call("PUB_EXT orders", with_header(HEADER, "with a header"))?;
    producer.send(nsq_e2e::with_body("PUB_TRACE orders", with_trace_id(77, "traced")))?;
    producer.receipt()?;
    producer.call("DPUB orders 1", "due")?;
    producer.call(&format!("DPUB orders {}", FIFTY_YEARS.as_millis()), "deferred")?;
    for (partition, body) in numbered("event", 2).iter().enumerate() {
        producer.call(&format!("PUB events {partition}"), body)?;
    }
    let_progress_commit();
    // Closing it would put back the message in flight.
    std::mem::forget(consumer);
    Ok(())
}

fn check(brokers: &[Broker]) -> Result<()> {
    let broker = &brokers[0];
    let mut open = numbered("unread", 5);
    open.extend(["in flight", "with a header", "traced", "due"].map(String::from));
    let mut consumer = broker.connect()?;
    consumer.identify(json!({"extend_support": true}))?;
    consumer.subscribe(LONE.name, LONE.channel, 100)?;
    // Leadership may move while the cluster settles, which repeats messages.
    let messages = consumer.consume(&open)?;
    let mut seen = sorted(texts(&messages));
    seen.dedup();
    assert_eq!(seen, sorted(open.clone()));
    let find = |body: &str| messages.iter().find(|it| it.text() == body).context("it came");
    assert!(find("in flight")?.attempts >= 2);
    assert_eq!(find("with a header")?.header.as_deref(), Some(HEADER));
    assert_eq!(find("traced")?.trace_id, Some(77));
    eventually("only the two that are not due are left", || {
        let left = Backlog { deferred: 2, ..Backlog::default() };
        ensure!(brokers.iter().any(|it| it.http().backlog(LONE).is_ok_and(|it| it == left)));
        Ok(())
    })?;

    open.extend(numbered("finished", 5));
    open.push("postponed".into());
    broker.consumer(AUDIT, 100)?.consume(&open)?;
    broker.consumer(EVENTS, 100)?.consume(&numbered("event", 2))?;
    let policy = broker.http().read("/channel/config?topic=orders&channel=audit")?;
    assert_eq!(
        (&policy["max_attempts"], &policy["dead_letter_topic"]),
        (&json!(7), &json!("dead"))
    );
    assert_eq!(broker.lookup().read("/topics")?["topics"], json!(["events", "orders"]));
    broker.connect()?.publish("orders", "new")?;
    consumer.consume(&["new".into()]).map(drop)
}

#[test]
fn a_lone_brokers_old_directory_opens_whole() -> Result<()> {
    let mut broker = broker_from(&Sandbox::for_test()?, "lone")?;
    broker.start()?;
    check(std::slice::from_ref(&broker))?;
    receive_exactly(&mut broker.consumer(AUDIT, 10)?, &["new".into()])?;
    ensure!(!broker.process().log()?.contains("ERROR"));
    Ok(())
}

#[test]
fn a_clusters_old_directories_and_records_open_whole() -> Result<()> {
    let (_etcd, mut brokers) = cluster_from(&Sandbox::for_test()?)?;
    brokers.iter_mut().try_for_each(Broker::start)?;
    check(&brokers)?;
    brokers.iter_mut().try_for_each(|broker| {
        ensure!(!broker.process().log()?.contains("ERROR"));
        Ok(())
    })
}

#[test]
#[ignore = "it writes the fixtures of a new format"]
fn write_fixtures() -> Result<()> {
    ensure!(!fixture("").exists(), "{FORMAT} exists, and must stay as it is");
    let sandbox = Sandbox::for_test()?;
    let mut etcd = Etcd::new(&sandbox)?;
    etcd.start()?;
    let mut brokers = vec![Broker::new(&sandbox, "lone", &FLAGS)?];
    for name in NAMES {
        brokers.push_mut(Broker::new(&sandbox, name, &FLAGS)?).use_etcd(&etcd.url());
    }
    brokers.iter_mut().try_for_each(Broker::start)?;
    fill(&brokers[0], 1)?;
    fill(&brokers[1], 2)?;

    // Killed, so that the rings hold something.
    brokers.iter_mut().try_for_each(Broker::freeze)?;
    for broker in &mut brokers {
        broker.kill()?;
        let mut files = read_tree(broker.data_path())?;
        files.retain(|path, _| !path.to_string_lossy().ends_with("lock"));
        // As any other machine will find them.
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
        for (_, bytes) in files.iter_mut().filter(|(path, _)| path.ends_with("copy.json")) {
            *bytes = str::from_utf8(bytes)?.replace(boot.trim(), "an earlier boot").into();
        }
        let ring = files.get_mut(Path::new("ring")).context("no ring")?;
        let used = ring.iter().rposition(|byte| *byte != 0).context("the ring is empty")?;
        ring.truncate((used + 1).next_multiple_of(4096));
        write_tree(&fixture(broker.id().as_str()), &files)?;
    }
    let all = json!({"key": BASE64.encode("/nsq/"), "range_end": BASE64.encode("/nsq0")});
    let listing = gateway(&etcd)?.post("/v3/kv/range", all.to_string().as_bytes())?.json()?;
    let mut dump = BTreeMap::new();
    for record in listing["kvs"].as_array().context("no records")? {
        let text = |field: &str| -> Result<_> {
            Ok(String::from_utf8(BASE64.decode(record[field].as_str().context("no text")?)?)?)
        };
        if record["lease"].is_null() {
            dump.insert(text("key")?, text("value")?);
        }
    }
    Ok(fs::write(fixture("etcd.json"), serde_json::to_string_pretty(&dump)? + "\n")?)
}
