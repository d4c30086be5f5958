//! Connections, channels and the nesting of headers.

use anyhow::Result;
use nsq_cluster::{MAX_CHANNELS, Topic};
use nsq_e2e::{Broker, Cluster, eventually, numbered, with_body, with_header};

use crate::{LONE, broker_with};

#[test]
fn past_the_most_connections_both_protocols_say_so() -> Result<()> {
    let broker = Broker::lone(&["--max-connections=3"])?;
    let seated = || {
        let mut client = broker.connect()?;
        client.publish("orders", "hello").map(|()| client)
    };
    let all = [(); 3].map(|()| eventually("a client gets in", seated));
    let all = all.into_iter().collect::<Result<Vec<_>>>()?;
    broker.connect()?.expect_fatal("E_TOO_MANY_CONNECTIONS")?;
    broker.http().post("/pub?topic=orders", b"hello")?.refused(503, "TOO_MANY_CONNECTIONS")?;
    drop(all);
    eventually("a client gets in again", seated).map(drop)
}

#[test]
fn a_topic_takes_the_most_channels_and_refuses_one_more() -> Result<()> {
    let cluster = Cluster::start(1)?;
    cluster.create_topic(LONE)?;
    // With the longest names, as the record must fit in one request to etcd.
    let names = numbered(&"c".repeat(59), MAX_CHANNELS - 1);
    let fill = |topic: &mut Topic| topic.add_channels(names.iter().map(|it| it.parse().unwrap()));
    cluster
        .with_store(async |store| store.update_topic(&LONE.name.parse().unwrap(), fill).await)?;

    let refusal = cluster[0].http().post("/channel/create?topic=orders&channel=more", b"")?;
    assert!(refusal.with_status(400)?.body.contains(&MAX_CHANNELS.to_string()));
    let mut consumer = cluster[0].connect()?;
    consumer.command("SUB orders more")?;
    consumer.expect_fatal("E_SUB_FAILED")?;
    cluster[0].connect()?.publish(LONE.name, "still served")?;
    assert_eq!(cluster[0].consumer(LONE, 1)?.message()?.text(), "still served");
    Ok(())
}

#[test]
fn a_header_may_nest_127_deep() -> Result<()> {
    let broker = broker_with(LONE)?;
    let nested = |depth: usize| {
        let header = format!("{{\"a\":{}{}}}", "[".repeat(depth - 1), "]".repeat(depth - 1));
        with_body("PUB_EXT orders", with_header(header, "body"))
    };
    let mut producer = broker.connect()?;
    for depth in [128, 30_000] {
        producer.send(nested(depth))?;
        producer.expect_error("E_INVALID_JSON_HEADER")?;
    }
    producer.send(nested(127))?;
    producer.expect_ok()
}
