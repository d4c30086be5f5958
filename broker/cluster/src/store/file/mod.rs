//! The file backend: a table in memory, and a journal that makes it durable.
//!
//! One process has the file, so leases never expire, and their keys are not written to it.

mod journal;

use std::{
    collections::{BTreeMap, HashMap},
    path::Path,
    sync::Arc,
    time::Duration,
};

use futures::FutureExt;
use tokio::sync::Mutex;

pub(super) use self::journal::{Journal, Line};
use super::{
    StoreError,
    backend::{Backend, Change, Entry, Guard, LeaseId, Outcome, Reply, Transaction, Write},
    mirror::Mirror,
};
use crate::Revision;

pub(super) struct FileBackend(Arc<Mutex<Database>>);

impl FileBackend {
    pub async fn open(path: &Path, mirror: Arc<Mirror>) -> Result<Self, StoreError> {
        let path = path.to_owned();
        let database = blocking(move || Database::open(&path, mirror)).await?;
        Ok(Self(Arc::new(Mutex::new(database))))
    }

    /// Once begun, `work` runs to its end even if the caller gives up.
    fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Database) -> Result<T, StoreError> + Send + 'static,
    ) -> Reply<'_, T> {
        async move {
            let mut database = self.0.clone().lock_owned().await;
            blocking(move || work(&mut database)).await
        }
        .boxed()
    }
}

impl Backend for FileBackend {
    fn transact(&self, transaction: Transaction) -> Reply<'_, Outcome> {
        self.run(|database| database.transact(transaction))
    }

    fn grant(&self, _ttl: Duration) -> Reply<'_, LeaseId> {
        async { Ok(LeaseId(rand::random())) }.boxed()
    }

    fn renew(&self, _lease: LeaseId) -> Reply<'_, bool> {
        async { Ok(true) }.boxed()
    }

    fn revoke(&self, lease: LeaseId) -> Reply<'_, ()> {
        self.run(move |database| {
            let keys = database.table.leased.iter().filter(|(_, held)| **held == lease);
            let writes = keys.map(|(key, _)| Write::Delete(key.clone())).collect();
            database.write(writes)
        })
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, StoreError> + Send + 'static,
) -> Result<T, StoreError> {
    let stopped = |error: tokio::task::JoinError| StoreError::Unavailable(error.to_string());
    tokio::task::spawn_blocking(work).await.map_err(stopped)?
}

struct Database {
    table: Table,
    journal: Journal,
    mirror: Arc<Mirror>,
}

impl Database {
    fn open(path: &Path, mirror: Arc<Mirror>) -> Result<Self, StoreError> {
        let (journal, lines) = Journal::open(path)?;
        let mut table = Table::default();
        lines.iter().for_each(|line| table.apply(&line.changes, line.revision));
        mirror.reset(table.entries.values().cloned().collect(), table.revision)?;
        Ok(Self { table, journal, mirror })
    }

    fn transact(&mut self, transaction: Transaction) -> Result<Outcome, StoreError> {
        let applied = transaction.guards.iter().all(|guard| self.table.holds(guard));
        if applied {
            self.write(transaction.writes)?;
        }
        let reads = transaction.reads.iter().map(|key| self.table.entries.get(key).cloned());
        Ok(Outcome { applied, revision: self.table.revision, reads: reads.collect() })
    }

    fn write(&mut self, writes: Vec<Write>) -> Result<(), StoreError> {
        let revision = Revision(self.table.revision.0 + 1);
        let changes: Vec<_> =
            writes.into_iter().flat_map(|write| self.table.expand(write, revision)).collect();
        if changes.is_empty() {
            return Ok(());
        }
        let durable = changes.iter().filter(|(_, lease)| lease.is_none());
        let line = Line { revision, changes: durable.map(|(change, _)| change.clone()).collect() };
        // An empty line only keeps revisions rising across restarts. A full disk can do without.
        match self.journal.append(&line, || self.table.snapshot()) {
            Err(error) if !line.changes.is_empty() => return Err(error),
            _ => {}
        }
        for (change, lease) in &changes {
            match (change, lease) {
                (Change::Put(entry), Some(lease)) => {
                    self.table.leased.insert(entry.key.clone(), *lease)
                }
                (Change::Put(Entry { key, .. }) | Change::Delete(key), _) => {
                    self.table.leased.remove(key)
                }
            };
        }
        let changes: Vec<_> = changes.into_iter().map(|(change, _)| change).collect();
        self.table.apply(&changes, revision);
        self.mirror.apply(changes, revision);
        Ok(())
    }
}

#[derive(Default)]
struct Table {
    revision: Revision,
    entries: BTreeMap<String, Entry>,
    leased: HashMap<String, LeaseId>,
}

impl Table {
    fn holds(&self, guard: &Guard) -> bool {
        match guard {
            Guard::At(key, revision) => {
                self.entries.get(key).map(|entry| entry.revision).unwrap_or_default() == *revision
            }
            Guard::NoneAfter(prefix, revision) => {
                self.under(prefix).all(|entry| entry.revision <= *revision)
            }
        }
    }

    fn under<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = &'a Entry> {
        let from = self.entries.range(prefix.to_owned()..).map(|(_, entry)| entry);
        from.take_while(move |entry| entry.key.starts_with(prefix))
    }

    /// The changes that a write makes, each with its key's lease.
    fn expand(&self, write: Write, revision: Revision) -> Vec<(Change, Option<LeaseId>)> {
        let delete = |entry: &Entry| {
            (Change::Delete(entry.key.clone()), self.leased.get(&entry.key).copied())
        };
        match write {
            Write::Put { key, value, lease } => {
                vec![(Change::Put(Entry { key, value, revision }), lease)]
            }
            Write::Delete(key) => self.entries.get(&key).map(delete).into_iter().collect(),
            Write::DeletePrefix(prefix) => self.under(&prefix).map(delete).collect(),
        }
    }

    fn apply(&mut self, changes: &[Change], revision: Revision) {
        self.revision = revision;
        for change in changes {
            match change {
                Change::Put(entry) => self.entries.insert(entry.key.clone(), entry.clone()),
                Change::Delete(key) => self.entries.remove(key),
            };
        }
    }

    fn snapshot(&self) -> Line {
        let durable = self.entries.values().filter(|entry| !self.leased.contains_key(&entry.key));
        Line { revision: self.revision, changes: durable.cloned().map(Change::Put).collect() }
    }
}
