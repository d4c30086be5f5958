//! A wall clock that steps. libfaketime moves it for the broker alone.

use std::{
    fs,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use nsq_e2e::{Broker, Sandbox};
use serde_json::json;

use crate::LONE;

fn libfaketime() -> Result<PathBuf> {
    let folders = fs::read_dir("/usr/lib")?.flatten().map(|entry| entry.path());
    let mut places =
        folders.chain(["/usr/lib".into()]).map(|it| it.join("faketime/libfaketimeMT.so.1"));
    places.find(|path| path.exists()).context("this test needs the package libfaketime")
}

#[test]
fn publishing_delivery_and_timers_carry_on_when_the_clock_steps_back_an_hour() -> Result<()> {
    let sandbox = Sandbox::for_test()?;
    let offset = sandbox.path().join("clock");
    fs::write(&offset, "+0")?;
    let mut broker = Broker::new(&sandbox, "nsqd", &[])?;
    broker
        .process()
        .command()
        .env("LD_PRELOAD", libfaketime()?)
        .env("FAKETIME_TIMESTAMP_FILE", &offset)
        .envs([
            ("FAKETIME_NO_CACHE", "1"),
            ("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
            ("FAKETIME_FORCE_MONOTONIC_FIX", "0"),
        ]);
    broker.start()?;
    broker.create_topic(LONE)?;
    let (mut producer, mut consumer) = (broker.connect()?, broker.connect()?);
    consumer.identify(json!({"msg_timeout": 2000}))?;
    consumer.subscribe("orders", "billing", 10)?;
    producer.publish("orders", "times out")?;
    let before = consumer.message()?;
    let deferred = Instant::now();
    producer.call("DPUB orders 1000", "deferred before")?;

    let stepped = sandbox.path().join("stepped");
    fs::write(&stepped, "-1h")?;
    fs::rename(stepped, offset)?;
    producer.publish("orders", "after")?;
    producer.call("DPUB orders 1000", "deferred after")?;

    let wanted = ["after", "deferred before", "deferred after", "times out"].map(String::from);
    let messages = consumer.consume(&wanted)?;
    assert!(deferred.elapsed() >= Duration::from_secs(1), "the delays were cut short");
    let after =
        messages.iter().find(|message| message.text() == "after").context("just consumed")?;
    assert!(after.unix_nanos + 3_000_000_000_000 < before.unix_nanos, "the clock did not step");
    assert!(after.id > before.id);
    Ok(())
}
