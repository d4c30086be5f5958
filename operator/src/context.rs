//! What all reconciles share.

use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, Client, Resource, ResourceExt,
    core::NamespaceResourceScope,
    runtime::{events::Recorder, reflector::Store as Cache},
};

use crate::{
    cluster::Applied,
    link::Links,
    resource::{Declared, NsqCluster, NsqTopic},
};

/// How often a resource is looked at again when nothing that is watched has changed.
pub const RESYNC: Duration = Duration::from_secs(60);
/// How soon a step that failed, or that waits on something unwatched, is tried again.
pub const RETRY: Duration = Duration::from_secs(2);

const START_UP: Duration = Duration::from_secs(15);

#[derive(Clone, Debug, clap::Args)]
pub struct Settings {
    /// The nsqd image for clusters that name none
    #[arg(long, env = "NSQ_OPERATOR_NSQD_IMAGE")]
    pub nsqd_image: String,
    /// The etcd image for clusters that name none
    #[arg(long, env = "NSQ_OPERATOR_ETCD_IMAGE")]
    pub etcd_image: String,
    /// The only namespace to watch [default: all]
    #[arg(long, env = "NSQ_OPERATOR_WATCH_NAMESPACE")]
    pub watch_namespace: Option<String>,
    /// The Kubernetes cluster's DNS domain
    #[arg(long, env = "NSQ_OPERATOR_CLUSTER_DOMAIN", default_value = "cluster.local")]
    pub cluster_domain: String,
    /// This operator's name in events and in the balancer's election
    #[arg(long, env = "NSQ_OPERATOR_INSTANCE", default_value = crate::OPERATOR)]
    pub instance: String,
}

pub struct Context {
    pub client: Client,
    pub settings: Settings,
    pub recorder: Recorder,
    pub clusters: Cache<Declared<NsqCluster>>,
    pub topics: Cache<Declared<NsqTopic>>,
    pub nodes: Cache<Node>,
    pub links: Links,
    pub applied: Applied,
    pub started: Instant,
}

impl Context {
    /// The API for objects in the same namespace as `neighbour`.
    pub fn api_beside<K>(&self, neighbour: &impl Resource) -> Api<K>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
    {
        Api::namespaced(self.client.clone(), &neighbour.namespace().unwrap_or_default())
    }

    /// An operator that has only just started has not reached etcd yet. That says nothing about the
    /// cluster, and must not turn a healthy resource's conditions False.
    pub fn is_starting(&self) -> bool {
        self.started.elapsed() < START_UP
    }
}
