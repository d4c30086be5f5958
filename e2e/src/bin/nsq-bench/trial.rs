//! One run of one job on one system: its directory and its servers.

use std::{fs::File, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use nsq_e2e::{Programs, Sandbox};

use crate::{
    Options,
    job::{Job, Usage},
    meter::{forget_peaks, most_memory},
    system::{Deployment, Peers, Setup, System, with_slow_sync},
    workload::{BODY_BYTES_PER_RUN, Run},
};

pub struct Trial<'a> {
    pub system: System,
    pub setup: Setup,
    pub usage: Usage,
    pub duration: Duration,
    peers: &'a Peers,
    deployment: Option<Box<dyn Deployment>>,
    pub sandbox: Arc<Sandbox>,
}

impl Trial<'_> {
    /// Starts the servers when they are first needed.
    pub fn deployment(&mut self) -> Result<&mut dyn Deployment> {
        let deployment = match self.deployment.take() {
            Some(deployment) => deployment,
            None => self.system.start(&self.sandbox, self.setup, self.usage, self.peers)?,
        };
        Ok(self.deployment.insert(deployment).as_mut())
    }

    pub fn require_disk(&self, bytes: u64) -> Result<()> {
        let disk = rustix::fs::statvfs(self.sandbox.path())?;
        ensure!(
            disk.f_bavail * disk.f_frsize >= bytes,
            "{} has less than {} GiB free; choose another --data-path",
            self.sandbox.path().display(),
            bytes.div_ceil(1 << 30)
        );
        Ok(())
    }

    pub fn flush_disk(&self) -> Result<()> {
        Ok(rustix::fs::syncfs(File::open(self.sandbox.path())?)?)
    }

    fn process_ids(&self) -> Vec<u32> {
        self.deployment.iter().flat_map(|deployment| deployment.process_ids()).collect()
    }
}

/// Gives each run new servers and an empty directory, on a disk with no writes pending.
pub struct Trials<'a> {
    options: &'a Options,
    setup: Setup,
    /// youzan/nsq takes many seconds to start, so it serves on while its usage stays the same.
    kept: Option<Trial<'a>>,
}

impl<'a> Trials<'a> {
    pub fn new(options: &'a Options, setup: Setup) -> Self {
        Self { options, setup, kept: None }
    }

    /// Also returns the most memory that one of the servers held.
    pub fn run(&mut self, system: System, job: Job) -> Result<(Run, u64)> {
        self.release(|kept| kept.usage != job.usage);
        let (options, data_path) = (self.options, self.options.data_path()?);
        let wrappers = tempfile::tempdir_in(&data_path)?;
        let mut trial = match self.kept.take_if(|kept| kept.system == system) {
            Some(kept) => kept,
            None => {
                let nsqd = match job.usage {
                    Usage::SlowSync(_) => with_slow_sync(&options.nsqd, wrappers.path())?,
                    _ => options.nsqd.clone(),
                };
                Trial {
                    system,
                    setup: self.setup,
                    usage: job.usage,
                    duration: options.duration,
                    peers: &options.peers,
                    deployment: None,
                    sandbox: Sandbox::under(
                        &data_path,
                        Programs { nsqd, etcd: options.etcd.clone() },
                    )?,
                }
            }
        };
        trial.flush_disk()?;
        // Three copies of the most that one run may publish, and room for their framing.
        trial.require_disk(4 * BODY_BYTES_PER_RUN)?;
        forget_peaks(&trial.process_ids())?;
        let run = job.workload.run(&mut trial)?;
        let peak = most_memory(&trial.process_ids(), "VmHWM")?;
        match system {
            System::Youzan => self.kept = Some(trial),
            _ => trial.sandbox.silence(),
        }
        Ok((run, peak))
    }

    fn release(&mut self, condition: impl FnOnce(&mut Trial<'a>) -> bool) {
        if let Some(kept) = self.kept.take_if(condition) {
            kept.sandbox.silence();
        }
    }
}

impl Drop for Trials<'_> {
    fn drop(&mut self) {
        self.release(|_| true);
    }
}
