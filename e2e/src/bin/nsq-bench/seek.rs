//! How long it takes to move a channel within a long log, and to get the message there.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nsq_e2e::Client;

use crate::{
    load::{Body, Publishers, Shape},
    system::Deployment,
    wire::{CHANNEL, TOPIC},
    workload::SMALL_BODY_BYTES,
};

const MESSAGES: u64 = 10_000_000;
const PLACES: usize = 20;
/// With one connection, a message's serial number is its place in the log.
const IN_ORDER: Shape = Shape { connections: 1, outstanding: 4000, batch: 1000 };

/// Seeks to random places, by count and then by time, and returns how long each seek took.
pub fn measure(deployment: &dyn Deployment) -> Result<Vec<Duration>> {
    let (tcp, http) = deployment.nsq_ports().context("only NSQ servers can be asked to seek")?;
    let body = Body::random(SMALL_BODY_BYTES);
    Publishers::connect(deployment, IN_ORDER, &body)?.publish(MESSAGES, Duration::MAX)?;

    let mut times = Vec::new();
    let mut seek = |position: String| {
        let mut consumer = Client::connect(tcp)?;
        consumer.subscribe(TOPIC, CHANNEL, 0)?;
        let route = format!("/channel/setoffset?topic={TOPIC}&channel={CHANNEL}&partition=0");
        let started = Instant::now();
        http.post(&route, position.as_bytes())?.success()?;
        consumer.ready(1)?;
        let message = consumer.message()?;
        times.push(started.elapsed());
        anyhow::Ok((body.serial_of(&message.body)?, message.unix_nanos / 1_000_000_000))
    };
    for _ in 0..PLACES {
        let count = rand::random_range(1..MESSAGES);
        let (serial, second) = seek(format!("msgcount:{count}"))?;
        ensure!(serial.abs_diff(count) <= 1, "msgcount:{count} led to message {serial}");
        let (first, its_second) = seek(format!("timestamp:{second}"))?;
        ensure!(first <= serial && its_second == second, "timestamp:{second} led to {first}");
    }
    Ok(times)
}
