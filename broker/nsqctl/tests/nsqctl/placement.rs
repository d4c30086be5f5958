//! `status`, `rebalance`, `broker` and `bench`.

use anyhow::{Result, ensure};
use nsq_e2e::{Cluster, NewTopic, Sandbox, eventually, expect_fields};
use serde_json::json;

use crate::{Nsqctl, ORDERS, lone_broker, program::expect_row, three_brokers};

#[test]
fn status_says_which_channel_is_behind_and_which_replicas_are_out_of_sync() -> Result<()> {
    let (mut cluster, nsqctl) = three_brokers()?;
    nsqctl.ok("pub orders a b")?;
    eventually("all is shown as well", || {
        let status = nsqctl.ok("status")?;
        expect_row(&status, "Health: ok")?;
        expect_row(&status, "nsqd-2 up - 1 3 0")?;
        expect_row(&status, "orders billing 2 * 0 0 0 no consumers")
    })?;

    cluster[2].kill()?;
    eventually("the loss is shown", || {
        let status = nsqctl.run("status")?.with_code(6)?;
        expect_row(&status, "Health: degraded")?;
        expect_row(&status, "nsqd-2 down - 0 3 3")?;
        expect_row(&status, "orders 1 under replicated")?;
        ensure!(status.contains("nsqd-2 (down"), "{status}");
        Ok(())
    })?;
    let yaml = nsqctl.run("status -o yaml")?.with_code(6)?;
    let status: serde_json::Value = serde_yaml::from_str(&yaml)?;
    assert_eq!(status["unsettled"].as_array().map(Vec::len), Some(3));
    Ok(())
}

#[test]
fn rebalance_shows_its_moves_and_follows_them_to_the_end() -> Result<()> {
    let (cluster, topic) = (Cluster::start(3)?, NewTopic { replicas: 1, ..ORDERS });
    cluster.create_topic(topic)?;
    let nsqctl = Nsqctl::of(&cluster[0])?;
    nsqctl.ok("pub orders kept -p 0")?;
    // All are pinned where they are first, or the balancer would answer the first move.
    let leaders = (0..3).map(|it| Ok(cluster[cluster.leader(topic, it)?].id().to_string()));
    let leaders = leaders.collect::<Result<Vec<_>>>()?;
    for to in [None, Some("nsqd-0")] {
        for (partition, from) in leaders.iter().enumerate() {
            let places = format!("move_from={from}&move_to={}", to.unwrap_or(from));
            let path = format!("/topic/partition/move?topic=orders&partition={partition}&{places}");
            cluster[0].http().order(&path)?;
        }
    }
    let pinned = nsqctl.run("rebalance")?;
    ensure!(pinned.with_code(0)?.ends_with("the cluster is balanced\n"));
    ensure!(pinned.stderr.contains("without --unpin: orders"), "{}", pinned.stderr);

    let planned = nsqctl.ok("rebalance --unpin --dry-run")?;
    expect_row(&planned, "orders * nsqd-1 nsqd-0 nsqd-0 -> nsqd-1 no")?;
    expect_row(&planned, "orders * nsqd-2 nsqd-0 nsqd-0 -> nsqd-2 no")?;
    nsqctl.fails("rebalance --unpin", 2, "--yes")?;
    assert_eq!(nsqctl.json("rebalance --dry-run")?["moves"], json!([]));

    let done = nsqctl.json("rebalance --unpin --yes")?;
    assert_eq!(
        (&done["finished"], done["moves"].as_array().map(Vec::len)),
        (&json!(true), Some(2))
    );
    let brokers = nsqctl.ok("broker list")?;
    (0..3).try_for_each(|index| expect_row(&brokers, &format!("nsqd-{index} up - 1 1")))?;
    assert_eq!(nsqctl.ok("peek orders --raw")?, "kept\n");
    Ok(())
}

