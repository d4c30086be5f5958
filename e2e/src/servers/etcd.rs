use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};

use crate::{Host, Http, Network, Process, Sandbox};

const CLIENT_PORT: u16 = 12379;
const PEER_PORT: u16 = 12380;

/// An etcd of one member or more.
pub struct Etcd {
    members: Vec<Member>,
}

struct Member {
    process: Process,
    host: Host,
    data_path: PathBuf,
    /// Where brokers reach it.
    advertised: SocketAddr,
}

fn url(address: SocketAddr) -> String {
    format!("http://{address}")
}

impl Etcd {
    /// One member, yet to be started.
    pub fn new(sandbox: &Arc<Sandbox>) -> Result<Self> {
        Self::with_members(sandbox, 1, None)
    }

    /// With a `network`, they reach each other and brokers reach them through it.
    pub fn with_members(
        sandbox: &Arc<Sandbox>,
        count: usize,
        network: Option<&Network>,
    ) -> Result<Self> {
        let (mut members, mut peers) = (Vec::new(), Vec::new());
        for index in 0..count {
            let name = if count == 1 { "etcd".to_owned() } else { format!("etcd-{index}") };
            let host = Host::claim()?;
            let [client, peer] = [CLIENT_PORT, PEER_PORT].map(|port| host.port(port));
            let reach = |address| network.map_or(Ok(address), |it| it.relay(&name, address));
            let (advertised, peer_url) = (reach(client)?, url(reach(peer)?));
            let data_path = sandbox.path().join(&name);
            let mut process = Process::new(sandbox, &name, &sandbox.programs().etcd);
            process
                .command()
                .args(["--name", &name, "--data-dir"])
                .arg(&data_path)
                .args(["--listen-client-urls", &url(client)])
                .args(["--advertise-client-urls", &url(advertised)])
                .args(["--listen-peer-urls", &url(peer)])
                .args(["--initial-advertise-peer-urls", &peer_url])
                .args(["--logger", "zap", "--log-level", "error"])
                .args(match count {
                    // It cannot lose an election, so short timers only make it start sooner.
                    1 => &["--heartbeat-interval", "20", "--election-timeout", "100"][..],
                    // As the operator runs it.
                    _ => &["--pre-vote=true"],
                });
            peers.push(format!("{name}={peer_url}"));
            members.push(Member { process, host, data_path, advertised });
        }
        for member in &mut members {
            member.process.command().args(["--initial-cluster", &peers.join(",")]);
        }
        Ok(Self { members })
    }

    /// From its next start.
    pub fn enable_v2_api(&mut self) {
        for member in &mut self.members {
            member.process.command().arg("--enable-v2");
        }
    }

    /// The first member's own address.
    pub fn url(&self) -> String {
        self.urls().remove(0)
    }

    /// The members' own addresses, which no cut affects.
    pub fn urls(&self) -> Vec<String> {
        self.members.iter().map(|member| url(member.host.port(CLIENT_PORT))).collect()
    }

    /// The value for a broker's `--etcd`.
    pub fn advertised_urls(&self) -> String {
        self.members.iter().map(|member| url(member.advertised)).collect::<Vec<_>>().join(",")
    }

    pub fn names(&self) -> Vec<String> {
        self.members.iter().map(|member| member.process.name().to_owned()).collect()
    }

    pub fn member(&mut self, index: usize) -> &mut Process {
        &mut self.members[index].process
    }

    pub fn data_path(&self, index: usize) -> &Path {
        &self.members[index].data_path
    }

    /// Starts the members that are not running, and waits until all are healthy.
    pub fn start(&mut self) -> Result<()> {
        for member in self.members.iter_mut().filter(|member| member.process.id().is_none()) {
            member.process.spawn().context("put etcd on the PATH, or set ETCD")?;
        }
        self.members.iter_mut().try_for_each(|Member { process, host, .. }| {
            let http = Http::new(host.port(CLIENT_PORT));
            process.await_ready(|| {
                let health = http.get("/health")?.json()?;
                ensure!(health["health"] == "true", "{health}");
                Ok(())
            })
        })
    }

    /// Kills every member.
    pub fn kill(&mut self) -> Result<()> {
        self.members.iter_mut().try_for_each(|member| member.process.kill())
    }
}
