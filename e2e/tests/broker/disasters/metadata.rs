//! An etcd that was emptied, or restored from an old snapshot.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use nsq_cluster::{EtcdConfig, Settings, Store, Topic, TopicConfig};
use nsq_e2e::{Broker, Cluster, Event, Http, NewTopic, PATIENCE, eventually, numbered, with_body};
use serde_json::{Value, json};

use super::{read_tree, write_tree};
use crate::{LONE, REPLICATED, cluster_with, let_progress_commit, receive_exactly};

const RECOVER: &str = "/cluster/recover";
const SPREAD: NewTopic = NewTopic { partitions: 3, ..REPLICATED };

type Snapshot = BTreeMap<PathBuf, Vec<u8>>;

fn snapshot(cluster: &mut Cluster) -> Result<Snapshot> {
    cluster.etcd.kill()?;
    let files = read_tree(cluster.etcd.data_path(0))?;
    cluster.etcd.start().map(|()| files)
}

/// Returns once the test's own view shows what etcd then holds.
fn restore(cluster: &mut Cluster, snapshot: &Snapshot) -> Result<()> {
    let before = cluster.view().topics.clone();
    cluster.etcd.kill()?;
    write_tree(cluster.etcd.data_path(0), snapshot)?;
    cluster.etcd.start()?;
    eventually("the loss shows", || {
        ensure!(cluster.view().topics != before);
        Ok(())
    })
}

/// The dry run, once these brokers have stopped.
fn await_witnesses(cluster: &Cluster, brokers: &[usize]) -> Result<Value> {
    let names: Vec<_> = brokers.iter().map(|broker| cluster[*broker].id()).collect();
    eventually("the brokers have stopped and testified", || {
        let report = cluster[brokers[0]].http().read(RECOVER)?;
        let recorded = cluster.view().recovery.witnesses.len() == brokers.len();
        ensure!(
            report["needed"] == true && report["witnesses"] == json!(names) && recorded,
            "{report}"
        );
        Ok(report)
    })
}

fn recover(cluster: &Cluster, broker: usize, parameters: &str) -> Result<()> {
    let report = cluster[broker].http().v1().order(&format!("{RECOVER}{parameters}"))?.json()?;
    ensure!(report["applied"] == true, "{report}");
    Ok(())
}

fn await_serving(cluster: &Cluster, brokers: &[usize], topic: NewTopic) -> Result<()> {
    brokers.iter().try_for_each(|broker| cluster.await_live(*broker))?;
    cluster.await_settled(topic)
}

fn actions(report: &Value) -> Vec<String> {
    let changes = report["changes"].as_array().into_iter().flatten();
    changes.map(|it| format!("{} {}", it["action"], it["topic"]).replace('"', "")).collect()
}

fn record_of(cluster: &Cluster, topic: NewTopic) -> Result<Topic> {
    Ok((*cluster.topic(topic)?.topic).clone())
}

