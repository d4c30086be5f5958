//! A wall clock that steps. libfaketime moves it for the broker alone.

use std::{
    collections::BTreeMap,
    fs,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use nsq_e2e::{Broker, Sandbox, numbered};
use serde_json::json;

use crate::{LONE, REPLICATED, cluster_with};

fn libfaketime() -> Result<PathBuf> {
    let folders = fs::read_dir("/usr/lib")?.flatten().map(|entry| entry.path());
    let mut places =
        folders.chain(["/usr/lib".into()]).map(|it| it.join("faketime/libfaketimeMT.so.1"));
    places.find(|path| path.exists()).context("this test needs the package libfaketime")
}

/// One broker's wall clock.
struct Clock(PathBuf);

impl Clock {
    /// From its next start.
    fn take_over(broker: &mut Broker) -> Result<Self> {
        let clock = Self(broker.data_path().with_extension("clock"));
        clock.set("+0")?;
        broker
            .process()
            .command()
            .env("LD_PRELOAD", libfaketime()?)
            .env("FAKETIME_TIMESTAMP_FILE", &clock.0)
            .envs([
                ("FAKETIME_NO_CACHE", "1"),
                ("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
                ("FAKETIME_FORCE_MONOTONIC_FIX", "0"),
            ]);
        Ok(clock)
    }

    fn set(&self, offset: &str) -> Result<()> {
        let next = self.0.with_extension("next");
        fs::write(&next, offset)?;
        Ok(fs::rename(next, &self.0)?)
    }
}

#[test]
fn publishing_delivery_and_timers_carry_on_when_the_clock_steps_back_an_hour() -> Result<()> {
    step_a_lone_brokers_clock("-1h")
}

#[test]
fn nothing_comes_early_when_the_clock_steps_forward_an_hour() -> Result<()> {
    step_a_lone_brokers_clock("+1h")
}

fn step_a_lone_brokers_clock(offset: &str) -> Result<()> {
    let mut broker = Broker::new(&Sandbox::for_test()?, "nsqd", &[])?;
    let clock = Clock::take_over(&mut broker)?;
    broker.start()?;
    broker.create_topic(LONE)?;
    carry_on_through_step(&broker, &clock, offset)
}

#[test]
fn a_leaders_clock_may_step_back_and_so_lag_behind_its_successors() -> Result<()> {
    let mut cluster = cluster_with(REPLICATED)?;
    let [leader, door, _] = cluster.leader_first(REPLICATED)?;
    let clock = Clock::take_over(&mut cluster[door])?;
    cluster[door].kill()?;
    cluster.await_eviction(door)?;
    cluster[door].start()?;
    cluster.move_leader((REPLICATED, 0), door)?;
    carry_on_through_step(&cluster[door], &clock, "-1h")?;

    // The log now gets times that jump forward, and then back again.
    let mut bodies = Vec::new();
    for (round, next) in [leader, door].into_iter().enumerate() {
        let published = numbered(&format!("round{round}"), 10);
        cluster[next].connect()?.publish_each("orders", &published)?;
        bodies.extend(published);
        cluster.move_leader((REPLICATED, 0), next)?;
    }
    cluster[door].consumer(REPLICATED, 100)?.consume(&bodies).map(drop)
}

fn carry_on_through_step(broker: &Broker, clock: &Clock, offset: &str) -> Result<()> {
    let (mut producer, mut consumer) = (broker.connect()?, broker.connect()?);
    consumer.identify(json!({"msg_timeout": 2000}))?;
    consumer.subscribe("orders", "billing", 10)?;
    let started = Instant::now();
    producer.publish("orders", "times out")?;
    let before = consumer.message()?;
    producer.call("DPUB orders 1000", "deferred before")?;

    clock.set(offset)?;
    producer.publish("orders", "after")?;
    producer.call("DPUB orders 1000", "deferred after")?;

    let mut earliest = BTreeMap::from([
        ("after", 0),
        ("deferred before", 1),
        ("deferred after", 1),
        ("times out", 2),
    ]);
    while !earliest.is_empty() {
        let message = consumer.message()?;
        let (text, waited) = (message.text(), started.elapsed());
        consumer.finish(&message)?;
        let Some(seconds) = earliest.remove(text.as_str()) else { continue };
        assert!(waited >= Duration::from_secs(seconds), "{text} came after {waited:?}");
        if text == "after" {
            let step = Duration::from_nanos(message.unix_nanos.abs_diff(before.unix_nanos));
            assert!(step > Duration::from_secs(3000), "the clock did not step");
            assert!(message.id > before.id);
        }
    }
    Ok(())
}
