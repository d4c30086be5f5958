//! What brokers' and etcd's pods have alike: security, spread, and the user's additions.

use k8s_openapi::{
    api::core::v1::{
        Affinity, Capabilities, Container, ContainerPort, EnvVar, EnvVarSource, HTTPGetAction,
        KeyToPath, ObjectFieldSelector, PodAffinityTerm, PodAntiAffinity, PodSecurityContext,
        PodSpec, PodTemplateSpec, Probe, ResourceRequirements, SeccompProfile, SecretVolumeSource,
        SecurityContext, TopologySpreadConstraint, Volume, VolumeMount, WeightedPodAffinityTerm,
    },
    apimachinery::pkg::{
        api::resource::Quantity, apis::meta::v1::LabelSelector, util::intstr::IntOrString,
    },
};
use kube::core::ObjectMeta;

use super::{Component, Desired, Port, fingerprint};
use crate::{
    cluster::{
        certificates::{CA_CERT, Identity},
        names::TEMPLATE_ANNOTATION,
    },
    resource::{Amounts, Resources},
};

pub const ZONE_LABEL: &str = "topology.kubernetes.io/zone";
const HOST_LABEL: &str = "kubernetes.io/hostname";
const USER: i64 = 65532;

pub const DATA_VOLUME: &str = "data";
pub const DATA_PATH: &str = "/data";
pub const TLS_FILES: [&str; 3] = ["ca.crt", "tls.crt", "tls.key"];

/// Some of a Secret's keys, as files in a directory.
pub struct SecretMount {
    pub volume: &'static str,
    pub secret: String,
    /// Each key, and its file's name.
    pub files: Vec<(&'static str, &'static str)>,
}

impl SecretMount {
    pub fn identity(desired: &Desired, identity: &Identity) -> Self {
        let files = [CA_CERT, identity.cert, identity.key].into_iter().zip(TLS_FILES).collect();
        Self { volume: "tls", secret: desired.names.tls_secret(), files }
    }

    pub fn directory(&self) -> String {
        format!("/secrets/{}", self.volume)
    }

    fn volume(&self) -> Volume {
        let items = self.files.iter().map(|&(key, path)| KeyToPath {
            key: key.into(),
            path: path.into(),
            mode: None,
        });
        Volume {
            name: self.volume.into(),
            secret: Some(SecretVolumeSource {
                secret_name: Some(self.secret.clone()),
                items: Some(items.collect()),
                default_mode: Some(0o440),
                optional: None,
            }),
            ..Default::default()
        }
    }
}

/// Wraps the component's container in a pod. Its arguments may use `$(POD_NAME)` and `$(POD_IP)`.
pub fn template(
    desired: &Desired,
    component: Component,
    container: Container,
    secrets: &[SecretMount],
) -> PodTemplateSpec {
    let additions = desired.spec.pod_template.clone().unwrap_or_default();
    let (extra, settings) =
        (additions.metadata.unwrap_or_default(), additions.spec.unwrap_or_default());
    let mut labels = extra.labels.unwrap_or_default();
    labels.extend(desired.names.labels(component));

    let spec = PodSpec {
        containers: vec![confine(container, component, secrets)],
        volumes: Some(secrets.iter().map(SecretMount::volume).collect()),
        security_context: Some(PodSecurityContext {
            run_as_non_root: Some(true),
            run_as_user: Some(USER),
            run_as_group: Some(USER),
            fs_group: Some(USER),
            // Otherwise every start would walk the whole backlog.
            fs_group_change_policy: Some("OnRootMismatch".into()),
            seccomp_profile: Some(SeccompProfile {
                type_: "RuntimeDefault".into(),
                localhost_profile: None,
            }),
            ..Default::default()
        }),
        automount_service_account_token: Some(false),
        // A Service named nsqd or etcd would set variables that these programs read as flags.
        enable_service_links: Some(false),
        affinity: Some(apart(selector(desired, component))),
        topology_spread_constraints: Some(spread(&selector(desired, component))),
        node_selector: settings.node_selector,
        tolerations: settings.tolerations,
        priority_class_name: settings.priority_class_name,
        image_pull_secrets: settings.image_pull_secrets,
        ..Default::default()
    };
    let mut metadata =
        ObjectMeta { labels: Some(labels), annotations: extra.annotations, ..Default::default() };
    let stamp = format!("{:016x}", fingerprint(&(&metadata, &spec)));
    metadata.annotations.get_or_insert_default().insert(TEMPLATE_ANNOTATION.into(), stamp);
    PodTemplateSpec { metadata: Some(metadata), spec: Some(spec) }
}

