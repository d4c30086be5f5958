//! A light, steady publisher that shows what a client feels while something else goes on.

use std::{
    net::SocketAddr,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use nsq_e2e::{Client, eventually};

use super::{Body, side_by_side};
use crate::wire::TOPIC;

const INTERVAL: Duration = Duration::from_millis(2);

/// Publishes to each partition in turn, one message at a time, and repeats one that fails.
pub struct Probe<'a> {
    pub address: SocketAddr,
    pub partitions: usize,
    pub body: &'a Body,
    pub next_serial: u64,
    pub failures: u64,
}

impl Probe<'_> {
    /// Returns each publish's time from when it was due, so a stall counts against all it delays.
    pub fn during<T>(&mut self, event: impl FnOnce() -> Result<T>) -> Result<(Vec<Duration>, T)> {
        let (mut client, ended) = (Some(Client::connect(self.address)?), AtomicBool::new(false));
        let publish = || {
            let (mut times, mut due) = (Vec::new(), Instant::now());
            while times.is_empty() || !ended.load(Relaxed) {
                if let Some(wait) = due.checked_duration_since(Instant::now()) {
                    thread::sleep(wait);
                }
                eventually("a publish succeeds", || self.publish(&mut client))?;
                times.push(due.elapsed());
                due += INTERVAL;
            }
            Ok(times)
        };
        side_by_side(publish, || {
            let outcome = event();
            ended.store(true, Relaxed);
            outcome
        })
    }

    fn publish(&mut self, kept: &mut Option<Client>) -> Result<()> {
        let mut client = kept.take().map_or_else(|| Client::connect(self.address), Ok)?;
        let line = format!("PUB {TOPIC} {}", self.next_serial % self.partitions as u64);
        let outcome = client.call(&line, self.body.numbered(self.next_serial));
        outcome.inspect_err(|_| self.failures += 1)?;
        *kept = Some(client);
        self.next_serial += 1;
        Ok(())
    }
}
