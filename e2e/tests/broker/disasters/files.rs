//! Segments that rot or vanish, whether or not anybody reads them.

use std::{fs, os::unix::fs::FileExt, path::PathBuf};

use anyhow::{Context, Result, ensure};
use nsq_cluster::Durability;
use nsq_e2e::{Broker, Cluster, NewTopic, Sandbox, eventually, numbered};

use crate::{LONE, REPLICATED, receive_exactly};

const SCRUBBING: [&str; 2] = ["--scrub-interval=100ms", "--scrub-bytes-per-second=100000000"];
/// How far before a lone message's body its batch's length lies.
const BATCH_LENGTH: usize = 48;

/// Oldest first.
fn segments(broker: &Broker) -> Result<Vec<PathBuf>> {
    let directory = broker.replica_directories()?.pop().context("no replica")?;
    let mut all = fs::read_dir(directory)?.map(|it| Ok(it?.path())).collect::<Result<Vec<_>>>()?;
    all.retain(|path| path.extension().is_some_and(|it| it == "log" || it == "open"));
    all.sort();
    Ok(all)
}

/// Three segments' worth.
fn fill(broker: &Broker) -> Result<Vec<String>> {
    let bodies: Vec<_> =
        numbered("message", 140).into_iter().map(|it| it + &" ".repeat(1_000_000)).collect();
    let mut producer = broker.connect()?;
    bodies.iter().try_for_each(|body| producer.publish("orders", body))?;
    Ok(bodies)
}

/// Lets `harm` at a copy, and waits until another copy on the same broker has taken its place.
fn await_repair(
    cluster: &mut Cluster,
    (topic, victim): (NewTopic, usize),
    harm: impl FnOnce(&mut Broker) -> Result<()>,
) -> Result<()> {
    let named = cluster.state(topic, 0)?.member(&cluster[victim].id()).cloned();
    let named = named.context("it is not in sync")?;
    harm(&mut cluster[victim])?;
    cluster.await_state("it is back as another copy", (topic, 0), |state| {
        state.in_sync.len() == topic.replicas as usize && !state.in_sync.contains(&named)
    })?;
    cluster.await_settled(topic)
}

#[test]
fn the_scrub_finds_a_flipped_bit_that_nobody_reads_and_has_it_repaired() -> Result<()> {
    let mut cluster = Cluster::start_in(&Sandbox::for_test()?, 3, &SCRUBBING)?;
    cluster.create_topic(REPLICATED)?;
    let [leader, follower, _] = cluster.leader_first(REPLICATED)?;
    let bodies = numbered("message", 30);
    let mut producer = cluster[leader].connect()?;
    bodies.iter().try_for_each(|body| producer.publish("orders", body))?;

    for (victim, before) in
        [(follower, BATCH_LENGTH), (follower, 0), (leader, BATCH_LENGTH), (leader, 0)]
    {
        let path = segments(&cluster[victim])?.remove(0);
        let sound = fs::read(&path)?;
        let at = memchr::memmem::find(&sound, b"message-15").context("not stored")? - before;
        await_repair(&mut cluster, (REPLICATED, victim), |_| {
            Ok(fs::File::options()
                .write(true)
                .open(&path)?
                .write_all_at(&[sound[at] ^ 1], at as u64)?)
        })?;
        assert_eq!(fs::read(&path)?[..at + 100], sound[..at + 100]);
    }
    receive_exactly(&mut cluster[leader].consumer(REPLICATED, 100)?, &bodies).map(drop)
}

#[test]
fn the_scrub_leaves_sound_copies_alone_under_load() -> Result<()> {
    let flags = [SCRUBBING[0], SCRUBBING[1], "--log-level=debug"];
    let mut cluster = Cluster::start_in(&Sandbox::for_test()?, 3, &flags)?;
    cluster.create_topic(REPLICATED)?;
    let mut producer = cluster[0].connect()?;
    eventually("every broker has checked its log ten times", || {
        producer.publish_each("orders", &numbered("message", 100))?;
        (0..3).try_for_each(|broker| {
            ensure!(cluster[broker].process().log()?.matches("checked all logs").count() > 10);
            Ok(())
        })
    })?;
    assert!(cluster.state(REPLICATED, 0)?.in_sync.iter().all(|it| it.copy.generation == 0));
    Ok(())
}

#[test]
fn a_segment_file_that_is_removed_is_fetched_again() -> Result<()> {
    let topic = NewTopic { replicas: 2, durability: Durability::Buffered, ..LONE };
    let mut cluster = Cluster::start_in(&Sandbox::for_test()?, 2, &[])?;
    cluster.create_topic(topic)?;
    let [leader, follower] = cluster.leader_first(topic)?;
    let bodies = fill(&cluster[leader])?;

    for (victim, place) in [(follower, 2), (leader, 1), (leader, 0)] {
        let reports = |broker: &mut Broker| -> Result<_> {
            Ok(broker.process().log()?.matches(" is damaged").count())
        };
        let before = reports(&mut cluster[victim])?;
        cluster[victim].terminate()?;
        cluster.await_state("it has left", (topic, 0), |state| state.in_sync.len() == 1)?;
        let removed = segments(&cluster[victim])?.remove(place);
        fs::remove_file(&removed)?;
        cluster[victim].start()?;
        cluster.await_settled(topic)?;
        let fetched = segments(&cluster[victim])?;
        assert!(
            fetched.len() == 3 && fetched[place].file_stem() == removed.file_stem(),
            "{fetched:?}"
        );
        assert_eq!(reports(&mut cluster[victim])?, before + 1);
    }
    cluster[follower].destroy()?;
    cluster[leader].consumer(topic, 10)?.consume(&bodies).map(drop)
}

#[test]
fn a_leader_whose_only_segment_is_removed_while_all_are_down_erases_nothing() -> Result<()> {
    let mut cluster = crate::cluster_with(REPLICATED)?;
    let [leader, one, other] = cluster.leader_first(REPLICATED)?;
    let bodies = numbered("message", 30);
    cluster[leader].connect()?.publish_each("orders", &bodies)?;
    (0..3).try_for_each(|broker| cluster[broker].freeze())?;
    (0..3).try_for_each(|broker| cluster[broker].kill())?;
    fs::remove_file(&segments(&cluster[leader])?[0])?;
    [leader, one, other].into_iter().try_for_each(|broker| cluster[broker].start())?;
    cluster[leader].consumer(REPLICATED, 100)?.consume(&bodies).map(drop)
}

#[test]
fn with_no_other_copy_a_removed_segment_is_reported_and_the_rest_is_served() -> Result<()> {
    let topic = NewTopic { durability: Durability::Buffered, ..LONE };
    let mut broker = Broker::lone(&SCRUBBING)?;
    broker.create_topic(topic)?;
    let mut bodies = fill(&broker)?;
    let middle = eventually("the middle segment is complete", || {
        let path = segments(&broker)?.remove(1);
        ensure!(path.extension().is_some_and(|it| it == "log"));
        Ok(path)
    })?;
    let lost = fs::read(&middle)?;
    fs::remove_file(middle)?;
    for at in memchr::memmem::find_iter(&lost, b"message-") {
        bodies.retain(|body| body.as_bytes()[..13] != lost[at..at + 13]);
    }
    assert!((60..80).contains(&bodies.len()), "{} are left", bodies.len());

    eventually("the scrub reports it", || {
        ensure!(broker.process().log()?.contains("the log is damaged"));
        Ok(())
    })?;
    receive_exactly(&mut broker.consumer(topic, 10)?, &bodies).map(drop)
}
