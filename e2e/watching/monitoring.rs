//! The dashboard and the alerts of `deploy/monitoring/`, against what brokers really export.

use std::{
    fs::{self, File},
    process::Command,
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use nsq_cluster::Durability;
use nsq_e2e::{Cluster, Host, Http, NewTopic, Process, Sandbox, SteadyPublisher, eventually};
use serde_json::{Value, json};

use crate::{program, source};

const PORT: u16 = 19090;
const JOB: &str = "shop";
const ORDERS: NewTopic = NewTopic {
    name: "orders",
    channel: "billing",
    partitions: 3,
    replicas: 3,
    durability: Durability::Fsync,
    ordered: false,
};

struct Prometheus {
    http: Http,
    _process: Process,
    _host: Host,
}

impl Prometheus {
    fn scraping(cluster: &Cluster, sandbox: &Arc<Sandbox>) -> Result<Self> {
        let targets: Vec<_> = cluster.brokers().iter().map(|it| it.http().address()).collect();
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [source("deploy/monitoring/alerts.yaml")],
            "scrape_configs": [{"job_name": JOB, "static_configs": [{"targets": targets}]}],
        });
        let (host, file) = (Host::claim()?, sandbox.path().join("prometheus.yaml"));
        fs::write(&file, config.to_string())?;
        let mut process = Process::new(sandbox, "prometheus", &program("PROMETHEUS")?);
        process.command().args([
            format!("--config.file={}", file.display()),
            format!("--storage.tsdb.path={}", sandbox.path().join("prometheus").display()),
            format!("--web.listen-address={}", host.port(PORT)),
        ]);
        process.spawn()?;
        let http = Http::new(host.port(PORT));
        process.await_ready(|| http.get("/-/ready")?.success().map(drop))?;
        Ok(Self { http, _process: process, _host: host })
    }

    fn await_data(&self, query: &str) -> Result<()> {
        let path = format!("/api/v1/query?{}", serde_urlencoded::to_string([("query", query)])?);
        eventually(&format!("{query} returns data"), || {
            let answer = self.http.read(&path)?;
            let is_number = |series: &Value| series["value"][1] != "NaN";
            ensure!(items(&answer["data"]["result"]).any(is_number), "it gives {answer}");
            Ok(())
        })
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Those of the panels and of the variables, filled in as Grafana would.
fn dashboard_queries() -> Result<Vec<String>> {
    let dashboard: Value =
        fs::read_to_string(source("deploy/monitoring/dashboard.json"))?.parse()?;
    let mut queries = Vec::new();
    for panel in items(&dashboard["panels"]).filter(|panel| panel["type"] != "row") {
        ensure!(items(&panel["targets"]).count() > 0, "{} has no query", panel["title"]);
        for target in items(&panel["targets"]) {
            queries.push(target["expr"].as_str().context("a target has no expr")?.to_owned());
        }
    }
    for variable in items(&dashboard["templating"]["list"]).filter(|it| it["type"] == "query") {
        let inner = variable["query"].as_str().and_then(|it| it.strip_prefix("label_values("));
        let parts = inner.and_then(|it| it.strip_suffix(')')?.rsplit_once(", "));
        let (series, label) = parts.context("a variable is no label_values(SERIES, LABEL)")?;
        queries.push(format!("count by ({label}) ({series}) unless on ({label}) vector(0)"));
    }
    let fill = |query: &String| {
        query.replace("$job", JOB).replace("$topic", ".*").replace("$__rate_interval", "1m")
    };
    Ok(queries.iter().map(fill).collect())
}

/// The operator's own test covers its series.
fn broker_series_in_alerts() -> Result<Vec<String>> {
    let rules = fs::read_to_string(source("deploy/monitoring/alerts.yaml"))?;
    let words = rules.split(|it: char| !it.is_ascii_alphanumeric() && it != '_');
    let is_ours = |word: &&str| word.starts_with("nsq_") && !word.starts_with("nsq_operator_");
    Ok(words.filter(is_ours).filter(|word| *word != "nsq_cluster").map(str::to_owned).collect())
}

#[test]
fn every_query_of_the_dashboard_returns_data_and_a_lost_broker_raises_alerts() -> Result<()> {
    let sandbox = Sandbox::for_test()?;
    let mut cluster = Cluster::start_in(&sandbox, 3, &[])?;
    cluster.create_topic(ORDERS)?;
    let prometheus = Prometheus::scraping(&cluster, &sandbox)?;
    let _consumer = cluster[1].consumer(ORDERS, 5)?;
    let publisher = SteadyPublisher::start(&cluster[0], ORDERS, "order")?;

    let queries = [dashboard_queries()?, broker_series_in_alerts()?];
    ensure!(queries.iter().all(|list| !list.is_empty()));
    queries.concat().iter().try_for_each(|query| prometheus.await_data(query))?;
    publisher.finish()?;
    prometheus.await_data("absent(ALERTS{alertname=~'Nsq(Broker|Partitions).*'})")?;

    let scraped = sandbox.path().join("scraped");
    fs::write(&scraped, cluster[0].http().get("/metrics")?.success()?.body)?;
    let mut lint = Command::new(program("PROMTOOL")?);
    let status = lint.args(["check", "metrics"]).stdin(File::open(scraped)?).status()?;
    ensure!(status.success(), "the metrics do not follow Prometheus's conventions");

    let leader = cluster.leader(ORDERS, 0)?;
    cluster[leader].kill()?;
    ["NsqBrokerDown", "NsqPartitionsUnderReplicated", "NsqElectionsRepeat"].iter().try_for_each(
        |alert| prometheus.await_data(&format!("ALERTS{{alertname='{alert}', job='{JOB}'}}")),
    )
}