#[test]
fn an_emptied_etcd_stops_the_brokers_and_is_rebuilt_from_them() -> Result<()> {
    let mut cluster = cluster_with(SPREAD)?;
    let http = cluster[0].http();
    http.order("/channel/create?topic=orders&channel=audit")?;
    http.order("/channel/config?topic=orders&channel=audit&max_attempts=7&dead_letter_topic=dead")?;
    http.order("/topic/config?topic=orders&deduplication_window=9m")?;
    let (done, mut waiting) = (numbered("done", 10), numbered("waiting", 30));
    cluster[0].connect()?.publish_each("orders", &done)?;
    let mut consumer = cluster[1].consumer(SPREAD, 100)?;
    consumer.consume(&done)?;
    consumer.ready(0)?;
    let_progress_commit();
    for (broker, share) in waiting.chunks(10).enumerate() {
        cluster[broker].connect()?.publish_each("orders", share)?;
    }
    let (record, epoch) = (record_of(&cluster, SPREAD)?, cluster.state(SPREAD, 0)?.epoch);
    assert!(record.channels.values().any(|it| it.policy.dead_letters.is_some()));
    assert_eq!(record.config.deduplication_window, Duration::from_secs(540));
    let uid = cluster.view().cluster_uid.clone();

    restore(&mut cluster, &Snapshot::new())?;
    let report = await_witnesses(&cluster, &[0, 1, 2])?;
    assert_eq!(actions(&report), ["restore orders"]);
    assert_eq!((&report["missing"], &report["applied"]), (&json!([]), &json!(false)));
    assert!(cluster.view().topics.is_empty(), "the dry run changes nothing");

    let mut producer = cluster[0].connect()?;
    producer.send(with_body("PUB orders", "refused"))?;
    let answer = producer.next(PATIENCE)?;
    assert!(matches!(&answer, Event::Error(text) if text.contains("nsqctl recover")), "{answer:?}");
    let refusal = http.post("/pub?topic=new", b"refused")?.with_status(503)?;
    assert!(refusal.body.contains("etcd does not hold this cluster"), "{}", refusal.body);
    http.clone().header("Host", "stranger.example").post(RECOVER, b"")?.with_status(403)?;

    recover(&cluster, 1, "")?;
    await_serving(&cluster, &[0, 1, 2], SPREAD)?;
    assert_eq!((record_of(&cluster, SPREAD)?, cluster.view().cluster_uid.clone()), (record, uid));
    assert!(cluster.state(SPREAD, 0)?.epoch > epoch);
    assert_eq!(http.read(RECOVER)?["needed"], false);

    cluster[2].connect()?.publish("orders", "after")?;
    waiting.push("after".into());
    // It has stayed connected throughout.
    consumer.ready(100)?;
    receive_exactly(&mut consumer, &waiting)?;
    let audit = NewTopic { channel: "audit", ..SPREAD };
    receive_exactly(&mut cluster[0].consumer(audit, 100)?, &[done, waiting].concat()).map(drop)
}

#[test]
fn brokers_start_on_an_empty_etcd_that_an_operator_has_begun_to_fill() -> Result<()> {
    let mut cluster = cluster_with(REPLICATED)?;
    let (bodies, record) = (numbered("message", 20), record_of(&cluster, REPLICATED)?);
    cluster[0].connect()?.publish_each("orders", &bodies)?;
    (0..3).try_for_each(|broker| cluster[broker].terminate())?;
    let logs = |cluster: &Cluster| read_tree(&cluster[0].data_path().join("partitions"));
    let files = logs(&cluster)?;

    restore(&mut cluster, &Snapshot::new())?;
    let config =
        EtcdConfig { endpoints: cluster.etcd.urls(), cluster_id: "default".into(), tls: None };
    cluster.with_store(async |_| {
        let operator = Store::connect(config).await?;
        operator.create_topic(&record.name, TopicConfig::replicated(3), Vec::new(), None).await
    })?;
    (0..3).try_for_each(|broker| cluster[broker].start())?;
    let report = await_witnesses(&cluster, &[0, 1, 2])?;
    assert_eq!(actions(&report), ["restore orders", "replace orders"]);
    assert!(cluster[0].process().log()?.contains("nsqctl recover"));
    assert!(logs(&cluster)? == files, "a stopped broker changes no log");

    recover(&cluster, 0, "")?;
    await_serving(&cluster, &[0, 1, 2], REPLICATED)?;
    assert_eq!(record_of(&cluster, REPLICATED)?, record);
    // What was recovered is believed after a restart too.
    cluster[0].crash_and_restart()?;
    await_serving(&cluster, &[0], REPLICATED)?;
    cluster[0].consumer(REPLICATED, 100)?.consume(&bodies).map(drop)
}

