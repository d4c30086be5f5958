//! The kinds of load, and how one run of each is timed.

use std::{
    fmt, thread,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};

use crate::{
    load::{self, Body, Publishers, Shape},
    meter::Meter,
    report::Figure,
    seek,
    system::Deployment,
};

/// A run that has published this much ends early, which bounds its use of the disk.
pub const BODY_BYTES_PER_RUN: u64 = 2 << 30;

pub const SMALL_BODY_BYTES: usize = 200;
pub const BATCH: Shape = Shape { connections: 4, outstanding: 200, batch: 200 };

const WARM_UP: Duration = Duration::from_millis(200);
const LATENCY_INTERVAL: Duration = Duration::from_micros(500);

#[derive(Clone, Copy)]
pub enum Workload {
    /// With the size of the bodies.
    Publish(Shape, usize),
    Drain {
        backlog: u64,
    },
    Latency,
    Seek,
}

pub struct Run {
    /// Each with what follows the job's name in its row.
    pub figures: Vec<(&'static str, Figure)>,
    /// The messages that were metered, and what they cost.
    pub cost: Option<(u64, Meter)>,
}

impl Run {
    fn rate(messages: u64, meter: Meter) -> Self {
        let rate = Figure::Rate(messages as f64 / meter.wall.as_secs_f64());
        Self { figures: vec![("", rate)], cost: Some((messages, meter)) }
    }

    /// Each quantile has its name, and how many of a thousand times it covers.
    fn quantiles(mut times: Vec<Duration>, quantiles: &[(&'static str, usize)]) -> Self {
        times.sort_unstable();
        let at = |share: usize| Figure::Time(times[(times.len() * share).div_ceil(1000) - 1]);
        Self { figures: quantiles.iter().map(|&(name, n)| (name, at(n))).collect(), cost: None }
    }
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (name, figure) in &self.figures {
            write!(f, "{name} {figure}")?;
        }
        let Some((messages, meter)) = &self.cost else { return Ok(()) };
        let [generator, servers] = [meter.generator_cpu, meter.server_cpu]
            .map(|cpu| 100.0 * cpu.div_duration_f64(meter.wall));
        write!(f, " ({messages} messages in {:.2?}; ", meter.wall)?;
        write!(f, "generator at {generator:.0}% of a core, servers at {servers:.0}%)")
    }
}

impl Workload {
    /// Fails unless every message is acknowledged, arrives whole, and is finished.
    pub fn run(self, deployment: &mut dyn Deployment, duration: Duration) -> Result<Run> {
        match self {
            Self::Publish(shape, body_bytes) => publish(deployment, shape, body_bytes, duration),
            Self::Drain { backlog } => drain(deployment, backlog, duration),
            Self::Latency => latency(deployment, duration),
            Self::Seek => {
                Ok(Run::quantiles(seek::measure(deployment)?, &[(" p50", 500), (" max", 1000)]))
            }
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
    let limit = BODY_BYTES_PER_RUN / body_bytes.max(SMALL_BODY_BYTES) as u64;
    let mut publishers = Publishers::connect(deployment, shape, &body)?;
    let warm_up = publishers.publish(limit / 10, WARM_UP)?;
    let mut meter = Meter::new(deployment.process_ids());
    let measured = meter.time(|| publishers.publish(limit - warm_up.end, duration))?;
    deployment.verify(&body, 0..measured.end)?;
    Ok(Run::rate(measured.end - measured.start, meter))
}

/// One backlog can be gone in tens of milliseconds, which is too short to time. So backlogs are
/// made and drained in turn until the drains add up to `duration`. The first is a warm-up.
fn drain(deployment: &mut dyn Deployment, backlog: u64, duration: Duration) -> Result<Run> {
    let body = Body::random(SMALL_BODY_BYTES);
    let mut publishers = Publishers::connect(deployment, BATCH, &body)?;
    let (mut messages, mut meter) = (0, Meter::new(deployment.process_ids()));
    let mut cycle = |backlog, meter: &mut Meter| {
        let serials = publishers.publish(backlog, Duration::MAX)?;
        let mut link = deployment.connect_consumer()?;
        meter.time(|| deployment.drain(&mut link, &body, serials))?;
        deployment.release_consumer(link)
    };
    cycle(backlog / 10, &mut Meter::default())?;
    let limit = BODY_BYTES_PER_RUN / SMALL_BODY_BYTES as u64;
    while meter.wall < duration && messages + backlog < limit {
        cycle(backlog, &mut meter)?;
        messages += backlog;
    }
    Ok(Run::rate(messages, meter))
}

fn latency(deployment: &mut dyn Deployment, duration: Duration) -> Result<Run> {
    let body = Body::random(SMALL_BODY_BYTES);
    let count_in = |period: Duration| period.div_duration_f64(LATENCY_INTERVAL) as usize;
    let (warm_up, total) = (count_in(WARM_UP), count_in(WARM_UP + duration));
    let mut consumer = deployment.connect_consumer()?;
    let publisher = deployment.connect_publisher(0)?;
    let (publishing, consuming) = (deployment.publishing(), deployment.consuming());
    let mut arrived = vec![Instant::now(); total];
    let mut meter = Meter::new(deployment.process_ids());
    let sent = meter.time(|| {
        thread::scope(|scope| {
            let sender = scope.spawn(|| {
                load::publish_paced(&*publishing, publisher, &body, total, LATENCY_INTERVAL)
            });
            let note = |serial| arrived[serial as usize] = Instant::now();
            let consumed = load::consume(&*consuming, &mut consumer, &body, 0..total as u64, note);
            let sent = sender.join().map_err(|_| anyhow!("the publisher panicked"))??;
            consumed.map(|()| sent)
        })
    })?;
    deployment.release_consumer(consumer)?;
    let pairs = sent.iter().zip(&arrived).skip(warm_up);
    let delays = pairs.map(|(sent, arrived)| *arrived - *sent).collect();
    let run = Run::quantiles(delays, &[(" p50", 500), (" p99", 990), (" p99.9", 999)]);
    Ok(Run { cost: Some((total as u64, meter)), ..run })
}
