//! The calls that the fork's README shows, as curl sends them.

use anyhow::Result;
use nsq_e2e::{Broker, Cluster, NewTopic};

use crate::{LONE, receive_exactly};

const TOPIC: NewTopic = NewTopic { name: "xxx", channel: "xxx", ..LONE };

fn follow_the_readme(broker: &Broker, replicas: u32) -> Result<()> {
    let form = "application/x-www-form-urlencoded";
    let (http, lookup) = (broker.http().header("Content-Type", form), broker.lookup());
    lookup.order(&format!(
        "/topic/create?topic=xxx&partition_num=2&replicator={replicas}&syncdisk=1000"
    ))?;
    http.order("/loglevel/set?loglevel=3")?;
    lookup.order("/loglevel/set?loglevel=3")?;
    assert_eq!(http.read("/config/log_level")?, 1);

    let mut consumer = broker.consumer(TOPIC, 10)?;
    http.post("/pub?topic=xxx&partition=1", b"again")?.success()?;
    for position in ["timestamp:1500000000", "virtual_queue:0", "msgcount:0"] {
        receive_exactly(&mut consumer, &["again".into()])?;
        let path = "/channel/setoffset?topic=xxx&partition=1&channel=xxx";
        http.post(path, position.as_bytes())?.success()?;
    }
    receive_exactly(&mut consumer, &["again".into()]).map(drop)
}

#[test]
fn they_work_on_a_lone_broker() -> Result<()> {
    follow_the_readme(&Broker::lone(&[])?, 1)
}

#[test]
fn they_work_on_a_cluster() -> Result<()> {
    follow_the_readme(&Cluster::start(3)?[0], 3)
}
