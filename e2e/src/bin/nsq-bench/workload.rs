//! The kinds of load, and how one run of each is timed.

use std::{
    fmt,
    time::{Duration, Instant},
};

use anyhow::Result;

use crate::{
    case::Case,
    job::Usage,
    load::{self, Body, Publishers, Shape, side_by_side},
    meter::Meter,
    report::Figure,
    seek,
    system::Deployment,
    trial::Trial,
};

/// A run that has published this much ends early, which bounds its use of the disk.
pub const BODY_BYTES_PER_RUN: u64 = 1 << 30;

pub const SMALL_BODY_BYTES: usize = 200;
pub const BATCH: Shape = Shape { connections: 4, outstanding: 200, batch: 200 };

const WARM_UP: Duration = Duration::from_millis(150);
const LATENCY_INTERVAL: Duration = Duration::from_micros(500);

#[derive(Clone, Copy)]
pub enum Workload {
    /// With the size of the bodies.
    Publish(Shape, usize),
    Drain {
        backlog: u64,
    },
    /// Publishing and consuming at once, in steps of so many deliveries over all channels.
    Flow {
        deliveries: u64,
    },
    Latency,
    Seek,
    Case(Case),
}

pub struct Run {
    /// Each with what follows the job's name in its row.
    pub figures: Vec<(&'static str, Figure)>,
    /// The messages that were metered, and what they cost.
    pub cost: Option<(u64, Meter)>,
}

impl Run {
    pub fn of(figures: impl Into<Vec<(&'static str, Figure)>>) -> Self {
        Self { figures: figures.into(), cost: None }
    }

    fn rate(messages: u64, meter: Meter) -> Self {
        let rate = Figure::Rate(messages as f64 / meter.wall.as_secs_f64());
        Self { figures: vec![("", rate)], cost: Some((messages, meter)) }
    }

    /// Each quantile has its name, and how many of a thousand times it covers.
    fn quantiles(mut times: Vec<Duration>, quantiles: &[(&'static str, usize)]) -> Self {
        let figures = quantiles.iter().map(|&(name, share)| (name, quantile(&mut times, share)));
        Self::of(figures.collect::<Vec<_>>())
    }
}

/// The time that covers so many of a thousand.
pub fn quantile(times: &mut [Duration], share: usize) -> Figure {
    times.sort_unstable();
    Figure::Time(times[(times.len() * share).div_ceil(1000) - 1])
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
    pub fn run(self, trial: &mut Trial) -> Result<Run> {
        let (usage, duration) = (trial.usage, trial.duration);
        match self {
            Self::Publish(shape, bytes) => publish(trial.deployment()?, shape, bytes, duration),
            Self::Drain { backlog } => drain(trial.deployment()?, usage, backlog, duration),
            Self::Flow { deliveries } => flow(trial.deployment()?, usage, deliveries, duration),
            Self::Latency => latency(trial.deployment()?, duration),
            Self::Seek => {
                let times = seek::measure(trial.deployment()?)?;
                Ok(Run::quantiles(times, &[(" p50", 500), (" max", 1000)]))
            }
            Self::Case(case) => case.run(trial),
        }
    }

    /// Whether the machine's noise calls for several rounds.
    pub fn is_repeated(self) -> bool {
        !matches!(self, Self::Seek | Self::Case(_))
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

/// One step can be over in tens of milliseconds, which is too short to time. So steps are repeated
/// until their timed parts add up to `duration`. A small one comes first, as a warm-up.
fn in_steps(
    mut meter: Meter,
    (size, copies): (u64, u64),
    duration: Duration,
    mut step: impl FnMut(u64, &mut Meter) -> Result<()>,
) -> Result<Run> {
    step((size / 10).next_multiple_of(BATCH.batch as u64), &mut Meter::default())?;
    let (mut messages, limit) = (0, BODY_BYTES_PER_RUN / SMALL_BODY_BYTES as u64);
    while meter.wall < duration && messages + size < limit {
        step(size, &mut meter)?;
        messages += size;
    }
    Ok(Run::rate(messages * copies, meter))
}

fn drain(
    deployment: &mut dyn Deployment,
    usage: Usage,
    backlog: u64,
    duration: Duration,
) -> Result<Run> {
    let body = Body::random(SMALL_BODY_BYTES);
    let mut shape = BATCH;
    if let Usage::Ordered(connections) = usage {
        // One publisher for each partition, all with their share in one request, loads them evenly.
        let each = backlog as usize / 10 / connections;
        shape = Shape { connections, outstanding: each, batch: each };
    }
    let mut publishers = Publishers::connect(deployment, shape, &body)?;
    let portion = if usage.is_ordered() { backlog / 10 } else { backlog };
    in_steps(Meter::new(deployment.process_ids()), (backlog, 1), duration, |backlog, meter| {
        let first = publishers.next_serial;
        for _ in 0..backlog.div_ceil(portion) {
            publishers.publish(portion.min(backlog), Duration::MAX)?;
        }
        let mut links = deployment.connect_consumers()?;
        meter.time(|| deployment.drain(&mut links, &body, first..publishers.next_serial))?;
        deployment.release_consumers(links)
    })
}

fn flow(
    deployment: &mut dyn Deployment,
    usage: Usage,
    deliveries: u64,
    duration: Duration,
) -> Result<Run> {
    let (body, channels) = (Body::random(SMALL_BODY_BYTES), usage.channels() as u64);
    let mut publishers = Publishers::connect(deployment, BATCH, &body)?;
    let meter = Meter::new(deployment.process_ids());
    in_steps(meter, (deliveries / channels, channels), duration, |count, meter| {
        pass(deployment, &mut publishers, &body, 0, count, meter)
    })
}

/// Publishes `count` messages, and meanwhile consumes them and the `waiting` ones before them.
pub fn pass(
    deployment: &mut dyn Deployment,
    publishers: &mut Publishers,
    body: &Body,
    waiting: u64,
    count: u64,
    meter: &mut Meter,
) -> Result<()> {
    let serials = publishers.next_serial - waiting..publishers.next_serial + count;
    let mut links = deployment.connect_consumers()?;
    meter.time(|| {
        side_by_side(
            || publishers.publish(count, Duration::MAX),
            || deployment.drain(&mut links, body, serials),
        )
    })?;
    deployment.release_consumers(links)
}

fn latency(deployment: &mut dyn Deployment, duration: Duration) -> Result<Run> {
    let body = Body::random(SMALL_BODY_BYTES);
    let count_in = |period: Duration| period.div_duration_f64(LATENCY_INTERVAL) as usize;
    let (warm_up, total) = (count_in(WARM_UP), count_in(WARM_UP + duration));
    let mut consumers = deployment.connect_consumers()?;
    let publisher = deployment.connect_publisher(0)?;
    let (publishing, consuming) = (deployment.publishing(), deployment.consuming());
    let mut arrived = vec![Instant::now(); total];
    let mut meter = Meter::new(deployment.process_ids());
    let note = |serial| arrived[serial as usize] = Instant::now();
    let (sent, ()) = meter.time(|| {
        side_by_side(
            || load::publish_paced(&*publishing, publisher, &body, total, LATENCY_INTERVAL),
            || load::consume(&*consuming, &mut consumers[0], &body, 0..total as u64, note),
        )
    })?;
    deployment.release_consumers(consumers)?;
    let pairs = sent.iter().zip(&arrived).skip(warm_up);
    let delays = pairs.map(|(sent, arrived)| *arrived - *sent).collect();
    let run = Run::quantiles(delays, &[(" p50", 500), (" p99", 990), (" p99.9", 999)]);
    Ok(Run { cost: Some((total as u64, meter)), ..run })
}
