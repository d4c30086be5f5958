//! This project's broker.

use std::{
    fs,
    net::SocketAddr,
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use nsq_cluster::{Durability, PartitionState};
use nsq_e2e::{Broker, Cluster, Http, NewTopic, Sandbox};

use super::nsq::{DEAD_TOPIC, Servers};
use crate::{
    job::Usage,
    wire::{CHANNEL, TAG, TOPIC},
};

/// strace stops a new thread at every system call until it has made one that is traced. Each makes
/// `sigaltstack` or `prctl` as it starts, and from then on only syncs are stopped. With `-D`, the
/// broker keeps this process id.
const SLOW_SYNC_SCRIPT: &str = r#"#!/bin/sh
exec strace -D -f --seccomp-bpf -o /dev/null -e trace=fdatasync,fsync,sigaltstack,prctl \
    -e inject=fdatasync,fsync:delay_exit=2000 "$0.real" "$@"
"#;

/// Makes a program in `directory` that runs `nsqd` with 2 ms added to every sync.
pub fn with_slow_sync(nsqd: &Path, directory: &Path) -> Result<PathBuf> {
    Command::new("strace").arg("-V").output().context("a slow sync needs strace on the PATH")?;
    let script = directory.join("nsqd");
    symlink(nsqd.canonicalize()?, script.with_extension("real"))?;
    fs::write(&script, SLOW_SYNC_SCRIPT)?;
    fs::set_permissions(&script, fs::Permissions::from_mode(0o700))?;
    Ok(script)
}

pub struct LoneNsqd {
    pub broker: Broker,
}

pub struct ReplicatedNsqd {
    pub cluster: Cluster,
    /// The broker that clients use.
    pub front: usize,
    settled: PartitionState,
    pub topic: NewTopic,
}

/// Makes the topic that `usage` needs. `create` makes one and waits until it is ready.
fn prepare(
    broker: &Broker,
    (replicas, durability): (u32, Durability),
    usage: Usage,
    create: impl Fn(NewTopic) -> Result<()>,
) -> Result<NewTopic> {
    let (partitions, ordered) = (usage.partitions() as u32, usage.is_ordered());
    let topic =
        NewTopic { name: TOPIC, channel: CHANNEL, partitions, replicas, durability, ordered };
    create(topic)?;
    let policy = format!("/channel/config?topic={TOPIC}&channel={CHANNEL}");
    let change = match usage {
        Usage::ChannelFilter => format!("{policy}&filter_tags=red%7C%7Cgreen%7C%7C{TAG}"),
        Usage::DeadLetters => {
            create(NewTopic { name: DEAD_TOPIC, ..topic })?;
            format!("{policy}&max_attempts=1&dead_letter_topic={DEAD_TOPIC}")
        }
        // A longer window would fill with more keys than a partition remembers.
        Usage::Deduplicated => format!("/topic/config?topic={TOPIC}&deduplication_window=250ms"),
        Usage::Limited => {
            format!("/topic/config?topic={TOPIC}&max_backlog_messages=100000000")
        }
        _ => return Ok(topic),
    };
    broker.http().post(&change, b"")?.success()?;
    Ok(topic)
}

impl LoneNsqd {
    pub fn start(
        sandbox: &Arc<Sandbox>,
        durability: Durability,
        usage: Usage,
        flags: &[&str],
    ) -> Result<Self> {
        let mut broker = Broker::new(sandbox, "nsqd", flags)?;
        broker.start()?;
        prepare(&broker, (1, durability), usage, |topic| broker.create_topic(topic))?;
        Ok(Self { broker })
    }
}

impl Servers for LoneNsqd {
    fn front(&self) -> (SocketAddr, Http) {
        (self.broker.tcp_address(), self.broker.http())
    }

    fn process_ids(&self) -> Vec<u32> {
        self.broker.process_id().into_iter().collect()
    }
}

impl ReplicatedNsqd {
    pub fn start(
        sandbox: &Arc<Sandbox>,
        durability: Durability,
        usage: Usage,
        flags: &[&str],
    ) -> Result<Self> {
        let cluster = Cluster::start_in(sandbox, 3, flags)?;
        let topic = prepare(&cluster[0], (3, durability), usage, |new| cluster.create_topic(new))?;
        let [leader, follower, _] = cluster.leader_first(topic)?;
        let front = if usage == Usage::Forwarded { follower } else { leader };
        Ok(Self { settled: cluster.state(topic, 0)?, cluster, front, topic })
    }

    /// After a disturbance that was meant.
    pub fn await_settled(&mut self) -> Result<()> {
        self.cluster.await_settled(self.topic)?;
        self.settled = self.cluster.state(self.topic, 0)?;
        Ok(())
    }
}

impl Servers for ReplicatedNsqd {
    fn front(&self) -> (SocketAddr, Http) {
        let broker = &self.cluster[self.front];
        (broker.tcp_address(), broker.http())
    }

    fn leader_address(&self, partition: usize) -> Result<SocketAddr> {
        Ok(self.cluster[self.cluster.leader(self.topic, partition)?].tcp_address())
    }

    fn reporters(&self) -> Vec<Http> {
        self.cluster.brokers().iter().map(Broker::http).collect()
    }

    fn process_ids(&self) -> Vec<u32> {
        self.cluster.brokers().iter().filter_map(Broker::process_id).collect()
    }

    fn check_undisturbed(&self) -> Result<()> {
        let state = self.cluster.state(self.topic, 0)?;
        ensure!(state == self.settled, "the in-sync set changed during the run: {state:?}");
        Ok(())
    }
}
