//! A lone broker with much that is unfinished.

use std::time::{Duration, Instant};

use anyhow::Result;
use nsq_cluster::Durability;
use serde_json::json;

use super::{BODY_BYTES, FILLING, fill, make_cold};
use crate::{
    job::Usage,
    load::{Body, Publishers, Shape},
    meter::{Meter, watch_memory},
    report::Figure,
    system::{Deployment, LoneNsqd, NsqDeployment},
    trial::Trial,
    wire::{CHANNEL, TOPIC},
    workload::{BATCH, Run, SMALL_BODY_BYTES, pass},
};

type Nsqd = NsqDeployment<LoneNsqd>;

/// How many messages pass to show the rate, with and without deferred ones.
const SAMPLE: u64 = 2_000_000;
const DEFERRING: Shape = Shape { connections: 4, outstanding: 1000, batch: 1 };

fn start(trial: &Trial) -> Result<Nsqd> {
    NsqDeployment::start(Usage::Plain, |flags| {
        LoneNsqd::start(&trial.sandbox, Durability::Fsync, Usage::Plain, flags)
    })
}

/// Fills the log, kills the broker, restarts it on a cold cache, and drains it while a tenth as
/// much again is published.
pub fn cold(trial: &Trial, bytes: u64) -> Result<Run> {
    trial.require_disk(bytes + bytes / 4)?;
    let (mut nsqd, body) = (start(trial)?, Body::random(BODY_BYTES));
    let (filling_peak, count) = watch_memory(&nsqd.process_ids(), || fill(&nsqd, &body, bytes))?;

    let broker = &mut nsqd.servers.broker;
    broker.kill()?;
    trial.flush_disk()?;
    make_cold(broker.data_path())?;
    let started = Instant::now();
    broker.start()?;
    broker.connect()?.publish(TOPIC, body.numbered(count))?;
    let mut consumer = broker.connect()?;
    consumer.subscribe(TOPIC, CHANNEL, 1)?;
    let first = consumer.message()?;
    let restart = started.elapsed();
    consumer.ready(0)?;
    consumer.requeue(&first, Duration::ZERO)?;
    drop(consumer);

    let mut publishers = Publishers::connect(&nsqd, FILLING, &body)?;
    publishers.next_serial = count + 1;
    let (mut meter, more) = (Meter::default(), count / 10);
    let (draining_peak, ()) = watch_memory(&nsqd.process_ids(), || {
        pass(&mut nsqd, &mut publishers, &body, count + 1, more, &mut meter)
    })?;
    let drained = (count + more) as f64 * BODY_BYTES as f64;
    Ok(Run::of([
        (" restart", Figure::Time(restart)),
        (" drain", Figure::ByteRate(drained / meter.wall.as_secs_f64())),
        (" memory", Figure::Bytes(filling_peak.max(draining_peak))),
    ]))
}

pub fn deferred(trial: &Trial, count: u64) -> Result<Run> {
    compare(trial, SAMPLE, |nsqd| {
        let body = Body::random(SMALL_BODY_BYTES);
        nsqd.wire.usage = Usage::Delayed;
        let serials = Publishers::connect(nsqd, DEFERRING, &body)?.publish(count, Duration::MAX)?;
        nsqd.verify(&body, serials)?;
        nsqd.wire.usage = Usage::Plain;
        nsqd.left_behind = [0, count];
        Ok(())
    })
}

pub fn held(trial: &Trial, passing: u64) -> Result<Run> {
    compare(trial, passing, |nsqd| {
        let mut holder = nsqd.servers.broker.connect()?;
        holder.identify(json!({"heartbeat_interval": 60_000, "msg_timeout": 600_000}))?;
        holder.subscribe(TOPIC, CHANNEL, 1)?;
        nsqd.servers.broker.connect()?.publish(TOPIC, "held")?;
        holder.message()?;
        nsqd.left_behind = [1, 0];
        Ok(holder)
    })
}

/// The rate at which messages pass through the channel, before `burden` and after it.
fn compare<T>(
    trial: &Trial,
    count: u64,
    burden: impl FnOnce(&mut Nsqd) -> Result<T>,
) -> Result<Run> {
    let (mut nsqd, body) = (start(trial)?, Body::random(SMALL_BODY_BYTES));
    let rate = |nsqd: &mut Nsqd, count| {
        let (mut publishers, mut meter) =
            (Publishers::connect(nsqd, BATCH, &body)?, Meter::default());
        pass(nsqd, &mut publishers, &body, 0, count, &mut meter)?;
        anyhow::Ok(Figure::Rate(count as f64 / meter.wall.as_secs_f64()))
    };
    rate(&mut nsqd, SAMPLE / 10)?;
    let without = rate(&mut nsqd, count)?;
    let (peak, with) = watch_memory(&nsqd.process_ids(), || {
        let _burden = burden(&mut nsqd)?;
        rate(&mut nsqd, count)
    })?;
    Ok(Run::of([(" without", without), (" with", with), (" memory", Figure::Bytes(peak))]))
}
