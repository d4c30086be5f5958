//! The kinds of fault. Each is inflicted, held until the cluster has had to deal with it, and mended.

use std::{fmt, thread, time::Duration};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use nsq_e2e::{Cluster, NewTopic, eventually};
use rand::{RngExt, rngs::StdRng, seq::IteratorRandom};
use rustix::process::Signal;

use crate::load::{self, Load};

/// Longer than brokers wait for a silent peer or etcd member.
const NOTICED: Duration = Duration::from_millis(2200);
/// Longer than a broker's lease, so that the balancer steps in too.
const LEASE_EXPIRED: Duration = Duration::from_secs(6);

/// A broker that is struck leads at least one partition, and nearly always follows others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Fault {
    /// No fault, for comparison
    Calm,
    /// SIGTERM
    Terminate,
    /// A leader hands over to a follower
    MoveLeader,
    /// A leader and its replica move to a broker that had none
    MoveReplica,
    /// SIGKILL
    Kill,
    /// SIGKILL, and the broker returns with an empty disk
    Wipe,
    /// SIGSTOP
    Freeze,
    /// SIGSTOP for about as long as it takes to be noticed
    Stutter,
    /// A broker reaches only its clients
    CutOff,
    /// A broker reaches its clients and etcd, and no other broker
    CutFromPeers,
    /// Other brokers do not hear a broker that hears them
    Mute,
    /// A broker does not hear others that hear it
    Deafen,
    /// Two brokers do not reach each other
    CutLink,
    /// A broker does not reach etcd
    CutFromEtcd,
    /// SIGKILL for all of etcd
    EtcdDown,
    /// SIGKILL for one member
    EtcdMemberKilled,
    /// SIGSTOP for one member
    EtcdMemberFrozen,
    /// One member reaches the brokers, and no other member
    EtcdMemberCut,
    /// Another program takes every free byte of a broker's disk
    FullDisk,
    /// SIGKILL for a leader, and then for its successor
    KillTwo,
    /// SIGKILL for a broker while etcd is down
    KillWithoutEtcd,
    /// SIGKILL for every broker and all of etcd
    KillAll,
}

/// The longest pause that a producer on another broker should see.
#[derive(Clone, Copy)]
pub enum Goal {
    NoPause,
    Within(Duration),
    /// Writes must wait until the fault is mended.
    Unset,
}

impl Fault {
    pub fn goal(self) -> Goal {
        use Fault::*;
        match self {
            Terminate | MoveLeader | MoveReplica => Goal::Within(Duration::from_millis(100)),
            Kill | Wipe => Goal::Within(Duration::from_millis(500)),
            Freeze | Stutter | CutOff | CutFromPeers | Mute | Deafen | CutLink => {
                Goal::Within(Duration::from_secs(2))
            }
            Calm | CutFromEtcd | EtcdDown | EtcdMemberKilled | EtcdMemberFrozen | EtcdMemberCut => {
                Goal::NoPause
            }
            FullDisk | KillTwo | KillWithoutEtcd | KillAll => Goal::Unset,
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().expect("none is hidden").get_name())
    }
}

/// One fault, and the chance that shapes it.
pub struct Strike<'a> {
    pub cluster: &'a mut Cluster,
    pub load: &'a Load,
    pub random: StdRng,
}

