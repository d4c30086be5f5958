//! The `NsqCluster` controller.

mod apply;
mod build;
mod certificates;
mod desired;
mod names;
mod observe;
mod plan;
mod secrets;

use std::sync::Arc;

pub use apply::Applied;
use desired::Desired;
use kube::{
    Resource,
    runtime::{controller::Action, reflector::ObjectRef},
};
use names::{Component, Names};
pub use names::{INSTANCE_LABEL, MANAGED_BY_LABEL};
use nsq_cluster::StoreError;
use observe::Observed;
pub use observe::Place;
use plan::{Facts, Metadata};

use crate::{
    context::{Context, RESYNC, RETRY},
    link::LinkConfig,
    report::{BALANCED, Conditions, READY, Verdict},
    resource::{Declared, InvalidField, NsqCluster, NsqClusterStatus},
};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Invalid(#[from] InvalidField),
    #[error("metadata.name: the cluster needs {kind} {name}, which exists and is not its own")]
    NameTaken { kind: String, name: String },
    #[error("{0} is left from a deleted cluster of this name; waiting for it to go")]
    Leftover(String),
    #[error("Secret {secret} has no key {key}")]
    IncompleteSecret { secret: String, key: &'static str },
    #[error("cannot issue certificates: {0}")]
    Certificates(#[from] rcgen::Error),
    #[error(transparent)]
    Kubernetes(#[from] kube::Error),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl Error {
    /// What to tell the user. An error that a retry should cure is handed back instead.
    fn into_verdict(self) -> Result<Verdict, Self> {
        Ok(match self {
            Self::Invalid(invalid) => invalid.into(),
            Self::NameTaken { .. } => Verdict::problem("NameTaken", self),
            Self::Leftover(_) => Verdict::pending("Starting", self),
            Self::IncompleteSecret { .. } => Verdict::problem("IncompleteSecret", self),
            Self::Kubernetes(kube::Error::Api(status))
                if matches!(status.code, 400 | 403 | 422) =>
            {
                Verdict::problem("RejectedByKubernetes", &status.message)
            }
            Self::Certificates(_) | Self::Kubernetes(_) | Self::Store(_) => return Err(self),
        })
    }
}

struct Report {
    status: NsqClusterStatus,
    ready: Verdict,
    balanced: Verdict,
    reached_etcd: bool,
}

pub async fn reconcile(
    object: Arc<Declared<NsqCluster>>,
    context: Arc<Context>,
) -> Result<Action, Error> {
    if object.meta().deletion_timestamp.is_some() {
        return Ok(Action::await_change());
    }
    let previous = object.status();
    let generation = object.meta().generation;
    let report = match converge(&object, &context).await {
        Ok(report) => report,
        Err(error) => {
            let ready = error.into_verdict()?;
            Report { status: previous.clone(), balanced: ready.clone(), ready, reached_etcd: false }
        }
    };
    if !report.reached_etcd && context.is_starting() && previous.observed_generation == generation {
        return Ok(Action::requeue(RETRY));
    }

    let verdicts = [(READY, report.ready), (BALANCED, report.balanced)];
    let conditions = Conditions::new(&previous.conditions, generation, verdicts);
    let status = NsqClusterStatus {
        conditions: conditions.list.clone(),
        observed_generation: generation,
        ..report.status
    };
    if status != previous {
        context.write_status(&object, &status, conditions).await?;
    }
    // What stands in the way may be something that is not watched, such as a Secret.
    Ok(Action::requeue(if report.reached_etcd { RESYNC } else { 3 * RETRY }))
}

async fn converge(object: &Declared<NsqCluster>, context: &Context) -> Result<Report, Error> {
    let desired = Desired::validate(object, &context.settings)?;
    // This fails only at shutdown, and a pod on an unknown node just keeps its marks.
    let _ = context.nodes.wait_until_ready().await;
    let observed = Observed::read(object, &desired, context).await?;

    let key = ObjectRef::from_obj(object);
    let link = LinkConfig {
        cluster_uid: desired.owner.uid.clone(),
        endpoints: desired.etcd_endpoints(observed.etcd_members),
        cluster_id: observed.cluster_id.clone(),
        tls_pems: secrets::ensure(object, &desired, &observed, context).await?,
        balancer_name: context.settings.instance.clone(),
        replace_after: desired.replace_after,
    };
    context.links.ensure(&key, link);
    let store = context.links.store(&key);
    let view = store.clone().map(|store| store.view());

    let templates = build::Templates::new(&desired, observed.etcd_members, &observed.cluster_id);
    let facts = Facts {
        names: &desired.names,
        wanted_brokers: desired.spec.replicas,
        brokers: observed.brokers.facts(&templates.nsqd, &context.nodes),
        etcd_members: observed.etcd_members,
        etcd: templates
            .etcd
            .as_ref()
            .map(|etcd| observed.etcd.facts(etcd, &context.nodes))
            .unwrap_or_default(),
        metadata: view.map(|view| Metadata { progress: nsq_cluster::progress(&view), view }),
    };
    let plan = plan::plan(&facts);

    let objects = build::objects(&desired, templates, plan.scale.replicas, observed.etcd_members);
    // Neither depends on the other within one step, and neither should be held up by its failure.
    let (in_kubernetes, in_etcd) = tokio::join!(
        apply::to_kubernetes(object, objects, &observed, plan.restart.as_ref(), context),
        apply::to_etcd(store.as_ref().ok(), &plan.scale),
    );
    in_kubernetes?;
    in_etcd?;

    let pods = &facts.brokers.pods;
    let status = NsqClusterStatus {
        replicas: pods.len() as u32,
        ready_replicas: pods.values().filter(|pod| pod.is_ready()).count() as u32,
        selector: Some(desired.names.selector(Component::Nsqd)),
        cluster_id: Some(observed.cluster_id.clone()),
        brokers: plan.brokers,
        ..Default::default()
    };
    Ok(Report { status, ready: plan.ready, balanced: plan.balanced, reached_etcd: store.is_ok() })
}
