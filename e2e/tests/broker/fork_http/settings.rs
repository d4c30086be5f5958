//! Setting up topics and channels.

use std::time::Duration;

use anyhow::{Result, ensure};
use nsq_cluster::{Durability, TopicConfig};
use nsq_e2e::{Broker, Cluster, eventually, expect_fields};
use serde_json::{Value, json};

use crate::{LONE, REPLICATED, broker_with};

fn meta(broker: &Broker) -> Result<Value> {
    Ok(broker.lookup().read("/lookup?topic=orders&metainfo=true")?["meta"].clone())
}

#[test]
fn a_topic_gets_every_parameter_and_an_update_changes_only_what_it_names() -> Result<()> {
    let cluster = Cluster::start(3)?;
    let create = "/topic/create?topic=orders&partition_num=5&replicator=2&syncdisk=1&retention=7\
                  &suggestload=10&orderedmulti=true&multipart=true&disable_channel_auto_create=true";
    cluster[0].lookup().put(create, b"")?.success()?;
    cluster[1].lookup().order(create)?;
    let mut wanted = json!({
        "partition_num": 5, "replica": 2, "ordered": true, "multi_part": true,
        "extend_support": false, "disable_channel_auto_create": true,
    });
    assert_eq!(meta(&cluster[0])?, wanted);

    let update =
        "replicator=3&syncdisk=2000&retention=&upgradeext=true&disable_channel_auto_create=";
    cluster[0].lookup().order(&format!("/topic/meta/update?topic=orders&{update}"))?;
    (wanted["replica"], wanted["extend_support"]) = (json!(3), json!(true));
    assert_eq!(meta(&cluster[0])?, wanted);
    cluster.await_settled(REPLICATED)?;
    let config = cluster.topic(LONE)?.topic.config.clone();
    let week = Duration::from_hours(7 * 24);
    assert_eq!(
        (config.min_in_sync, config.durability, config.retention),
        (2, Durability::Buffered, week)
    );
    Ok(())
}

#[test]
fn a_create_upgrades_a_topic_that_a_client_made_first() -> Result<()> {
    let broker = Broker::lone(&[])?;
    broker.connect()?.publish("orders", "early")?;
    broker
        .lookup()
        .order("/topic/create?topic=orders&partition_num=2&replicator=1&orderedmulti=true")?;
    expect_fields(&meta(&broker)?, json!({"partition_num": 2, "ordered": true}))?;
    assert_eq!(broker.consumer(LONE, 1)?.message()?.text(), "early");
    Ok(())
}

#[test]
fn partitions_grow_and_never_shrink() -> Result<()> {
    let broker = broker_with(LONE)?;
    let expand = |rest| broker.lookup().post(&format!("/topic/partition/expand?topic={rest}"), b"");
    expand("orders&partition_num=3")?.success()?;
    broker.http().post("/pub?topic=orders&partition=2", b"new")?.success()?;
    assert_eq!(broker.consumer(LONE, 1)?.message()?.partition()?, 2);

    expand("orders&partition_num=2")?.refused(400, "INVALID_REQUEST")?;
    expand("orders")?.refused(400, "MISSING_ARG_TOPIC_PARTITION_NUM")?;
    expand("missing&partition_num=2")?.refused(404, "TOPIC_NOT_FOUND")
}

#[test]
fn policies_are_set_shown_and_taken_away() -> Result<()> {
    let broker = broker_with(LONE)?;
    let (http, channel) = (broker.http().v1(), "/channel/config?topic=orders&channel=billing");
    let blank = http.read(channel)?;
    let settings = "max_attempts=5&dead_letter_topic=dead&filter_tags=a+||+b&filter_header.zone=eu";
    http.order(&format!("{channel}&{settings}"))?;
    http.order(&format!("{channel}&max_attempts=7&allow_skipping=false"))?;
    let wanted = json!({
        "max_attempts": 7, "dead_letter_topic": "dead", "filter_tags": "a || b",
        "filter_header.zone": "eu", "allow_skipping": false,
    });
    assert_eq!(http.read(channel)?, wanted);
    let none = "max_attempts=&dead_letter_topic=&filter_tags=&filter_header.zone=&allow_skipping=";
    assert_eq!(http.order(&format!("{channel}&{none}"))?.json()?, blank);

    let settings = "max_backlog_messages=100&when_full=drop_oldest&deduplication_window=10m";
    let wanted = json!({
        "max_backlog_messages": 100, "max_backlog_bytes": null, "when_full": "drop_oldest",
        "deduplication_window": "10m",
    });
    assert_eq!(http.order(&format!("/topic/config?topic=orders&{settings}"))?.json()?, wanted);
    Ok(())
}

