use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use crate::{Host, Http, Process, Sandbox};

const CLIENT_PORT: u16 = 12379;
const PEER_PORT: u16 = 12380;

/// An etcd of one member.
pub struct Etcd {
    process: Process,
    host: Host,
}

impl Etcd {
    pub fn new(sandbox: &Arc<Sandbox>) -> Result<Self> {
        let process = Process::new(sandbox, "etcd", &sandbox.programs().etcd);
        let mut etcd = Self { process, host: Host::claim()? };
        let client_url = etcd.url();
        let peer_url = format!("http://{}", etcd.host.port(PEER_PORT));
        etcd.process
            .command()
            .arg("--data-dir")
            .arg(sandbox.path().join("etcd"))
            .args(["--listen-client-urls", &client_url, "--advertise-client-urls", &client_url])
            .args(["--listen-peer-urls", &peer_url, "--initial-advertise-peer-urls", &peer_url])
            .args(["--initial-cluster", &format!("default={peer_url}")])
            // A lone member cannot lose an election, so short timers only make it start sooner.
            .args(["--heartbeat-interval", "20", "--election-timeout", "100"])
            .args(["--logger", "zap", "--log-level", "error"]);
        Ok(etcd)
    }

    /// From its next start.
    pub fn enable_v2_api(&mut self) {
        self.process.command().arg("--enable-v2");
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.host.port(CLIENT_PORT))
    }

    pub fn start(&mut self) -> Result<()> {
        self.process.spawn().context("put etcd on the PATH, or set ETCD")?;
        let http = Http::new(self.host.port(CLIENT_PORT));
        self.process.await_ready(|| {
            let health = http.get("/health")?.json()?;
            ensure!(health["health"] == "true", "{health}");
            Ok(())
        })
    }

    pub fn kill(&mut self) -> Result<()> {
        self.process.kill()
    }
}
