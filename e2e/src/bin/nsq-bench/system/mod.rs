//! The systems that are compared. Adding one takes a variant of [`System`] and a [`Deployment`],
//! and a [`Wire`] if it speaks a new protocol.

mod jetstream;
mod nsqd;

use std::{
    fmt,
    net::{SocketAddr, TcpStream},
    path::Path,
    sync::Arc,
};

use anyhow::{Context, Result};
use clap::ValueEnum;
use nsq_cluster::Durability;
use nsq_e2e::{PATIENCE, Sandbox};
pub use nsqd::LoneNsqd;

use self::{jetstream::JetStream, nsqd::ReplicatedNsqd};
use crate::wire::Wire;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Setup {
    /// One broker
    One,
    /// Three brokers, each with a replica
    Three,
}

impl fmt::Display for Setup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::One => "one broker",
            Self::Three => "three replicas",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
#[value(rename_all = "lower")]
pub enum System {
    /// nsqd, acknowledging once the operating system has the message
    Buffered,
    /// nsqd, acknowledging once the disk has the message
    Fsync,
    /// NATS JetStream with file storage
    JetStream,
}

impl System {
    pub fn is_peer(self) -> bool {
        !matches!(self, Self::Buffered | Self::Fsync)
    }

    pub fn start(
        self,
        sandbox: &Arc<Sandbox>,
        setup: Setup,
        nats_server: &Path,
    ) -> Result<Box<dyn Deployment>> {
        let durability = match self {
            Self::Buffered => Durability::Buffered,
            Self::Fsync => Durability::Fsync,
            Self::JetStream => return Ok(Box::new(JetStream::start(sandbox, setup, nats_server)?)),
        };
        Ok(match setup {
            Setup::One => Box::new(LoneNsqd::start(sandbox, durability)?),
            Setup::Three => Box::new(ReplicatedNsqd::start(sandbox, durability)?),
        })
    }
}

impl fmt::Display for System {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// Running servers that hold one empty topic of one partition, with all replicas in sync.
/// Connections go to its leader. Dropping it stops the servers.
pub trait Deployment {
    fn wire(&self) -> &'static dyn Wire;

    /// A connection that is ready for the requests of the publisher with this number.
    fn connect_publisher(&self, number: usize) -> Result<TcpStream>;

    /// A connection that is ready for [`Wire::subscribe`].
    fn connect_consumer(&mut self) -> Result<TcpStream>;

    /// Waits until the server itself reports no message unfinished, and closes the connection.
    fn release_consumer(&mut self, socket: TcpStream) -> Result<()>;
}

fn dial(address: SocketAddr) -> Result<TcpStream> {
    let socket = TcpStream::connect(address).with_context(|| format!("cannot reach {address}"))?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    socket.set_write_timeout(Some(PATIENCE))?;
    Ok(socket)
}
