//! The systems that are compared. Adding one takes a variant of [`System`] and a [`Deployment`],
//! or only [`nsq::Servers`] if it speaks NSQ's protocol.

mod jetstream;
mod nsq;
mod nsqd;
mod nsqio;
mod sink;
mod youzan;

use std::{
    fmt,
    net::{SocketAddr, TcpStream},
    ops::Range,
    path::PathBuf,
    sync::Arc,
};

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
pub use nsq::{NsqDeployment, Servers};
use nsq_cluster::Durability;
use nsq_e2e::{Http, PATIENCE, Sandbox};
pub use nsqd::{LoneNsqd, ReplicatedNsqd, with_slow_sync};
pub use sink::serve as serve_as_sink;

use self::{jetstream::JetStream, nsqio::Nsqio, sink::Sink, youzan::Youzan};
use crate::{
    job::{Job, Usage},
    load::{self, Body},
    wire::{Consuming, Link, Publishing},
    workload::Workload,
};

/// Where the other systems' programs are.
#[derive(Args)]
pub struct Peers {
    #[arg(long, value_name = "PATH", default_value = "nats-server")]
    nats_server: PathBuf,
    /// The nsqd of nsqio/nsq
    #[arg(long, value_name = "PATH", value_parser = existing_file)]
    nsqio_nsqd: Option<PathBuf>,
    /// The nsqd of youzan/nsq
    #[arg(long, value_name = "PATH", value_parser = existing_file, requires = "youzan_nsqlookupd")]
    youzan_nsqd: Option<PathBuf>,
    /// The nsqlookupd of youzan/nsq
    #[arg(long, value_name = "PATH", value_parser = existing_file, requires = "youzan_nsqd")]
    youzan_nsqlookupd: Option<PathBuf>,
}

fn existing_file(path: &str) -> std::io::Result<PathBuf> {
    std::fs::canonicalize(path)
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Setup {
    /// One broker
    One,
    /// Three brokers, each with a replica
    Three,
}

impl Setup {
    pub fn replicas(self) -> usize {
        match self {
            Self::One => 1,
            Self::Three => 3,
        }
    }
}

impl fmt::Display for Setup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::One => "one broker",
            Self::Three => "three replicas",
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
#[value(rename_all = "lower")]
pub enum System {
    /// nsqd, acknowledging once the operating system has the message
    Buffered,
    /// nsqd, acknowledging once the disk has the message
    Fsync,
    /// nsqio/nsq
    Nsqio,
    /// youzan/nsq
    Youzan,
    /// NATS JetStream with file storage
    JetStream,
    /// A server that stores nothing, which shows what the load generator can do
    Sink,
}

impl System {
    pub fn is_peer(self) -> bool {
        matches!(self, Self::Nsqio | Self::Youzan | Self::JetStream)
    }

    pub fn is_ours(self) -> bool {
        matches!(self, Self::Buffered | Self::Fsync)
    }

    /// The options that must be given before it can run, if they have not been.
    pub fn missing_options(self, peers: &Peers) -> Option<&'static str> {
        match self {
            Self::Nsqio if peers.nsqio_nsqd.is_none() => Some("--nsqio-nsqd"),
            Self::Youzan if peers.youzan_nsqd.is_none() => {
                Some("--youzan-nsqd and --youzan-nsqlookupd")
            }
            _ => None,
        }
    }

    /// Whether the benchmark can give it this job.
    pub fn takes(self, job: Job, setup: Setup) -> bool {
        use Usage::*;
        if let Workload::Case(case) = job.workload {
            return case.suits(self, setup);
        }
        match (self, job.usage) {
            (_, Forwarded | Direct) => self.is_ours() && setup == Setup::Three,
            (_, Partitions(_) | SlowSync(_)) => self == Self::Fsync,
            _ if self.is_ours() => true,
            _ if matches!(job.workload, Workload::Seek) => false,
            (Self::Nsqio | Self::Sink, _) if setup == Setup::Three => false,
            (Self::Sink, usage) => usage == Plain,
            (_, Plain | Unbuffered | OneAtATime | Consumers(_)) => true,
            (Self::Nsqio | Self::Youzan, Tls | Snappy | Deflate | Http | Channels(_)) => true,
            (Self::Youzan, Ordered(1) | Traced | Tagged | ClientFilter) => true,
            _ => false,
        }
    }

    pub fn start(
        self,
        sandbox: &Arc<Sandbox>,
        setup: Setup,
        usage: Usage,
        peers: &Peers,
    ) -> Result<Box<dyn Deployment>> {
        fn nsq<S: nsq::Servers + 'static>(
            usage: Usage,
            start: impl FnOnce(&[&str]) -> Result<S>,
        ) -> Result<Box<dyn Deployment>> {
            Ok(Box::new(NsqDeployment::start(usage, start)?))
        }
        let given = |path: &Option<PathBuf>| path.clone().context("its path was not given");
        let durability = if self == Self::Fsync { Durability::Fsync } else { Durability::Buffered };
        match (self, setup) {
            (Self::Buffered | Self::Fsync, Setup::One) => {
                nsq(usage, |flags| LoneNsqd::start(sandbox, durability, usage, flags))
            }
            (Self::Buffered | Self::Fsync, Setup::Three) => {
                nsq(usage, |flags| ReplicatedNsqd::start(sandbox, durability, usage, flags))
            }
            (Self::Nsqio, _) => {
                nsq(usage, |flags| Nsqio::start(sandbox, &given(&peers.nsqio_nsqd)?, flags))
            }
            (Self::Youzan, _) => {
                let programs = [given(&peers.youzan_nsqd)?, given(&peers.youzan_nsqlookupd)?];
                nsq(usage, |flags| Youzan::start(sandbox, programs, setup, usage, flags))
            }
            (Self::JetStream, _) => {
                Ok(Box::new(JetStream::start(sandbox, setup, usage, &peers.nats_server)?))
            }
            (Self::Sink, _) => Ok(Box::new(Sink::start(sandbox)?)),
        }
    }
}

