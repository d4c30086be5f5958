use std::{
    fs,
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use nsq_cluster::{BrokerId, Durability};
use rustix::process::Signal;

use crate::{Client, Host, Http, Network, Process, Sandbox};

const TCP_PORT: u16 = 14150;
const HTTP_PORT: u16 = 14151;
const LOOKUP_PORT: u16 = 14161;
const PEER_PORT: u16 = 14250;
const SHUTDOWN_LIMIT: Duration = Duration::from_secs(15);

/// A topic to be made over HTTP, with one channel.
#[derive(Clone, Copy)]
pub struct NewTopic {
    pub name: &'static str,
    pub channel: &'static str,
    pub partitions: u32,
    pub replicas: u32,
    pub durability: Durability,
    pub ordered: bool,
}

/// An nsqd process.
pub struct Broker {
    process: Process,
    host: Host,
    data_path: PathBuf,
}

impl Broker {
    /// A running broker with no etcd.
    pub fn lone(flags: &[&str]) -> Result<Self> {
        let mut broker = Self::new(&Sandbox::for_test()?, "nsqd", flags)?;
        broker.start()?;
        Ok(broker)
    }

    /// A broker that has yet to be started.
    pub fn new(sandbox: &Arc<Sandbox>, name: &str, flags: &[&str]) -> Result<Self> {
        Self::with_data_path(sandbox, name, sandbox.path().join(name), flags)
    }

    pub fn with_data_path(
        sandbox: &Arc<Sandbox>,
        name: &str,
        data_path: PathBuf,
        flags: &[&str],
    ) -> Result<Self> {
        let host = Host::claim()?;
        let mut process = Process::new(sandbox, name, &sandbox.programs().nsqd);
        process
            .command()
            .arg("--data-path")
            .arg(&data_path)
            .arg(format!("--tcp-address={}", host.port(TCP_PORT)))
            .arg(format!("--http-address={}", host.port(HTTP_PORT)))
            .arg(format!("--lookup-address={}", host.port(LOOKUP_PORT)))
            .arg(format!("--broadcast-address={}", host.ip()))
            .args(flags);
        Ok(Self { process, host, data_path })
    }

    /// Makes it a member of the cluster at this address from its next start.
    pub fn use_etcd(&mut self, url: &str) {
        let name = self.id();
        let peer_address = self.host.port(PEER_PORT).to_string();
        let flags = ["--etcd", url, "--node-name", name.as_str(), "--peer-address", &peer_address];
        self.process.command().args(flags);
    }

    /// Has other brokers reach it through `network` from its next start.
    pub fn use_network(&mut self, network: &Network) -> Result<()> {
        let relay = network.relay(self.process.name(), self.host.port(PEER_PORT))?;
        self.process.command().arg(format!("--peer-broadcast-address={}", relay.ip()));
        Ok(())
    }

    pub fn start(&mut self) -> Result<()> {
        self.process.spawn()?;
        self.await_ready()
    }

    pub fn await_ready(&mut self) -> Result<()> {
        let ports = [self.http(), self.lookup()];
        self.process.await_ready(|| {
            ports.iter().try_for_each(|http| http.get("/ping")?.success().map(drop))
        })
    }

    /// SIGKILL.
    pub fn kill(&mut self) -> Result<()> {
        self.process.kill()
    }

    /// SIGKILL, then a new start on the same files.
    pub fn crash_and_restart(&mut self) -> Result<()> {
        self.kill()?;
        self.start()
    }

    /// SIGKILL, and the loss of its disk.
    pub fn destroy(&mut self) -> Result<()> {
        self.kill()?;
        Ok(fs::remove_dir_all(&self.data_path)?)
    }

    /// SIGTERM, which must end in a clean and timely exit.
    pub fn terminate(&mut self) -> Result<()> {
        let asked = Instant::now();
        self.process.signal(Signal::TERM)?;
        let status = self.process.await_exit()?;
        ensure!(status.success(), "{} answered SIGTERM with {status}", self.id());
        let took = asked.elapsed();
        ensure!(took <= SHUTDOWN_LIMIT, "{} took {took:?} to stop", self.id());
        Ok(())
    }

    /// SIGSTOP: its sockets stay open and silent.
    pub fn freeze(&mut self) -> Result<()> {
        self.process.signal(Signal::STOP)
    }

    pub fn thaw(&mut self) -> Result<()> {
        self.process.signal(Signal::CONT)
    }

    pub fn process(&mut self) -> &mut Process {
        &mut self.process
    }

    pub fn process_id(&self) -> Option<u32> {
        self.process.id()
    }

    pub fn id(&self) -> BrokerId {
        BrokerId::new(self.process.name())
    }

    pub fn ip(&self) -> Ipv4Addr {
        self.host.ip()
    }

    pub fn tcp_address(&self) -> SocketAddr {
        self.host.port(TCP_PORT)
    }

    pub fn connect(&self) -> Result<Client> {
        Client::connect(self.tcp_address())
    }

    /// A consumer of the topic's channel with room for `ready` messages.
    pub fn consumer(&self, topic: NewTopic, ready: u32) -> Result<Client> {
        let mut client = self.connect()?;
        client.subscribe(topic.name, topic.channel, ready)?;
        Ok(client)
    }

    pub fn http(&self) -> Http {
        Http::new(self.host.port(HTTP_PORT))
    }

    pub fn lookup(&self) -> Http {
        Http::new(self.host.port(LOOKUP_PORT))
    }

    pub fn create_topic(&self, topic: NewTopic) -> Result<()> {
        let NewTopic { name, channel, partitions, replicas, durability, ordered } = topic;
        let syncdisk = match durability {
            Durability::Fsync => 1,
            Durability::Buffered => 1000,
        };
        let create = format!(
            "/topic/create?topic={name}&partition_num={partitions}&replicator={replicas}\
             &syncdisk={syncdisk}&orderedmulti={ordered}"
        );
        self.lookup().post(&create, b"")?.success()?;
        self.http()
            .post(&format!("/channel/create?topic={name}&channel={channel}"), b"")?
            .success()?;
        Ok(())
    }

    pub fn data_path(&self) -> &Path {
        &self.data_path
    }

    /// One directory for each replica that it holds, in order of name.
    pub fn replica_directories(&self) -> Result<Vec<PathBuf>> {
        let root = self.data_path.join("partitions");
        if !root.exists() {
            return Ok(Vec::new());
        }
        let entries = fs::read_dir(root)?.map(|entry| Ok(entry?.path()));
        let mut directories = entries.collect::<Result<Vec<_>>>()?;
        directories.sort();
        Ok(directories)
    }
}
