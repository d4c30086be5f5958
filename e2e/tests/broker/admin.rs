//! Who may destroy data or change settings.

use std::fs;

use anyhow::Result;
use nsq_cluster::TopicConfig;
use nsq_e2e::{Broker, Cluster, Event, PATIENCE, Sandbox, numbered};
use serde_json::json;

use crate::{LONE, broker_with, receive_exactly};

const TOKEN: &str = "s3cret-token";

fn broker_with_token(flags: &[&str]) -> Result<Broker> {
    let sandbox = Sandbox::for_test()?;
    let path = sandbox.path().join("token");
    fs::write(&path, format!("{TOKEN}\n"))?;
    let flag = format!("--admin-token-file={}", path.display());
    let mut broker = Broker::new(&sandbox, "nsqd", &[flags, &[&flag]].concat())?;
    broker.start()?;
    broker.create_topic(LONE)?;
    Ok(broker)
}

fn partition_count(broker: &Broker) -> Result<usize> {
    let found = broker.lookup().get("/lookup?topic=orders")?.success()?.json()?;
    Ok(found["partitions"].as_object().map_or(0, |partitions| partitions.len()))
}

#[test]
fn without_the_token_nothing_is_destroyed_or_changed() -> Result<()> {
    let mut broker = broker_with_token(&[])?;
    broker.http().post("/pub?topic=orders", b"kept")?.success()?;
    let paths = [
        "/topic/delete?topic=orders&partition=**",
        "/channel/delete?topic=orders&channel=billing",
        "/topic/create?topic=orders&partition_num=2",
        "/topic/create?topic=orders&syncdisk=1000",
    ];
    for port in [broker.http(), broker.lookup()] {
        let wrong = ["", "wrong", &TOKEN[..6], &format!("{TOKEN}x")];
        let callers = wrong.map(|token| port.clone().bearing(token));
        for caller in callers.iter().chain([&port]) {
            paths.iter().try_for_each(|path| caller.post(path, b"")?.with_status(401).map(drop))?;
        }
        port.post("/topic/create?topic=orders", b"")?.success()?;
    }

    assert_eq!(partition_count(&broker)?, 1);
    receive_exactly(&mut broker.consumer(LONE, 10)?, &["kept".into()])?;
    assert!(!broker.process().log()?.contains(TOKEN), "the token is in the log");
    Ok(())
}

#[test]
fn every_call_that_destroys_changes_or_reveals_needs_the_token() -> Result<()> {
    let broker = broker_with_token(&["--admin-trusted-network=192.0.2.0/24"])?;
    let query = "?topic=orders&channel=billing&partition=0&partition_num=2&node=local&order=true\
                 &ratekilobytes=1&loglevel=3&type=all&remove_node=local&msgid=1";
    let posts = [
        "/topic/empty",
        "/topic/redrive",
        "/topic/pause",
        "/topic/unpause",
        "/topic/meta/update",
        "/topic/config",
        "/topic/partition/expand",
        "/topic/partition/move",
        "/topic/partition/unpin",
        "/channel/empty",
        "/channel/setoffset",
        "/channel/pause",
        "/channel/unpause",
        "/channel/skip",
        "/channel/unskip",
        "/channel/setorder",
        "/channel/ratelimit",
        "/channel/config",
        "/cluster/node/remove",
        "/message/finish",
        "/message/trace/enable",
        "/message/trace/disable",
        "/loglevel/set",
        "/disable/write",
    ];
    let http = broker.http();
    for path in posts {
        http.post(&format!("{path}{query}"), b"special:-1")?.refused(401, "UNAUTHORIZED")?;
    }
    broker.lookup().post(&format!("/topic/tombstone{query}"), b"")?.refused(401, "UNAUTHORIZED")?;
    http.get(&format!("/message/get{query}"))?.refused(401, "UNAUTHORIZED")?;
    http.put("/config/log_level", b"debug")?.refused(401, "UNAUTHORIZED")?;
    http.get("/config/auth_http_addresses")?.refused(401, "UNAUTHORIZED")
}

#[test]
fn a_trusted_network_admits_tools_but_not_web_pages() -> Result<()> {
    let broker = broker_with_token(&["--admin-trusted-network=127.0.0.0/8"])?;
    let path = "/channel/delete?topic=orders&channel=billing";
    let browser = broker.http().header("Origin", "https://example.com");
    browser.post(path, b"")?.refused(403, "CROSS_SITE")?;
    assert_eq!(broker.lookup().read("/channels?topic=orders")?["channels"], json!(["billing"]));

    broker.http().order(path)?;
    assert_eq!(broker.lookup().read("/channels?topic=orders")?["channels"], json!([]));
    Ok(())
}

#[test]
fn a_page_that_points_its_own_name_at_loopback_is_no_admin() -> Result<()> {
    let broker = broker_with(LONE)?;
    broker.connect()?.publish("orders", "private")?;
    let path = "/message/get?topic=orders&msgid=1";
    broker.http().header("Host", "rebound.example").get(path)?.refused(403, "FORBIDDEN")?;
    broker.http().header("Host", "localhost:4151").get(path)?.success().map(drop)
}

