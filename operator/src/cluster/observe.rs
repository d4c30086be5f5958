//! Reads what Kubernetes holds for one cluster.
//!
//! These reads go to the API server and not to a cache. A stale pod list could make the roll stop
//! a second pod while the first is still down.

use std::{collections::HashMap, fmt::Debug};

use futures::future::try_join_all;
use k8s_openapi::api::{
    apps::v1::StatefulSet,
    core::v1::{Namespace, Node, PersistentVolumeClaim, Pod, PodStatus, PodTemplateSpec, Service},
    policy::v1::PodDisruptionBudget,
};
use kube::{
    Api, Resource, ResourceExt,
    api::ListParams,
    core::{NamespaceResourceScope, ObjectMeta, OwnerRefExt},
    runtime::reflector::{ObjectRef, Store as Cache},
};
use serde::de::DeserializeOwned;

use super::{
    Component, Desired, Error, INSTANCE_LABEL, MANAGED_BY_LABEL,
    build::ZONE_LABEL,
    names::{ETCD_MEMBERS_LABEL, TEMPLATE_ANNOTATION},
    plan::{Health, PodFacts, SetFacts},
};
use crate::{
    OPERATOR,
    context::Context,
    resource::{Declared, NsqCluster},
};

/// An etcd of the cluster's own holds nothing else, so it uses nsqd's default id.
const OWN_ETCD_CLUSTER_ID: &str = "default";

pub struct Observed {
    pub brokers: ObservedSet,
    pub etcd: ObservedSet,
    /// Zero with an external etcd.
    pub etcd_members: u32,
    pub cluster_id: String,
    /// The metadata of each applied object that exists, by kind and name.
    existing: HashMap<(String, String), ObjectMeta>,
}

#[derive(Default)]
pub struct ObservedSet {
    set: Option<StatefulSet>,
    pods: Vec<(u32, Pod)>,
}

impl Observed {
    pub async fn read(
        object: &Declared<NsqCluster>,
        desired: &Desired,
        context: &Context,
    ) -> Result<Self, Error> {
        let reader = Reader { object, desired, context };
        let names = &desired.names;
        let own_etcd = desired.spec.etcd.external.is_none().then_some(Component::Etcd);
        let sets: Vec<_> =
            own_etcd.into_iter().chain([Component::Nsqd]).map(|part| names.set(part)).collect();
        let (brokers, etcd, services, budgets, cluster_id) = tokio::try_join!(
            reader.set(Component::Nsqd),
            async {
                if own_etcd.is_some() {
                    reader.set(Component::Etcd).await
                } else {
                    Ok(Default::default())
                }
            },
            try_join_all(
                sets.iter().chain([&names.cluster]).map(|name| reader.own::<Service>(name))
            ),
            try_join_all(sets.iter().map(|name| reader.own::<PodDisruptionBudget>(name))),
            reader.cluster_id(),
        )?;
        let etcd_members = if own_etcd.is_some() { reader.etcd_members(&etcd).await? } else { 0 };

        fn entry<K: Resource<DynamicType = ()>>(found: &K) -> ((String, String), ObjectMeta) {
            ((K::kind(&()).into(), found.name_any()), found.meta().clone())
        }
        let existing = (brokers.set.iter().chain(&etcd.set).map(entry))
            .chain(services.iter().flatten().map(entry))
            .chain(budgets.iter().flatten().map(entry))
            .collect();
        Ok(Self { brokers, etcd, etcd_members, cluster_id, existing })
    }

    pub fn existing<K: Resource<DynamicType = ()>>(&self, like: &K) -> Option<&ObjectMeta> {
        self.existing.get(&(K::kind(&()).into(), like.name_any()))
    }
}

struct Reader<'a> {
    object: &'a Declared<NsqCluster>,
    desired: &'a Desired,
    context: &'a Context,
}

