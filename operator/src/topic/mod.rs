//! The `NsqTopic` controller.

mod backlog;
mod deletion;
mod desired;
mod plan;

use std::sync::Arc;

use backlog::Backlog;
use desired::Desired;
use kube::{
    Resource, ResourceExt,
    runtime::{controller::Action, reflector::ObjectRef},
};
use nsq_cluster::{Store, StoreError, Topic, TopicConfig, TopicView};
use plan::Step;
pub use plan::is_in_sync;

use crate::{
    context::{Context, RESYNC, RETRY},
    link::ClusterRef,
    report::{Conditions, Outcome, READY, Verdict},
    resource::{Declared, InvalidField, NsqTopic, NsqTopicStatus},
};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Kubernetes(#[from] kube::Error),
    #[error(transparent)]
    Store(#[from] StoreError),
}

pub fn cluster_of(topic: &Declared<NsqTopic>) -> ClusterRef {
    ObjectRef::new(topic.spec_text("cluster").unwrap_or_default())
        .within(&topic.namespace().unwrap_or_default())
}

pub async fn reconcile(
    object: Arc<Declared<NsqTopic>>,
    context: Arc<Context>,
) -> Result<Action, Error> {
    if object.meta().deletion_timestamp.is_some() {
        return deletion::finalize(&object, &context).await;
    }
    // Before the topic is claimed, so that deleting the resource always releases it.
    if deletion::add_finalizer(&object, &context).await? {
        return Ok(Action::requeue(RETRY));
    }
    let previous = object.status();
    let generation = object.meta().generation;

    let (ready, counts) = match (Desired::validate(&object), store_of(&object, &context)) {
        (Err(invalid), _) => (invalid.into(), previous.clone()),
        (_, Err(_)) if context.is_starting() && previous.observed_generation == generation => {
            return Ok(Action::requeue(RETRY));
        }
        (_, Err(verdict)) => {
            (verdict, NsqTopicStatus { in_sync_partitions: None, ..previous.clone() })
        }
        (Ok(desired), Ok(store)) => {
            let ready = converge(&desired, &store, &context).await?;
            let view = store.view();
            (ready, desired.own_topic(&view).map(counts).unwrap_or_default())
        }
    };

    // Nothing that is watched changes when a backlog drains or a missing cluster appears.
    let next = if ready.outcome == Outcome::Met { RESYNC } else { RETRY };
    let conditions = Conditions::new(&previous.conditions, generation, [(READY, ready)]);
    let status = NsqTopicStatus {
        conditions: conditions.list.clone(),
        observed_generation: generation,
        ..counts
    };
    if status != previous {
        context.write_status(&object, &status, conditions).await?;
    }
    Ok(Action::requeue(next))
}

fn store_of(topic: &Declared<NsqTopic>, context: &Context) -> Result<Store, Verdict> {
    let cluster = cluster_of(topic);
    if context.clusters.get(&cluster).is_none() {
        let problem = format!("there is no NsqCluster {} in this namespace", cluster.name);
        return Err(Verdict::pending(
            "ClusterNotFound",
            InvalidField::new("spec.cluster", problem),
        ));
    }
    context.links.store(&cluster).map_err(|_| {
        Verdict::pending(
            "ClusterNotReady",
            format!("the etcd of NsqCluster {} cannot be reached", cluster.name),
        )
    })
}

/// Takes steps until there is only something to report. Each write returns once the view shows it.
async fn converge(
    desired: &Desired,
    store: &Store,
    context: &Context,
) -> Result<Verdict, StoreError> {
    // One to claim or change the topic, one to add partitions, one to report.
    for _ in 0..3 {
        let view = store.view();
        let written = match plan::plan(desired, &view, |owner| is_declared(owner, desired, context))
        {
            Step::Report(verdict) => return Ok(verdict),
            Step::Create(config) => {
                store.create_topic_with(&desired.name, config, |topic| desired.claim(topic)).await
            }
            Step::Update(seen, config) => update(store, desired, &seen.topic, config).await,
            Step::UpdateOnceDrained(seen, config) => match backlog::measure(&view, seen).await {
                Backlog::Drained => update(store, desired, &seen.topic, config).await,
                backlog => return Ok(plan::waiting_for_drain(&backlog)),
            },
        };
        match written {
            Err(StoreError::Invalid(invalid)) => {
                return Ok(desired::invalid_config(&invalid).into());
            }
            other => drop(other?),
        }
    }
    Ok(Verdict::pending("Updating", "the topic is being changed by something else"))
}

/// Does nothing if the topic has been replaced, claimed or reconfigured since it was `seen`.
async fn update(
    store: &Store,
    desired: &Desired,
    seen: &Topic,
    config: TopicConfig,
) -> Result<Arc<TopicView>, StoreError> {
    let change = |topic: &mut Topic| {
        if (topic.id, &topic.owner, &topic.config) == (seen.id, &seen.owner, &seen.config) {
            topic.config = config.clone();
            desired.claim(topic);
        }
    };
    store.update_topic(&desired.name, change).await
}

/// Whether `owner` still declares this topic. One that was deleted while its cluster was away
/// could not release it.
fn is_declared(owner: &str, desired: &Desired, context: &Context) -> bool {
    let resource = owner
        .split_once('/')
        .and_then(|(namespace, name)| context.topics.get(&ObjectRef::new(name).within(namespace)));
    resource.is_some_and(|resource| {
        cluster_of(&resource) == desired.cluster
            && desired::topic_name(&resource) == desired.name.as_str()
    })
}

fn counts(topic: &TopicView) -> NsqTopicStatus {
    NsqTopicStatus {
        partitions: Some(topic.topic.config.partitions),
        replication_factor: Some(topic.topic.config.replication_factor),
        in_sync_partitions: Some(
            topic.partitions.iter().filter(|partition| is_in_sync(partition)).count() as u32,
        ),
        ..Default::default()
    }
}
