use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::BrokerId;

/// The cluster's history of lost metadata.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Recovery {
    /// How often the metadata has been rebuilt from the brokers.
    pub count: u32,
    /// The ids that an emptied etcd was given before it got this cluster's back.
    pub absorbed: BTreeSet<String>,
    /// The brokers that have stopped, and wait for a recovery.
    pub witnesses: BTreeMap<BrokerId, Witness>,
}

impl Recovery {
    pub fn has_absorbed(&self, cluster_uid: &Option<String>) -> bool {
        cluster_uid.as_ref().is_some_and(|uid| self.absorbed.contains(uid))
    }
}

/// Says that a broker's whole copy of the metadata is in etcd, in this many parts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Witness {
    pub cluster_uid: String,
    pub parts: u32,
}
