//! nsqio/nsq: one nsqd with its defaults, so up to 10,000 messages of a queue are in memory only.

use std::{fs, net::SocketAddr, path::Path, sync::Arc};

use anyhow::{Result, ensure};
use nsq_e2e::{Host, Http, Process, Sandbox, eventually};

use super::nsq::Servers;
use crate::wire::{CHANNEL, TOPIC};

/// An nsqd of nsqio/nsq or of its fork.
pub struct Nsqio {
    pub(super) process: Process,
    pub(super) host: Host,
}

const TCP_PORT: u16 = 14150;
const HTTP_PORT: u16 = 14151;
const HTTPS_PORT: u16 = 14152;

impl Nsqio {
    pub fn start(sandbox: &Arc<Sandbox>, program: &Path, flags: &[&str]) -> Result<Self> {
        let mut nsqd = Self::new(sandbox, "nsqio", program, flags)?;
        nsqd.launch()?;
        let http = nsqd.front().1;
        http.post(&format!("/topic/create?topic={TOPIC}"), b"")?.success()?;
        nsqd.create_channel()?;
        Ok(nsqd)
    }

    /// Every address is given, because the defaults are not loopback.
    pub(super) fn new(
        sandbox: &Arc<Sandbox>,
        name: &str,
        program: &Path,
        flags: &[&str],
    ) -> Result<Self> {
        let (host, data_path) = (Host::claim()?, sandbox.path().join(name));
        fs::create_dir(&data_path)?;
        let mut process = Process::new(sandbox, name, program);
        process
            .command()
            .arg("--data-path")
            .arg(data_path)
            .arg(format!("--tcp-address={}", host.port(TCP_PORT)))
            .arg(format!("--http-address={}", host.port(HTTP_PORT)))
            .arg(format!("--https-address={}", host.port(HTTPS_PORT)))
            .arg(format!("--broadcast-address={}", host.ip()))
            .args(flags);
        Ok(Self { process, host })
    }

    pub(super) fn launch(&mut self) -> Result<()> {
        let http = self.front().1;
        self.process.spawn()?;
        self.process.await_ready(|| http.get("/ping")?.success().map(drop))
    }

    pub(super) fn create_channel(&self) -> Result<()> {
        let create = format!("/channel/create?topic={TOPIC}&channel={CHANNEL}");
        self.front().1.post(&create, b"")?.success().map(drop)
    }
}

impl Servers for Nsqio {
    fn front(&self) -> (SocketAddr, Http) {
        (self.host.port(TCP_PORT), Http::new(self.host.port(HTTP_PORT)).v1())
    }

    fn process_ids(&self) -> Vec<u32> {
        self.process.id().into_iter().collect()
    }

    fn settle(&self) -> Result<()> {
        eventually("the topic has copied its messages to the channel", || {
            let depth = &self.front().1.topic_stats(TOPIC)?["depth"];
            ensure!(depth == 0, "{depth} are left");
            Ok(())
        })
    }
}
