//! What a broker does only while it believes its metadata: hold replicas, be live, and balance.

use std::sync::Arc;

use anyhow::Result;
use futures::FutureExt;
use nsq_cluster::{BalancerConfig, Presence, Settings, Store, run_balancer};
use tokio::task::JoinSet;

use crate::{broker::Broker, replicas::Roster};

pub struct Duty {
    pub roster: Roster,
    pub presence: Presence,
    /// How often the metadata had been recovered when the replicas were opened.
    recoveries: u32,
    /// Aborted when dropped.
    _balancer: JoinSet<()>,
}

impl Duty {
    /// `None` if etcd turns out to have lost data.
    pub async fn begin(broker: &Arc<Broker>, roster: Roster) -> Result<Option<Self>> {
        let (cluster, recoveries) = (&broker.options.cluster, broker.store.view().recovery.count);
        let size = if cluster.etcd.is_empty() { Some(1) } else { cluster.cluster_size };
        let announce = async {
            if size.is_some() {
                broker.store.set_settings(Settings { size }).await?;
            }
            broker.store.register(&broker.me, broker.registration.clone()).await
        };
        let presence = match announce.await {
            Ok(presence) => presence,
            Err(error) => {
                roster.close().await;
                return broker.store.loss().map(|_| None).ok_or(error.into());
            }
        };
        let mut balancer = JoinSet::new();
        if cluster.balancer {
            let (name, replace_after) = (broker.me.to_string(), cluster.replace_after);
            balancer
                .spawn(run_balancer(broker.store.clone(), BalancerConfig { name, replace_after }));
        }
        Ok(Some(Self { roster, presence, recoveries, _balancer: balancer }))
    }

    /// Follows the metadata until it is lost. A broker that was frozen or cut off may only see the
    /// recovery, whose revisions its replicas would take for old ones.
    pub async fn perform(&mut self, store: &Store) {
        let mut views = store.watch();
        tokio::select! {
            biased;
            () = store.await_loss(|loss| loss.is_some()) => {}
            () = views.wait_for(|view| view.recovery.count != self.recoveries).map(drop) => {}
            () = self.roster.follow() => {}
        }
    }

    /// Closes the replicas and leaves their files as they are.
    pub async fn suspend(self) {
        let Self { roster, presence, _balancer: balancer, .. } = self;
        drop((presence, balancer));
        roster.close().await;
    }
}
