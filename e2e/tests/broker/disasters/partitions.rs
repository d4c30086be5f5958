//! A partition whose in-sync copies are all gone.

use anyhow::{Result, ensure};
use nsq_e2e::{Cluster, eventually, expect_fields, numbered};
use serde_json::json;

use crate::{LONE, REPLICATED, cluster_with, receive_exactly};

const RECOVER: &str = "/topic/partition/recover?topic=orders&partition=0";
const ACCEPT: &str = "/topic/partition/recover?topic=orders&partition=0&accept_loss=true";

fn await_need(cluster: &Cluster, door: usize, copies: usize) -> Result<serde_json::Value> {
    eventually("the partition needs a rescue", || {
        let report = cluster[door].http().read(RECOVER)?;
        let answered = report["copies"].as_array().map(Vec::len);
        ensure!(report["needed"] == true && answered == Some(copies), "{report}");
        Ok(report)
    })
}

#[test]
fn the_best_stale_copy_leads_only_once_an_administrator_accepts_the_loss() -> Result<()> {
    let mut cluster = cluster_with(REPLICATED)?;
    let [leader, follower, stale] = cluster.leader_first(REPLICATED)?;
    let http = cluster[stale].http();
    http.post(ACCEPT, b"")?.refused(409, "NOT_NEEDED")?;
    let mut kept = numbered("kept", 20);
    cluster[leader].connect()?.publish_each("orders", &kept)?;
    cluster[stale].kill()?;
    cluster[leader].connect()?.publish("orders", "lost")?;
    [leader, follower].into_iter().try_for_each(|broker| cluster[broker].freeze())?;
    [leader, follower].into_iter().try_for_each(|broker| cluster[broker].destroy())?;
    (0..3).try_for_each(|broker| cluster[broker].start())?;

    let report = await_need(&cluster, stale, 3)?;
    expect_fields(&report, json!({"chosen": cluster[stale].id(), "applied": false}))?;
    assert_eq!(http.read("/topic/partition/recover")?["partitions"], json!([report]));
    let waiting = cluster.state(REPLICATED, 0)?;
    http.post(RECOVER, b"")?.refused(400, "LOSS_NOT_ACCEPTED")?;
    http.post(&format!("{ACCEPT}&broker=nobody"), b"")?.refused(409, "NO_COPY")?;
    http.clone().header("Host", "stranger.example").post(ACCEPT, b"")?.with_status(403)?;
    assert_eq!(cluster.state(REPLICATED, 0)?, waiting);

    assert_eq!(http.clone().v1().order(ACCEPT)?.json()?["applied"], true);
    cluster[leader].connect()?.publish("orders", "after")?;
    kept.push("after".into());
    cluster.await_state("every member is a real copy", (REPLICATED, 0), |state| {
        state.in_sync.iter().filter(|member| member.copy.directory != 0).count() == 3
    })?;
    cluster.await_settled(REPLICATED)?;
    assert_eq!(http.read("/topic/partition/recover")?["partitions"], json!([]));

    cluster[stale].destroy()?;
    receive_exactly(&mut cluster[leader].consumer(REPLICATED, 100)?, &kept).map(drop)
}

#[test]
fn a_rescued_partition_takes_no_publish_below_its_floor() -> Result<()> {
    let mut cluster = cluster_with(REPLICATED)?;
    let [leader, follower, stale] = cluster.leader_first(REPLICATED)?;
    cluster[leader].connect()?.publish("orders", "kept")?;
    cluster[stale].kill()?;
    cluster[leader].connect()?.publish("orders", "lost")?;
    [leader, follower].into_iter().try_for_each(|broker| cluster[broker].freeze())?;
    cluster[follower].destroy()?;
    cluster[leader].kill()?;
    cluster[stale].start()?;
    await_need(&cluster, stale, 1)?;
    cluster[stale].http().order(ACCEPT)?;

    // The fork's form, which waits only 2 s.
    let refusal = cluster[stale].http().post("/pub?topic=orders&partition=0", b"alone")?;
    refusal.refused(400, "E_FAILED_ON_NOT_WRITABLE")?;
    // It was given up, so what only it holds does not come back with it.
    cluster[leader].start()?;
    cluster[stale].connect()?.publish("orders", "after")?;
    let messages =
        cluster[leader].consumer(REPLICATED, 10)?.consume(&["kept".into(), "after".into()])?;
    assert!(messages.iter().all(|message| message.text() != "lost"));
    Ok(())
}

#[test]
fn a_topic_whose_only_replica_was_wiped_starts_again_with_its_channels() -> Result<()> {
    let mut cluster = Cluster::start(1)?;
    cluster.create_topic(LONE)?;
    cluster[0].connect()?.publish("orders", "lost")?;
    cluster[0].destroy()?;
    cluster[0].start()?;
    await_need(&cluster, 0, 1)?;
    cluster[0].http().order(ACCEPT)?;
    cluster[0].connect()?.publish("orders", "after")?;
    receive_exactly(&mut cluster[0].consumer(LONE, 10)?, &["after".into()]).map(drop)
}
