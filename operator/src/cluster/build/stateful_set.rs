use k8s_openapi::{
    api::{
        apps::v1::{StatefulSet, StatefulSetSpec, StatefulSetUpdateStrategy},
        core::v1::{
            PersistentVolumeClaim, PersistentVolumeClaimSpec, PodTemplateSpec,
            VolumeResourceRequirements,
        },
        policy::v1::{PodDisruptionBudget, PodDisruptionBudgetSpec},
    },
    apimachinery::pkg::{api::resource::Quantity, util::intstr::IntOrString},
};
use kube::core::ObjectMeta;

use super::{
    Component, Desired, metadata,
    pod::{DATA_VOLUME, selector},
};

pub fn build(
    desired: &Desired,
    component: Component,
    template: PodTemplateSpec,
    replicas: u32,
    claim: PersistentVolumeClaim,
) -> StatefulSet {
    let names = &desired.names;
    StatefulSet {
        metadata: metadata(desired, names.set(component), names.labels(component)),
        spec: Some(StatefulSetSpec {
            replicas: Some(replicas.cast_signed()),
            service_name: Some(names.set(component)),
            selector: selector(desired, component),
            // After a power cut no pod can become ready without the others.
            pod_management_policy: Some("Parallel".into()),
            // Kubernetes cannot tell when replicas are in sync, so the operator rolls the pods.
            update_strategy: Some(StatefulSetUpdateStrategy {
                type_: Some("OnDelete".into()),
                rolling_update: None,
            }),
            template,
            volume_claim_templates: Some(vec![claim]),
            ..Default::default()
        }),
        status: None,
    }
}

/// A claim has no owner, so it outlives its pod and its cluster.
pub fn claim(desired: &Desired, component: Component, size: &str) -> PersistentVolumeClaim {
    PersistentVolumeClaim {
        metadata: ObjectMeta {
            name: Some(DATA_VOLUME.into()),
            labels: Some(desired.names.labels(component)),
            ..Default::default()
        },
        spec: Some(PersistentVolumeClaimSpec {
            access_modes: Some(vec!["ReadWriteOnce".into()]),
            storage_class_name: desired.spec.storage.storage_class_name.clone(),
            resources: Some(VolumeResourceRequirements {
                requests: Some([("storage".into(), Quantity(size.into()))].into()),
                limits: None,
            }),
            ..Default::default()
        }),
        status: None,
    }
}

pub fn budget(desired: &Desired, component: Component) -> PodDisruptionBudget {
    PodDisruptionBudget {
        metadata: metadata(desired, desired.names.set(component), desired.names.labels(component)),
        spec: Some(PodDisruptionBudgetSpec {
            max_unavailable: Some(IntOrString::Int(1)),
            selector: Some(selector(desired, component)),
            ..Default::default()
        }),
        status: None,
    }
}
