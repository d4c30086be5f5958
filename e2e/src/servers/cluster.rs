use std::{
    ops::{Index, IndexMut},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use nsq_cluster::{EtcdConfig, Marks, PartitionState, Store, TopicView, View};
use tokio::runtime::{self, Runtime};

use crate::{Broker, Etcd, Network, NewTopic, Sandbox, SmallDisk, eventually};

/// What a cluster is made of.
#[derive(Clone, Copy)]
pub struct Layout<'a> {
    pub brokers: usize,
    /// For every broker.
    pub flags: &'a [&'a str],
    pub etcd_members: usize,
    /// Whether the servers talk through a [`Network`].
    pub can_be_cut: bool,
    /// Puts the first broker on a [`SmallDisk`] of this size.
    pub small_disk_mebibytes: Option<u32>,
}

impl Layout<'_> {
    pub const PLAIN: Self = Self {
        brokers: 3,
        flags: &[],
        etcd_members: 1,
        can_be_cut: false,
        small_disk_mebibytes: None,
    };
}

/// An etcd and its brokers, which are known by their positions: `cluster[0]`.
pub struct Cluster {
    brokers: Vec<Broker>,
    flags: Vec<String>,
    store: Store,
    runtime: Runtime,
    pub etcd: Etcd,
    network: Option<Network>,
    small_disk: Option<SmallDisk>,
    sandbox: Arc<Sandbox>,
}

impl Cluster {
    pub fn start(size: usize) -> Result<Self> {
        Self::start_in(&Sandbox::for_test()?, size, &[])
    }

    pub fn start_in(sandbox: &Arc<Sandbox>, size: usize, flags: &[&str]) -> Result<Self> {
        Self::start_as(sandbox, Layout { brokers: size, flags, ..Layout::PLAIN })
    }

    /// Returns once every broker serves clients and has registered.
    pub fn start_as(sandbox: &Arc<Sandbox>, layout: Layout<'_>) -> Result<Self> {
        let network = layout.can_be_cut.then(|| Network::new(sandbox)).transpose()?;
        let mut etcd = Etcd::with_members(sandbox, layout.etcd_members, network.as_ref())?;
        etcd.start()?;
        let runtime =
            runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let config = EtcdConfig { endpoints: etcd.urls(), cluster_id: "default".into(), tls: None };
        let store = runtime.block_on(Store::connect(config))?;
        let mut flags: Vec<_> = layout.flags.iter().map(ToString::to_string).collect();
        flags.push(format!("--cluster-size={}", layout.brokers));
        let small_disk = layout.small_disk_mebibytes.map(|size| SmallDisk::mount(sandbox, size));
        let mut cluster = Self {
            brokers: Vec::new(),
            flags,
            store,
            runtime,
            etcd,
            network,
            small_disk: small_disk.transpose()?,
            sandbox: sandbox.clone(),
        };
        for _ in 0..layout.brokers {
            cluster.add_broker()?;
        }
        Ok(cluster)
    }

    pub fn add_broker(&mut self) -> Result<usize> {
        let index = self.brokers.len();
        let flags: Vec<_> = self.flags.iter().map(String::as_str).collect();
        let name = format!("nsqd-{index}");
        let small_disk = self.small_disk.as_ref().filter(|_| index == 0);
        let path = small_disk.map_or_else(|| self.sandbox.path().join(&name), SmallDisk::data_path);
        let mut broker = Broker::with_data_path(&self.sandbox, &name, path, &flags)?;
        broker.use_etcd(&self.etcd.advertised_urls());
        self.network.iter().try_for_each(|network| broker.use_network(network))?;
        broker.start()?;
        self.brokers.push(broker);
        self.await_live(index)?;
        Ok(index)
    }

    /// Waits until the broker holds its lease.
    pub fn await_live(&self, broker: usize) -> Result<()> {
        let id = self[broker].id();
        eventually(&format!("{id} has registered"), || {
            ensure!(self.view().is_live(&id));
            Ok(())
        })
    }

    pub fn brokers(&self) -> &[Broker] {
        &self.brokers
    }

    pub fn broker_names(&self) -> Vec<String> {
        self.brokers.iter().map(|broker| broker.id().to_string()).collect()
    }

    pub fn network(&self) -> &Network {
        self.network.as_ref().expect("the layout has a network")
    }

    pub fn small_disk(&self) -> &SmallDisk {
        self.small_disk.as_ref().expect("the layout has a small disk")
    }

