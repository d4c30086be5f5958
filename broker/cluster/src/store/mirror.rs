//! Publishes what a backend reports.

use std::{collections::BTreeSet, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::watch;

use super::{
    StoreError,
    backend::{Change, Entry},
    key::Key,
    records::Records,
};
use crate::{PartitionId, Revision, View, planner::Placer};

/// What the balancer needs to know beyond the view.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Status {
    /// Counts connections, so that a short outage is not missed. `None` during one.
    pub session: Option<u64>,
    /// The revision of the election key.
    pub term: Option<Revision>,
    /// Partitions whose assignment or state cannot be read.
    pub unreadable: BTreeSet<PartitionId>,
}

#[derive(Default)]
pub(super) struct Mirror {
    pub records: Mutex<Records>,
    /// Whether [hearsay](super::hearsay) is taken. It is locked before `records`.
    pub cut_off: Mutex<bool>,
    pub view: watch::Sender<Arc<View>>,
    pub status: watch::Sender<Status>,
    pub placer: Mutex<Placer>,
}

impl Mirror {
    /// Takes in a full listing. The first is refused if a newer version wrote any of it.
    pub fn reset(&self, listing: Vec<Entry>, revision: Revision) -> Result<(), StoreError> {
        let mut records = self.records.lock();
        let mut problems = records.replace_all(listing);
        let is_newer = |problem: &StoreError| matches!(problem, StoreError::NewerFormat { .. });
        if let (1, Some(newer)) = (records.listings, problems.iter().position(is_newer)) {
            return Err(problems.swap_remove(newer));
        }
        self.publish(&mut records, revision, problems);
        Ok(())
    }

    /// Takes in all the changes up to and including `revision`.
    pub fn apply(&self, changes: Vec<Change>, revision: Revision) {
        let mut records = self.records.lock();
        let problems = changes.into_iter().filter_map(|change| records.apply(change).err());
        let problems = problems.collect();
        self.publish(&mut records, revision, problems);
    }

    pub fn disconnect(&self) {
        self.status.send_if_modified(|status| status.session.take().is_some());
    }

    fn publish(&self, records: &mut Records, revision: Revision, problems: Vec<StoreError>) {
        for error in problems {
            tracing::error!(%error, "keeping the last readable value of a record");
        }
        let current = Status {
            session: Some(records.listings),
            term: records.term,
            unreadable: records.unreadable.iter().filter_map(Key::partition).collect(),
        };
        // The status goes first, so that it is never older than a view that was read before it.
        self.status
            .send_if_modified(|status| std::mem::replace(status, current.clone()) != current);
        records.view.revision = revision;
        self.view.send_replace(Arc::new(records.view.clone()));
    }
}
