//! Gathering the testimonies, and writing the plan to etcd.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::{Loss, TopicChange, plan::plan, testimony};
use crate::{
    BrokerId, Store, StoreError,
    store::{
        WRITE_TIMEOUT,
        backend::{Backend, Transaction, Write},
        format::ClusterRecord,
        key::{ALL_TESTIMONIES, Key},
        revision_of, within,
    },
};

/// etcd allows 128 operations and 1.5 MiB in a transaction by default.
const BATCH_WRITES: usize = 100;
const BATCH_BYTES: usize = 256 << 10;

#[derive(Clone, Debug, Default, Serialize)]
pub struct RecoveryReport {
    pub needed: bool,
    pub reason: Option<String>,
    pub applied: bool,
    /// The brokers that have stopped and left their copies.
    pub witnesses: Vec<BrokerId>,
    /// Those that hold replicas and have not.
    pub missing: BTreeSet<BrokerId>,
    pub changes: Vec<TopicChange>,
}

impl Store {
    /// Works out how to put back what etcd has lost, and does so if `consent` accepts the report.
    /// After a failure it can be run again.
    pub async fn recover(
        &self,
        me: &BrokerId,
        consent: impl FnOnce(&RecoveryReport) -> bool,
    ) -> Result<RecoveryReport, StoreError> {
        let (Some(sentry), Some(Loss::Behind(reason))) = (&self.sentry, self.loss()) else {
            let witnesses: Vec<_> = self.found().recovery.witnesses.keys().cloned().collect();
            let reason = witnesses.first().map(|other| {
                format!("{other} has stopped with the files of another cluster. If etcd was emptied, ask it \
                     instead. If this cluster is sound, give it an empty volume: a recovery would put \
                     its old cluster in this one's place")
            });
            return Ok(RecoveryReport { reason, witnesses, ..RecoveryReport::default() });
        };
        let backend = &*sentry.backend;
        let cluster = testimony::read(backend, &Key::Cluster).await?;
        let (known, found) = (self.view(), self.found());
        let uid = known.cluster_uid.clone().unwrap_or_default();
        let mut copies = BTreeMap::from([(me.clone(), (*known).clone())]);
        for (broker, witness) in &found.recovery.witnesses {
            if witness.cluster_uid == uid && broker != me {
                copies.insert(broker.clone(), testimony::hear(backend, broker, witness).await?);
            }
        }
        // Every saved copy lists its own broker. With none, nobody would be reported missing, and
        // the others would later take the empty result for the truth.
        if copies.values().all(|copy| copy.brokers.is_empty()) {
            let why = "no stopped broker has a readable copy of the metadata; start one that has";
            return Err(StoreError::Unavailable(why.into()));
        }
        let mut plan = plan(&copies, &found);
        // A broker that joined an emptied etcd is running, and has nothing to tell.
        plan.missing.retain(|it| !found.is_live(it) || found.cluster_uid == known.cluster_uid);
        let report = RecoveryReport {
            needed: true,
            reason: Some(reason),
            applied: false,
            witnesses: copies.keys().cloned().collect(),
            missing: plan.missing,
            changes: plan.changes,
        };
        if !consent(&report) {
            return Ok(report);
        }
        let guarded = || Transaction::default().if_at(&Key::Cluster, revision_of(&cluster));
        let recorded = cluster.as_ref().and_then(|entry| entry.decode::<ClusterRecord>().ok());
        if recorded.map(|it| it.value) != ClusterRecord::of(&found)
            || super::loss::find(&known, &found).is_none()
        {
            return Err(overtaken());
        }
        for writes in batches(plan.writes.writes) {
            write(backend, Transaction { writes, ..guarded() }).await?;
        }
        let recoveries = copies.values().chain([&*found]).map(|it| it.recovery.count).max();
        let absorbed = copies.values().flat_map(|copy| &copy.recovery.absorbed);
        let absorbed =
            absorbed.chain(&found.cluster_uid).filter(|it| **it != uid).cloned().collect();
        let record = ClusterRecord { uid, recoveries: recoveries.unwrap_or(0) + 1, absorbed };
        let end = guarded().put(&Key::Cluster, &record).delete_prefix(ALL_TESTIMONIES.into());
        write(backend, end).await?;
        Ok(RecoveryReport { applied: true, ..report })
    }
}

fn overtaken() -> StoreError {
    StoreError::Unavailable("the cluster's record changed during the recovery; try again".into())
}

async fn write(backend: &dyn Backend, transaction: Transaction) -> Result<(), StoreError> {
    let outcome = within(WRITE_TIMEOUT, backend.transact(transaction)).await?;
    outcome.applied.then_some(()).ok_or_else(overtaken)
}

fn batches(writes: Vec<Write>) -> Vec<Vec<Write>> {
    let (mut batches, mut bytes) = (Vec::<Vec<_>>::new(), 0);
    for write in writes {
        let size = if let Write::Put { value, .. } = &write { value.len() } else { 0 };
        bytes += size;
        match batches.last_mut().filter(|it| it.len() < BATCH_WRITES && bytes <= BATCH_BYTES) {
            Some(batch) => batch.push(write),
            None => {
                batches.push(vec![write]);
                bytes = size;
            }
        }
    }
    batches
}
