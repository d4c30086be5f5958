//! The newest of every record, from the witnesses and from etcd, and the writes that put it there.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::loss::{is_record_behind, is_state_behind};
use crate::{
    BrokerId, Deletion, Marks, PartitionId, PartitionState, Settings, TopicId, TopicName,
    TopicView, View,
    store::{backend::Transaction, key::Key},
};

/// A restored state skips these, which a broker may have used without anyone's saving them.
const SKIPPED_EPOCHS: u64 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Restore,
    /// etcd had forgotten the topic's deletion.
    Delete,
    /// A topic that was made under an old one's name, and holds nothing, makes way for it.
    Replace,
    /// The same for one that may hold messages.
    Rename,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct TopicChange {
    pub topic: TopicName,
    pub action: Action,
    pub detail: String,
}

#[derive(Default)]
pub(super) struct Plan {
    /// Brokers that hold replicas and have not testified.
    pub missing: BTreeSet<BrokerId>,
    pub changes: Vec<TopicChange>,
    /// To be written in this order.
    pub writes: Transaction,
}

/// `copies` are by witness. Those from before the latest recovery have been overruled by it.
pub(super) fn plan(copies: &BTreeMap<BrokerId, View>, found: &View) -> Plan {
    let latest = copies.values().map(|copy| copy.recovery.count).max().unwrap_or_default();
    let current: Vec<_> = copies.values().filter(|it| it.recovery.count == latest).collect();
    let all = || current.iter().copied().chain([found]);
    let deleted: BTreeMap<_, _> = all().flat_map(|view| view.deleted.iter()).collect();
    let mut topics = BTreeMap::new();
    for view in all() {
        for topic in view.topics.values().filter(|it| !deleted.contains_key(&it.topic.id)) {
            let newest = topics.entry(topic.topic.id).or_insert_with(|| TopicView::clone(topic));
            if view.recovery.count >= latest {
                merge(newest, topic);
            }
        }
    }

    let known = |id: &TopicId| {
        current
            .iter()
            .any(|it| it.topics.get(&topics[id].topic.name).is_some_and(|it| it.topic.id == *id))
    };
    let (mut ranked, mut plan): (Vec<_>, _) = (topics.keys().collect(), Plan::default());
    ranked.sort_by_cached_key(|id| std::cmp::Reverse((known(id), topics[id].revision)));
    let partitions = ranked.iter().filter(|id| known(id)).flat_map(|id| &topics[id].partitions);
    let holders = partitions.flat_map(|partition| partition.holders());
    plan.missing = holders.filter(|broker| !copies.contains_key(broker)).cloned().collect();

    plan.restore_brokers(&current, found);
    for (id, deletion) in deleted.iter().filter(|(id, _)| !found.deleted.contains_key(id)) {
        plan.delete(**id, deletion, found);
    }
    let (mut names, mut displaced) = (BTreeSet::new(), Vec::new());
    for topic in ranked.iter().map(|id| &topics[id]) {
        match names.insert(&topic.topic.name) {
            true => plan.restore(topic, found),
            false => displaced.push(topic),
        }
    }
    for name in found.topics.keys().filter(|name| !names.contains(name)) {
        plan.write(|writes| writes.delete(&Key::Topic(name.clone())));
    }
    displaced.into_iter().for_each(|topic| plan.displace(topic));
    plan.changes.sort_by(|one, other| one.topic.cmp(&other.topic));
    plan
}

fn merge(newest: &mut TopicView, other: &TopicView) {
    if !is_record_behind(other, newest) {
        (newest.topic, newest.revision) = (other.topic.clone(), other.revision);
        newest.partitions.resize(other.partitions.len(), Default::default());
    }
    for (newest, other) in newest.partitions.iter_mut().zip(&other.partitions) {
        if !is_state_behind(&other.state, &newest.state) {
            newest.state = other.state.clone();
            newest.assignment = other.assignment.clone().or(newest.assignment.take());
        }
    }
}

impl Plan {
    fn write(&mut self, add: impl FnOnce(Transaction) -> Transaction) {
        self.writes = add(std::mem::take(&mut self.writes));
    }

