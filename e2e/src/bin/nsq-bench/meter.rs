//! What a run costs, in time, processor and memory.

use std::{
    fs,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};

/// The unit of times in `/proc`, which Linux keeps fixed.
const TICK: Duration = Duration::from_millis(10);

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

/// The most that any one of them has held since it started.
pub fn peak_memory_kib(processes: &[u32]) -> Result<u64> {
    processes.iter().try_fold(0, |peak, id| Ok(status_kib(*id, "VmHWM")?.max(peak)))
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

pub fn status_kib(process: u32, field: &str) -> Result<u64> {
    let status = fs::read_to_string(format!("/proc/{process}/status"))?;
    let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    let value = value.with_context(|| format!("process {process} has no {field}"))?;
    Ok(value.trim_end_matches("kB").trim().parse()?)
}
