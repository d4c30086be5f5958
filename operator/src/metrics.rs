//! `/metrics`: how reconciles go, and what the resources' conditions say.

use std::{sync::Arc, time::Duration};

use axum::{Router, extract::State, http::header::CONTENT_TYPE, routing::get};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{ResourceExt, runtime::reflector::Store as Cache};
use prometheus::{
    HistogramOpts, HistogramVec, IntCounterVec, IntGaugeVec, Opts, TEXT_FORMAT, TextEncoder,
    core::Collector,
};
use tokio::net::TcpListener;

use crate::{
    report::{BALANCED, READY},
    resource::{Declared, NsqCluster, NsqTopic},
    topic,
};

const BUCKETS: [f64; 9] = [0.005, 0.025, 0.1, 0.25, 1., 2.5, 5., 10., 30.];
const VALID: &str = "the names are valid";

#[derive(Clone, Copy)]
pub enum Kind {
    Cluster,
    Topic,
}

impl Kind {
    fn label(self) -> &'static str {
        match self {
            Self::Cluster => "NsqCluster",
            Self::Topic => "NsqTopic",
        }
    }
}

pub struct Metrics {
    durations: HistogramVec,
    errors: IntCounterVec,
    clusters: Cache<Declared<NsqCluster>>,
    topics: Cache<Declared<NsqTopic>>,
}

impl Metrics {
    pub fn new(clusters: Cache<Declared<NsqCluster>>, topics: Cache<Declared<NsqTopic>>) -> Self {
        let durations =
            HistogramOpts::new("nsq_operator_reconcile_duration_seconds", "One reconcile.");
        let durations =
            HistogramVec::new(durations.buckets(BUCKETS.into()), &["kind"]).expect(VALID);
        let errors = Opts::new(
            "nsq_operator_reconcile_errors_total",
            "Reconciles that failed or timed out.",
        );
        let errors = IntCounterVec::new(errors, &["kind"]).expect(VALID);
        // Each starts at zero, or Prometheus would miss its first rise.
        for kind in [Kind::Cluster, Kind::Topic] {
            durations.with_label_values(&[kind.label()]);
            errors.with_label_values(&[kind.label()]);
        }
        Self { durations, errors, clusters, topics }
    }

    pub fn reconciled(&self, kind: Kind, took: Duration, failed: bool) {
        self.durations.with_label_values(&[kind.label()]).observe(took.as_secs_f64());
        self.errors.with_label_values(&[kind.label()]).inc_by(failed.into());
    }

    pub async fn serve(self: Arc<Self>, listener: TcpListener) {
        let scrape =
            async |metrics: State<Arc<Self>>| ([(CONTENT_TYPE, TEXT_FORMAT)], metrics.text());
        let routes = Router::new().route("/metrics", get(scrape)).with_state(self);
        if let Err(error) = axum::serve(listener, routes).await {
            tracing::error!(%error, "no longer serving metrics");
        }
    }

    /// Topics are counted for each cluster, so that thousands of them make no more series.
    fn text(&self) -> String {
        let gauges = |name, help, label| {
            IntGaugeVec::new(Opts::new(name, help), &["nsq_cluster", label]).expect(VALID)
        };
        let help = "1 while an NsqCluster's condition is True.";
        let conditions = gauges("nsq_operator_cluster_condition", help, "condition");
        for cluster in self.clusters.state() {
            let name =
                format!("{}/{}", cluster.namespace().unwrap_or_default(), cluster.name_any());
            for condition in [READY, BALANCED] {
                let holds = holds(&cluster.status().conditions, condition);
                conditions.with_label_values(&[&*name, condition]).set(holds.into());
            }
        }
        let topics =
            gauges("nsq_operator_topics", "NsqTopics, by whether they are Ready.", "ready");
        for topic in self.topics.state() {
            let cluster = topic::cluster_of(&topic);
            let name = format!("{}/{}", cluster.namespace.unwrap_or_default(), cluster.name);
            let ready = holds(&topic.status().conditions, READY);
            topics.with_label_values(&[name, ready.to_string()]).inc();
        }

        let collectors: [&dyn Collector; 4] = [&self.durations, &self.errors, &conditions, &topics];
        let mut families: Vec<_> = collectors.iter().flat_map(|it| it.collect()).collect();
        families.retain(|family| !family.get_metric().is_empty());
        TextEncoder::new().encode_to_string(&families).expect("every family has a sample")
    }
}

fn holds(conditions: &[Condition], kind: &str) -> bool {
    conditions.iter().any(|it| it.type_ == kind && it.status == "True")
}

#[cfg(test)]
mod tests {
    use kube::runtime::{reflector, watcher::Event};
    use serde::de::DeserializeOwned;
    use serde_json::json;
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::TcpStream,
    };

    use super::*;

    fn object<K: DeserializeOwned>(name: &str, ready: &str) -> Event<K> {
        let condition = json!({
            "type": READY, "status": ready, "reason": "Any", "message": "",
            "lastTransitionTime": "2030-01-01T00:00:00Z",
        });
        let object = json!({
            "metadata": {"namespace": "shop", "name": name},
            "spec": {"cluster": "demo"},
            "status": {"conditions": [condition]},
        });
        Event::Apply(serde_json::from_value(object).unwrap())
    }

    #[tokio::test]
    async fn a_scrape_shows_reconciles_and_conditions() -> anyhow::Result<()> {
        let (clusters, mut cluster_writer) = reflector::store();
        let (topics, mut topic_writer) = reflector::store();
        cluster_writer.apply_watcher_event(&object("demo", "True"));
        for (name, ready) in [("orders", "True"), ("mail", "True"), ("broken", "False")] {
            topic_writer.apply_watcher_event(&object(name, ready));
        }
        let metrics = Arc::new(Metrics::new(clusters, topics));
        metrics.reconciled(Kind::Topic, Duration::from_millis(20), true);
        metrics.reconciled(Kind::Topic, Duration::from_millis(20), false);

        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let mut stream = TcpStream::connect(listener.local_addr()?).await?;
        tokio::spawn(metrics.serve(listener));
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").await?;
        let mut answer = String::new();
        stream.read_to_string(&mut answer).await?;
        for line in [
            r#"nsq_operator_reconcile_duration_seconds_count{kind="NsqTopic"} 2"#,
            r#"nsq_operator_reconcile_errors_total{kind="NsqTopic"} 1"#,
            r#"nsq_operator_reconcile_errors_total{kind="NsqCluster"} 0"#,
            r#"nsq_operator_cluster_condition{condition="Ready",nsq_cluster="shop/demo"} 1"#,
            r#"nsq_operator_cluster_condition{condition="Balanced",nsq_cluster="shop/demo"} 0"#,
            r#"nsq_operator_topics{nsq_cluster="shop/demo",ready="true"} 2"#,
            r#"nsq_operator_topics{nsq_cluster="shop/demo",ready="false"} 1"#,
        ] {
            assert!(answer.lines().any(|it| it == line), "no {line} in {answer}");
        }
        Ok(())
    }
}
