//! Noticing that etcd has lost data, and putting it back from the brokers.
//!
//! Each broker keeps a `copy` of all metadata, and believes etcd only while it shows no `loss`
//! against that. After one, the broker's view stands still, its store takes no writes, and it leaves
//! its copy in etcd as `testimony`, which stops the other brokers too. An administrator then has the
//! `plan` carried out. That raises the count of recoveries, and brokers believe a higher count.

mod copy;
mod fence;
mod loss;
mod plan;
mod restore;
mod testimony;

use std::{path::Path, sync::Arc};

use tokio::{
    sync::watch,
    task::{JoinSet, spawn_blocking},
    time::timeout,
};

use self::{copy::MetadataCopy, fence::Fenced};
pub use self::{
    loss::Loss,
    plan::{Action, TopicChange},
    restore::RecoveryReport,
};
use super::{
    EtcdConfig, QUICK_TIMEOUT, Store, StoreError, WRITE_TIMEOUT, backend::Backend,
    etcd::EtcdBackend, mirror::Mirror, within,
};
use crate::{BrokerId, InvalidConfig, View};

type Views = watch::Receiver<Arc<View>>;

/// Stands between etcd and a broker's view.
pub(super) struct Sentry {
    /// It takes writes after a loss too.
    backend: Arc<dyn Backend>,
    loss: watch::Receiver<Option<Loss>>,
    saved: Views,
    _tasks: JoinSet<()>,
}

impl Store {
    /// Like [`connect`](Self::connect), for a broker that keeps its copy at `path`. If it holds
    /// replicas, `files_of` is the id of their cluster.
    pub async fn connect_as_broker(
        config: EtcdConfig,
        me: &BrokerId,
        path: &Path,
        files_of: Option<String>,
    ) -> Result<Self, StoreError> {
        let mirror = Arc::<Mirror>::default();
        let backend = within(WRITE_TIMEOUT, EtcdBackend::connect(config, mirror.clone())).await?;
        let backend: Arc<dyn Backend> = Arc::new(backend);
        let path = path.to_owned();
        let copy = spawn_blocking(move || MetadataCopy::open(&path));
        let copy = copy.await.expect("reading does not panic")?;

        let (saved, found) = (copy.saved(), mirror.view.subscribe());
        let first = found.borrow().clone();
        let belief = first_belief(&saved.borrow(), &first, files_of);
        // An emptied etcd would not know this broker.
        if belief.cluster_uid.is_some()
            && belief.cluster_uid != first.cluster_uid
            && first.brokers.get(me).is_some_and(|namesake| namesake.registration.is_some())
            && first.cluster_uid.is_some()
        {
            let problem = format!(
                "{me} belongs to another cluster in this etcd, and its files do not. Check --etcd, \
                 --cluster-id and --node-name, or give an empty --data-path"
            );
            return Err(InvalidConfig::new("nodeName", problem).into());
        }
        let (views, loss) = (watch::Sender::new(belief), watch::Sender::new(None));
        review(&first, &views, &loss);

        let (mut tasks, losses) = (JoinSet::new(), loss.subscribe());
        let witness = testimony::Deponent { backend: backend.clone(), me: me.clone() };
        tasks.spawn(witness.run(losses.clone(), views.subscribe(), found.clone()));
        tasks.spawn(copy.follow(views.subscribe()));
        tasks.spawn(keep_reviewing(found, views.clone(), loss));
        let fenced = Arc::new(Fenced { backend: backend.clone(), loss: losses.clone() });
        let sentry = Some(Arc::new(Sentry { backend, loss: losses, saved, _tasks: tasks }));
        let store = Self { backend: fenced, mirror, views, sentry, topic_turn: Arc::default() };
        within(WRITE_TIMEOUT, store.found_cluster()).await
    }

    /// Why this broker no longer believes etcd.
    pub fn loss(&self) -> Option<Loss> {
        self.sentry.as_ref()?.loss.borrow().clone()
    }

    /// Fails, in words for a client, while there is a [`loss`](Self::loss).
    pub fn ensure_sound(&self) -> Result<(), StoreError> {
        self.loss().map_or(Ok(()), |loss| Err(loss.into()))
    }

    /// Waits until the [`loss`](Self::loss) is as `wanted`.
    pub async fn await_loss(&self, wanted: impl Fn(Option<&Loss>) -> bool) {
        match &self.sentry {
            Some(sentry) => drop(sentry.loss.clone().wait_for(|loss| wanted(loss.as_ref())).await),
            None if wanted(None) => {}
            None => std::future::pending().await,
        }
    }

    /// What etcd holds, believed or not.
    pub fn found(&self) -> Arc<View> {
        self.mirror.view.borrow().clone()
    }

    /// Gives the copy on disk a moment to catch up with the view.
    pub async fn flush_copy(&self) {
        if let Some(mut saved) = self.sentry.as_ref().map(|sentry| sentry.saved.clone()) {
            let revision = self.view().revision;
            timeout(QUICK_TIMEOUT, saved.wait_for(|it| it.revision >= revision)).await.ok();
        }
    }
}

/// A broker that has nothing to lose may join any cluster.
fn first_belief(saved: &Arc<View>, found: &View, files_of: Option<String>) -> Arc<View> {
    let uid = files_of.clone().or(saved.cluster_uid.clone());
    let has_nothing = files_of.is_none() && saved.topics.is_empty();
    if found.recovery.has_absorbed(&uid) || (has_nothing && uid != found.cluster_uid) {
        Arc::default()
    } else if uid == saved.cluster_uid {
        saved.clone()
    } else {
        Arc::new(View { cluster_uid: uid, ..View::default() })
    }
}

async fn keep_reviewing(
    mut found: Views,
    believed: watch::Sender<Arc<View>>,
    loss: watch::Sender<Option<Loss>>,
) {
    while found.changed().await.is_ok() {
        let view = found.borrow_and_update().clone();
        review(&view, &believed, &loss);
    }
}

fn review(
    found: &Arc<View>,
    believed: &watch::Sender<Arc<View>>,
    loss: &watch::Sender<Option<Loss>>,
) {
    let verdict = loss::find(&believed.borrow(), found);
    if verdict.is_none() {
        believed.send_replace(found.clone());
    }
    loss.send_if_modified(|known| {
        let changed = *known != verdict;
        *known = verdict;
        changed
    });
}
