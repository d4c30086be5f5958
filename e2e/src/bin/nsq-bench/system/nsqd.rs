use std::{io::Write, net::TcpStream, sync::Arc};

use anyhow::{Result, ensure};
use nsq_cluster::{Durability, PartitionState};
use nsq_e2e::{Backlog, Broker, Cluster, NewTopic, Sandbox};

use super::{Deployment, dial};
use crate::wire::{CHANNEL, Nsq, TOPIC, Wire};

pub struct LoneNsqd {
    pub broker: Broker,
    pub topic: NewTopic,
}

pub struct ReplicatedNsqd {
    cluster: Cluster,
    settled: PartitionState,
    topic: NewTopic,
}

fn topic(replicas: u32, durability: Durability) -> NewTopic {
    NewTopic { name: TOPIC, channel: CHANNEL, partitions: 1, replicas, durability, ordered: false }
}

impl LoneNsqd {
    pub fn start(sandbox: &Arc<Sandbox>, durability: Durability) -> Result<Self> {
        let (mut broker, topic) = (Broker::new(sandbox, "nsqd", &[])?, topic(1, durability));
        broker.start()?;
        broker.create_topic(topic)?;
        Ok(Self { broker, topic })
    }
}

impl ReplicatedNsqd {
    pub fn start(sandbox: &Arc<Sandbox>, durability: Durability) -> Result<Self> {
        let (cluster, topic) = (Cluster::start_in(sandbox, 3, &[])?, topic(3, durability));
        cluster.create_topic(topic)?;
        Ok(Self { settled: cluster.state(topic, 0)?, cluster, topic })
    }
}

/// All that differs between the two once they run.
trait Nsqd {
    fn leader(&self) -> Result<(&Broker, NewTopic)>;

    /// Fails if the figures are not those of the setup that was asked for.
    fn check_undisturbed(&self) -> Result<()> {
        Ok(())
    }
}

impl Nsqd for LoneNsqd {
    fn leader(&self) -> Result<(&Broker, NewTopic)> {
        Ok((&self.broker, self.topic))
    }
}

impl Nsqd for ReplicatedNsqd {
    fn leader(&self) -> Result<(&Broker, NewTopic)> {
        Ok((&self.cluster[self.cluster.leader(self.topic, 0)?], self.topic))
    }

    fn check_undisturbed(&self) -> Result<()> {
        let state = self.cluster.state(self.topic, 0)?;
        ensure!(state == self.settled, "the in-sync set changed during the run: {state:?}");
        Ok(())
    }
}

impl<T: Nsqd> Deployment for T {
    fn wire(&self) -> &'static dyn Wire {
        &Nsq
    }

    fn connect_publisher(&self, _number: usize) -> Result<TcpStream> {
        let mut socket = dial(self.leader()?.0.tcp_address())?;
        socket.write_all(b"  V2")?;
        Ok(socket)
    }

    fn connect_consumer(&mut self) -> Result<TcpStream> {
        self.connect_publisher(0)
    }

    fn release_consumer(&mut self, _socket: TcpStream) -> Result<()> {
        let (leader, topic) = self.leader()?;
        leader.http().await_backlog(topic, Backlog::default())?;
        self.check_undisturbed()
    }
}
