//! Partition states at second hand, for a broker that has lost etcd while others have not.
//!
//! Without them it could not find a leader that has changed. Each is a record that etcd has held,
//! with its revision, so it is as good as one that a slow watch brings. Only states are passed on:
//! nothing that permits a deletion is ever taken from another broker.

use std::{collections::HashMap, sync::Arc};

use super::{
    Store,
    backend::{Change, Entry},
    format,
    key::Key,
    mirror::Mirror,
};
use crate::{PartitionId, PartitionState, Revision, Versioned, View};

/// The states that have changed between two revisions.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Hearsay {
    #[prost(int64, tag = "1")]
    up_to: i64,
    #[prost(message, repeated, tag = "2")]
    states: Vec<Heard>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct Heard {
    #[prost(message, required, tag = "1")]
    partition: PartitionId,
    #[prost(int64, tag = "2")]
    revision: i64,
    /// As it is stored.
    #[prost(string, tag = "3")]
    record: String,
}

impl Hearsay {
    /// Where the next one should start.
    pub fn up_to(&self) -> Revision {
        Revision(self.up_to)
    }
}

fn states(view: &View) -> impl Iterator<Item = (PartitionId, &Versioned<PartitionState>)> {
    view.topics.values().flat_map(|found| {
        found.partitions.iter().zip(0..).filter_map(|(partition, index)| {
            Some((PartitionId { topic: found.topic.id, index }, partition.state.as_ref()?))
        })
    })
}

impl Store {
    /// Whether no member of etcd answers.
    pub fn is_cut_off(&self) -> bool {
        *self.mirror.cut_off.lock()
    }

    /// Waits until the view is at another revision, and tells what is later than `revision`.
    pub async fn states_after(&self, revision: Revision) -> Hearsay {
        self.until(|view| view.revision != revision).await;
        let view = self.view();
        let later = states(&view).filter(|(_, state)| state.revision > revision);
        let heard = later.map(|(partition, state)| Heard {
            partition,
            revision: state.revision.0,
            record: format::encode(&state.value),
        });
        Hearsay { up_to: view.revision.0, states: heard.collect() }
    }

    /// Takes in the states that are newer than the view's. False if etcd answers again instead.
    pub fn overhear(&self, hearsay: Hearsay) -> bool {
        let cut_off = self.mirror.cut_off.lock();
        if *cut_off {
            self.mirror.take_newer(hearsay.states);
        }
        *cut_off
    }
}

impl Mirror {
    fn take_newer(&self, heard: Vec<Heard>) {
        let mut records = self.records.lock();
        let view = self.view.borrow().clone();
        let known: HashMap<_, _> = states(&view).collect();
        let mut changed = false;
        for Heard { partition, revision, record } in heard {
            let (key, revision) = (Key::State(partition).to_string(), Revision(revision));
            let entry = Entry { key, value: record, revision };
            let is_newer = entry.decode::<PartitionState>().is_ok_and(|new| {
                known.get(&partition).is_none_or(|old| {
                    new.revision > old.revision && new.value.counter > old.value.counter
                })
            });
            changed |= is_newer && records.apply(Change::Put(entry)).is_ok();
        }
        if changed {
            self.view.send_replace(Arc::new(records.view.clone()));
        }
    }
}
