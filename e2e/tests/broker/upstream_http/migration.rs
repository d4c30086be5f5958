//! Moving in: brokers that register with an existing nsqlookupd.

use anyhow::{Result, ensure};
use nsq_e2e::{Broker, NewTopic, eventually, expect_fields, numbered};
use serde_json::json;

use super::lookupd::Lookupd;
use crate::{LONE, REPLICATED, broker_with, cluster_with, receive_exactly};

const BOTH: [&str; 2] = ["orders", "orders billing"];

fn point_at(broker: &Broker, lookupds: &[&Lookupd]) -> Result<()> {
    let list: Vec<_> = lookupds.iter().map(|it| it.address.to_string()).collect();
    let path = "/config/nsqlookupd_tcp_addresses";
    let now = broker.http().put(path, json!(list).to_string().as_bytes())?.success()?.json()?;
    ensure!(now == json!(list), "the list is {now}");
    Ok(())
}

#[test]
fn the_registration_follows_topics_and_channels_and_outlives_a_restart() -> Result<()> {
    let lookupd = Lookupd::start()?;
    let broker = Broker::lone(&[&lookupd.flag()])?;
    broker.create_topic(LONE)?;
    lookupd.await_names(&BOTH)?;
    let identity = json!({
        "broadcast_address": broker.ip().to_string(),
        "tcp_port": broker.tcp_address().port(),
        "http_port": broker.http().address().port(),
        "version": "1.3.0",
    });
    expect_fields(&lookupd.registry().identity, identity)?;

    lookupd.hang_up();
    lookupd.await_names(&BOTH)?;
    broker.http().order("/channel/delete?topic=orders&channel=billing")?;
    lookupd.await_names(&["orders"])?;
    broker.http().order("/topic/delete?topic=orders")?;
    lookupd.await_names(&[])
}

#[test]
fn the_list_of_lookupds_changes_without_a_restart() -> Result<()> {
    let (first, second) = (Lookupd::start()?, Lookupd::start()?);
    let broker = broker_with(LONE)?;
    point_at(&broker, &[&first])?;
    first.await_names(&BOTH)?;

    point_at(&broker, &[&second])?;
    second.await_names(&BOTH)?;
    eventually("the broker has left the first", || {
        ensure!(!first.registry().connected);
        Ok(())
    })
}

#[test]
fn the_registration_moves_with_the_leadership() -> Result<()> {
    let mut cluster = cluster_with(REPLICATED)?;
    let lookupds = [Lookupd::start()?, Lookupd::start()?, Lookupd::start()?];
    (0..3).try_for_each(|index| point_at(&cluster[index], &[&lookupds[index]]))?;
    let old = cluster.leader(REPLICATED, 0)?;
    lookupds[old].await_names(&BOTH)?;

    cluster[old].kill()?;
    let dead = cluster[old].id();
    cluster.await_state("another leads", (REPLICATED, 0), |state| state.leader.broker != dead)?;
    eventually("the new leader has registered", || {
        ensure!(lookupds[cluster.leader(REPLICATED, 0)?].registry().names.iter().eq(BOTH));
        Ok(())
    })
}

#[test]
fn a_new_topic_starts_with_both_known_channels_however_it_is_made() -> Result<()> {
    type Maker = fn(&Broker) -> Result<()>;
    let makers: [Maker; _] = [
        // The publishes below make it.
        |_| Ok(()),
        |broker| broker.consumer(LONE, 0).map(drop),
        |broker| broker.http().order("/topic/create?topic=orders").map(drop),
        |broker| broker.lookup().order("/channel/create?topic=orders&channel=billing").map(drop),
        |broker| broker.lookup().read("/lookup?topic=orders&access=w").map(drop),
    ];
    for make in makers {
        let lookupd = Lookupd::start()?;
        lookupd.registry().old_channels = vec!["billing", "audit", "tail#ephemeral"];
        let broker = Broker::lone(&[&lookupd.flag()])?;
        make(&broker)?;
        let bodies = numbered("m", 5);
        broker.connect()?.publish_each("orders", &bodies)?;

        let channels = broker.lookup().read("/channels?topic=orders")?;
        assert_eq!(channels["channels"], json!(["audit", "billing"]));
        for channel in ["billing", "audit"] {
            receive_exactly(&mut broker.consumer(NewTopic { channel, ..LONE }, 10)?, &bodies)?;
        }
    }
    Ok(())
}

#[test]
fn no_topic_is_made_until_one_of_the_lookupds_answers() -> Result<()> {
    let (first, second) = (Lookupd::start()?, Lookupd::start()?);
    let broker = Broker::lone(&[&first.flag(), &second.flag()])?;
    broker.http().order("/topic/create?topic=existing")?;
    first.registry().failing = true;
    second.registry().failing = true;

    let refusal = broker.http().post("/topic/create?topic=orders", b"")?.with_status(503)?;
    assert!(refusal.body.contains(&first.address.to_string()), "{refusal:?}");
    broker.http().post("/pub?topic=orders", b"x")?.refused(503, "UNAVAILABLE")?;
    broker.http().post("/pub?topic=existing", b"x")?.success()?;
    assert_eq!(broker.lookup().read("/topics")?["topics"], json!(["existing"]));

    second.registry().failing = false;
    broker.http().post("/pub?topic=orders", b"x")?.success().map(drop)
}

#[test]
fn a_tombstone_in_the_old_lookupd_keeps_the_topic_from_being_deleted() -> Result<()> {
    let lookupd = Lookupd::start()?;
    let broker = Broker::lone(&[&lookupd.flag()])?;
    broker.http().post("/pub?topic=orders", b"kept")?.success()?;

    lookupd.registry().tombstoned = true;
    lookupd.registry().failing = true;
    broker.http().post("/topic/delete?topic=orders", b"")?.refused(503, "UNAVAILABLE")?;
    lookupd.registry().failing = false;
    broker.http().order("/topic/delete?topic=orders")?;
    receive_exactly(&mut broker.consumer(LONE, 10)?, &["kept".into()]).map(drop)
}
