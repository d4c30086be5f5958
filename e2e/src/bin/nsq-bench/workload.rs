//! The workloads, and how one run of each is timed.

use std::{
    fmt, thread,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use clap::ValueEnum;
use rustix::time::{ClockId, clock_gettime};

use crate::{
    load::{self, Body, Publishers, Shape},
    report::Figure,
    system::Deployment,
};

/// A run that has published this much ends early, which bounds its use of the disk.
pub const BODY_BYTES_PER_RUN: u64 = 2 << 30;

pub const SMALL_BODY_BYTES: usize = 200;
pub const BATCH: Shape = Shape { connections: 4, outstanding: 200, batch: 200 };

const WARM_UP: Duration = Duration::from_millis(200);
const DRAIN_BACKLOG: u64 = 200_000;
const LATENCY_INTERVAL: Duration = Duration::from_micros(500);

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Job {
    /// One connection, one publish at a time
    Single,
    /// 64 connections, each one publish at a time
    Many,
    /// One connection, 256 publishes outstanding
    Pipelined,
    /// 4 connections, batches of 200
    Batch,
    /// 8 connections, 16 KiB bodies, 8 outstanding on each
    Large,
    /// One consumer finishes a backlog of 200,000, with 2,500 outstanding
    Drain,
    /// Publish to delivery at 2,000 a second, 99th percentile
    Latency,
    /// The memory of a lone nsqd that holds 10 million messages
    Backlog,
}

impl Job {
    /// `None` for the one job that is not a comparison.
    pub fn workload(self) -> Option<(Self, Workload)> {
        let unbatched = |connections, outstanding| Shape { connections, outstanding, batch: 1 };
        let workload = match self {
            Self::Single => Workload::Publish(unbatched(1, 1), SMALL_BODY_BYTES),
            Self::Many => Workload::Publish(unbatched(64, 1), SMALL_BODY_BYTES),
            Self::Pipelined => Workload::Publish(unbatched(1, 256), SMALL_BODY_BYTES),
            Self::Batch => Workload::Publish(BATCH, SMALL_BODY_BYTES),
            Self::Large => Workload::Publish(unbatched(8, 8), 16 * 1024),
            Self::Drain => Workload::Drain,
            Self::Latency => Workload::Latency,
            Self::Backlog => return None,
        };
        Some((self, workload))
    }
}

impl fmt::Display for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Clone, Copy)]
pub enum Workload {
    /// With the size of the bodies.
    Publish(Shape, usize),
    Drain,
    Latency,
}

pub struct Run {
    pub figure: Figure,
    messages: u64,
    time: Stopwatch,
}

impl Run {
    fn rate(messages: u64, time: Stopwatch) -> Self {
        Self { figure: Figure::Rate(messages as f64 / time.wall.as_secs_f64()), messages, time }
    }
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { figure, messages, time: Stopwatch { wall, cpu } } = self;
        let busy = 100.0 * cpu.div_duration_f64(*wall);
        write!(f, "{figure} ({messages} messages in {wall:.2?}, generator at {busy:.0}% of a core)")
    }
}

/// Adds up the time of the measured parts of a run, and what this process spent in them.
#[derive(Default)]
struct Stopwatch {
    wall: Duration,
    cpu: Duration,
}

impl Stopwatch {
    fn time<T>(&mut self, part: impl FnOnce() -> Result<T>) -> Result<T> {
        let cpu_now = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime));
        let (cpu, wall) = (cpu_now()?, Instant::now());
        let outcome = part()?;
        self.wall += wall.elapsed();
        self.cpu += cpu_now()? - cpu;
        Ok(outcome)
    }
}

impl Workload {
    /// Fails unless every message is acknowledged, arrives whole, and is finished.
    pub fn run(self, deployment: &mut dyn Deployment, duration: Duration) -> Result<Run> {
        match self {
            Self::Publish(shape, body_bytes) => publish(deployment, shape, body_bytes, duration),
            Self::Drain => drain(deployment, duration),
            Self::Latency => latency(deployment, duration),
        }
    }
}

fn publish(
    deployment: &mut dyn Deployment,
    shape: Shape,
    body_bytes: usize,
    duration: Duration,
) -> Result<Run> {
    let body = Body::random(body_bytes);
    let limit = BODY_BYTES_PER_RUN / body_bytes as u64;
    let mut publishers = Publishers::connect(deployment, shape, &body)?;
    let warm_up = publishers.publish(limit / 10, WARM_UP)?;
    let mut time = Stopwatch::default();
    let measured = time.time(|| publishers.publish(limit - warm_up.end, duration))?;
    let mut socket = deployment.connect_consumer()?;
    load::consume(deployment.wire(), &mut socket, &body, 0..measured.end, |_| {})?;
    deployment.release_consumer(socket)?;
    Ok(Run::rate(measured.end - measured.start, time))
}

/// One backlog can be gone in tens of milliseconds, which is too short to time. So backlogs are
/// made and drained in turn until the drains add up to `duration`. The first is a warm-up.
fn drain(deployment: &mut dyn Deployment, duration: Duration) -> Result<Run> {
    let body = Body::random(SMALL_BODY_BYTES);
    let mut publishers = Publishers::connect(deployment, BATCH, &body)?;
    let mut cycle = |backlog, time: &mut Stopwatch| {
        let serials = publishers.publish(backlog, Duration::MAX)?;
        let mut socket = deployment.connect_consumer()?;
        time.time(|| load::consume(deployment.wire(), &mut socket, &body, serials, |_| {}))?;
        deployment.release_consumer(socket)
    };
    cycle(DRAIN_BACKLOG / 10, &mut Stopwatch::default())?;
    let (mut messages, mut time) = (0, Stopwatch::default());
    let limit = BODY_BYTES_PER_RUN / SMALL_BODY_BYTES as u64;
    while time.wall < duration && messages + DRAIN_BACKLOG < limit {
        cycle(DRAIN_BACKLOG, &mut time)?;
        messages += DRAIN_BACKLOG;
    }
    Ok(Run::rate(messages, time))
}

fn latency(deployment: &mut dyn Deployment, duration: Duration) -> Result<Run> {
    let body = Body::random(SMALL_BODY_BYTES);
    let count_in = |period: Duration| period.div_duration_f64(LATENCY_INTERVAL) as usize;
    let (warm_up, total) = (count_in(WARM_UP), count_in(WARM_UP + duration));
    let mut consumer = deployment.connect_consumer()?;
    let publisher = deployment.connect_publisher(0)?;
    let wire = deployment.wire();
    let mut arrived = vec![Instant::now(); total];
    let mut time = Stopwatch::default();
    let sent = time.time(|| {
        thread::scope(|scope| {
            let sender = scope
                .spawn(|| load::publish_paced(wire, publisher, &body, total, LATENCY_INTERVAL));
            let note = |serial| arrived[serial as usize] = Instant::now();
            let consumed = load::consume(wire, &mut consumer, &body, 0..total as u64, note);
            let sent = sender.join().map_err(|_| anyhow!("the publisher panicked"))??;
            consumed.map(|()| sent)
        })
    })?;
    deployment.release_consumer(consumer)?;
    let pairs = sent.iter().zip(&arrived).skip(warm_up);
    let mut delays: Vec<_> = pairs.map(|(sent, arrived)| *arrived - *sent).collect();
    delays.sort_unstable();
    let p99 = delays[(delays.len() * 99).div_ceil(100) - 1];
    Ok(Run { figure: Figure::Latency(p99), messages: total as u64, time })
}
