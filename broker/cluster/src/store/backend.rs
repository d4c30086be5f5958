//! What the store needs from etcd or a file: transactions and leases. Each backend also feeds
//! the [`Mirror`](super::mirror::Mirror) with a listing and then with every change.

use std::time::Duration;

use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};

use super::{StoreError, format, key::Key};
use crate::Revision;

pub(super) type Reply<'a, T> = BoxFuture<'a, Result<T, StoreError>>;

/// Calls wait for as long as it takes; the store sets the deadlines.
pub(super) trait Backend: Send + Sync {
    fn transact(&self, transaction: Transaction) -> Reply<'_, Outcome>;
    fn grant(&self, ttl: Duration) -> Reply<'_, LeaseId>;
    /// False if the lease has expired.
    fn renew(&self, lease: LeaseId) -> Reply<'_, bool>;
    fn revoke(&self, lease: LeaseId) -> Reply<'_, ()>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct LeaseId(pub i64);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Entry {
    pub key: String,
    pub value: String,
    pub revision: Revision,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Change {
    Put(Entry),
    Delete(String),
}

pub(super) enum Guard {
    /// The key was last changed at this revision; zero if it must not exist.
    At(String, Revision),
    /// Nothing under this prefix was written after this revision.
    NoneAfter(String, Revision),
}

pub(super) enum Write {
    Put { key: String, value: String, lease: Option<LeaseId> },
    Delete(String),
    DeletePrefix(String),
}

/// Makes all the writes if all the guards hold, and then the reads in either case.
#[derive(Default)]
pub(super) struct Transaction {
    pub guards: Vec<Guard>,
    pub writes: Vec<Write>,
    pub reads: Vec<String>,
}

pub(super) struct Outcome {
    pub applied: bool,
    pub revision: Revision,
    pub reads: Vec<Option<Entry>>,
}

impl Transaction {
    pub fn if_at(mut self, key: &Key, revision: Revision) -> Self {
        self.guards.push(Guard::At(key.to_string(), revision));
        self
    }

    pub fn if_absent(self, key: &Key) -> Self {
        self.if_at(key, Revision::default())
    }

    pub fn if_none_after(mut self, prefix: &str, revision: Revision) -> Self {
        self.guards.push(Guard::NoneAfter(prefix.to_owned(), revision));
        self
    }

    pub fn put(self, key: &Key, value: &impl Serialize) -> Self {
        self.put_leased(key, value, None)
    }

    pub fn put_leased(mut self, key: &Key, value: &impl Serialize, lease: Option<LeaseId>) -> Self {
        self.writes.push(Write::Put { key: key.to_string(), value: format::encode(value), lease });
        self
    }

    pub fn delete(mut self, key: &Key) -> Self {
        self.writes.push(Write::Delete(key.to_string()));
        self
    }

    pub fn delete_prefix(mut self, prefix: String) -> Self {
        self.writes.push(Write::DeletePrefix(prefix));
        self
    }

    pub fn read(mut self, key: &Key) -> Self {
        self.reads.push(key.to_string());
        self
    }
}
