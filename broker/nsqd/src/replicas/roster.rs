//! Follows the metadata, and tells a keeper for each replica what it says.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use foldhash::HashMap;
use nsq_cluster::{PartitionId, TopicView, View, changed_topics};
use nsq_log::Ring;
use nsq_partition::Metadata;
use tokio::{
    sync::{Semaphore, watch},
    task::{JoinHandle, JoinSet, block_in_place},
    time::{sleep, timeout},
};

use super::keeper::{Keeper, Order};
use crate::{broker::Broker, clock, data::DataError};

/// How many replicas may be opened or closed at once.
const DISK_TURNS: usize = 8;
const HANDOVER_LIMIT: Duration = Duration::from_secs(5);

pub struct Roster {
    broker: Arc<Broker>,
    views: watch::Receiver<Arc<View>>,
    seen: Arc<View>,
    orders: HashMap<PartitionId, watch::Sender<Order>>,
    keepers: JoinSet<()>,
    ring: JoinHandle<Ring>,
    /// On disk, and of a topic that the metadata does not mention.
    unclaimed: BTreeSet<PartitionId>,
    disk_turns: Arc<Semaphore>,
}

impl Roster {
    /// Returns once every replica on disk has been recovered, or has failed to.
    pub async fn recover(broker: Arc<Broker>) -> Result<Self, DataError> {
        let view = broker.store.view();
        let ring = block_in_place(|| broker.data.renew_ring(broker.space.ring_bytes()))?;
        let mut roster = Self {
            ring: broker.replicas.ring.start(ring),
            views: broker.store.watch(),
            seen: Arc::new(View { cluster_uid: view.cluster_uid.clone(), ..View::default() }),
            orders: HashMap::default(),
            keepers: JoinSet::new(),
            unclaimed: broker.data.replicas()?.into_iter().collect(),
            disk_turns: Arc::new(Semaphore::new(DISK_TURNS)),
            broker,
        };
        let (recovering, _) = watch::channel(());
        roster.apply(view, Some(&recovering));
        recovering.closed().await;
        for partition in &roster.unclaimed {
            let path = roster.broker.data.replica_path(*partition);
            tracing::warn!(path = %path.display(), "keeping the files of an unknown topic");
        }
        Ok(roster)
    }

    pub async fn follow(&mut self) {
        while self.views.changed().await.is_ok() {
            let view = self.views.borrow_and_update().clone();
            self.apply(view, None);
            while self.keepers.try_join_next().is_some() {}
        }
    }

    fn apply(&mut self, view: Arc<View>, recovering: Option<&watch::Sender<()>>) {
        if view.cluster_uid != self.seen.cluster_uid {
            return tracing::error!("the metadata is no longer this cluster's, and is ignored");
        }
        let seen = self.seen.clone();
        for topic in changed_topics(&seen.topics, &view.topics).filter_map(|(_, new)| new) {
            self.apply_topic(topic, recovering);
        }
        if !Arc::ptr_eq(&view.deleted, &self.seen.deleted) {
            let held = self.orders.keys().chain(&self.unclaimed).copied();
            for id in held.filter(|id| view.deleted.contains_key(&id.topic)).collect::<Vec<_>>() {
                self.give(id, Order::Delete, None);
                self.orders.remove(&id);
            }
        }
        self.seen = view;
    }

    fn apply_topic(&mut self, topic: &TopicView, recovering: Option<&watch::Sender<()>>) {
        for (partition, index) in topic.partitions.iter().zip(0..) {
            let id = PartitionId { topic: topic.topic.id, index };
            let metadata = Metadata {
                topic: topic.topic.clone(),
                assignment: partition.assignment.as_ref().map(|wanted| wanted.value.clone()),
                state: partition.state.clone(),
            };
            let held = self.orders.contains_key(&id) || self.unclaimed.contains(&id);
            if held || metadata.involves(&self.broker.me) {
                self.give(id, Order::Keep(metadata), recovering);
            }
        }
    }

    fn give(&mut self, id: PartitionId, order: Order, recovering: Option<&watch::Sender<()>>) {
        if let Some(orders) = self.orders.get(&id) {
            orders.send_replace(order);
            return;
        }
        let (sender, orders) = watch::channel(order);
        let keeper = Keeper::new(self.broker.clone(), id, orders, self.disk_turns.clone());
        self.keepers.spawn(keeper.run(recovering.map(watch::Sender::subscribe)));
        self.orders.insert(id, sender);
        self.unclaimed.remove(&id);
    }

    /// Passes leadership to other brokers, as far as they can take it.
    pub async fn hand_over(broker: &Broker) {
        let handed_over = async {
            loop {
                let mut hosts = broker.replicas.all();
                hosts.retain(|host| !host.leave(clock::now()));
                if hosts.is_empty() {
                    return;
                }
                sleep(Duration::from_millis(5)).await;
            }
        };
        if timeout(HANDOVER_LIMIT, handed_over).await.is_err() {
            tracing::warn!("some partitions could not be handed over");
        }
    }

    /// Syncs and closes every replica.
    pub async fn close(self) {
        drop(self.orders);
        self.keepers.join_all().await;
        self.broker.replicas.ring.stop();
        if self.ring.await.is_ok_and(|ring| !ring.is_held()) {
            // If this fails, the next start only takes a little longer.
            Ring::create(&self.broker.data.ring, 0).ok();
        }
    }
}
