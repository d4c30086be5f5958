//! How many brokers run, and what etcd is told about each.
//!
//! A broker leaves in three steps, each taken only once the last one has been observed: it is marked
//! as draining; its pod is removed once no partition names it; it is forgotten once the pod is gone.

use std::collections::BTreeSet;

use nsq_cluster::{BrokerId, Marks, Settings};

use super::{Component, Facts, Metadata};
use crate::resource::InvalidField;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Scale {
    /// The StatefulSet's size.
    pub replicas: u32,
    /// How many brokers are staying.
    pub size: u32,
    /// Brokers beyond `size` that have a pod or a record.
    pub leaving: Vec<BrokerId>,
    pub refusal: Option<InvalidField>,
    /// Only the records that must change.
    pub settings: Option<Settings>,
    pub marks: Vec<(BrokerId, Marks)>,
    pub forget: Vec<BrokerId>,
}

pub fn plan(facts: &Facts) -> Scale {
    let (wanted, running) = (facts.wanted_brokers, facts.brokers.replicas);
    let (Ok(Metadata { view, progress }), None) = (&facts.metadata, facts.witness()) else {
        // Any broker may hold the last copy of something.
        return Scale { replicas: wanted.max(running), size: wanted, ..Default::default() };
    };
    let ordinal = |id: &BrokerId| facts.names.ordinal(Component::Nsqd, id.as_str());

    // This exceeds `running` when a cluster is made again with fewer brokers than it had. The rest
    // are then started too, to hand over what they hold.
    let holders =
        progress.replicas.iter().filter(|(_, count)| **count > 0).filter_map(|(id, _)| ordinal(id));
    let holding = holders.max().map_or(0, |last| last + 1);
    let present = running.max(holding);

    let widest = view
        .topics
        .values()
        .map(|topic| &topic.topic)
        .max_by_key(|topic| topic.config.replication_factor);
    let refusal = widest
        .filter(|topic| wanted < present && wanted < topic.config.replication_factor)
        .map(|topic| {
            let (name, factor) = (&topic.name, topic.config.replication_factor);
            let problem = format!(
                "cannot go down to {wanted}, because topic {name} has {factor} replicas; \
             lower its replicationFactor first, or set replicas to {factor} or more"
            );
            InvalidField::new("spec.replicas", problem)
        });
    let size = if refusal.is_some() { present } else { wanted };

    // Until a broker is marked, it may be given something at any moment.
    let draining = |n: u32| {
        view.brokers.get(&facts.names.broker(n)).is_some_and(|broker| broker.marks.draining)
    };
    let unmarked = (size..running).rfind(|&n| !draining(n)).map_or(0, |last| last + 1);
    let mut scale =
        Scale { replicas: size.max(holding).max(unmarked), size, refusal, ..Default::default() };

    let mut settings = view.settings.clone();
    settings.size = Some(size);
    scale.settings = (settings != view.settings).then_some(settings);

    let recorded = view.brokers.keys().filter_map(ordinal);
    let known: BTreeSet<_> =
        (0..scale.replicas).chain(facts.brokers.pods.keys().copied()).chain(recorded).collect();
    for n in known {
        let id = facts.names.broker(n);
        let (record, pod) = (view.brokers.get(&id), facts.brokers.pods.get(&n));
        if n >= size {
            scale.leaving.push(id.clone());
        }
        if n >= scale.replicas.max(running)
            && pod.is_none()
            && record.is_some_and(|broker| !broker.live)
        {
            scale.forget.push(id);
            continue;
        }
        let current = record.map(|broker| broker.marks.clone()).unwrap_or_default();
        let mut marks = Marks { draining: n >= size, ..current.clone() };
        // Between pods a broker keeps its place, as its volume usually does.
        if let Some(place) = pod.and_then(|pod| pod.place.clone()) {
            marks = Marks {
                host: Some(place.host),
                zone: place.zone,
                cordoned: place.cordoned,
                ..marks
            };
        }
        if marks != current {
            scale.marks.push((id, marks));
        }
    }
    scale
}
