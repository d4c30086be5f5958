//! The systems that are compared. Adding one takes a variant of [`System`] and a [`Deployment`],
//! or only [`nsq::Servers`] if it speaks NSQ's protocol.

mod jetstream;
mod nsq;
mod nsqd;
mod nsqio;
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
pub use nsq::NsqDeployment;
use nsq_cluster::Durability;
use nsq_e2e::{Http, PATIENCE, Sandbox};
pub use nsqd::LoneNsqd;

use self::{jetstream::JetStream, nsqd::ReplicatedNsqd, nsqio::Nsqio, youzan::Youzan};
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
    fn replicas(self) -> usize {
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
}

impl System {
    pub fn is_peer(self) -> bool {
        !matches!(self, Self::Buffered | Self::Fsync)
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
        match (self, job.usage) {
            (Self::Buffered | Self::Fsync, usage) => usage != Forwarded || setup == Setup::Three,
            _ if matches!(job.workload, Workload::Seek) => false,
            (Self::Nsqio, _) if setup == Setup::Three => false,
            (_, Plain | Unbuffered) => true,
            (Self::Nsqio | Self::Youzan, OneAtATime | Tls | Snappy | Deflate | Http) => true,
            (Self::Youzan, Ordered | Traced | Tagged | ClientFilter) => true,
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
                Ok(Box::new(JetStream::start(sandbox, setup, &peers.nats_server)?))
            }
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

    /// A connection that is ready for [`Consuming::subscribe`].
    fn connect_consumer(&mut self) -> Result<Link>;

    /// Receives and answers these messages, and returns once that work is done.
    fn drain(&mut self, link: &mut Link, body: &Body, serials: Range<u64>) -> Result<()> {
        load::consume(self.consuming().as_ref(), link, body, serials, |_| {})
    }

    /// Waits until the server itself reports no message unfinished, and closes the connection.
    fn release_consumer(&mut self, link: Link) -> Result<()>;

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
    let mut link = deployment.connect_consumer()?;
    deployment.drain(&mut link, body, serials)?;
    deployment.release_consumer(link)
}

fn dial(address: SocketAddr) -> Result<TcpStream> {
    let socket = TcpStream::connect(address).with_context(|| format!("cannot reach {address}"))?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    socket.set_write_timeout(Some(PATIENCE))?;
    Ok(socket)
}
