//! How long messages take from publish to FIN, by channel, in the partitions that this broker leads.

use std::{
    sync::OnceLock,
    time::{Duration, Instant},
};

use foldhash::HashMap;
use hdrhistogram::Histogram;
use nsq_cluster::{ChannelName, TopicName};
use parking_lot::Mutex;

type ByChannel = HashMap<(TopicName, ChannelName), Histogram<u64>>;

/// The window is kept in two halves, of which the older is dropped whole.
struct Halves {
    newer: ByChannel,
    older: ByChannel,
    half: Duration,
    newer_since: Instant,
}

/// Off, and free of cost, until it is enabled.
#[derive(Default)]
pub struct Latencies(OnceLock<Mutex<Halves>>);

fn empty() -> Histogram<u64> {
    Histogram::new(2).expect("two digits are within its range")
}

impl Latencies {
    pub fn enable(&self, window: Duration) {
        let (newer, older) = Default::default();
        self.0.get_or_init(|| {
            Mutex::new(Halves { newer, older, half: window / 2, newer_since: Instant::now() })
        });
    }

    pub(super) fn is_enabled(&self) -> bool {
        self.0.get().is_some()
    }

    fn current<T>(&self, use_halves: impl FnOnce(&mut Halves) -> T) -> Option<T> {
        let mut halves = self.0.get()?.lock();
        let age = halves.newer_since.elapsed();
        if age >= halves.half {
            let newer = std::mem::take(&mut halves.newer);
            halves.older = if age < 2 * halves.half { newer } else { ByChannel::default() };
            halves.newer_since = Instant::now();
        }
        Some(use_halves(&mut halves))
    }

    pub(super) fn add(&self, topic: &TopicName, channel: ChannelName, latencies: &[Duration]) {
        self.current(|halves| {
            let histogram = halves.newer.entry((topic.clone(), channel)).or_insert_with(empty);
            latencies.iter().for_each(|it| _ = histogram.record(it.as_nanos() as u64));
        });
    }

    /// In nanoseconds. `None` unless it is enabled.
    pub fn of(&self, topic: &TopicName, channel: &ChannelName) -> Option<Histogram<u64>> {
        self.current(|halves| {
            let key = (topic.clone(), channel.clone());
            [&halves.older, &halves.newer]
                .iter()
                .filter_map(|half| half.get(&key))
                .fold(empty(), |sum, half| sum + half)
        })
    }
}