#[test]
fn an_old_snapshot_lets_no_stale_copy_lead_and_brings_no_deleted_topic_back() -> Result<()> {
    let mut cluster = cluster_with(REPLICATED)?;
    let [gone, young] = ["gone", "young"].map(|name| NewTopic { name, ..REPLICATED });
    cluster.create_topic(gone)?;
    let [leader, follower, stale] = cluster.leader_first(REPLICATED)?;
    let old = snapshot(&mut cluster)?;

    // The snapshot still counts it as in sync, in the same epoch.
    cluster[stale].kill()?;
    cluster.await_state("it is out of sync", (REPLICATED, 0), |state| state.in_sync.len() == 2)?;
    let bodies = numbered("message", 20);
    let mut producer = cluster[leader].connect()?;
    producer.publish_each("orders", &bodies)?;
    cluster[leader].http().order("/topic/delete?topic=gone")?;
    cluster[leader].create_topic(NewTopic { replicas: 2, ..young })?;
    producer.publish("young", "young")?;
    let epoch = cluster.state(REPLICATED, 0)?.epoch;
    cluster[leader].terminate()?;
    cluster[follower].terminate()?;

    restore(&mut cluster, &old)?;
    cluster[stale].start()?;
    cluster[follower].start()?;
    let mut back = [follower, stale];
    back.sort();
    let report = await_witnesses(&cluster, &back)?;
    assert_eq!(report["missing"], json!([cluster[leader].id()]));
    cluster[stale].http().post(RECOVER, b"")?.refused(409, "BROKERS_MISSING")?;

    cluster[leader].start()?;
    let report = await_witnesses(&cluster, &[0, 1, 2])?;
    assert_eq!(actions(&report), ["delete gone", "restore orders", "restore young"]);
    recover(&cluster, stale, "")?;
    await_serving(&cluster, &[0, 1, 2], REPLICATED)?;
    assert!(cluster.state(REPLICATED, 0)?.epoch > epoch && cluster.topic(gone).is_err());
    cluster[stale].consumer(REPLICATED, 100)?.consume(&bodies)?;
    cluster[stale].consumer(young, 1)?.consume(&["young".into()]).map(drop)
}

#[test]
fn a_broker_that_is_down_during_a_recovery_rejoins_later() -> Result<()> {
    recover_without_a_broker(Broker::kill, Broker::start)
}

#[test]
fn a_broker_that_is_frozen_during_a_recovery_rejoins_later() -> Result<()> {
    recover_without_a_broker(Broker::freeze, Broker::thaw)
}

type Step = fn(&mut Broker) -> Result<()>;

fn recover_without_a_broker(stop: Step, resume: Step) -> Result<()> {
    let mut cluster = cluster_with(REPLICATED)?;
    let [absent, one, other] = cluster.leader_first(REPLICATED)?;
    let mut bodies = numbered("message", 20);
    cluster[absent].connect()?.publish_each("orders", &bodies)?;
    // Its state gets a revision that the new etcd will not reach.
    for size in 0..100 {
        let settings = Settings { size: Some(3 + (size + 1) % 2) };
        cluster.with_store(async |store| store.set_settings(settings).await)?;
    }
    cluster[one].terminate()?;
    cluster.await_state("it has left", (REPLICATED, 0), |state| state.in_sync.len() == 2)?;
    cluster[one].start()?;
    await_serving(&cluster, &[one], REPLICATED)?;
    cluster[absent].connect()?.publish("orders", "settled")?;
    stop(&mut cluster[absent])?;
    restore(&mut cluster, &Snapshot::new())?;
    await_witnesses(&cluster, &[one.min(other), one.max(other)])?;

    recover(&cluster, one, &format!("?without={}", cluster[absent].id()))?;
    cluster.await_live(other)?;
    cluster[other].connect()?.publish("orders", "meanwhile")?;
    bodies.push("meanwhile".into());
    cluster.await_state("it is out of sync", (REPLICATED, 0), |state| state.in_sync.len() == 2)?;
    resume(&mut cluster[absent])?;
    await_serving(&cluster, &[absent], REPLICATED)?;
    cluster[absent].consumer(REPLICATED, 100)?.consume(&bodies).map(drop)
}