#[test]
fn with_creation_on_first_use_off_only_an_admin_creates() -> Result<()> {
    let flags = ["--auto-create-topics=false", "--auto-create-channels=false"];
    let broker = Broker::lone(&flags)?;
    broker.create_topic(LONE)?;
    for port in [broker.http(), broker.lookup()] {
        let stranger = port.header("Host", "stranger.example");
        for path in ["/topic/create?topic=new", "/channel/create?topic=orders&channel=new"] {
            stranger.post(path, b"")?.refused(403, "FORBIDDEN")?;
        }
    }
    Ok(())
}

#[test]
fn the_lookup_port_is_no_way_around_required_tls() -> Result<()> {
    let certificates = nsq_e2e::Certificates::new()?;
    let flags = certificates.broker_flags();
    let flags: Vec<_> = flags.iter().map(String::as_str).chain(["--tls-required"]).collect();
    let mut broker = Broker::new(&Sandbox::for_test()?, "nsqd", &flags)?;
    let stranger = broker.lookup().header("Host", "stranger.example");
    broker.process().spawn()?;
    broker.process().await_ready(|| stranger.get("/ping")?.success().map(drop))?;

    for path in ["/topic/create?topic=new", "/channel/create?topic=new&channel=c"] {
        stranger.post(path, b"")?.refused(403, "FORBIDDEN")?;
    }
    stranger.get("/lookup?topic=new&access=w")?;
    assert_eq!(stranger.read("/topics")?["topics"], json!([]));
    Ok(())
}

#[test]
fn the_token_permits_changing_and_deleting() -> Result<()> {
    let broker = broker_with_token(&[])?;
    for port in [broker.http(), broker.lookup()] {
        broker.create_topic(LONE)?;
        let admin = port.bearing(TOKEN);

        admin.post("/topic/create?topic=orders&partition_num=2", b"")?.success()?;
        assert_eq!(partition_count(&broker)?, 2);
        admin.post("/channel/delete?topic=orders&channel=billing", b"")?.success()?;
        assert_eq!(broker.lookup().get("/channels?topic=orders")?.json()?["channels"], json!([]));
        admin.post("/topic/delete?topic=orders&partition=**", b"")?.success()?;
        broker.lookup().get("/lookup?topic=orders")?.refused(404, "TOPIC_NOT_FOUND")?;
    }
    Ok(())
}

#[test]
fn the_lookup_port_deletes_data_only_when_told_all_partitions() -> Result<()> {
    let broker = broker_with(LONE)?;
    let bodies = numbered("m", 3);
    broker.connect()?.publish_each("orders", &bodies)?;

    broker.lookup().post("/topic/delete?topic=orders", b"")?.success()?;
    receive_exactly(&mut broker.consumer(LONE, 10)?, &bodies).map(drop)
}

#[test]
fn a_declared_topic_cannot_be_deleted_over_http() -> Result<()> {
    let cluster = Cluster::start(1)?;
    let (name, channel) = (LONE.name.parse()?, LONE.channel.parse()?);
    let owner = Some("shop/orders-resource".into());
    cluster.with_store(async |store| {
        store.create_topic(&name, TopicConfig::replicated(1), vec![channel], owner).await
    })?;
    cluster.await_settled(LONE)?;
    cluster[0].connect()?.publish("orders", "kept")?;

    for port in [cluster[0].http(), cluster[0].lookup()] {
        let response = port.post("/topic/delete?topic=orders&partition=**", b"")?;
        assert!((400..500).contains(&response.status), "{response:?}");
        assert!(response.body.contains("shop/orders-resource"), "{response:?}");
    }
    receive_exactly(&mut cluster[0].consumer(LONE, 10)?, &["kept".into()]).map(drop)
}

#[test]
fn creation_on_first_use_can_be_switched_off() -> Result<()> {
    let broker = Broker::lone(&["--auto-create-topics=false", "--auto-create-channels=false"])?;
    broker.create_topic(LONE)?;
    let commands = [&b"PUB typo\n\0\0\0\x01x"[..], b"SUB typo billing\n", b"SUB orders typo\n"];
    for command in commands {
        let mut client = broker.connect()?;
        client.send(command)?;
        let event = client.next(PATIENCE)?;
        assert!(matches!(&event, Event::Error(text) if text.contains("typo")), "{event:?}");
    }
    broker.http().post("/pub?topic=typo", b"x")?.refused(404, "TOPIC_NOT_FOUND")?;

    assert_eq!(broker.lookup().get("/topics")?.json()?["topics"], json!(["orders"]));
    let channels = broker.lookup().get("/channels?topic=orders")?.json()?;
    assert_eq!(channels["channels"], json!(["billing"]));
    broker.connect()?.publish("orders", "declared")?;
    assert_eq!(broker.consumer(LONE, 1)?.message()?.text(), "declared");
    Ok(())
}
