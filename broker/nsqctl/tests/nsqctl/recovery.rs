//! `recover`.

use std::fs;

use anyhow::{Result, ensure};
use nsq_e2e::{Cluster, NewTopic, eventually};

use crate::{Nsqctl, ORDERS, program::expect_row, three_brokers};

#[test]
fn lost_metadata_is_rebuilt_only_when_each_missing_broker_is_named() -> Result<()> {
    let (mut cluster, nsqctl) = three_brokers()?;
    nsqctl.ok("pub orders a b c")?;
    let sound = nsqctl.ok("recover")?;
    assert_eq!(sound, "The metadata needs no recovery.\nNo partition needs recovery.\n");

    cluster[2].terminate()?;
    cluster.etcd.kill()?;
    fs::remove_dir_all(cluster.etcd.data_path(0))?;
    cluster.etcd.start()?;
    eventually("both brokers have noticed", || {
        ensure!(cluster.view().recovery.witnesses.len() == 2);
        let report = nsqctl.run("recover --dry-run")?.with_code(6)?;
        expect_row(&report, "Answered: nsqd-0,nsqd-1")?;
        expect_row(&report, "orders restore")
    })?;
    nsqctl.fails("status", 6, "nsqctl recover")?;
    nsqctl.fails("recover --yes", 6, "--without nsqd-2")?;
    nsqctl.fails("recover --without nsqd-2 --dry-run", 6, "without --dry-run")?;
    nsqctl.fails("recover --without nsqd-2", 2, "add --yes")?;
    ensure!(cluster.view().topics.is_empty());

    assert_eq!(nsqctl.json("recover --without nsqd-2 --yes")?["metadata"]["applied"], true);
    cluster[2].start()?;
    eventually("the cluster is whole", || nsqctl.ok("status"))?;
    assert_eq!(nsqctl.ok("tail orders -c billing --count 3")?, "a\nb\nc\n");
    Ok(())
}

#[test]
fn a_stale_copy_leads_only_once_the_loss_is_accepted() -> Result<()> {
    let (mut cluster, topic) = (Cluster::start(3)?, NewTopic { partitions: 1, ..ORDERS });
    cluster.create_topic(topic)?;
    let [leader, follower, stale] = cluster.leader_first(topic)?;
    let (nsqctl, partition) = (Nsqctl::of(&cluster[leader])?, "recover -t orders -p 0");
    ensure!(nsqctl.ok(&format!("{partition} --accept-loss -y"))?.contains("needs no recovery"));
    nsqctl.ok("pub orders kept")?;
    cluster[stale].kill()?;
    nsqctl.ok("pub orders lost")?;
    [leader, follower].into_iter().try_for_each(|broker| cluster[broker].freeze())?;
    [leader, follower].into_iter().try_for_each(|broker| cluster[broker].destroy())?;
    (0..3).try_for_each(|broker| cluster[broker].start())?;

    let chosen = cluster[stale].id();
    eventually("all three copies are shown", || {
        let outcome = nsqctl.run("recover --yes")?;
        outcome.failed(6, "--topic orders --partition 0 --accept-loss")?;
        let report = outcome.with_code(6)?;
        expect_row(&report, "Out of reach: -")?;
        expect_row(&report, &format!("Would use: {chosen}"))
    })?;
    let waiting = cluster.state(topic, 0)?;
    nsqctl.fails(&format!("{partition} --accept-loss --yes --dry-run"), 6, "may lack")?;
    nsqctl.fails(&format!("{partition} --yes"), 2, "--accept-loss")?;
    nsqctl.fails(&format!("{partition} --accept-loss"), 2, "add --yes")?;
    nsqctl.fails(&format!("{partition} --accept-loss -y --broker nobody"), 6, "no copy")?;
    assert_eq!(cluster.state(topic, 0)?, waiting);

    let done = nsqctl.ok(&format!("{partition} --accept-loss --yes"))?;
    ensure!(done.ends_with(&format!("goes on from the copy on {chosen}\n")), "{done}");
    nsqctl.ok("pub orders after")?;
    assert_eq!(nsqctl.ok("tail orders -c billing --count 2")?, "kept\nafter\n");
    Ok(())
}