#[test]
fn what_a_new_broker_took_while_etcd_was_empty_is_kept_under_another_name() -> Result<()> {
    let mut cluster = Cluster::start(1)?;
    cluster.create_topic(LONE)?;
    cluster[0].connect()?.publish("orders", "old")?;
    restore(&mut cluster, &Snapshot::new())?;
    let newcomer = cluster.add_broker()?;
    cluster[newcomer].connect()?.publish("orders", "new")?;
    let displaced = format!("displaced-{}", cluster.topic(LONE)?.topic.id);

    assert_eq!(actions(&await_witnesses(&cluster, &[0])?), ["restore orders", "rename orders"]);
    recover(&cluster, 0, "")?;
    let status = cluster[newcomer].process().await_exit()?;
    assert!(!status.success() && cluster[newcomer].process().log()?.contains("must start again"));
    cluster[newcomer].start()?;

    await_serving(&cluster, &[0, newcomer], LONE)?;
    receive_exactly(&mut cluster[newcomer].consumer(LONE, 10)?, &["old".into()])?;
    let mut consumer = cluster[0].connect()?;
    consumer.subscribe(&displaced, "any", 10)?;
    receive_exactly(&mut consumer, &["new".into()]).map(drop)
}

#[test]
fn much_metadata_that_is_deleted_from_a_running_etcd_comes_back() -> Result<()> {
    let cluster = Cluster::start(2)?;
    // More writes than one transaction takes, and more bytes than one record does.
    let wide = NewTopic { name: "wide", partitions: 70, ..LONE };
    [LONE, wide].into_iter().try_for_each(|topic| cluster.create_topic(topic))?;
    let names = numbered(&"c".repeat(59), 1500);
    let fill = |topic: &mut Topic| topic.add_channels(names.iter().map(|it| it.parse().unwrap()));
    let name = LONE.name.parse()?;
    let record = cluster.with_store(async |store| store.update_topic(&name, fill).await)?;
    cluster[0].connect()?.publish("wide", "kept")?;

    let etcd = Http::new(cluster.etcd.url().trim_start_matches("http://").parse()?);
    let all = json!({"key": BASE64.encode("/nsq/"), "range_end": BASE64.encode("/nsq0")});
    // Their views must have the channels first.
    for broker in cluster.brokers() {
        eventually("it knows the channels", || {
            let listed = broker.lookup().read("/channels?topic=orders")?;
            ensure!(listed["channels"].as_array().is_some_and(|all| all.len() > names.len()));
            Ok(())
        })?;
    }
    etcd.post("/v3/kv/deleterange", all.to_string().as_bytes())?.success()?;
    await_witnesses(&cluster, &[0, 1])?;
    assert!(cluster.view().recovery.witnesses.values().all(|witness| witness.parts > 1));
    recover(&cluster, 0, "")?;
    await_serving(&cluster, &[0, 1], wide)?;
    assert_eq!(record_of(&cluster, LONE)?, *record.topic);
    cluster[1].consumer(wide, 1)?.consume(&["kept".into()]).map(drop)
}

#[test]
fn brokers_go_on_by_themselves_when_etcd_gets_its_data_back() -> Result<()> {
    let mut cluster = cluster_with(REPLICATED)?;
    cluster[0].connect()?.publish("orders", "kept")?;
    let current = snapshot(&mut cluster)?;
    restore(&mut cluster, &Snapshot::new())?;
    await_witnesses(&cluster, &[0, 1, 2])?;

    restore(&mut cluster, &current)?;
    eventually("publishes are taken again", || cluster[1].connect()?.publish("orders", "again"))?;
    cluster[1].consumer(REPLICATED, 10)?.consume(&["kept".into(), "again".into()]).map(drop)
}

#[test]
fn a_broker_refuses_the_etcd_of_a_cluster_that_has_its_own_of_that_name() -> Result<()> {
    let (mut cluster, other) = (Cluster::start(1)?, Cluster::start(1)?);
    cluster.create_topic(LONE)?;
    cluster[0].terminate()?;
    let mut arguments: Vec<_> = cluster[0]
        .process()
        .command()
        .get_args()
        .map(Into::into)
        .collect::<Vec<std::ffi::OsString>>();
    let url = arguments.iter().position(|it| it == "--etcd").context("no --etcd")? + 1;
    arguments[url] = other.etcd.url().into();
    let mut mistaken = std::process::Command::new(cluster[0].process().command().get_program());
    mistaken.args(arguments);
    *cluster[0].process().command() = mistaken;

    cluster[0].process().spawn()?;
    assert!(!cluster[0].process().await_exit()?.success());
    assert!(cluster[0].process().log()?.contains("Check --etcd"));
    other[0].connect()?.publish("orders", "undisturbed")
}