impl Strike<'_> {
    /// Returns the brokers whose own clients could not expect to be served.
    pub fn inflict(&mut self, fault: Fault) -> Result<Vec<usize>> {
        let topic = load::topics().into_iter().choose(&mut self.random).context("no topic")?;
        let partition = (topic, self.random.random_range(0..topic.partitions as usize));
        let leader = self.cluster.leader(topic, partition.1)?;
        let member = self.random.random_range(0..self.cluster.etcd.names().len());
        match fault {
            Fault::Calm => thread::sleep(NOTICED),
            Fault::MoveLeader | Fault::MoveReplica => {
                let to = self.other_broker(partition, fault == Fault::MoveLeader)?;
                self.cluster.move_leader(partition, to)?;
            }
            Fault::Terminate | Fault::Kill | Fault::Wipe | Fault::Freeze | Fault::Stutter => {
                return self.stop(fault, leader).map(|()| vec![leader]);
            }
            Fault::CutOff | Fault::CutFromPeers | Fault::Mute | Fault::Deafen => {
                return self.cut(fault, leader).map(|()| vec![leader]);
            }
            Fault::CutLink => {
                let ends = [leader, self.other_broker(partition, true)?];
                let [one, other] = ends.map(|end| self.cluster[end].id().to_string());
                self.cluster.network().sever(&one, &[other]);
                self.hold(NOTICED, &ends)?;
                self.cluster.network().heal();
                return Ok(ends.into());
            }
            Fault::CutFromEtcd | Fault::EtcdMemberCut => {
                let members = self.cluster.etcd.names();
                let broker = self.cluster[leader].id().to_string();
                let server = if fault == Fault::CutFromEtcd { &broker } else { &members[member] };
                self.cluster.network().sever(server, &members);
                self.hold(NOTICED, &[])?;
                self.cluster.network().heal();
            }
            Fault::EtcdDown => {
                self.cluster.etcd.kill()?;
                self.hold(NOTICED / 2, &[])?;
            }
            Fault::EtcdMemberKilled => {
                self.cluster.etcd.member(member).kill()?;
                self.hold(NOTICED / 2, &[])?;
            }
            Fault::EtcdMemberFrozen => {
                self.cluster.etcd.member(member).signal(Signal::STOP)?;
                let held = self.hold(NOTICED, &[]);
                self.cluster.etcd.member(member).signal(Signal::CONT).and(held)?;
            }
            Fault::FullDisk => {
                self.cluster.small_disk().fill()?;
                thread::sleep(NOTICED + self.linger());
                self.cluster.small_disk().release()?;
                return Ok(vec![0]);
            }
            Fault::KillTwo => {
                let first = self.cluster[leader].id();
                self.cluster[leader].kill()?;
                self.cluster.await_state("another leads", partition, |state| {
                    state.leader.broker != first
                })?;
                let successor = self.cluster.leader(topic, partition.1)?;
                self.cluster[successor].kill()?;
                thread::sleep(self.moment());
                return Ok(vec![leader, successor]);
            }
            Fault::KillWithoutEtcd => {
                self.cluster.etcd.kill()?;
                self.cluster[leader].kill()?;
                thread::sleep(self.moment());
                self.cluster.etcd.start()?;
                return self.ride_out(leader).map(|()| vec![leader]);
            }
            Fault::KillAll => {
                let all: Vec<_> = (0..self.cluster.brokers().len()).collect();
                // Frozen first, so that none reacts to another's death.
                all.iter().try_for_each(|&broker| self.cluster[broker].freeze())?;
                all.iter().try_for_each(|&broker| self.cluster[broker].kill())?;
                self.cluster.etcd.kill()?;
                return Ok(all);
            }
        }
        Ok(Vec::new())
    }

    fn stop(&mut self, fault: Fault, broker: usize) -> Result<()> {
        match fault {
            Fault::Terminate => {
                self.cluster[broker].process().signal(Signal::TERM)?;
                let status = self.cluster[broker].process().await_exit()?;
                ensure!(status.success(), "SIGTERM was answered with {status}");
            }
            Fault::Kill => self.cluster[broker].kill()?,
            Fault::Wipe => self.cluster[broker].destroy()?,
            _ => self.cluster[broker].freeze()?,
        }
        let held = match fault {
            Fault::Stutter => {
                thread::sleep(Duration::from_millis(self.random.random_range(700..1400)));
                Ok(())
            }
            _ => self.ride_out(broker),
        };
        if matches!(fault, Fault::Freeze | Fault::Stutter) {
            self.cluster[broker].thaw()?;
        }
        held
    }

    fn cut(&mut self, fault: Fault, broker: usize) -> Result<()> {
        let (name, network) = (self.cluster[broker].id().to_string(), self.cluster.network());
        for peer in self.cluster.broker_names() {
            if fault != Fault::Deafen {
                network.cut(&name, &peer);
            }
            if fault != Fault::Mute {
                network.cut(&peer, &name);
            }
        }
        if fault == Fault::CutOff {
            network.sever(&name, &self.cluster.etcd.names());
        }
        let held = self.ride_out(broker);
        self.cluster.network().heal();
        held
    }

    /// Waits until the others do without the broker, so that its return does not end their pause.
    fn ride_out(&mut self, broker: usize) -> Result<()> {
        self.cluster.await_eviction(broker)?;
        self.hold(Duration::ZERO, &[broker])
    }

    /// Lets the fault last, and then expects the other brokers to take publishes.
    fn hold(&mut self, at_least: Duration, excepted: &[usize]) -> Result<()> {
        thread::sleep(at_least.max(self.linger()));
        self.load.await_publishes(excepted)
    }

    fn linger(&mut self) -> Duration {
        if self.random.random_ratio(1, 12) { LEASE_EXPIRED } else { self.moment() }
    }

    fn moment(&mut self) -> Duration {
        Duration::from_millis(self.random.random_range(0..400))
    }

    /// One that does not lead the partition, with a replica of it or without.
    fn other_broker(&mut self, (topic, index): (NewTopic, usize), in_sync: bool) -> Result<usize> {
        // There may be none while the balancer moves it.
        eventually("a broker can be chosen", || {
            let state = self.cluster.state(topic, index)?;
            let fits = |broker: &usize| {
                let id = self.cluster[*broker].id();
                id != state.leader.broker && state.member(&id).is_some() == in_sync
            };
            let choices = (0..self.cluster.brokers().len()).filter(fits);
            choices.choose(&mut self.random).with_context(|| format!("{state:?}"))
        })
    }
}

/// Starts whatever is not running, all at once, and waits until every copy is in sync.
pub fn recover(cluster: &mut Cluster) -> Result<()> {
    let mut brokers = 0..cluster.brokers().len();
    let stopped: Vec<_> =
        brokers.clone().filter(|&it| cluster[it].process_id().is_none()).collect();
    stopped.iter().try_for_each(|&broker| cluster[broker].process().spawn())?;
    cluster.etcd.start()?;
    stopped.iter().try_for_each(|&broker| cluster[broker].await_ready())?;
    brokers.try_for_each(|broker| cluster.await_live(broker))?;
    load::topics().into_iter().try_for_each(|topic| cluster.await_settled(topic))
}
