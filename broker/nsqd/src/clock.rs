//! The real time, in the form that the state machines take it.

use std::{sync::LazyLock, time::SystemTime};

use nsq_log::Timestamp;
use nsq_partition::{Instant, Now};
use tokio::time;

static ORIGIN: LazyLock<time::Instant> = LazyLock::new(time::Instant::now);

pub fn now() -> Now {
    let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    Now { instant: Instant::default() + ORIGIN.elapsed(), wall: Timestamp(0).after(since_1970) }
}

pub fn unix_seconds() -> u64 {
    now().wall.since(Timestamp(0)).as_secs()
}

pub fn timer_at(instant: Instant) -> time::Instant {
    *ORIGIN + instant.since(Instant::default())
}