#[test]
fn moves_that_nobody_makes_show_a_bar_until_time_is_up() -> Result<()> {
    let mut cluster = Cluster::start_in(&Sandbox::for_test()?, 1, &["--balancer=false"])?;
    cluster.create_topic(NewTopic { partitions: 4, replicas: 1, ..ORDERS })?;
    cluster.add_broker()?;
    let nsqctl = Nsqctl::of(&cluster[1])?;
    let shown = nsqctl.on_terminal("rebalance --timeout 1ms", "")?.with_code(1)?;
    ensure!(shown.contains("] 0/2 partitions moved") && shown.contains("time is up"), "{shown}");
    nsqctl.fails("rebalance", 6, "no balancer is running")
}

#[test]
fn a_broker_is_drained_and_then_forgotten() -> Result<()> {
    let (mut cluster, topic) = (Cluster::start(3)?, NewTopic { replicas: 2, ..ORDERS });
    cluster.create_topic(topic)?;
    let nsqctl = Nsqctl::of(&cluster[0])?;
    for partition in 0..3 {
        nsqctl.ok(&format!("pub orders m{partition} -p {partition}"))?;
    }
    expect_row(&nsqctl.ok("broker drain nsqd-2 --dry-run")?, "orders * * nsqd-2")?;
    nsqctl.fails("broker drain nsqd-2", 2, "--yes")?;
    nsqctl.fails("broker drain nsqd-9 -y", 4, "nsqd-0,nsqd-1,nsqd-2")?;
    nsqctl.fails("broker forget nsqd-2", 1, "nsqctl broker drain nsqd-2")?;
    expect_row(&nsqctl.ok("broker list")?, "nsqd-2 up - 1 2")?;

    nsqctl.ok("broker drain nsqd-2 --yes --no-wait")?;
    nsqctl.ok("broker undrain nsqd-2")?;
    expect_row(&nsqctl.ok("broker list")?, "nsqd-2 up -")?;

    ensure!(nsqctl.ok("broker drain nsqd-2 --yes")?.contains("nsqd-2 is empty"));
    expect_row(&nsqctl.ok("broker list")?, "nsqd-2 up, draining - 0 0")?;
    nsqctl.fails("broker drain nsqd-1 -y", 1, "add a broker first")?;
    cluster[2].terminate()?;
    eventually("it can be forgotten", || nsqctl.ok("broker forget nsqd-2"))?;
    assert_eq!(nsqctl.json("broker list")?.as_array().map(Vec::len), Some(2));
    nsqctl.await_lines("peek orders --raw", &["m0", "m1", "m2"])
}

#[test]
fn bench_accounts_for_every_message_and_removes_its_topic() -> Result<()> {
    let (_cluster, nsqctl) = three_brokers()?;
    let result = nsqctl.json("bench --count 3001 --size 50 -p 2 --connections 3 --window 100")?;
    expect_fields(&result, json!({"partitions": 2, "replicas": 3, "durability": "Fsync"}))?;
    for (stage, name) in [(0, "acknowledged"), (1, "delivered")] {
        let stage = &result["stages"][stage];
        expect_fields(stage, json!({"name": name, "messages": 3001}))?;
        assert!(
            stage["p50_ms"].as_f64() > Some(0.0)
                && stage["p50_ms"].as_f64() <= stage["max_ms"].as_f64()
        );
    }
    let paced = nsqctl.json("bench --count 51 --rate 100")?;
    assert!(paced["stages"][0]["messages_per_second"].as_u64() <= Some(102), "{paced}");
    assert_eq!(nsqctl.json("topic list bench")?, json!([]));
    Ok(())
}

#[test]
fn an_interrupted_bench_removes_its_topic() -> Result<()> {
    let (_broker, nsqctl) = lone_broker()?;
    let (mut bench, _) = nsqctl.start("bench --rate 10")?;
    eventually("it has its topic", || expect_row(&nsqctl.ok("topic list bench")?, "* ok 1 1 1"))?;
    bench.signal("INT")?;
    assert_eq!(bench.wait()?.code(), Some(1));
    assert_eq!(nsqctl.json("topic list bench")?, json!([]));
    Ok(())
}
