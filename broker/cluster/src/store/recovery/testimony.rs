//! A stopped broker's copy of the metadata, left in etcd.
//!
//! So any broker can gather all copies, even if every address has changed since they last met.

use std::sync::Arc;

use tokio::{sync::watch, time::sleep};

use super::{Loss, Views, copy};
use crate::{
    BrokerId, StoreError, View, Witness,
    store::{
        RETRY_PAUSE, WRITE_TIMEOUT,
        backend::{Backend, Change, Entry, Transaction},
        format::ClusterRecord,
        key::Key,
        revision_of, within,
    },
};

/// etcd takes 1.5 MiB in one request by default, and quoting makes text longer.
const PART_BYTES: usize = 256 << 10;

pub(super) struct Deponent {
    pub backend: Arc<dyn Backend>,
    pub me: BrokerId,
}

impl Deponent {
    pub async fn run(self, mut loss: watch::Receiver<Option<Loss>>, known: Views, found: Views) {
        while loss.wait_for(|loss| matches!(loss, Some(Loss::Behind(_)))).await.is_ok() {
            let known = known.borrow().clone();
            let heard =
                found.borrow().recovery.witnesses.get(&self.me).is_some_and(|witness| {
                    Some(&witness.cluster_uid) == known.cluster_uid.as_ref()
                });
            if !heard && let Err(error) = self.testify(&known, &found).await {
                tracing::warn!(%error, "cannot leave this broker's copy of the metadata in etcd");
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    /// Writes nothing once a recovery has ended the loss, as that would stop the cluster again.
    async fn testify(&self, known: &View, found: &Views) -> Result<(), StoreError> {
        let cluster = read(&*self.backend, &Key::Cluster).await?;
        let record = cluster.as_ref().map(Entry::decode::<ClusterRecord>).transpose()?;
        let seen = found.borrow().clone();
        if record.map(|it| it.value) != ClusterRecord::of(&seen)
            || !matches!(super::loss::find(known, &seen), Some(Loss::Behind(_)))
        {
            return Ok(());
        }
        let guarded = || Transaction::default().if_at(&Key::Cluster, revision_of(&cluster));
        let (text, mut parts) = (serde_json::to_string(&copy::everything(known)), 0);
        let mut rest = text.as_deref().expect("changes have no maps");
        while !rest.is_empty() {
            let part;
            (part, rest) = rest.split_at(rest.floor_char_boundary(PART_BYTES));
            let write = guarded().put(&Key::Testimony(self.me.clone(), parts), &part);
            within(WRITE_TIMEOUT, self.backend.transact(write)).await?;
            parts += 1;
        }
        let witness = Witness { cluster_uid: known.cluster_uid.clone().unwrap_or_default(), parts };
        let write = guarded().put(&Key::Witness(self.me.clone()), &witness);
        within(WRITE_TIMEOUT, self.backend.transact(write)).await.map(drop)
    }
}

pub(super) async fn read(backend: &dyn Backend, key: &Key) -> Result<Option<Entry>, StoreError> {
    let outcome = within(WRITE_TIMEOUT, backend.transact(Transaction::default().read(key))).await;
    Ok(outcome?.reads.pop().flatten())
}

/// The view that a witness had when it stopped.
pub(super) async fn hear(
    backend: &dyn Backend,
    broker: &BrokerId,
    witness: &Witness,
) -> Result<View, StoreError> {
    let mut text = String::new();
    for part in 0..witness.parts {
        let entry = read(backend, &Key::Testimony(broker.clone(), part)).await?;
        let gone = || StoreError::Unavailable("another recovery has just ended".into());
        text += &entry.ok_or_else(gone)?.decode::<String>()?.value;
    }
    let changes = serde_json::from_str::<Vec<Change>>(&text).map_err(|error| StoreError::Damaged {
        what: format!("the testimony of {broker}"),
        problem: error.to_string(),
    });
    copy::replay(changes?)
}
