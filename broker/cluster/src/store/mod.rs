//! The metadata store: one logic over two backends, etcd and a local file.
//!
//! Readers use a [`View`], which a watch keeps current. Writers never trust it: they read the
//! record from the backend, write under a guard on its revision, and wait for the view to catch up.

mod backend;
mod brokers;
mod election;
mod error;
mod etcd;
mod file;
mod format;
mod hearsay;
mod key;
mod lease;
mod mirror;
mod partitions;
mod pins;
mod presence;
mod records;
mod recovery;
mod topics;

use std::{fmt, path::Path, sync::Arc, time::Duration};

use serde::{Serialize, de::DeserializeOwned};
use tokio::{
    sync::{Mutex, watch},
    time::{sleep, timeout},
};

use self::{
    backend::{Backend, Entry, Transaction},
    format::ClusterRecord,
    key::Key,
    mirror::Mirror,
};
pub(crate) use self::{election::Term, lease::LEASE_TTL, mirror::Status};
pub use self::{
    error::StoreError,
    etcd::{EtcdConfig, TlsIdentity},
    hearsay::Hearsay,
    presence::Presence,
    recovery::{Action, Loss, RecoveryReport, TopicChange},
};
use crate::{Revision, Settings, View};

/// Long enough to leave a dead etcd member and wait for the others to elect a leader.
const WRITE_TIMEOUT: Duration = Duration::from_secs(8);
/// For calls whose caller has something better to do than wait.
const QUICK_TIMEOUT: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// A handle on a cluster's metadata. Background work stops when the last clone is dropped.
///
/// Every write but [`swap_state`](Self::swap_state) returns once [`view`](Self::view) shows it,
/// and writes nothing if nothing would change. All are bounded in time.
#[derive(Clone)]
pub struct Store {
    backend: Arc<dyn Backend>,
    mirror: Arc<Mirror>,
    /// The mirror's, or those of them that a sentry lets through.
    views: watch::Sender<Arc<View>>,
    sentry: Option<Arc<recovery::Sentry>>,
    topic_turn: Arc<Mutex<()>>,
}

impl Store {
    /// Opens or creates a lone broker's metadata file.
    pub async fn open_file(path: &Path) -> Result<Self, StoreError> {
        let mirror = Arc::<Mirror>::default();
        let backend = file::FileBackend::open(path, mirror.clone()).await?;
        Self::start(Arc::new(backend), mirror).await
    }

    /// Makes one attempt to reach etcd. Once that has succeeded, the store reconnects by itself.
    pub async fn connect(config: EtcdConfig) -> Result<Self, StoreError> {
        within(WRITE_TIMEOUT, async {
            let mirror = Arc::<Mirror>::default();
            let backend = etcd::EtcdBackend::connect(config, mirror.clone()).await?;
            Self::start(Arc::new(backend), mirror).await
        })
        .await
    }

    async fn start(backend: Arc<dyn Backend>, mirror: Arc<Mirror>) -> Result<Self, StoreError> {
        let views = mirror.view.clone();
        let store = Self { backend, mirror, views, sentry: None, topic_turn: Arc::default() };
        store.found_cluster().await
    }

    /// Gives the cluster its id, if it has none.
    async fn found_cluster(self) -> Result<Self, StoreError> {
        if self.view().cluster_uid.is_none() {
            let (key, uid) = (Key::Cluster, format!("{:032x}", rand::random::<u128>()));
            let record = ClusterRecord { uid, ..ClusterRecord::default() };
            let create = Transaction::default().if_absent(&key).put(&key, &record).read(&key);
            for entry in self.backend.transact(create).await?.reads.iter().flatten() {
                self.reach(entry.decode::<ClusterRecord>()?.revision).await;
            }
        }
        Ok(self)
    }

    pub fn view(&self) -> Arc<View> {
        self.views.borrow().clone()
    }

    pub fn watch(&self) -> watch::Receiver<Arc<View>> {
        self.views.subscribe()
    }

    /// Whether the view is being kept current.
    pub fn is_connected(&self) -> bool {
        self.mirror.status.borrow().session.is_some()
    }

    pub(crate) fn status(&self) -> watch::Receiver<Status> {
        self.mirror.status.subscribe()
    }

    pub async fn set_settings(&self, settings: Settings) -> Result<(), StoreError> {
        within(WRITE_TIMEOUT, self.set(&Key::Settings, &settings)).await
    }

    async fn set<T>(&self, key: &Key, value: &T) -> Result<(), StoreError>
    where
        T: Serialize + DeserializeOwned + PartialEq,
    {
        loop {
            let current = self.read(key).await;
            if let Some(entry) = &current
                && entry.decode::<T>()?.value == *value
            {
                self.reach(entry.revision).await;
                return Ok(());
            }
            let write = Transaction::default().if_at(key, revision_of(&current)).put(key, value);
            if self.commit(write).await?.is_some() {
                return Ok(());
            }
        }
    }

    /// A linearizable read, tried until it succeeds.
    async fn read(&self, key: &Key) -> Option<Entry> {
        loop {
            match self.backend.transact(Transaction::default().read(key)).await {
                Ok(mut outcome) => return outcome.reads.pop().flatten(),
                Err(error) => tracing::debug!(%error, %key, "reading again"),
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    /// Runs a transaction that changes something, and waits until the view shows the change.
    /// Returns its revision, or `None` if a guard failed.
    async fn commit(&self, transaction: Transaction) -> Result<Option<Revision>, StoreError> {
        let outcome = self.backend.transact(transaction).await?;
        if outcome.applied {
            self.reach(outcome.revision).await;
        }
        Ok(outcome.applied.then_some(outcome.revision))
    }

    /// `revision` must be that of a change to this cluster, as the view follows no others.
    async fn reach(&self, revision: Revision) {
        self.until(|view| view.revision >= revision).await;
    }

    async fn until(&self, holds: impl Fn(&View) -> bool) {
        self.watch().wait_for(|view| holds(view)).await.expect("the store holds the sender");
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").field("revision", &self.view().revision).finish_non_exhaustive()
    }
}

fn revision_of(entry: &Option<Entry>) -> Revision {
    entry.as_ref().map(|entry| entry.revision).unwrap_or_default()
}

async fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, StoreError>>,
) -> Result<T, StoreError> {
    let late = |_| StoreError::Unavailable(format!("no answer within {limit:?}"));
    timeout(limit, work).await.map_err(late)?
}
