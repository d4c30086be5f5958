//! A light, steady publisher that shows what a client feels while something else goes on.

use std::{
    net::SocketAddr,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use nsq_e2e::{Client, eventually, with_body};

use super::{Body, side_by_side};
use crate::wire::TOPIC;

const INTERVAL: Duration = Duration::from_millis(2);
const LARGEST_BURST: usize = 256;

/// Publishes to each partition in turn, and repeats what fails. All publishes that are due go
/// together, so it catches up after a stall, and keeps its rate on a disk that is slow to sync.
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
            let (mut times, started) = (Vec::new(), Instant::now());
            while times.is_empty() || !ended.load(Relaxed) {
                thread::sleep((INTERVAL * times.len() as u32).saturating_sub(started.elapsed()));
                eventually("a publish succeeds", || {
                    let outcome = self.publish_due(&mut client, started, &mut times);
                    outcome.inspect_err(|_| self.failures += 1)
                })?;
            }
            Ok(times)
        };
        side_by_side(publish, || {
            let outcome = event();
            ended.store(true, Relaxed);
            outcome
        })
    }

    fn publish_due(
        &mut self,
        kept: &mut Option<Client>,
        started: Instant,
        times: &mut Vec<Duration>,
    ) -> Result<()> {
        let mut client = kept.take().map_or_else(|| Client::connect(self.address), Ok)?;
        let due = started.elapsed().div_duration_f64(INTERVAL) as usize + 1;
        let count = due.saturating_sub(times.len()).min(LARGEST_BURST);
        let requests = (self.next_serial..).take(count).flat_map(|serial| {
            let line = format!("PUB {TOPIC} {}", serial % self.partitions as u64);
            with_body(&line, self.body.numbered(serial))
        });
        client.send(requests.collect::<Vec<_>>())?;
        for _ in 0..count {
            client.expect_ok()?;
            times.push(started.elapsed().saturating_sub(INTERVAL * times.len() as u32));
            self.next_serial += 1;
        }
        *kept = Some(client);
        Ok(())
    }
}
