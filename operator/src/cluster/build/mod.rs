//! Pure builders of a cluster's Kubernetes objects.

mod etcd;
mod nsqd;
mod pod;
mod service;
mod stateful_set;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

pub use etcd::CLIENT_PORT as ETCD_CLIENT_PORT;
use k8s_openapi::api::{
    apps::v1::StatefulSet,
    core::v1::{PodTemplateSpec, Service},
    policy::v1::PodDisruptionBudget,
};
use kube::core::ObjectMeta;
pub use nsqd::TOKEN_KEY;
pub use pod::{TLS_FILES, ZONE_LABEL};
use serde::Serialize;

use super::{Component, Desired, names::ETCD_MEMBERS_LABEL};

/// The pod templates. They are built before the plan, and cannot depend on the number of brokers,
/// so scaling restarts nothing.
pub struct Templates {
    pub nsqd: PodTemplateSpec,
    pub etcd: Option<PodTemplateSpec>,
}

impl Templates {
    pub fn new(desired: &Desired, etcd_members: u32, cluster_id: &str) -> Self {
        Self {
            nsqd: nsqd::template(desired, etcd_members, cluster_id),
            etcd: (etcd_members > 0).then(|| etcd::template(desired, etcd_members)),
        }
    }
}

#[derive(Default)]
pub struct Objects {
    pub services: Vec<Service>,
    pub sets: Vec<StatefulSet>,
    pub budgets: Vec<PodDisruptionBudget>,
}

pub fn objects(
    desired: &Desired,
    templates: Templates,
    brokers: u32,
    etcd_members: u32,
) -> Objects {
    let mut objects = Objects::default();
    let mut add = |component, ports, template, replicas, claim| {
        objects.services.push(service::headless(desired, component, ports));
        objects.sets.push(stateful_set::build(desired, component, template, replicas, claim));
        objects.budgets.push(stateful_set::budget(desired, component));
    };
    if let Some(template) = templates.etcd {
        let mut claim = stateful_set::claim(desired, Component::Etcd, etcd::VOLUME_SIZE);
        claim
            .metadata
            .labels
            .get_or_insert_default()
            .insert(ETCD_MEMBERS_LABEL.into(), etcd_members.to_string());
        add(Component::Etcd, etcd::PORTS, template, etcd_members, claim);
    }
    let claim = stateful_set::claim(desired, Component::Nsqd, &desired.spec.storage.size);
    add(Component::Nsqd, nsqd::CLIENT_PORTS, templates.nsqd, brokers, claim);
    objects.services.push(service::front_door(desired, nsqd::CLIENT_PORTS));
    objects
}

/// For an object that is deleted with its cluster.
pub fn metadata(desired: &Desired, name: String, labels: BTreeMap<String, String>) -> ObjectMeta {
    ObjectMeta {
        name: Some(name),
        namespace: Some(desired.names.namespace.clone()),
        labels: Some(labels),
        owner_references: Some(vec![desired.owner.clone()]),
        ..Default::default()
    }
}

/// The same in every build of the operator, so that upgrading it restarts no pod by itself.
pub fn fingerprint(object: &impl Serialize) -> u64 {
    let json = serde_json::to_vec(object).expect("a Kubernetes object holds only plain data");
    crc_fast::checksum(crc_fast::CrcAlgorithm::Crc64Nvme, &json)
}

#[derive(Clone, Copy)]
struct Port {
    name: &'static str,
    number: i32,
}