    fn note(&mut self, topic: &TopicName, action: Action, detail: impl Into<String>) {
        self.changes.push(TopicChange { topic: topic.clone(), action, detail: detail.into() });
    }

    fn restore_brokers(&mut self, copies: &[&View], found: &View) {
        let mut settings =
            copies.iter().map(|it| &it.settings).filter(|it| **it != Settings::default());
        if let Some(settings) = settings.next().filter(|_| found.settings == Settings::default()) {
            self.write(|writes| writes.put(&Key::Settings, settings));
        }
        let brokers: BTreeMap<_, _> = copies.iter().flat_map(|copy| &copy.brokers).collect();
        for (id, broker) in brokers {
            let seen = found.brokers.get(id).cloned().unwrap_or_default();
            if let (None, Some(registration)) = (&seen.registration, &broker.registration) {
                self.write(|writes| writes.put(&Key::Registration(id.clone()), registration));
            }
            if seen.marks == Marks::default() && broker.marks != seen.marks {
                self.write(|writes| writes.put(&Key::Marks(id.clone()), &broker.marks));
            }
        }
    }

    fn delete(&mut self, id: TopicId, deletion: &Deletion, found: &View) {
        self.write(|writes| writes.put(&Key::Deletion(id), deletion));
        if found.topics.get(&deletion.name).is_some_and(|it| it.topic.id == id) {
            self.write(|writes| writes.delete_prefix(Key::partitions_of(id)));
            self.note(&deletion.name, Action::Delete, "the brokers saw it deleted");
        }
    }

    fn restore(&mut self, newest: &TopicView, found: &View) {
        let topic = &newest.topic;
        let seen = found.topics.get(&topic.name).filter(|seen| seen.topic.id == topic.id);
        let mut states = 0;
        for (partition, index) in newest.partitions.iter().zip(0..) {
            let id = PartitionId { topic: topic.id, index };
            let seen =
                seen.and_then(|it| it.partitions.get(index as usize)).cloned().unwrap_or_default();
            if let Some(assignment) = &partition.assignment
                && seen.assignment.is_none_or(|it| it.value != assignment.value)
            {
                self.write(|writes| writes.put(&Key::Assignment(id), &assignment.value));
            }
            // A missing broker may know a later state, even where the others agree with etcd.
            let in_doubt = partition.holders().any(|broker| self.missing.contains(broker));
            if let Some(state) = partition.state.as_ref().map(|state| &state.value)
                && (in_doubt || seen.state.is_none_or(|it| it.value != *state))
            {
                let (epoch, counter) = (state.epoch + SKIPPED_EPOCHS, state.counter + 1);
                let state = PartitionState { epoch, counter, ..state.clone() };
                self.write(|writes| writes.put(&Key::State(id), &state));
                states += 1;
            }
        }
        let mut parts = Vec::new();
        if seen.is_none_or(|seen| seen.topic != *topic) {
            self.write(|writes| writes.put(&Key::Topic(topic.name.clone()), topic));
            parts.push("its settings and channels".to_owned());
        }
        if states > 0 {
            parts.push(format!("the state of {states} of {} partitions", newest.partitions.len()));
        }
        if !parts.is_empty() {
            self.note(&topic.name, Action::Restore, parts.join(", "));
        }
    }

    /// No deletion is recorded, so no file goes even if the topic has just taken a message.
    fn displace(&mut self, view: &TopicView) {
        let mut states = view.partitions.iter().filter_map(|partition| partition.state.as_ref());
        let (name, id) = (&view.topic.name, view.topic.id);
        if states.any(|state| state.value.is_established()) {
            let mut topic = crate::Topic::clone(&view.topic);
            topic.name = format!("displaced-{id}").parse().expect("the name is plain");
            topic.owner = None;
            self.write(|writes| writes.put(&Key::Topic(topic.name.clone()), &topic));
            let detail = format!("a newer topic of this name becomes {}", topic.name);
            self.note(name, Action::Rename, detail);
        } else {
            self.write(|writes| writes.delete_prefix(Key::partitions_of(id)));
            self.note(name, Action::Replace, "a newer, empty topic of this name goes");
        }
    }
}
