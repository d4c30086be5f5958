//! What is watched, and which reconciles each change wakes.

use std::{
    fmt::Display,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{Stream, StreamExt, channel::mpsc, future, stream};
use k8s_openapi::api::{
    apps::v1::StatefulSet,
    core::v1::{Node, Pod, Service},
    policy::v1::PodDisruptionBudget,
};
use kube::{
    Api, Client, Resource, ResourceExt,
    core::{NamespaceResourceScope, PartialObjectMeta},
    runtime::{
        Config, Controller, PredicateConfig, WatchStreamExt,
        controller::{self, Action},
        events::{Recorder, Reporter},
        reflector::{self, ObjectRef, Store as Cache, store::Writer},
        watcher,
    },
};
use tokio::net::TcpListener;
use tracing::{info, warn};

use crate::{
    OPERATOR,
    cluster::{self, INSTANCE_LABEL, MANAGED_BY_LABEL, Place},
    context::{Context, RETRY, Settings},
    link::{ClusterRef, Links},
    metrics::{Kind, Metrics},
    resource::{Declared, NsqCluster, NsqTopic},
    topic,
};

const RECONCILE_TIMEOUT: Duration = Duration::from_secs(30);
/// Each takes a connection to the API server, and a thousand topics may be applied together.
const TOPICS_AT_ONCE: u16 = 32;

/// Runs both controllers until SIGTERM or SIGINT, and serves their metrics on `listener`.
pub async fn run(client: Client, settings: Settings, listener: TcpListener) {
    let scope = Scope { client: client.clone(), namespace: settings.watch_namespace.clone() };
    let clusters = Controller::<Declared<NsqCluster>>::new(scope.api(), Default::default());
    let topics = Controller::<Declared<NsqTopic>>::new(scope.api(), Default::default());
    let metrics = Arc::new(Metrics::new(clusters.store(), topics.store()));
    tokio::spawn(metrics.clone().serve(listener));
    let (nodes, node_writer) = reflector::store();
    let (wake_clusters, woken_clusters) = mpsc::unbounded();
    let (wake_topics, woken_topics) = mpsc::unbounded();
    let reporter =
        Reporter { controller: OPERATOR.into(), instance: Some(settings.instance.clone()) };
    let context = Arc::new(Context {
        recorder: Recorder::new(client.clone(), reporter),
        clusters: clusters.store(),
        topics: topics.store(),
        nodes,
        links: Links::new(clusters.store(), [wake_clusters, wake_topics]),
        applied: Default::default(),
        started: Instant::now(),
        client: client.clone(),
        settings,
    });
    info!(namespace = scope.namespace.as_deref().unwrap_or("all"), "watching");

    let config = Config::default().debounce(Duration::from_millis(100));
    let ours = watcher::Config::default().labels(&format!("{MANAGED_BY_LABEL}={OPERATOR}"));
    let clusters = clusters
        .with_config(config.clone())
        .owns(scope.api::<StatefulSet>(), ours.clone())
        .owns(scope.api::<Service>(), ours.clone())
        .owns(scope.api::<PodDisruptionBudget>(), ours.clone())
        .watches(scope.api::<PartialObjectMeta<Pod>>(), ours, |pod| {
            Some(ObjectRef::new(pod.labels().get(INSTANCE_LABEL)?).within(&pod.namespace()?))
        })
        .reconcile_all_on(node_changes(client, node_writer))
        .reconcile_on(woken_clusters)
        .shutdown_on_signal()
        .run(
            |object, context| {
                bounded(cluster::reconcile(object, context), Kind::Cluster, metrics.clone())
            },
            retry,
            context.clone(),
        );

    let cache = topics.store();
    let topics = topics
        .with_config(config.concurrency(TOPICS_AT_ONCE))
        .reconcile_on(
            woken_topics.flat_map(move |cluster| stream::iter(topics_of(&cache, &cluster))),
        )
        .shutdown_on_signal()
        .run(
            |object, context| {
                bounded(topic::reconcile(object, context), Kind::Topic, metrics.clone())
            },
            retry,
            context,
        );

    tokio::join!(clusters.for_each(log_failure), topics.for_each(log_failure));
}

/// A request on a dead connection must not hold up its resource for good. Any step may be cut short.
async fn bounded<E>(
    reconcile: impl Future<Output = Result<Action, E>>,
    kind: Kind,
    metrics: Arc<Metrics>,
) -> Result<Action, E> {
    let started = Instant::now();
    let outcome = tokio::time::timeout(RECONCILE_TIMEOUT, reconcile).await;
    metrics.reconciled(kind, started.elapsed(), !matches!(outcome, Ok(Ok(_))));
    outcome.unwrap_or_else(|_| {
        warn!("the reconcile timed out");
        Ok(Action::requeue(RETRY))
    })
}

fn retry<K, E>(_: Arc<K>, _: &E, _: Arc<Context>) -> Action {
    Action::requeue(RETRY)
}

struct Scope {
    client: Client,
    namespace: Option<String>,
}

impl Scope {
    fn api<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(&self) -> Api<K> {
        match &self.namespace {
            Some(namespace) => Api::namespaced(self.client.clone(), namespace),
            None => Api::all(self.client.clone()),
        }
    }
}

fn topics_of(
    topics: &Cache<Declared<NsqTopic>>,
    cluster: &ClusterRef,
) -> Vec<ObjectRef<Declared<NsqTopic>>> {
    let members = topics.state_filter(|topic| topic::cluster_of(topic) == *cluster);
    members.iter().map(|topic| ObjectRef::from_obj(&**topic)).collect()
}

/// Keeps the cache of nodes, and yields when a node's zone or cordon changes.
fn node_changes(client: Client, cache: Writer<Node>) -> impl Stream<Item = ()> {
    let place_hash =
        |node: &Node| Some(BuildHasherDefault::<DefaultHasher>::new().hash_one(Place::of(node)));
    watcher(Api::<Node>::all(client), Default::default())
        .default_backoff()
        .modify(|node| {
            // These are most of a node's bytes, and none of its place.
            node.status = None;
            node.metadata.managed_fields = None;
            node.metadata.annotations = None;
        })
        .reflect(cache)
        .applied_objects()
        .predicate_filter(place_hash, PredicateConfig::default())
        .filter_map(|node| {
            future::ready(
                node.map(drop).inspect_err(|error| warn!(%error, "cannot watch nodes")).ok(),
            )
        })
}

async fn log_failure<T, E: Display>(result: Result<T, controller::Error<E, watcher::Error>>) {
    match result {
        // A wake-up may arrive for a resource that has since been deleted.
        Ok(_) | Err(controller::Error::ObjectNotFound(_)) => {}
        Err(error) => warn!("{error}"),
    }
}
