//! Time is an input. Timers follow a clock that never steps; only stored due times use the wall clock.

use std::{ops::Add, time::Duration};

use nsq_log::Timestamp;

/// Microseconds on a clock that never goes back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instant(u64);

impl Instant {
    pub const NEVER: Self = Self(u64::MAX);

    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }
}

impl Add<Duration> for Instant {
    type Output = Self;

    /// Rounds up, so that nothing comes early.
    #[inline]
    fn add(self, delay: Duration) -> Self {
        let micros = delay.as_secs().saturating_mul(1_000_000);
        Self(
            self.0
                .saturating_add(micros)
                .saturating_add(delay.subsec_nanos().div_ceil(1000).into()),
        )
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Now {
    pub instant: Instant,
    pub wall: Timestamp,
}

impl Now {
    pub(crate) fn instant_of(self, time: Timestamp) -> Instant {
        self.instant + time.since(self.wall)
    }
}

/// Tells whether deadlines have passed, and remembers the earliest that has not. Every timer is
/// checked through this, so none can be forgotten when the next wake-up is chosen.
#[derive(Debug)]
pub(crate) struct Alarm {
    now: Instant,
    pub next: Instant,
}

impl Alarm {
    pub fn new(now: Instant) -> Self {
        Self { now, next: Instant::NEVER }
    }

    pub fn passed(&mut self, deadline: Instant) -> bool {
        if deadline > self.now {
            self.next = self.next.min(deadline);
        }
        deadline <= self.now
    }

    /// Starts `timer` unless it runs already, and tells whether it has run out.
    pub fn lapsed(&mut self, timer: &mut Option<Instant>, delay: Duration) -> bool {
        self.passed(*timer.get_or_insert_with(|| self.now + delay))
    }

    /// The moment `delay` from now, at which there will be a wake-up.
    pub fn after(&mut self, delay: Duration) -> Instant {
        let deadline = self.now + delay;
        self.next = self.next.min(deadline);
        deadline
    }
}
