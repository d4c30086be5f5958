//! Carries out a plan, and writes nothing that is already so.

use std::{
    collections::{HashMap, HashSet},
    fmt::Debug,
};

use k8s_openapi::api::core::v1::Pod;
use kube::{
    Resource, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, Preconditions},
    core::{NamespaceResourceScope, ObjectMeta},
};
use nsq_cluster::{Store, StoreError};
use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};

use super::{
    Observed,
    build::{Objects, fingerprint},
    plan::{PodFacts, Scale},
};
use crate::{
    OPERATOR,
    context::Context,
    report::{Verdict, unless_outdated},
    resource::{Declared, NsqCluster},
};

/// What was last applied to each object, by the object's uid. It is sent again only once it, or
/// the object, has changed. Forgetting an entry costs one apply that changes nothing.
#[derive(Default)]
pub struct Applied(Mutex<HashMap<String, Receipt>>);

#[derive(PartialEq, Eq)]
struct Receipt {
    cluster_uid: Option<String>,
    sent: u64,
    version: Option<String>,
}

impl Receipt {
    fn new(cluster: &Declared<NsqCluster>, sent: u64, stored: &ObjectMeta) -> Self {
        // A generation ignores changes of status, but not every kind has one.
        let generation = stored.generation.map(|generation| generation.to_string());
        Self {
            cluster_uid: cluster.uid(),
            sent,
            version: generation.or(stored.resource_version.clone()),
        }
    }
}

pub async fn to_kubernetes(
    cluster: &Declared<NsqCluster>,
    objects: Objects,
    observed: &Observed,
    restart: Option<&PodFacts>,
    context: &Context,
) -> kube::Result<()> {
    apply_all(cluster, objects.services, observed, context).await?;
    apply_all(cluster, objects.sets, observed, context).await?;
    apply_all(cluster, objects.budgets, observed, context).await?;

    // Only now, so that the pod comes back from the new template.
    let Some(pod) = restart else { return Ok(()) };
    let same_pod = Preconditions { uid: Some(pod.uid.clone()), resource_version: None };
    let parameters = DeleteParams::default().preconditions(same_pod);
    if unless_outdated(context.api_beside::<Pod>(cluster).delete(&pod.name, &parameters).await)?
        .is_some()
    {
        let message = format!("replacing pod {} to bring it up to date", pod.name);
        context.announce(cluster, Verdict::pending("ReplacingPod", message)).await;
    }
    Ok(())
}

async fn apply_all<K>(
    cluster: &Declared<NsqCluster>,
    objects: Vec<K>,
    observed: &Observed,
    context: &Context,
) -> kube::Result<()>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
    K: Clone + Debug + Serialize + DeserializeOwned,
{
    let receipts = &context.applied.0;
    for object in objects {
        let sent = fingerprint(&object);
        let settled = observed.existing(&object).is_some_and(|stored| {
            let uid = stored.uid.as_deref().unwrap_or_default();
            receipts.lock().get(uid) == Some(&Receipt::new(cluster, sent, stored))
        });
        if settled {
            continue;
        }
        let api = context.api_beside::<K>(cluster);
        let parameters = PatchParams::apply(OPERATOR).force();
        let stored = api.patch(&object.name_any(), &parameters, &Patch::Apply(&object)).await?;

        let clusters: HashSet<_> =
            context.clusters.state().iter().map(|cluster| cluster.uid()).collect();
        let mut receipts = receipts.lock();
        receipts.retain(|_, receipt| clusters.contains(&receipt.cluster_uid));
        receipts
            .insert(stored.uid().unwrap_or_default(), Receipt::new(cluster, sent, stored.meta()));
    }
    Ok(())
}

pub async fn to_etcd(store: Option<&Store>, scale: &Scale) -> Result<(), StoreError> {
    let Some(store) = store else { return Ok(()) };
    for (broker, marks) in &scale.marks {
        store.set_marks(broker, marks.clone()).await?;
    }
    if let Some(settings) = &scale.settings {
        store.set_settings(settings.clone()).await?;
    }
    for broker in &scale.forget {
        store.forget_broker(broker).await?;
    }
    Ok(())
}
