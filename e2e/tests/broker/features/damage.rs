//! Bits that flip on disk.

use std::{fs, os::unix::fs::FileExt, path::PathBuf};

use anyhow::{Context, Result};
use nsq_e2e::{Broker, numbered};

use super::lose_leader;
use crate::{LONE, REPLICATED, broker_with, cluster_with, let_progress_commit, receive_exactly};

/// How far before a lone message's body these lie.
const BODY: usize = 0;
const BATCH_LENGTH: usize = 48;
const BATCH_START: usize = 56;

fn segment_with(broker: &Broker, body: &str) -> Result<(PathBuf, usize, Vec<u8>)> {
    let directory = broker.replica_directories()?.pop().context("no replica")?;
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        let bytes = fs::read(&path)?;
        if let Some(at) = memchr::memmem::find(&bytes, body.as_bytes()) {
            return Ok((path, at, bytes));
        }
    }
    anyhow::bail!("no file holds {body}")
}

fn flip_bit(broker: &Broker, body: &str, before: usize) -> Result<()> {
    if broker.process_id().is_none() {
        // Or the next start would mend what was written so lately.
        fs::write(broker.data_path().join("ring"), "")?;
    }
    let (path, at, bytes) = segment_with(broker, body)?;
    let file = fs::File::options().write(true).open(path)?;
    Ok(file.write_all_at(&[bytes[at - before] ^ 1], (at - before) as u64)?)
}

#[test]
fn a_damaged_copy_is_fetched_again_and_never_delivered_from() -> Result<()> {
    for (on_leader, place) in
        [(false, BATCH_LENGTH), (false, BODY), (true, BATCH_LENGTH), (true, BODY)]
    {
        let mut cluster = cluster_with(REPLICATED)?;
        let [leader, follower, _] = cluster.leader_first(REPLICATED)?;
        let victim = if on_leader { leader } else { follower };
        let bodies = numbered("message", 30);
        let mut producer = cluster[leader].connect()?;
        bodies.iter().try_for_each(|body| producer.publish("orders", body))?;
        let damaged = cluster
            .state(REPLICATED, 0)?
            .member(&cluster[victim].id())
            .cloned()
            .context("not in sync")?;

        cluster[victim].kill()?;
        flip_bit(&cluster[victim], "message-15", place)?;
        cluster[victim].start()?;
        cluster.await_state("it is back as another copy", (REPLICATED, 0), |state| {
            state.in_sync.len() == 3 && !state.in_sync.contains(&damaged)
        })?;
        cluster.await_settled(REPLICATED)?;
        segment_with(&cluster[victim], "message-15")?;

        let survivor = lose_leader(&mut cluster, REPLICATED)?;
        receive_exactly(&mut cluster[survivor].consumer(REPLICATED, 100)?, &bodies)?;
    }
    Ok(())
}

#[test]
fn a_leader_that_reads_damage_gives_way_to_a_sound_copy() -> Result<()> {
    let cluster = cluster_with(REPLICATED)?;
    let [leader, door, _] = cluster.leader_first(REPLICATED)?;
    // More than a leader keeps in memory.
    let bodies: Vec<_> =
        numbered("message", 100).into_iter().map(|it| it + &" ".repeat(100_000)).collect();
    let mut producer = cluster[leader].connect()?;
    bodies.iter().try_for_each(|body| producer.publish("orders", body))?;
    let before = cluster.state(REPLICATED, 0)?.leader;

    flip_bit(&cluster[leader], "message-15 ", BODY)?;
    let messages = cluster[door].consumer(REPLICATED, 10)?.consume(&bodies)?;
    assert!(messages.iter().all(|message| bodies.contains(&message.text())));
    cluster.await_state("it is back as another copy", (REPLICATED, 0), |state| {
        state.in_sync.len() == 3 && !state.in_sync.contains(&before)
    })
}

#[test]
fn a_leader_whose_last_batch_is_damaged_does_not_make_the_others_drop_it() -> Result<()> {
    let mut cluster = cluster_with(REPLICATED)?;
    let leader = cluster.leader(REPLICATED, 0)?;
    let bodies = numbered("message", 3);
    let mut producer = cluster[leader].connect()?;
    bodies.iter().try_for_each(|body| producer.publish("orders", body))?;
    (0..3).try_for_each(|broker| cluster[broker].freeze())?;
    (0..3).try_for_each(|broker| cluster[broker].kill())?;

    flip_bit(&cluster[leader], "message-2", BODY)?;
    cluster[leader].start()?;
    (0..3).filter(|it| *it != leader).try_for_each(|broker| cluster[broker].start())?;
    // Leadership comes back to it, which would repeat what is in flight.
    cluster.await_state("it leads again", (REPLICATED, 0), |state| {
        state.epoch.0 > 1 && state.in_sync.len() == 3
    })?;
    cluster.await_settled(REPLICATED)?;
    receive_exactly(&mut cluster[leader].consumer(REPLICATED, 10)?, &bodies).map(drop)
}

#[test]
fn damage_to_a_record_of_progress_retires_no_unfinished_message() -> Result<()> {
    let mut broker = broker_with(LONE)?;
    let (mut producer, mut consumer) = (broker.connect()?, broker.consumer(LONE, 10)?);
    producer.publish("orders", "held")?;
    consumer.message()?;
    let_progress_commit();
    producer.publish("orders", "finished")?;
    consumer.consume(&["finished".into()])?;
    let_progress_commit();
    broker.kill()?;

    // The record that lists the first as in flight ends where the second's batch begins.
    flip_bit(&broker, "finished", BATCH_START + 1)?;
    broker.start()?;
    broker.consumer(LONE, 10)?.consume(&["held".into()]).map(drop)
}

#[test]
fn with_no_other_copy_the_damage_is_reported_and_the_rest_is_served() -> Result<()> {
    let mut broker = broker_with(LONE)?;
    let mut bodies = numbered("message", 30);
    let mut producer = broker.connect()?;
    bodies.iter().try_for_each(|body| producer.publish("orders", body))?;
    broker.kill()?;
    flip_bit(&broker, &bodies.remove(15), BODY)?;

    broker.start()?;
    receive_exactly(&mut broker.consumer(LONE, 100)?, &bodies)?;
    assert!(broker.process().log()?.contains("the log is damaged"));
    Ok(())
}