impl Reader<'_> {
    async fn own<K>(&self, name: &str) -> Result<Option<K>, Error>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
            + Clone
            + Debug
            + DeserializeOwned,
    {
        let found = self.context.api_beside::<K>(self.object).get_opt(name).await?;
        found.iter().try_for_each(|found| check_owner(found, self.desired))?;
        Ok(found)
    }

    fn labelled(&self, component: Component) -> ListParams {
        ListParams::default().labels(&self.desired.names.selector(component))
    }

    async fn set(&self, component: Component) -> Result<ObservedSet, Error> {
        let names = &self.desired.names;
        let Some(set) = self.own::<StatefulSet>(&names.set(component)).await? else {
            return Ok(ObservedSet::default());
        };
        let uid = set.uid().unwrap_or_default();
        let pods =
            self.context.api_beside::<Pod>(self.object).list(&self.labelled(component)).await?;
        let pods = pods
            .into_iter()
            .filter(|pod| pod.has_owner_reference(&uid))
            .filter_map(|pod| Some((names.ordinal(component, &pod.name_any())?, pod)));
        Ok(ObservedSet { pods: pods.collect(), set: Some(set) })
    }

    /// Members keep their list of peers on their volumes, so the count is whatever it first was.
    async fn etcd_members(&self, etcd: &ObservedSet) -> Result<u32, Error> {
        let claims = match etcd.set.as_ref().and_then(|set| set.spec.as_ref()) {
            Some(spec) => spec.volume_claim_templates.clone().unwrap_or_default(),
            None => {
                let api = self.context.api_beside::<PersistentVolumeClaim>(self.object);
                api.list(&self.labelled(Component::Etcd)).await?.items
            }
        };
        let mut kept = claims.iter().filter(|claim| claim.metadata.deletion_timestamp.is_none());
        let recorded = kept.find_map(|claim| claim.labels().get(ETCD_MEMBERS_LABEL)?.parse().ok());
        Ok(recorded.unwrap_or(if self.desired.spec.replicas == 1 { 1 } else { 3 }))
    }

    async fn cluster_id(&self) -> Result<String, Error> {
        let Some(external) = &self.desired.spec.etcd.external else {
            return Ok(OWN_ETCD_CLUSTER_ID.into());
        };
        if let Some(id) = &external.cluster_id {
            return Ok(id.clone());
        }
        // Several Kubernetes clusters may share one etcd. This uid is the usual name for each.
        let system =
            Api::<Namespace>::all(self.context.client.clone()).get_metadata("kube-system").await?;
        let names = &self.desired.names;
        Ok(format!("{}.{}.{}", names.cluster, names.namespace, system.uid().unwrap_or_default()))
    }
}

/// Fails unless the object is this cluster's, or was orphaned by an earlier one of its name.
pub fn check_owner<K: Resource<DynamicType = ()>>(
    found: &K,
    desired: &Desired,
) -> Result<(), Error> {
    let (kind, name, us) = (K::kind(&()).into_owned(), found.name_any(), &desired.owner);
    let labelled = |key, value: &str| found.labels().get(key).is_some_and(|label| label == value);
    match found.owner_references().iter().find(|owner| owner.controller == Some(true)) {
        Some(owner) if owner.uid == us.uid => Ok(()),
        Some(owner) if owner.kind == us.kind && owner.name == us.name => {
            Err(Error::Leftover(format!("{kind} {name}")))
        }
        None if labelled(MANAGED_BY_LABEL, OPERATOR) && labelled(INSTANCE_LABEL, &us.name) => {
            Ok(())
        }
        _ => Err(Error::NameTaken { kind, name }),
    }
}

/// Where a pod runs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    pub host: String,
    pub zone: Option<String>,
    pub cordoned: bool,
}

impl Place {
    pub fn of(node: &Node) -> Self {
        Self {
            host: node.name_any(),
            zone: node.labels().get(ZONE_LABEL).cloned(),
            cordoned: node.spec.as_ref().and_then(|spec| spec.unschedulable).unwrap_or(false),
        }
    }
}

