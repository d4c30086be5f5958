//! The names, labels and addresses of everything that belongs to one cluster.

use std::collections::BTreeMap;

use nsq_cluster::BrokerId;

use crate::{OPERATOR, resource::MAX_BROKERS};

pub const INSTANCE_LABEL: &str = "app.kubernetes.io/instance";
pub const MANAGED_BY_LABEL: &str = "app.kubernetes.io/managed-by";
/// On etcd's claims, so that a cluster that is made again gets the members that its volumes expect.
pub const ETCD_MEMBERS_LABEL: &str = "nsq-operator.dev/etcd-members";
/// On a pod: which template it was made from.
pub const TEMPLATE_ANNOTATION: &str = "nsq-operator.dev/template";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Component {
    Nsqd,
    Etcd,
}

impl Component {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Nsqd => "nsqd",
            Self::Etcd => "etcd",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Names {
    pub cluster: String,
    pub namespace: String,
    pub cluster_domain: String,
}

impl Names {
    /// The component's StatefulSet, and its headless Service and disruption budget too.
    pub fn set(&self, component: Component) -> String {
        format!("{}-{}", self.cluster, component.as_str())
    }

    pub fn pod(&self, component: Component, ordinal: u32) -> String {
        format!("{}-{ordinal}", self.set(component))
    }

    pub fn ordinal(&self, component: Component, pod: &str) -> Option<u32> {
        let ordinal = pod.rsplit('-').next()?.parse().ok()?;
        (ordinal < MAX_BROKERS && self.pod(component, ordinal) == pod).then_some(ordinal)
    }

    pub fn broker(&self, ordinal: u32) -> BrokerId {
        BrokerId::new(&self.pod(Component::Nsqd, ordinal))
    }

    /// The stable DNS name of one of the component's pods.
    pub fn host(&self, component: Component, pod: &str) -> String {
        format!("{pod}.{}.{}.svc.{}", self.set(component), self.namespace, self.cluster_domain)
    }

    pub fn admin_secret(&self) -> String {
        format!("{}-admin", self.cluster)
    }

    pub fn tls_secret(&self) -> String {
        format!("{}-tls", self.cluster)
    }

    pub fn cluster_labels(&self) -> BTreeMap<String, String> {
        [
            ("app.kubernetes.io/name", "nsq"),
            (INSTANCE_LABEL, &self.cluster),
            (MANAGED_BY_LABEL, OPERATOR),
        ]
        .map(|(key, value)| (key.into(), value.into()))
        .into()
    }

    pub fn labels(&self, component: Component) -> BTreeMap<String, String> {
        let mut labels = self.cluster_labels();
        labels.insert("app.kubernetes.io/component".into(), component.as_str().into());
        labels
    }

    pub fn selector(&self, component: Component) -> String {
        let terms: Vec<_> =
            self.labels(component).iter().map(|(key, value)| format!("{key}={value}")).collect();
        terms.join(",")
    }
}
