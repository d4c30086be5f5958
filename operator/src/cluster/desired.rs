//! A cluster's spec once it is known to be valid, with the operator's defaults filled in.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{Resource, ResourceExt};
use nsq_cluster::MAX_BODY_BYTES;

use super::{Component, Names, build::ETCD_CLIENT_PORT};
use crate::{
    context::Settings,
    resource::{Declared, InvalidField, MAX_BROKERS, NsqCluster, NsqClusterSpec},
};

const DEFAULT_REPLACE_AFTER: Duration = Duration::from_secs(5 * 60);
/// Any shorter, and an ordinary restart would have a broker's replicas copied elsewhere.
const MIN_REPLACE_AFTER: Duration = Duration::from_secs(10);

pub struct Desired {
    pub names: Names,
    pub owner: OwnerReference,
    pub spec: NsqClusterSpec,
    pub nsqd_image: String,
    pub etcd_image: String,
    pub replace_after: Duration,
}

impl Desired {
    pub fn validate(
        object: &Declared<NsqCluster>,
        settings: &Settings,
    ) -> Result<Self, InvalidField> {
        let spec = object.spec()?;
        if !(1..=MAX_BROKERS).contains(&spec.replicas) {
            return Err(InvalidField::new(
                "spec.replicas",
                format!("must be from 1 to {MAX_BROKERS}"),
            ));
        }
        let replace_after = spec.rebalance.as_ref().and_then(|rebalance| rebalance.replace_after);
        let replace_after = replace_after.map_or(DEFAULT_REPLACE_AFTER, |period| period.0);
        if replace_after < MIN_REPLACE_AFTER {
            let problem = format!("must be at least {MIN_REPLACE_AFTER:?}");
            return Err(InvalidField::new("spec.rebalance.replaceAfter", problem));
        }
        let config = spec.config.clone().unwrap_or_default();
        for (field, size) in
            [("maxMsgSize", config.max_msg_size), ("maxBodySize", config.max_body_size)]
        {
            if size.is_some_and(|size| size.0 > MAX_BODY_BYTES as u64) {
                return Err(InvalidField::new(
                    format!("spec.config.{field}"),
                    "must be at most 64Mi",
                ));
            }
        }
        let owner = object.controller_owner_ref(&()).expect("a stored object has a name and a uid");
        Ok(Self {
            names: Names {
                cluster: object.name_any(),
                namespace: object.namespace().unwrap_or_default(),
                cluster_domain: settings.cluster_domain.clone(),
            },
            // So that a foreground deletion ends only once the pods are gone.
            owner: OwnerReference { block_owner_deletion: Some(true), ..owner },
            nsqd_image: spec.image.clone().unwrap_or_else(|| settings.nsqd_image.clone()),
            etcd_image: spec.etcd.image.clone().unwrap_or_else(|| settings.etcd_image.clone()),
            replace_after,
            spec,
        })
    }

    pub fn etcd_hosts(&self, members: u32) -> impl Iterator<Item = String> {
        (0..members).map(|ordinal| {
            self.names.host(Component::Etcd, &self.names.pod(Component::Etcd, ordinal))
        })
    }

    pub fn etcd_endpoints(&self, members: u32) -> Vec<String> {
        match &self.spec.etcd.external {
            Some(external) => external.endpoints.clone(),
            None => self
                .etcd_hosts(members)
                .map(|host| format!("https://{host}:{ETCD_CLIENT_PORT}"))
                .collect(),
        }
    }
}

#[cfg(test)]
impl Desired {
    pub fn example(spec: serde_json::Value) -> Result<Self, InvalidField> {
        let settings = Settings {
            nsqd_image: "nsqd:1".into(),
            etcd_image: "etcd:1".into(),
            watch_namespace: None,
            cluster_domain: "cluster.local".into(),
            instance: "operator".into(),
        };
        Self::validate(&Declared::example("demo", spec), &settings)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_invalid_spec_is_refused_by_field() {
        for (spec, field) in [
            (json!({"replicas": 0}), "spec.replicas"),
            (json!({"replicas": "many"}), "spec.replicas"),
            (json!({"rebalance": {"replaceAfter": "9s"}}), "spec.rebalance.replaceAfter"),
            (json!({"etcd": {"external": {}}}), "spec.etcd.external"),
        ] {
            assert_eq!(Desired::example(spec).err().unwrap().field, field);
        }
    }
}
