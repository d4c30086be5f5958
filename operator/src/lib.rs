//! The Kubernetes operator for `NsqCluster` and `NsqTopic`.
//!
//! Each reconcile validates the spec, observes Kubernetes and etcd, plans the next safe step in a
//! pure function, applies it, and reports the result in the resource's conditions. All progress is
//! kept in Kubernetes and etcd, so the operator can be killed at any point.

mod cluster;
mod context;
mod controllers;
#[cfg(test)]
mod fixture;
mod link;
mod metrics;
mod report;
mod resource;
mod topic;

pub use context::Settings;
pub use controllers::run;
pub use resource::{LogFormat, Manifest, manifests};

/// The operator's name as a field manager, in events and in labels.
const OPERATOR: &str = "nsq-operator";
