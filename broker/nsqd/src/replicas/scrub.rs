//! Reads every log now and then, so that damage is found while other copies are sound.

use std::{sync::Arc, time::Duration};

use nsq_log::{LogError, Offset, SCAN_BYTES};
use nsq_partition::{Access, Storage};
use rand::seq::SliceRandom;
use tokio::{
    task::spawn_blocking,
    time::{Instant, sleep, sleep_until},
};

use super::Host;
use crate::broker::Broker;

/// A broker that restarts more often than the interval must still get to it.
const FIRST_PAUSE: Duration = Duration::from_secs(600);
/// What opening a file counts as.
const LEAST_STEP_BYTES: u64 = 16 << 10;

pub async fn scrub(broker: Arc<Broker>) {
    let (interval, rate) = (broker.options.scrub_interval, broker.options.scrub_bytes_per_second);
    if rate == 0 {
        return;
    }
    let mut next_pass = Instant::now() + interval.min(FIRST_PAUSE);
    loop {
        sleep_until(next_pass).await;
        next_pass = Instant::now() + interval;
        let mut partitions: Vec<_> = broker.replicas.all().iter().map(|host| host.id).collect();
        // Restarts then do not leave the same ones unread.
        partitions.shuffle(&mut rand::rng());
        let mut bytes = 0;
        for partition in partitions {
            let Some(host) = broker.replicas.get(partition) else { continue };
            bytes += host.scrub(rate).await;
        }
        tracing::debug!(bytes, "checked all logs");
    }
}

impl Host {
    /// Reads what the log holds now, and returns how much that was.
    async fn scrub(self: Arc<Self>, bytes_per_second: u64) -> u64 {
        let Some(end) = self.act(|machine, _| machine.holdings().end) else { return 0 };
        let (mut next, mut total) = (Offset(0), 0);
        while next < end {
            let host = self.clone();
            let step = spawn_blocking(move || host.check_from(next)).await;
            let Ok(Some(checked)) = step else { break };
            let bytes = checked.end - checked.start;
            (next, total) = (checked.end, total + bytes);
            let cost = bytes.max(LEAST_STEP_BYTES) as f64 / bytes_per_second as f64;
            sleep(Duration::from_secs_f64(cost)).await;
        }
        total
    }

    /// Checks some batches from `offset` on, or from the log's start if that has been trimmed.
    fn check_from(self: &Arc<Self>, offset: Offset) -> Option<std::ops::Range<Offset>> {
        let mut reader = self.act(|machine, _| {
            let log = machine.storage();
            log.reader(offset.max(log.segments().first()?.start))
        })??;
        match reader.read(SCAN_BYTES) {
            Ok(run) => return run.map(|run| run.start()..run.end()),
            // The log may have been cut meanwhile. Its own read knows, and starts the repair.
            Err(LogError::Damaged { offset, .. }) => {
                self.act(|machine, _| {
                    let log = machine.storage();
                    // The second rest empties the cache, which would hide the damage.
                    (0..2).for_each(|_| log.rest());
                    log.fetch(offset, Access::Random)
                });
            }
            Err(error) => tracing::error!(%error, "cannot check a log"),
        }
        None
    }
}
