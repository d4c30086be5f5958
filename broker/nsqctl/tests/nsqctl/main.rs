//! Every command of nsqctl, run as a process against real brokers.
//!
//! They need `nsqd` (built beside them, or `$NSQD`), `etcd` (on the path, or `$ETCD`), and `python3`
//! for its pseudo-terminal.

mod access;
mod backup;
mod export;
mod history;
mod kubernetes;
mod manners;
mod piping;
mod placement;
mod program;
mod recovery;
mod topics;

use anyhow::Result;
use nsq_cluster::Durability;
use nsq_e2e::{Broker, Cluster, NewTopic};

use self::program::Nsqctl;

const ORDERS: NewTopic = NewTopic {
    name: "orders",
    channel: "billing",
    partitions: 3,
    replicas: 3,
    durability: Durability::Fsync,
    ordered: false,
};
const LONE_ORDERS: NewTopic = NewTopic { partitions: 1, replicas: 1, ..ORDERS };

/// Three brokers with [`ORDERS`]. Each leads one partition, so most answers cross between them.
fn three_brokers() -> Result<(Cluster, Nsqctl)> {
    let cluster = Cluster::start(3)?;
    cluster.create_topic(ORDERS)?;
    let nsqctl = Nsqctl::of(&cluster[0])?;
    Ok((cluster, nsqctl))
}

fn lone_broker() -> Result<(Broker, Nsqctl)> {
    let broker = Broker::lone(&[])?;
    broker.create_topic(LONE_ORDERS)?;
    let nsqctl = Nsqctl::of(&broker)?;
    Ok((broker, nsqctl))
}
