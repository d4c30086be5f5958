//! Due times outlive the broker that accepted them.

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use nsq_cluster::Durability;
use nsq_e2e::{Broker, Client, NewTopic};

use crate::{LONE, REPLICATED, broker_with, cluster_with, sorted};

const DELAY: Duration = Duration::from_secs(60);
const DISRUPT_AFTER: Duration = Duration::from_secs(10);
/// Well below [`DISRUPT_AFTER`], which is how late a timer would be that started over.
const LATENESS_ALLOWED: Duration = Duration::from_secs(3);

/// One test, so that its four minutes of waiting overlap and take one place in the test runner.
#[test]
fn dpub_and_req_for_a_minute_come_on_time_after_restart_and_failover() -> Result<()> {
    type Case = fn(Durability) -> Result<()>;
    let mut running = Vec::new();
    for (name, case) in [("restart", through_restart as Case), ("failover", through_failover)] {
        for durability in [Durability::Fsync, Durability::Buffered] {
            running.push((name, durability, thread::spawn(move || case(durability))));
        }
    }
    // All are joined before any failure is reported, so that none leaves its servers running.
    let ended = running.into_iter().map(|(name, durability, thread)| {
        let outcome = thread.join().unwrap_or_else(|_| Err(anyhow!("it panicked")));
        outcome.with_context(|| format!("{name} with {durability:?}"))
    });
    ended.collect::<Vec<_>>().into_iter().collect()
}

fn through_restart(durability: Durability) -> Result<()> {
    let topic = NewTopic { durability, ..LONE };
    let mut broker = broker_with(topic)?;
    let deferred = defer_two_and_wait(&broker, topic)?;
    broker.crash_and_restart()?;
    expect_both_on_time(broker.consumer(topic, 10)?, deferred)
}

fn through_failover(durability: Durability) -> Result<()> {
    let topic = NewTopic { durability, ..REPLICATED };
    let mut cluster = cluster_with(topic)?;
    let [leader, survivor, _] = cluster.leader_first(topic)?;
    let deferred = defer_two_and_wait(&cluster[leader], topic)?;
    cluster[leader].destroy()?;
    expect_both_on_time(cluster[survivor].consumer(topic, 10)?, deferred)
}

/// Returns a moment just before both delays began.
fn defer_two_and_wait(broker: &Broker, topic: NewTopic) -> Result<Instant> {
    let mut client = broker.consumer(topic, 10)?;
    broker.connect()?.publish("orders", "requeued")?;
    let message = client.message()?;

    let deferred = Instant::now();
    client.requeue(&message, DELAY)?;
    client.call(&format!("DPUB orders {}", DELAY.as_millis()), "published")?;
    client.expect_silence(DISRUPT_AFTER)?;
    Ok(deferred)
}

fn expect_both_on_time(mut consumer: Client, deferred: Instant) -> Result<()> {
    let mut received = Vec::new();
    for _ in 0..2 {
        let left = (DELAY + LATENESS_ALLOWED).saturating_sub(deferred.elapsed());
        let message = consumer.message_within(left)?;
        let waited = deferred.elapsed();
        ensure!(waited >= DELAY, "{} came after {waited:?}", message.text());
        received.push((message.text(), message.attempts));
    }
    assert_eq!(sorted(received), [("published".into(), 1), ("requeued".into(), 2)]);
    Ok(())
}