    /// The metadata, which may trail etcd by a moment.
    pub fn view(&self) -> Arc<View> {
        self.store.view()
    }

    /// Writes to etcd as the operator would.
    pub fn with_store<T>(&self, action: impl AsyncFnOnce(&Store) -> T) -> T {
        self.runtime.block_on(action(&self.store))
    }

    pub fn set_marks(&self, broker: usize, marks: Marks) -> Result<()> {
        Ok(self.with_store(async |store| store.set_marks(&self[broker].id(), marks).await)?)
    }

    pub fn topic(&self, topic: NewTopic) -> Result<Arc<TopicView>> {
        let view = self.view();
        let found = view.topics.iter().find(|(name, _)| name.as_str() == topic.name);
        Ok(found.with_context(|| format!("no topic {}", topic.name))?.1.clone())
    }

    /// Creates the topic and waits until it has settled.
    pub fn create_topic(&self, topic: NewTopic) -> Result<()> {
        self[0].create_topic(topic)?;
        self.await_settled(topic)
    }

    /// Waits until each partition has all its copies in sync, and is led, where it is assigned.
    pub fn await_settled(&self, topic: NewTopic) -> Result<()> {
        eventually("every partition is in sync where it is assigned", || {
            for partition in &self.topic(topic)?.partitions {
                let assignment = &partition.assignment.as_ref().context("no assignment")?.value;
                let state = &partition.state.as_ref().context("no state")?.value;
                let settled = state.in_sync.len() == topic.replicas as usize
                    && state.covers(assignment)
                    && state.leader.broker == assignment.leader;
                ensure!(settled, "{state:?} is not yet {assignment:?}");
            }
            Ok(())
        })
    }

    pub fn state(&self, topic: NewTopic, partition: usize) -> Result<PartitionState> {
        let state = self.topic(topic)?.partitions[partition].state.clone();
        Ok(state.with_context(|| format!("partition {partition} has no state"))?.value)
    }

    /// Waits until a partition's state is as `wanted`.
    pub fn await_state(
        &self,
        what: &str,
        (topic, partition): (NewTopic, usize),
        wanted: impl Fn(&PartitionState) -> bool,
    ) -> Result<()> {
        eventually(what, || {
            let state = self.state(topic, partition)?;
            ensure!(wanted(&state), "{state:?}");
            Ok(())
        })
    }

    /// Waits until the broker is out of every in-sync set.
    pub fn await_eviction(&self, broker: usize) -> Result<()> {
        let id = self[broker].id();
        eventually(&format!("{id} is evicted"), || {
            let view = self.view();
            let partitions = view.topics.values().flat_map(|topic| &topic.partitions);
            for state in partitions.filter_map(|partition| partition.actual()) {
                ensure!(state.member(&id).is_none(), "{state:?}");
            }
            Ok(())
        })
    }

    /// Moves a partition's leadership to another broker, with its replica if that has none.
    pub fn move_leader(&self, (topic, partition): (NewTopic, usize), to: usize) -> Result<()> {
        let target = self[to].id();
        // The balancer may change the assignment meanwhile, and a broker may have just lost etcd.
        eventually("the move is taken", || {
            let found = self.topic(topic)?;
            let from = &found.partitions[partition].wanted().context("no assignment")?.leader;
            let path = format!(
                "/topic/partition/move?topic={}&partition={partition}&move_leader=true\
                 &move_from={from}&move_to={target}",
                topic.name
            );
            if *from == target { Ok(()) } else { self[to].http().order(&path).map(drop) }
        })?;
        self.await_state("it has moved", (topic, partition), |state| state.leader.broker == target)
    }

    pub fn leader(&self, topic: NewTopic, partition: usize) -> Result<usize> {
        let leader = self.state(topic, partition)?.leader.broker;
        self.brokers.iter().position(|broker| broker.id() == leader).context("unknown leader")
    }

    /// The leader of the topic's first partition, then the other brokers.
    pub fn leader_first<const N: usize>(&self, topic: NewTopic) -> Result<[usize; N]> {
        ensure!(N == self.brokers.len(), "the cluster has {} brokers", self.brokers.len());
        let leader = self.leader(topic, 0)?;
        Ok(std::array::from_fn(|place| (leader + place) % N))
    }
}

impl Index<usize> for Cluster {
    type Output = Broker;

    fn index(&self, index: usize) -> &Broker {
        &self.brokers[index]
    }
}

impl IndexMut<usize> for Cluster {
    fn index_mut(&mut self, index: usize) -> &mut Broker {
        &mut self.brokers[index]
    }
}
