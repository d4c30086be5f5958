//! What a run costs, in time, processor and memory.

use std::{
    fs,
    sync::mpsc::{self, RecvTimeoutError},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};

use crate::load::side_by_side;

/// The unit of times in `/proc`, which Linux keeps fixed.
const TICK: Duration = Duration::from_millis(10);

const SAMPLE_INTERVAL: Duration = Duration::from_millis(5);

/// Adds up the measured parts of a run.
#[derive(Default)]
pub struct Meter {
    servers: Vec<u32>,
    pub wall: Duration,
    pub generator_cpu: Duration,
    pub server_cpu: Duration,
}

impl Meter {
    pub fn new(servers: Vec<u32>) -> Self {
        Self { servers, ..Self::default() }
    }

    pub fn time<T>(&mut self, part: impl FnOnce() -> Result<T>) -> Result<T> {
        let generator = [std::process::id()];
        let before = (cpu_time(&generator)?, cpu_time(&self.servers)?);
        let started = Instant::now();
        let outcome = part()?;
        self.wall += started.elapsed();
        self.generator_cpu += cpu_time(&generator)? - before.0;
        self.server_cpu += cpu_time(&self.servers)? - before.1;
        Ok(outcome)
    }
}

/// The largest value, in bytes, that any of them has for this field of its status.
pub fn most_memory(processes: &[u32], field: &str) -> Result<u64> {
    processes.iter().try_fold(0, |most, id| Ok((status_kib(*id, field)? << 10).max(most)))
}

/// Makes `VmHWM` start again from what they hold now.
pub fn forget_peaks(processes: &[u32]) -> Result<()> {
    processes.iter().try_for_each(|id| Ok(fs::write(format!("/proc/{id}/clear_refs"), "5")?))
}

/// The most memory of its own, without the page cache, that any of them holds during `part`.
/// The kernel keeps no such peak, so it is sampled.
pub fn watch_memory<T>(processes: &[u32], part: impl FnOnce() -> Result<T>) -> Result<(u64, T)> {
    let (running, ended) = mpsc::channel::<()>();
    let sample = move || {
        let mut peak = most_memory(processes, "RssAnon")?;
        while ended.recv_timeout(SAMPLE_INTERVAL) == Err(RecvTimeoutError::Timeout) {
            peak = most_memory(processes, "RssAnon")?.max(peak);
        }
        Ok(peak)
    };
    side_by_side(sample, move || {
        let _running = running;
        part()
    })
}

/// In user space and in the kernel, over all their threads.
fn cpu_time(processes: &[u32]) -> Result<Duration> {
    let mut ticks = 0;
    for id in processes {
        let stat = fs::read_to_string(format!("/proc/{id}/stat"))?;
        // The program's name, in brackets, may hold spaces.
        let (_, fields) = stat.rsplit_once(") ").context("/proc has an unknown format")?;
        for field in fields.split(' ').skip(11).take(2) {
            ticks += field.parse::<u32>()?;
        }
    }
    Ok(TICK * ticks)
}

fn status_kib(process: u32, field: &str) -> Result<u64> {
    let status = fs::read_to_string(format!("/proc/{process}/status"))?;
    let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    let value = value.with_context(|| format!("process {process} has no {field}"))?;
    Ok(value.trim_end_matches("kB").trim().parse()?)
}
