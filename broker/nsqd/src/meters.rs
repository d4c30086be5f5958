//! What is measured as it happens, at most once for each batch. All other metrics are worked out
//! when they are scraped.

use std::{sync::LazyLock, time::Duration};

use nsq_partition::Refusal;
use prometheus::{Histogram, HistogramOpts, IntCounterVec, Opts, core::Collector};

/// Bounds in seconds. A leader gives up on its disk after five.
const BUCKETS: [f64; 15] =
    [0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1., 2.5, 5., 10.];

pub static METERS: LazyLock<Meters> = LazyLock::new(Meters::new);

pub struct Meters {
    commits: Histogram,
    fsyncs: Histogram,
    leader_changes: IntCounterVec,
    refusals: IntCounterVec,
}

impl Meters {
    fn new() -> Self {
        Self {
            commits: histogram(
                "nsq_commit_duration_seconds",
                "From a leader taking a batch until all replicas in sync have stored it.",
            ),
            fsyncs: histogram(
                "nsq_fsync_duration_seconds",
                "One fsync, which many batches may share.",
            ),
            leader_changes: counters(
                "nsq_leader_changes_total",
                "Elections that this broker won, and leaderships that it handed over.",
                ("cause", &["election", "handover"]),
            ),
            refusals: counters(
                "nsq_publish_refusals_total",
                "Batches that this broker refused as their leader.",
                ("reason", &["disk_full", "backlog_full", "too_many_keys"]),
            ),
        }
    }

    pub fn committed(&self, took: Duration) {
        self.commits.observe(took.as_secs_f64());
    }

    pub fn time_sync<T>(&self, sync: impl FnOnce() -> T) -> T {
        self.fsyncs.observe_closure_duration(sync)
    }

    pub fn leader_changed(&self, to_us: bool) {
        self.leader_changes.with_label_values(&[if to_us { "election" } else { "handover" }]).inc();
    }

    /// Counts only the refusals that reach a publisher. The front door tries others again.
    pub fn refused(&self, refusal: Refusal) {
        let reason = match refusal {
            Refusal::DiskFull => "disk_full",
            Refusal::BacklogFull => "backlog_full",
            Refusal::TooManyKeys => "too_many_keys",
            _ => return,
        };
        self.refusals.with_label_values(&[reason]).inc();
    }

    pub fn collectors(&self) -> [&dyn Collector; 4] {
        [&self.commits, &self.fsyncs, &self.leader_changes, &self.refusals]
    }
}

fn histogram(name: &str, help: &str) -> Histogram {
    Histogram::with_opts(HistogramOpts::new(name, help).buckets(BUCKETS.into()))
        .expect("the name and buckets are valid")
}

/// Each starts at zero, or Prometheus would miss its first rise.
fn counters(name: &str, help: &str, (label, values): (&str, &[&str])) -> IntCounterVec {
    let counters = IntCounterVec::new(Opts::new(name, help), &[label]).expect("names are valid");
    values.iter().for_each(|value| counters.with_label_values(&[value]).reset());
    counters
}