impl fmt::Display for System {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Buffered => "Buffered",
            Self::Fsync => "Fsync",
            Self::Nsqio => "nsqio",
            Self::Youzan => "youzan",
            Self::JetStream => "JetStream",
            Self::Sink => "stores nothing",
        })
    }
}

/// Running servers that hold one empty topic, with all replicas in sync. Connections go to the
/// leader of its first partition, unless the usage says otherwise. Dropping it stops the servers.
pub trait Deployment {
    fn publishing(&self) -> Arc<dyn Publishing>;

    fn consuming(&self) -> Arc<dyn Consuming>;

    /// A connection that is ready for the requests of the publisher with this number.
    fn connect_publisher(&self, number: usize) -> Result<Link>;

    /// The connections that the usage has for consumers, ready for [`Consuming::subscribe`].
    fn connect_consumers(&mut self) -> Result<Vec<Link>>;

    /// Receives and answers these messages, and returns once that work is done.
    fn drain(&mut self, links: &mut [Link], body: &Body, serials: Range<u64>) -> Result<()> {
        load::consume_together(self.consuming().as_ref(), links, 1, body, serials)
    }

    /// Waits until the server itself reports no message unfinished, and closes the connections.
    fn release_consumers(&mut self, links: Vec<Link>) -> Result<()>;

    /// Fails unless the server holds these messages.
    fn verify(&mut self, body: &Body, serials: Range<u64>) -> Result<()> {
        consume_all(self, body, serials)
    }

    /// The processes that carry messages.
    fn process_ids(&self) -> Vec<u32>;

    /// The TCP and HTTP ports of a server that speaks NSQ's protocols.
    fn nsq_ports(&self) -> Option<(SocketAddr, Http)> {
        None
    }
}

fn consume_all(
    deployment: &mut (impl Deployment + ?Sized),
    body: &Body,
    serials: Range<u64>,
) -> Result<()> {
    let mut links = deployment.connect_consumers()?;
    deployment.drain(&mut links, body, serials)?;
    deployment.release_consumers(links)
}

fn dial(address: SocketAddr) -> Result<TcpStream> {
    let socket = TcpStream::connect(address).with_context(|| format!("cannot reach {address}"))?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    socket.set_write_timeout(Some(PATIENCE))?;
    Ok(socket)
}