impl ObservedSet {
    pub fn facts(&self, template: &PodTemplateSpec, nodes: &Cache<Node>) -> SetFacts {
        let stamp = |metadata: &ObjectMeta| {
            metadata.annotations.as_ref()?.get(TEMPLATE_ANNOTATION).cloned()
        };
        let wanted = template.metadata.as_ref().and_then(stamp);
        let pods = self.pods.iter().map(|(ordinal, pod)| {
            let node = pod
                .spec
                .as_ref()
                .and_then(|spec| nodes.get(&ObjectRef::new(spec.node_name.as_ref()?)));
            let facts = PodFacts {
                name: pod.name_any(),
                uid: pod.uid().unwrap_or_default(),
                place: node.map(|node| Place::of(&node)),
                health: match pod.metadata.deletion_timestamp {
                    Some(_) => Health::Stopping,
                    None => pod.status.as_ref().map_or(Health::Starting, health),
                },
                outdated: stamp(&pod.metadata) != wanted,
            };
            (*ordinal, facts)
        });
        let replicas = self.set.as_ref().and_then(|set| set.spec.as_ref()?.replicas);
        SetFacts { replicas: replicas.map_or(0, i32::unsigned_abs), pods: pods.collect() }
    }
}

fn health(status: &PodStatus) -> Health {
    for condition in status.conditions.iter().flatten() {
        match (condition.type_.as_str(), condition.status.as_str()) {
            ("Ready", "True") => return Health::Ready,
            ("PodScheduled", "False") => {
                return Health::Stuck(format!(
                    "unschedulable: {}",
                    condition.message.as_deref().unwrap_or("")
                ));
            }
            _ => {}
        }
    }
    let container = status.container_statuses.iter().flatten().find(|container| {
        [Component::Nsqd, Component::Etcd]
            .iter()
            .any(|component| component.as_str() == container.name)
    });
    let Some(state) = container.and_then(|container| container.state.as_ref()) else {
        return Health::Starting;
    };
    if let Some(exit) = &state.terminated {
        return Health::Stuck(format!("exited with code {}", exit.exit_code));
    }
    match state.waiting.as_ref().and_then(|waiting| waiting.reason.as_deref()) {
        _ if state.running.is_some() => Health::Running,
        None | Some("ContainerCreating" | "PodInitializing") => Health::Starting,
        Some(reason) => Health::Stuck(reason.into()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pods_status_becomes_its_health() {
        let in_state = |state| {
            json!({"containerStatuses": [
                {"name": "nsqd", "image": "", "imageID": "", "ready": false, "restartCount": 0, "state": state}
            ]})
        };
        let stuck = |why: &str| Health::Stuck(why.into());
        for (status, expected) in [
            (json!({}), Health::Starting),
            (json!({"conditions": [{"type": "Ready", "status": "True"}]}), Health::Ready),
            (
                json!({"conditions": [{"type": "PodScheduled", "status": "False", "message": "no room"}]}),
                stuck("unschedulable: no room"),
            ),
            (in_state(json!({"waiting": {"reason": "ContainerCreating"}})), Health::Starting),
            (
                in_state(json!({"waiting": {"reason": "ImagePullBackOff"}})),
                stuck("ImagePullBackOff"),
            ),
            (in_state(json!({"terminated": {"exitCode": 2}})), stuck("exited with code 2")),
            (in_state(json!({"running": {}})), Health::Running),
        ] {
            assert_eq!(health(&serde_json::from_value(status).unwrap()), expected);
        }
    }

    #[test]
    fn only_a_clusters_own_or_orphaned_objects_are_written_to() {
        let desired = Desired::example(json!({})).unwrap();
        let owned_by = |name, uid| {
            json!({"ownerReferences": [
                {"apiVersion": "v", "kind": "NsqCluster", "name": name, "uid": uid, "controller": true}
            ]})
        };
        for (metadata, refusal) in [
            (owned_by("demo", "uid-1"), None),
            (json!({"labels": desired.names.cluster_labels()}), None),
            (owned_by("demo", "uid-0"), Some("Starting")),
            (owned_by("other", "uid-2"), Some("NameTaken")),
            (json!({}), Some("NameTaken")),
        ] {
            let service: Service = serde_json::from_value(json!({"metadata": metadata})).unwrap();
            let reason = check_owner(&service, &desired)
                .err()
                .map(|error| error.into_verdict().unwrap().reason);
            assert_eq!(reason, refusal, "{metadata}");
        }
    }
}
