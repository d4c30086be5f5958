//! The series that Prometheus's own clients give for any process.

use std::fs;

use rustix::process::{Resource, getrlimit};

use super::Sheet;

/// Linux reports times in these units, whatever its own tick.
const TICKS_PER_SECOND: f64 = 100.;

pub(super) fn write(sheet: &mut Sheet, started_at: u64) {
    sheet.single("process_start_time_seconds", "When the process started.", started_at as f64);
    if let Some(seconds) = cpu_seconds() {
        sheet.single("process_cpu_seconds_total", "Processor time, user and system.", seconds);
    }
    if let Some(bytes) = resident_bytes() {
        sheet.single("process_resident_memory_bytes", "Resident memory.", bytes);
    }
    if let Ok(open) = fs::read_dir("/proc/self/fd") {
        sheet.single("process_open_fds", "Open file descriptors.", open.count() as f64);
    }
    if let Some(limit) = getrlimit(Resource::Nofile).current {
        sheet.single("process_max_fds", "The limit on open file descriptors.", limit as f64);
    }
}

fn cpu_seconds() -> Option<f64> {
    let stat = fs::read_to_string("/proc/self/stat").ok()?;
    // The program's name comes in brackets, and may have spaces.
    let times = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
    Some(times.map(|ticks| ticks.parse::<f64>().ok()).sum::<Option<f64>>()? / TICKS_PER_SECOND)
}

fn resident_bytes() -> Option<f64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
    Some(line.split_whitespace().next()?.parse::<f64>().ok()? * 1024.)
}
