//! Decides a cluster's next safe step from what was observed. No I/O and no clock.

mod conditions;
mod roll;
mod scale;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, sync::Arc};

use nsq_cluster::{Progress, View};
use roll::Roll;
pub use scale::Scale;

use super::{Component, Names, Place};
use crate::{link::Unreachable, report::Verdict, resource::BrokerStatus};

pub struct Facts<'a> {
    pub names: &'a Names,
    pub wanted_brokers: u32,
    pub brokers: SetFacts,
    pub etcd_members: u32,
    pub etcd: SetFacts,
    pub metadata: Result<Metadata, Unreachable>,
}

/// What etcd says.
pub struct Metadata {
    pub view: Arc<View>,
    pub progress: Progress,
}

#[derive(Default)]
pub struct SetFacts {
    /// Zero if the StatefulSet does not exist.
    pub replicas: u32,
    /// By ordinal.
    pub pods: BTreeMap<u32, PodFacts>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodFacts {
    pub name: String,
    pub uid: String,
    pub place: Option<Place>,
    pub health: Health,
    /// It was made from another template than the spec now gives.
    pub outdated: bool,
}

impl PodFacts {
    pub fn is_ready(&self) -> bool {
        self.health == Health::Ready
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Health {
    Starting,
    /// Its process runs, and it is not ready.
    Running,
    Ready,
    /// It cannot run, for this reason.
    Stuck(String),
    Stopping,
}

pub struct Plan {
    pub scale: Scale,
    pub restart: Option<PodFacts>,
    pub ready: Verdict,
    pub balanced: Verdict,
    pub brokers: Vec<BrokerStatus>,
}

pub fn plan(facts: &Facts) -> Plan {
    let scale = scale::plan(facts);
    let roll = roll::plan(facts, scale.replicas);
    Plan {
        ready: conditions::ready(facts, &scale, &roll),
        balanced: conditions::balanced(facts, &scale),
        brokers: conditions::brokers(facts, scale.replicas),
        restart: match roll {
            Roll::Replace(pod) => Some(pod.clone()),
            Roll::Done | Roll::Wait(_) => None,
        },
        scale,
    }
}

/// A pod that should exist.
struct Slot<'a> {
    name: String,
    pod: Option<&'a PodFacts>,
}

impl Slot<'_> {
    fn is_ready(&self) -> bool {
        self.pod.is_some_and(PodFacts::is_ready)
    }
}

impl Facts<'_> {
    /// All of etcd's pods, then the first `brokers` brokers'.
    fn slots(&self, brokers: u32) -> Vec<Slot<'_>> {
        let sets = [
            (Component::Etcd, &self.etcd, self.etcd_members),
            (Component::Nsqd, &self.brokers, brokers),
        ];
        let slots = sets.into_iter().flat_map(|(component, set, count)| {
            (0..count)
                .map(move |n| Slot { name: self.names.pod(component, n), pod: set.pods.get(&n) })
        });
        slots.collect()
    }

    /// A broker that has stopped because etcd lacks what it has seen there.
    fn witness(&self) -> Option<&nsq_cluster::BrokerId> {
        self.metadata.as_ref().ok()?.view.recovery.witnesses.keys().next()
    }

    /// The first of the first `brokers` brokers that is not in touch with etcd.
    fn absent_broker(&self, view: &View, brokers: u32) -> Option<nsq_cluster::BrokerId> {
        let mut ids = (0..brokers).map(|ordinal| self.names.broker(ordinal));
        ids.find(|id| !view.brokers.get(id).is_some_and(|broker| broker.live))
    }
}
