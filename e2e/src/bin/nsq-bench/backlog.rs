//! The memory of a lone broker while it takes, recovers and delivers a large backlog.

use std::{
    fmt,
    sync::{Arc, mpsc},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};
use nsq_cluster::Durability;
use nsq_e2e::{Backlog, Sandbox};

use crate::{
    job::Usage,
    load::{Body, Publishers},
    meter::status_kib,
    report::write_markdown,
    system::{Deployment, LoneNsqd, NsqDeployment},
    workload::{BATCH, SMALL_BODY_BYTES},
};

const MESSAGES: u64 = 10_000_000;
const SAMPLE_INTERVAL: Duration = Duration::from_millis(5);

pub struct Report {
    rows: Vec<Vec<String>>,
}

pub fn measure(sandbox: &Arc<Sandbox>) -> Result<Report> {
    let head = ["Phase", "Time", "RssAnon at its end", "RssAnon, peak", "VmHWM"];
    let mut report = Report { rows: vec![head.map(String::from).into()] };
    let mut nsqd = NsqDeployment::start(Usage::Plain, |flags| {
        LoneNsqd::start(sandbox, Durability::Fsync, Usage::Plain, flags)
    })?;
    let body = Body::random(SMALL_BODY_BYTES);

    let serials = report.watch("publishing", &mut nsqd, |nsqd| {
        Publishers::connect(nsqd, BATCH, &body)?.publish(MESSAGES, Duration::MAX)
    })?;

    nsqd.servers.broker.kill()?;
    nsqd.servers.broker.process().spawn()?;
    report.watch("restart after SIGKILL", &mut nsqd, |nsqd| {
        nsqd.servers.broker.await_ready()?;
        nsqd.servers
            .broker
            .http()
            .await_backlog(nsqd.servers.topic, Backlog { depth: MESSAGES, ..Backlog::default() })
    })?;

    report.watch("draining", &mut nsqd, |nsqd| nsqd.verify(&body, serials))?;
    Ok(report)
}

impl Report {
    /// Runs one phase while sampling the broker's memory, of which the kernel keeps no peak but
    /// `VmHWM`. That one also counts the pages of its executable.
    fn watch<T>(
        &mut self,
        name: &str,
        nsqd: &mut NsqDeployment<LoneNsqd>,
        phase: impl FnOnce(&mut NsqDeployment<LoneNsqd>) -> Result<T>,
    ) -> Result<T> {
        let pid = nsqd.servers.broker.process_id().context("nsqd is not running")?;
        let (running, ended) = mpsc::channel::<()>();
        let sampler = thread::spawn(move || {
            let mut peak = 0;
            while ended.recv_timeout(SAMPLE_INTERVAL) == Err(mpsc::RecvTimeoutError::Timeout) {
                peak = status_kib(pid, "RssAnon")?.max(peak);
            }
            anyhow::Ok(peak)
        });
        let started = Instant::now();
        let outcome = phase(nsqd).with_context(|| name.to_owned())?;
        let took = started.elapsed();
        drop(running);
        let peak = sampler.join().map_err(|_| anyhow!("the sampler panicked"))??;
        let last = status_kib(pid, "RssAnon")?;
        let sizes = [last, peak.max(last), status_kib(pid, "VmHWM")?];
        let mut row = vec![name.into(), format!("{:.2} s", took.as_secs_f64())];
        row.extend(sizes.map(|kib| format!("{:.1} MiB", kib as f64 / 1024.0)));
        self.rows.push(row);
        Ok(outcome)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "\nbacklog: one broker's memory with {MESSAGES} messages\n")?;
        write_markdown(f, &self.rows)
    }
}