#[test]
fn a_bad_setting_is_named_and_changes_nothing() -> Result<()> {
    let broker = broker_with(LONE)?;
    let (topic, channel) =
        ("/topic/config?topic=orders", "/channel/config?topic=orders&channel=billing");
    let before = (broker.http().read(topic)?, broker.http().read(channel)?);
    let cases = [
        (channel, "filter_tags=a&maxAttempts=5", "maxAttempts"),
        (channel, "max_attempts=5", "dead_letter_topic"),
        (channel, "max_attempts=many&dead_letter_topic=dead", "max_attempts"),
        (channel, "max_attempts=0&dead_letter_topic=dead", "maxAttempts"),
        (channel, "max_attempts=5&dead_letter_topic=a/b", "dead_letter_topic"),
        (channel, "max_attempts=5&dead_letter_topic=orders", "orders -> orders"),
        (channel, "filter_tags=||", "filter.tags"),
        (channel, "allow_skipping=perhaps", "allow_skipping"),
        (topic, "max_backlog_messages=0", "maxBacklog.messages"),
        (topic, "max_backlog_bytes=-1", "max_backlog_bytes"),
        (topic, "when_full=explode", "when_full"),
        (topic, "deduplication_window=120", "deduplication_window"),
        ("/topic/meta/update?topic=orders", "retention=-1", "retention"),
        ("/topic/create?topic=orders", "suggestload=10001", "suggestload"),
        ("/channel/setorder?topic=orders&channel=billing", "order=maybe", "order"),
        ("/channel/ratelimit?topic=orders&channel=billing", "ratekilobytes=", "ratekilobytes"),
    ];
    for (route, setting, named) in cases {
        let refusal = broker.http().post(&format!("{route}&{setting}"), b"")?.with_status(400)?;
        ensure!(refusal.body.contains(named), "{refusal:?} does not name {named}");
    }
    assert_eq!((broker.http().read(topic)?, broker.http().read(channel)?), before);
    Ok(())
}

#[test]
fn a_declared_topic_keeps_its_settings_and_can_still_be_paused() -> Result<()> {
    let cluster = Cluster::start(1)?;
    let (name, channels) = (LONE.name.parse()?, vec![LONE.channel.parse()?]);
    cluster.with_store(async |store| {
        store.create_topic(&name, TopicConfig::replicated(1), channels, Some("n/t".into())).await
    })?;
    let changes = [
        "/topic/meta/update?topic=orders&syncdisk=1000",
        "/topic/partition/expand?topic=orders&partition_num=2",
        "/topic/config?topic=orders&max_backlog_messages=1",
        "/channel/config?topic=orders&channel=billing&filter_tags=a",
    ];
    for path in changes {
        cluster[0].http().post(path, b"")?.refused(409, "TOPIC_IS_DECLARED")?;
    }
    cluster[0].http().order("/channel/pause?topic=orders&channel=billing")?;
    eventually("it is paused", || {
        expect_fields(&cluster[0].http().channel_stats(LONE)?, json!({"paused": true}))
    })
}

#[test]
fn the_forks_callers_get_its_errors_and_its_repairs_are_not_needed() -> Result<()> {
    let broker = broker_with(LONE)?;
    let http = broker.http();
    http.post("/pub?topic=orders&partition=0", b"")?.refused(406, "MSG_EMPTY")?;
    for path in [
        "/pub?topic=missing&partition=0",
        "/pub?topic=orders&partition=1",
        "/channel/pause?topic=missing&channel=billing&partition=0",
        "/channel/pause?topic=orders&channel=billing&partition=1",
    ] {
        http.post(path, b"x")?.refused(404, "E_TOPIC_NOT_EXIST")?;
    }
    http.post("/loglevel/set", b"")?.refused(400, "MISSING_ARG_LEVEL")?;
    http.post("/loglevel/set?loglevel=loud", b"")?.refused(400, "BAD_LEVEL_STRING")?;
    assert!(http.order("/topic/greedyclean?topic=orders")?.body.starts_with("not needed here"));
    http.post("/channel/emptydelayed?topic=orders", b"")?.refused(501, "NOT_SUPPORTED")
}
