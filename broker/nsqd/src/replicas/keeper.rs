//! One replica's files from creation to deletion, through any number of lives.

use std::{sync::Arc, time::Duration};

use nsq_cluster::{PartitionId, PartitionState, Versioned};
use nsq_partition::Metadata;
use tokio::{
    sync::{Semaphore, watch},
    task::spawn_blocking,
    time::{Instant, sleep},
};

use super::{Host, host::Remains, rescue::was_rescued};
use crate::{broker::Broker, data::DataError};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const MAX_PAUSE: Duration = Duration::from_secs(2);

/// When no more orders can come, the broker is stopping.
#[derive(Clone, Debug)]
pub(super) enum Order {
    Keep(Metadata),
    /// The topic has a deletion record.
    Delete,
}

/// Why a life ended.
enum End {
    Failed,
    Superseded,
    /// The partition was given to another copy, which may lack what this life saw committed.
    Overruled,
    Ordered,
}

pub(super) struct Keeper {
    broker: Arc<Broker>,
    id: PartitionId,
    orders: watch::Receiver<Order>,
    disk_turns: Arc<Semaphore>,
    /// The last life may have known a newer state than the watch has shown.
    last_state: Option<Versioned<PartitionState>>,
    pause: Duration,
}

impl Keeper {
    pub fn new(
        broker: Arc<Broker>,
        id: PartitionId,
        orders: watch::Receiver<Order>,
        disk_turns: Arc<Semaphore>,
    ) -> Self {
        Self { broker, id, orders, disk_turns, last_state: None, pause: FIRST_PAUSE }
    }

    /// `recovering` is dropped after the first attempt to open the replica.
    pub async fn run(mut self, mut recovering: Option<watch::Receiver<()>>) {
        while let Some(metadata) = self.metadata() {
            let opened = self.open(metadata).await;
            drop(recovering.take());
            let end = match opened {
                Ok(host) => self.live(host).await,
                Err(error) => {
                    tracing::error!(%error, "cannot open a replica");
                    End::Failed
                }
            };
            match end {
                End::Failed => self.back_off().await,
                End::Superseded => {
                    self.delete().await;
                    self.wait_until_wanted().await;
                }
                End::Overruled => {}
                End::Ordered => break,
            }
        }
        if matches!(*self.orders.borrow(), Order::Delete) {
            self.delete().await;
        }
    }

    fn is_dismissed(&self) -> bool {
        self.orders.has_changed().is_err()
    }

    fn metadata(&mut self) -> Option<Metadata> {
        let Order::Keep(mut metadata) = self.orders.borrow_and_update().clone() else {
            return None;
        };
        let states = metadata.state.take().into_iter().chain(self.last_state.clone());
        metadata.state = states.max_by_key(|state| (state.value.epoch, state.revision));
        (!self.is_dismissed()).then_some(metadata)
    }

    async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(Arc<Broker>, PartitionId) -> T + Send + 'static,
    ) -> T {
        let _turn = self.disk_turns.acquire().await;
        let (broker, id) = (self.broker.clone(), self.id);
        spawn_blocking(move || work(broker, id)).await.expect("disk work does not panic")
    }

    async fn open(&self, metadata: Metadata) -> Result<Arc<Host>, DataError> {
        self.on_disk(|broker, id| Host::open(broker, id, metadata)).await
    }

    async fn live(&mut self, host: Arc<Host>) -> End {
        let born = Instant::now();
        // The last life may have ended on a full disk, which this one must not wait to find out.
        host.tidy(self.broker.links.own_disk(), false);
        self.broker.replicas.insert(host.clone());
        let end = tokio::select! {
            () = host.drive() => End::Failed,
            end = self.relay_orders(&host) => end,
        };
        self.broker.replicas.remove(self.id);
        let Remains { mut log, state } = host.end().await;
        self.last_state = state;
        if born.elapsed() > 10 * MAX_PAUSE {
            self.pause = FIRST_PAUSE;
        }
        loop {
            let closed;
            (closed, log) = self.on_disk(|_, _| (log.close(), log)).await;
            if let Some(error) = closed.as_ref().err().or(log.failure()) {
                tracing::error!(%error, "a replica has failed");
            }
            if closed.is_ok() || self.is_dismissed() {
                return end;
            }
            self.back_off().await;
        }
    }

    async fn relay_orders(&mut self, host: &Arc<Host>) -> End {
        let mut rescued = true;
        while let Some(metadata) = self.metadata() {
            let state = metadata.state.as_ref().map(|state| &state.value);
            let was = std::mem::replace(&mut rescued, state.is_some_and(was_rescued));
            if rescued && !was && state.is_some_and(|it| it.leader.broker != self.broker.me) {
                return End::Overruled;
            }
            if host.configure(metadata) {
                return End::Superseded;
            }
            self.orders.changed().await.ok();
        }
        End::Ordered
    }

    async fn wait_until_wanted(&mut self) {
        while self.metadata().is_some_and(|metadata| !metadata.involves(&self.broker.me)) {
            self.orders.changed().await.ok();
        }
    }

    async fn back_off(&mut self) {
        // Another program may have filled the disk since it was measured.
        self.broker.space.changed.notify_one();
        sleep(self.pause).await;
        self.pause = (2 * self.pause).min(MAX_PAUSE);
    }

    async fn delete(&self) {
        if let Err(error) = self.on_disk(|broker, id| broker.data.delete_replica(id)).await {
            tracing::error!(%error, "cannot delete a replica");
        }
    }
}
