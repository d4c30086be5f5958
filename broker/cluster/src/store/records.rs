//! Folds raw entries into a [`View`], copying only what changes.
//!
//! A record that cannot be read leaves the view as it was, so it never looks like a deletion.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use serde::de::DeserializeOwned;

use super::{
    StoreError,
    backend::{Change, Entry},
    format::ClusterRecord,
    key::Key,
};
use crate::{
    BrokerId, BrokerView, PartitionId, PartitionView, Revision, Topic, TopicId, TopicName,
    TopicView, Versioned, View,
};

#[derive(Default)]
pub(super) struct Records {
    pub view: View,
    pub term: Option<Revision>,
    pub unreadable: HashSet<Key>,
    pub listings: u64,
    present: HashSet<Key>,
    names: HashMap<TopicId, TopicName>,
    /// Partition records whose topic is not in the view, or not yet.
    strays: HashMap<PartitionId, PartitionView>,
}

impl Records {
    /// Returns the errors of the records that cannot be read.
    pub fn replace_all(&mut self, listing: Vec<Entry>) -> Vec<StoreError> {
        self.listings += 1;
        let listed: HashSet<Key> = listing.iter().filter_map(|e| Key::parse(&e.key)).collect();
        let gone = self.present.difference(&listed).map(|key| Change::Delete(key.to_string()));
        let changes: Vec<_> = gone.chain(listing.into_iter().map(Change::Put)).collect();
        changes.into_iter().filter_map(|change| self.apply(change).err()).collect()
    }

    pub fn apply(&mut self, change: Change) -> Result<(), StoreError> {
        let (key, entry) = match &change {
            Change::Put(entry) => (&entry.key, Some(entry)),
            Change::Delete(key) => (key, None),
        };
        // Later versions may add kinds of records.
        let Some(key) = Key::parse(key) else { return Ok(()) };
        match entry {
            Some(_) => self.present.insert(key.clone()),
            None => self.present.remove(&key),
        };
        let result = self.set(&key, entry);
        match result {
            Ok(()) => self.unreadable.remove(&key),
            Err(_) => self.unreadable.insert(key),
        };
        result
    }

    fn set(&mut self, key: &Key, entry: Option<&Entry>) -> Result<(), StoreError> {
        match key {
            Key::Cluster => {
                let record: Option<ClusterRecord> = value(entry)?;
                self.view.cluster_uid = record.as_ref().map(|record| record.uid.clone());
                let ClusterRecord { recoveries, absorbed, .. } = record.unwrap_or_default();
                (self.view.recovery.count, self.view.recovery.absorbed) = (recoveries, absorbed);
            }
            Key::Witness(id) => match value(entry)? {
                Some(witness) => _ = self.view.recovery.witnesses.insert(id.clone(), witness),
                None => _ = self.view.recovery.witnesses.remove(id),
            },
            Key::Testimony(..) => {}
            Key::Settings => self.view.settings = value(entry)?.unwrap_or_default(),
            Key::Balancer => self.term = entry.map(|entry| entry.revision),
            Key::Registration(id) => {
                let registration = value(entry)?;
                self.edit_broker(id, |broker| broker.registration = registration);
            }
            Key::Marks(id) => {
                let marks = value(entry)?.unwrap_or_default();
                self.edit_broker(id, |broker| broker.marks = marks);
            }
            Key::Live(id) => self.edit_broker(id, |broker| broker.live = entry.is_some()),
            Key::Topic(name) => self.set_topic(name, entry.map(decode_topic).transpose()?),
            Key::Assignment(id) => {
                let assignment = entry.map(Entry::decode).transpose()?;
                self.edit_partition(*id, |partition| partition.assignment = assignment);
            }
            Key::State(id) => {
                let state = entry.map(Entry::decode).transpose()?;
                self.edit_partition(*id, |partition| partition.state = state);
            }
            Key::Deletion(id) => match value(entry)? {
                deletion if deletion.as_ref() == self.view.deleted.get(id) => {}
                Some(deletion) => _ = Arc::make_mut(&mut self.view.deleted).insert(*id, deletion),
                None => _ = Arc::make_mut(&mut self.view.deleted).remove(id),
            },
        }
        Ok(())
    }

    fn edit_broker(&mut self, id: &BrokerId, edit: impl FnOnce(&mut BrokerView)) {
        if !Key::all_of(id).iter().any(|key| self.present.contains(key)) {
            self.view.brokers.remove(id);
            return;
        }
        let shared = self.view.brokers.entry(id.clone()).or_default();
        let mut broker = BrokerView::clone(shared);
        edit(&mut broker);
        if broker != **shared {
            *shared = Arc::new(broker);
        }
    }

    fn set_topic(&mut self, name: &TopicName, record: Option<Versioned<Topic>>) {
        if let (Some(old), Some(new)) = (self.view.topics.get(name), &record)
            && old.revision == new.revision
            && *old.topic == new.value
        {
            return;
        }
        if let Some(old) = self.view.topics.remove(name) {
            let topic = old.topic.id;
            self.names.remove(&topic);
            for (index, partition) in (0..).zip(Arc::unwrap_or_clone(old).partitions) {
                self.edit_partition(PartitionId { topic, index }, |stray| *stray = partition);
            }
        }
        if let Some(Versioned { value: topic, revision }) = record {
            let ids =
                (0..topic.config.partitions).map(|index| PartitionId { topic: topic.id, index });
            let partitions = ids.map(|id| self.strays.remove(&id).unwrap_or_default()).collect();
            self.names.insert(topic.id, name.clone());
            let view = TopicView { topic: Arc::new(topic), revision, partitions };
            self.view.topics.insert(name.clone(), Arc::new(view));
        }
    }

    fn edit_partition(&mut self, id: PartitionId, edit: impl FnOnce(&mut PartitionView)) {
        let index = id.index as usize;
        let topic = self.names.get(&id.topic).and_then(|name| self.view.topics.get_mut(name));
        if let Some(topic) = topic.filter(|topic| index < topic.partitions.len()) {
            let mut partition = topic.partitions[index].clone();
            edit(&mut partition);
            if partition != topic.partitions[index] {
                Arc::make_mut(topic).partitions[index] = partition;
            }
        } else {
            let mut stray = self.strays.remove(&id).unwrap_or_default();
            edit(&mut stray);
            if stray != PartitionView::default() {
                self.strays.insert(id, stray);
            }
        }
    }
}

fn value<T: DeserializeOwned>(entry: Option<&Entry>) -> Result<Option<T>, StoreError> {
    entry.map(|entry| Ok(entry.decode()?.value)).transpose()
}

pub(super) fn decode_topic(entry: &Entry) -> Result<Versioned<Topic>, StoreError> {
    let record = entry.decode::<Topic>()?;
    record.value.config.validate().map_err(|invalid| entry.damaged(invalid))?;
    if Key::Topic(record.value.name.clone()).to_string() != entry.key {
        return Err(entry.damaged(format!("it describes topic {}", record.value.name)));
    }
    Ok(record)
}
