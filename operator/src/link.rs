//! The operator's one connection to each cluster's etcd, and the balancer that runs on it.
//!
//! A link lives as long as its `NsqCluster`. It wakes that cluster's reconciles, and its topics',
//! whenever the metadata changes, etcd comes or goes, or the cluster is deleted.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::channel::mpsc::UnboundedSender;
use kube::{
    Resource,
    runtime::reflector::{ObjectRef, Store as Cache},
};
use nsq_cluster::{BalancerConfig, EtcdConfig, Store, TlsIdentity};
use parking_lot::Mutex;
use tokio::{
    task::AbortHandle,
    time::{sleep, timeout},
};
use tracing::{Instrument, info, info_span};

use crate::resource::{Declared, NsqCluster};

const RECONNECT: Duration = Duration::from_millis(500);
const POLL: Duration = Duration::from_secs(1);
/// A burst of changes, as when many partitions move, wakes reconciles only this often.
const WAKE_SPACING: Duration = Duration::from_millis(500);

pub type ClusterRef = ObjectRef<Declared<NsqCluster>>;

/// Everything that a link is made from. When any of it changes, the link is made anew.
#[derive(Clone, PartialEq, Eq)]
pub struct LinkConfig {
    pub cluster_uid: String,
    pub endpoints: Vec<String>,
    pub cluster_id: String,
    /// The CA, the certificate and its key.
    pub tls_pems: Option<[Vec<u8>; 3]>,
    pub balancer_name: String,
    pub replace_after: Duration,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("etcd cannot be reached: {0}")]
pub struct Unreachable(pub String);

struct Link {
    config: LinkConfig,
    store: Result<Store, Unreachable>,
    task: AbortHandle,
}

impl Drop for Link {
    fn drop(&mut self) {
        self.task.abort();
    }
}

#[derive(Clone)]
pub struct Links {
    links: Arc<Mutex<HashMap<ClusterRef, Link>>>,
    clusters: Cache<Declared<NsqCluster>>,
    wakers: [UnboundedSender<ClusterRef>; 2],
}

impl Links {
    pub fn new(
        clusters: Cache<Declared<NsqCluster>>,
        wakers: [UnboundedSender<ClusterRef>; 2],
    ) -> Self {
        Self { links: Arc::default(), clusters, wakers }
    }

    pub fn ensure(&self, cluster: &ClusterRef, config: LinkConfig) {
        let mut links = self.links.lock();
        if links.get(cluster).is_none_or(|link| link.config != config) {
            let span = info_span!(parent: None, "link", %cluster);
            let task = self.clone().keep(cluster.clone(), config.clone()).instrument(span);
            let task = tokio::spawn(task).abort_handle();
            links.insert(cluster.clone(), Link { config, store: Err(not_yet()), task });
        }
    }

    /// The cluster's store, only while its view is current.
    pub fn store(&self, cluster: &ClusterRef) -> Result<Store, Unreachable> {
        let store = self.links.lock().get(cluster).ok_or_else(not_yet)?.store.clone()?;
        match store.is_connected() {
            true => Ok(store),
            false => Err(Unreachable("the connection was lost".into())),
        }
    }

    async fn keep(self, cluster: ClusterRef, config: LinkConfig) {
        let work = async {
            let store = self.connect(&cluster, &config).await;
            info!("connected to etcd");
            let balancer = BalancerConfig {
                name: config.balancer_name.clone(),
                replace_after: config.replace_after,
            };
            tokio::join!(
                nsq_cluster::run_balancer(store.clone(), balancer),
                self.relay(&cluster, &store)
            );
        };
        tokio::select! {
            () = work => {}
            () = self.deletion(&cluster, &config.cluster_uid) => info!("the cluster was deleted"),
        }
        self.links.lock().retain(|_, link| link.config != config);
        self.wake(&cluster);
    }

    async fn connect(&self, cluster: &ClusterRef, config: &LinkConfig) -> Store {
        loop {
            let tls = config.tls_pems.clone();
            let etcd = EtcdConfig {
                endpoints: config.endpoints.clone(),
                cluster_id: config.cluster_id.clone(),
                tls: tls.map(|[ca_pem, cert_pem, key_pem]| TlsIdentity {
                    ca_pem,
                    cert_pem,
                    key_pem,
                }),
            };
            let attempt =
                Store::connect(etcd).await.map_err(|error| Unreachable(error.to_string()));
            if let Some(link) =
                self.links.lock().get_mut(cluster).filter(|link| link.config == *config)
            {
                link.store = attempt.clone();
            }
            match attempt {
                Ok(store) => return store,
                Err(_) => sleep(RECONNECT).await,
            }
        }
    }

    async fn relay(&self, cluster: &ClusterRef, store: &Store) {
        let mut views = store.watch();
        loop {
            let connected = store.is_connected();
            self.wake(cluster);
            sleep(WAKE_SPACING).await;
            while store.is_connected() == connected && timeout(POLL, views.changed()).await.is_err()
            {
            }
        }
    }

    /// Clusters have no finalizer, so that they can be deleted without the operator. No reconcile
    /// sees them go.
    async fn deletion(&self, cluster: &ClusterRef, uid: &str) {
        while self
            .clusters
            .get(cluster)
            .is_some_and(|found| found.meta().uid.as_deref() == Some(uid))
        {
            sleep(POLL).await;
        }
    }

    fn wake(&self, cluster: &ClusterRef) {
        for waker in &self.wakers {
            // This fails only once the controller has shut down.
            let _ = waker.unbounded_send(cluster.clone());
        }
    }
}

fn not_yet() -> Unreachable {
    Unreachable("not connected yet".into())
}
