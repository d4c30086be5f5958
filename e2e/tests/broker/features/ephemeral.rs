use anyhow::{Result, ensure};
use nsq_e2e::{Broker, eventually};
use serde_json::json;

use super::post;
use crate::QUIET;

#[test]
fn an_ephemeral_topic_goes_with_the_last_channel_of_its_last_partition() -> Result<()> {
    let broker = Broker::lone(&[])?;
    post(&broker, "/topic/create?topic=t%23ephemeral&partition_num=2", "")?;
    let topics = || anyhow::Ok(broker.lookup().read("/topics")?["topics"].clone());
    let subscribe = |partition| {
        let mut client = broker.connect()?;
        client.command(&format!("SUB t#ephemeral c#ephemeral {partition}"))?;
        client.expect_ok().map(|()| client)
    };
    let (first, mut second) = (subscribe(0)?, subscribe(1)?);

    drop(first);
    second.expect_silence(QUIET)?;
    assert_eq!(topics()?, json!(["t#ephemeral"]));
    drop(second);
    eventually("the topic is gone", || {
        ensure!(topics()? == json!([]));
        Ok(())
    })
}
