//! What nsqd is meant to reach.

use std::time::Duration;

use super::{Figure, job_of};
use crate::{
    machine::Machine,
    system::{Setup, System},
};

/// Level with another figure, within the noise of a run.
const LEVEL: f64 = 0.9;

/// Ratios are of merit: half of another row's time is 2×.
pub enum Goal {
    TimesBestPeer(f64),
    /// Of the same system's figure in the row with this name.
    TimesRow(f64, String),
    Reach(Figure),
}

#[derive(Clone, Copy)]
pub struct Goals {
    pub setup: Setup,
    pub machine: Machine,
}

impl Goals {
    pub(super) fn of(self, row: &str, system: System) -> Option<Goal> {
        use Goal::*;
        if !system.is_ours() {
            return None;
        }
        let (job, fsync) = (job_of(row), system == System::Fsync);
        let (family, _) = job.rsplit_once('-').unwrap_or((job, ""));
        let figure = row[job.len()..].trim_start();
        // `Buffered` and `Fsync` on one broker, then on three.
        let column = 2 * usize::from(self.setup == Setup::Three) + usize::from(fsync);
        let peer = |ratios: [f64; 4]| TimesBestPeer(ratios[column]);
        let millis = |count| Reach(Figure::Time(Duration::from_millis(count)));
        let mebibytes = |count: u64| Reach(Figure::Bytes(count << 20));
        let times = |ratio, name: &str| TimesRow(ratio, name.into());
        Some(match (row, family, figure) {
            ("single", ..) if column == 1 => self.one_at_a_time(fsync),
            ("single", ..) => peer([LEVEL, LEVEL, 1.5, 0.4]),
            ("many", ..) => peer([LEVEL, 0.7, 1.5, 0.7]),
            ("pipelined", ..) => peer([4.0, 2.0, 5.0, 2.0]),
            ("batch", ..) => peer([4.0, 2.0, 4.0, 2.0]),
            ("large", ..) => peer([2.0, 1.0, 3.0, 2.0]),
            ("drain", ..) => peer([3.0, 3.0, 5.0, 5.0]),
            ("latency p99", ..) if fsync => millis(if self.setup == Setup::One { 1 } else { 2 }),
            ("latency p99", ..) => peer([LEVEL, LEVEL, 2.0, 2.0]),

            ("forwarded-batch", ..) => times(0.6, "direct-batch"),
            ("forwarded-drain", ..) => times(0.6, "direct-drain"),
            ("channels-10", ..) => times(1.0, "channels-1"),
            ("channels-100", ..) => times(1.0, "channels-10"),
            ("partitions-6" | "partitions-64" | "slow-sync-6" | "slow-sync-64", ..) => {
                times(0.5, &format!("{family}-1"))
            }
            ("ordered", ..) => self.one_at_a_time(fsync),
            ("ordered-10", ..) => times(1.0, "ordered"),
            ("rdy-1" | "tags" | "client-filter" | "headers" | "tracing", ..)
            | ("10b" | "1kib" | "1mib", ..)
            | (_, "consumers" | "tls" | "snappy" | "deflate" | "http", _) => TimesBestPeer(1.0),

            ("topics-1k creation", ..) => millis(10_000),
            ("topics-1k processor", ..) => Reach(Figure::Percent(0.5)),
            ("topics-1k memory", ..) => mebibytes(50),
            ("topics-10k processor", ..) => Reach(Figure::Percent(5.0)),
            (_, "topics", _) => times(0.1, &format!("topics-1k {figure}")),
            (_, "connections", _) => Reach(Figure::Bytes(20 << 10)),
            (_, "backlog", "restart") => millis(2000),
            (_, "backlog" | "deferred" | "held", "memory") => mebibytes(200),
            (_, "deferred" | "held", "with") => times(1.0, &format!("{job} without")),
            (_, "move", "rate") => Reach(Figure::ByteRate(self.machine.disk_bytes_a_second / 2.0)),
            (_, "move", "p99 during") => times(0.5, &format!("{job} p99 before")),
            (_, "kill", "pause") => millis(500),
            (_, "terminate", "pause") => millis(100),
            (_, "freeze", "pause") => millis(2000),
            (_, "terminate", "failed publishes") | (_, "steady", _) => Reach(Figure::Count(0)),
            (_, "planner", "time") => millis(1000),
            (_, "planner", "extra moves") => Reach(Figure::Percent(10.0)),
            _ => return None,
        })
    }

    /// 70% of the rate at which each message costs a round trip and a commit.
    fn one_at_a_time(self, fsync: bool) -> Goal {
        let round_trips = if self.setup == Setup::Three { 2 } else { 1 };
        let time = self.machine.round_trip * round_trips + self.machine.sync * u32::from(fsync);
        Goal::Reach(Figure::Rate(0.7 / time.as_secs_f64()))
    }
}