fn confine(container: Container, component: Component, secrets: &[SecretMount]) -> Container {
    let data = VolumeMount {
        name: DATA_VOLUME.into(),
        mount_path: DATA_PATH.into(),
        ..Default::default()
    };
    let secrets = secrets.iter().map(|secret| VolumeMount {
        name: secret.volume.into(),
        mount_path: secret.directory(),
        read_only: Some(true),
        ..Default::default()
    });
    let own_fields =
        [("POD_NAME", "metadata.name"), ("POD_IP", "status.podIP")].map(|(name, path)| EnvVar {
            name: name.into(),
            value: None,
            value_from: Some(EnvVarSource {
                field_ref: Some(ObjectFieldSelector {
                    api_version: Some("v1".into()),
                    field_path: path.into(),
                }),
                ..Default::default()
            }),
        });
    Container {
        name: component.as_str().into(),
        env: Some(own_fields.into()),
        volume_mounts: Some([data].into_iter().chain(secrets).collect()),
        termination_message_policy: Some("FallbackToLogsOnError".into()),
        security_context: Some(SecurityContext {
            allow_privilege_escalation: Some(false),
            read_only_root_filesystem: Some(true),
            capabilities: Some(Capabilities { add: None, drop: Some(vec!["ALL".into()]) }),
            ..Default::default()
        }),
        ..container
    }
}

pub fn selector(desired: &Desired, component: Component) -> LabelSelector {
    LabelSelector { match_labels: Some(desired.names.labels(component)), match_expressions: None }
}

/// A preference only, so that a whole cluster still fits on one node.
fn spread(peers: &LabelSelector) -> Vec<TopologySpreadConstraint> {
    let over = |key: &str| TopologySpreadConstraint {
        topology_key: key.into(),
        max_skew: 1,
        when_unsatisfiable: "ScheduleAnyway".into(),
        label_selector: Some(peers.clone()),
        ..Default::default()
    };
    vec![over(ZONE_LABEL), over(HOST_LABEL)]
}

/// The scheduler does not spread over nodes that have no zone label. This keeps pods apart there.
fn apart(peers: LabelSelector) -> Affinity {
    let pod_affinity_term = PodAffinityTerm {
        label_selector: Some(peers),
        topology_key: HOST_LABEL.into(),
        ..Default::default()
    };
    let terms = vec![WeightedPodAffinityTerm { weight: 100, pod_affinity_term }];
    Affinity {
        pod_anti_affinity: Some(PodAntiAffinity {
            preferred_during_scheduling_ignored_during_execution: Some(terms),
            required_during_scheduling_ignored_during_execution: None,
        }),
        ..Default::default()
    }
}

pub fn container_ports<'a>(ports: impl IntoIterator<Item = &'a Port>) -> Vec<ContainerPort> {
    let ports = ports.into_iter().map(|port| ContainerPort {
        name: Some(port.name.into()),
        container_port: port.number,
        protocol: Some("TCP".into()),
        ..Default::default()
    });
    ports.collect()
}

/// The only probe. Killing a pod that waits for its peers or recovers its logs would not help it.
pub fn readiness(port: Port, path: &str) -> Probe {
    Probe {
        http_get: Some(HTTPGetAction {
            port: IntOrString::String(port.name.into()),
            path: Some(path.into()),
            ..Default::default()
        }),
        period_seconds: Some(2),
        timeout_seconds: Some(3),
        failure_threshold: Some(3),
        ..Default::default()
    }
}

/// The user's choice as a whole, or else the default requests.
pub fn resources(chosen: Option<&Resources>, cpu: &str, memory: &str) -> ResourceRequirements {
    let quantities = |amounts: &Amounts| {
        let named = [("cpu", &amounts.cpu), ("memory", &amounts.memory)].into_iter();
        named.filter_map(|(name, amount)| Some((name.into(), amount.clone()?.0))).collect()
    };
    let (requests, limits) = match chosen {
        Some(chosen) => {
            (chosen.requests.as_ref().map(quantities), chosen.limits.as_ref().map(quantities))
        }
        None => {
            let requests = [("cpu", cpu), ("memory", memory)];
            (
                Some(requests.map(|(name, amount)| (name.into(), Quantity(amount.into()))).into()),
                None,
            )
        }
    };
    ResourceRequirements { requests, limits, claims: None }
}
