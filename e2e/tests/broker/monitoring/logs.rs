//! What a broker logs.

use anyhow::Result;
use nsq_e2e::{Broker, numbered};
use serde_json::Value;

use crate::{LONE, QUIET};

#[test]
fn the_log_is_json_if_asked_and_quiet_while_all_is_well() -> Result<()> {
    let mut broker = Broker::lone(&["--log-format=json"])?;
    broker.create_topic(LONE)?;
    broker.http().order("/channel/unpause?topic=orders&channel=billing")?;
    let before = broker.process().log()?;
    // The first line is the test's own.
    let lines: Vec<Value> = before.lines().skip(1).map(str::parse).collect::<Result<_, _>>()?;
    let call = lines.last().expect("it logs its start");
    assert_eq!(call["level"], "INFO");
    assert_eq!(call["call"], "/channel/unpause?topic=orders&channel=billing");

    let bodies = numbered("m", 100);
    broker.connect()?.publish_each(LONE.name, &bodies)?;
    let mut consumer = broker.consumer(LONE, 10)?;
    consumer.consume(&bodies)?;
    for path in ["/", "/metrics", "/cluster/overview", "/stats"] {
        broker.http().get(path)?.success()?;
    }
    consumer.expect_silence(QUIET)?;
    assert_eq!(broker.process().log()?, before);
    Ok(())
}
