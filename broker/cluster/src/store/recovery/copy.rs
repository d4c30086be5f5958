//! A broker's copy of the metadata, in the form of a lone broker's metadata file.
//!
//! It is written just after each change and off every other path, so a slow disk delays nothing.

use std::{collections::BTreeMap, fs, path::Path, sync::Arc, time::Duration};

use serde::Serialize;
use tokio::{sync::watch, task::spawn_blocking, time::sleep};

use super::Views;
use crate::{
    PartitionId, Revision, StoreError, TopicView, Versioned, View, changed_topics,
    store::{
        backend::{Change, Entry},
        file::{Journal, Line},
        format::{self, ClusterRecord},
        key::Key,
        records::Records,
    },
};

/// Changes that come within this share a write.
const PAUSE: Duration = Duration::from_millis(50);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

pub(super) struct MetadataCopy {
    journal: Journal,
    saved: watch::Sender<Arc<View>>,
}

impl MetadataCopy {
    pub fn open(path: &Path) -> Result<Self, StoreError> {
        let (journal, lines) = match Journal::open(path) {
            Err(error @ StoreError::Damaged { .. }) => {
                tracing::error!(%error, "this broker's copy of the metadata starts anew");
                let aside = fs::rename(path, path.with_added_extension("damaged"));
                aside.map_err(|cause| StoreError::File { path: path.to_owned(), cause })?;
                Journal::open(path)?
            }
            opened => opened?,
        };
        let view = replay(lines.into_iter().flat_map(|line| line.changes))?;
        Ok(Self { journal, saved: watch::Sender::new(Arc::new(view)) })
    }

    pub fn saved(&self) -> Views {
        self.saved.subscribe()
    }

    pub async fn follow(mut self, mut views: Views) {
        let mut failing = false;
        views.mark_changed();
        while views.changed().await.is_ok() {
            let view = views.borrow_and_update().clone();
            let saving = spawn_blocking(move || (self.save(view).err(), self));
            let Ok((error, copy)) = saving.await else { return };
            self = copy;
            if let Some(error) = &error {
                views.mark_changed();
                if !failing {
                    tracing::warn!(%error, "this broker's copy of the metadata is falling behind");
                }
            }
            failing = error.is_some();
            sleep(if failing { PAUSE_AFTER_FAILURE } else { PAUSE }).await;
        }
    }

    fn save(&mut self, view: Arc<View>) -> Result<(), StoreError> {
        let saved = self.saved.borrow().clone();
        let line = Line { revision: view.revision, changes: changes(&saved, &view) };
        if !line.changes.is_empty() {
            let whole = || Line { revision: saved.revision, changes: everything(&saved) };
            self.journal.append(&line, whole)?;
        }
        self.saved.send_replace(view);
        Ok(())
    }
}

/// The view that these changes add up to.
pub(super) fn replay(changes: impl IntoIterator<Item = Change>) -> Result<View, StoreError> {
    let mut entries = BTreeMap::new();
    for change in changes {
        match change {
            Change::Put(entry) => entries.insert(entry.key.clone(), entry),
            Change::Delete(key) => entries.remove(&key),
        };
    }
    let mut records = Records::default();
    records.replace_all(entries.into_values().collect()).pop().map_or(Ok(records.view), Err)
}

pub(super) fn everything(view: &View) -> Vec<Change> {
    changes(&View::default(), view)
}

/// What turns the lasting records of `old` into those of `new`.
fn changes(old: &View, new: &View) -> Vec<Change> {
    let mut all = Changes::default();
    all.plain(Key::Cluster, ClusterRecord::of(old), ClusterRecord::of(new));
    all.plain(Key::Settings, Some(&old.settings), Some(&new.settings));
    let gone = old.brokers.keys().filter(|id| !new.brokers.contains_key(*id));
    for id in new.brokers.keys().chain(gone) {
        let both = [old, new].map(|view| view.brokers.get(id));
        let [before, after] = both.map(|broker| broker?.registration.as_ref());
        all.plain(Key::Registration(id.clone()), before, after);
        let [before, after] = both.map(|broker| Some(&broker?.marks));
        all.plain(Key::Marks(id.clone()), before, after);
    }
    if !Arc::ptr_eq(&old.deleted, &new.deleted) {
        let gone = old.deleted.keys().filter(|id| !new.deleted.contains_key(id));
        for id in new.deleted.keys().chain(gone) {
            all.plain(Key::Deletion(*id), old.deleted.get(id), new.deleted.get(id));
        }
    }
    for (old, new) in changed_topics(&old.topics, &new.topics) {
        let is_same = old.zip(new).is_some_and(|(old, new)| old.topic.id == new.topic.id);
        if let Some(old) = old.filter(|_| !is_same) {
            all.topic(old, Some(old), None);
        }
        if let Some(new) = new {
            all.topic(new, old.filter(|_| is_same), Some(new));
        }
    }
    // A key may be both, if a topic has taken another's name or got a new one.
    all.0.sort_by_key(|change| matches!(change, Change::Put(_)));
    all.0
}

#[derive(Default)]
struct Changes(Vec<Change>);

impl Changes {
    fn topic(&mut self, which: &TopicView, old: Option<&TopicView>, new: Option<&TopicView>) {
        let [before, after] = [old, new].map(|it| it.map(|it| (&it.topic, it.revision)));
        self.record(Key::Topic(which.topic.name.clone()), before, after);
        for index in 0..which.topic.config.partitions {
            let id = PartitionId { topic: which.topic.id, index };
            let both = [old, new].map(|topic| topic?.partitions.get(index as usize));
            let [before, after] = both.map(|it| it?.assignment.as_ref().map(parts));
            self.record(Key::Assignment(id), before, after);
            let [before, after] = both.map(|it| it?.state.as_ref().map(parts));
            self.record(Key::State(id), before, after);
        }
    }

    /// For records whose revision nobody looks at.
    fn plain<T: Serialize + PartialEq>(&mut self, key: Key, old: Option<T>, new: Option<T>) {
        let [old, new] = [old, new].map(|value| Some((value?, Revision::default())));
        self.record(key, old, new);
    }

    fn record<T: Serialize + PartialEq>(
        &mut self,
        key: Key,
        old: Option<(T, Revision)>,
        new: Option<(T, Revision)>,
    ) {
        if old != new {
            let key = key.to_string();
            self.0.push(match new {
                Some((value, revision)) => {
                    Change::Put(Entry { key, value: format::encode(&value), revision })
                }
                None => Change::Delete(key),
            });
        }
    }
}

fn parts<T>(record: &Versioned<T>) -> (&T, Revision) {
    (&record.value, record.revision)
}
