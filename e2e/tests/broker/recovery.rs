//! What a lone broker still knows after a crash or a restart.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use nsq_cluster::Durability;
use nsq_e2e::{Broker, NewTopic, SteadyPublisher, batch, numbered};

use crate::{
    LONE, broker_with, let_progress_commit, receive_exactly, texts, unfinished_work::UnfinishedWork,
};

in_both_durabilities!(acknowledged_messages_survive_sigkill);
fn acknowledged_messages_survive_sigkill(durability: Durability) -> Result<()> {
    let topic = NewTopic { durability, ..LONE };
    let mut broker = broker_with(topic)?;
    let bodies = numbered("m", 1000);
    let mut producer = broker.connect()?;
    producer.publish_each("orders", &bodies[..800])?;
    producer.call("MPUB orders", batch(&bodies[800..999]))?;
    broker.http().post("/pub?topic=orders", bodies[999].as_bytes())?.success()?;

    broker.crash_and_restart()?;
    assert_eq!(broker.http().topic_stats("orders")?["message_count"], 1000);
    let messages = receive_exactly(&mut broker.consumer(topic, 100)?, &bodies)?;
    assert_eq!(texts(&messages), bodies);
    Ok(())
}

in_both_durabilities!(repeated_crashes_in_mid_stream_lose_nothing);
fn repeated_crashes_in_mid_stream_lose_nothing(durability: Durability) -> Result<()> {
    let topic = NewTopic { durability, partitions: 2, ..LONE };
    let mut broker = broker_with(topic)?;
    let mut acknowledged = Vec::new();
    for round in 0..5 {
        let start = |side| SteadyPublisher::start(&broker, topic, &format!("{side}{round}"));
        let publishers = [start("left")?, start("right")?];
        broker.crash_and_restart()?;
        acknowledged.extend(publishers.into_iter().flat_map(SteadyPublisher::abandon));
    }

    let messages = broker.consumer(topic, 100)?.consume(&acknowledged)?;
    let ids: BTreeSet<_> = messages.iter().map(|message| &message.id).collect();
    assert_eq!(ids.len(), messages.len(), "an id was given out twice");
    Ok(())
}

in_both_durabilities!(unfinished_messages_are_delivered_again_after_sigkill);
fn unfinished_messages_are_delivered_again_after_sigkill(durability: Durability) -> Result<()> {
    let topic = NewTopic { durability, ..LONE };
    let mut broker = broker_with(topic)?;
    let bodies = numbered("m", 100);
    broker.connect()?.publish_each("orders", &bodies)?;

    // The first crash may beat the record of what was handed out; the second does not.
    for pause in [|| {}, let_progress_commit] {
        let mut consumer = broker.consumer(topic, 100)?;
        consumer.take(100)?;
        pause();
        broker.crash_and_restart()?;
    }
    receive_exactly(&mut broker.consumer(topic, 100)?, &bodies).map(drop)
}

in_both_durabilities!(progress_and_attempts_survive_sigkill);
fn progress_and_attempts_survive_sigkill(durability: Durability) -> Result<()> {
    let topic = NewTopic { durability, ..LONE };
    let mut broker = broker_with(topic)?;
    let work = UnfinishedWork::leave_on(&broker, topic)?;
    let_progress_commit();
    broker.crash_and_restart()?;
    work.assert_resumed_on(&broker)
}

in_both_durabilities!(sigterm_saves_even_the_latest_progress);
fn sigterm_saves_even_the_latest_progress(durability: Durability) -> Result<()> {
    let topic = NewTopic { durability, ..LONE };
    let mut broker = broker_with(topic)?;
    let work = UnfinishedWork::leave_on(&broker, topic)?;
    broker.terminate()?;
    broker.start()?;
    work.assert_resumed_on(&broker)
}

#[test]
fn a_backlog_with_no_channel_survives_for_the_first_one() -> Result<()> {
    let mut broker = Broker::lone(&[])?;
    let bodies = numbered("m", 10);
    broker.connect()?.publish_each("orders", &bodies)?;
    broker.crash_and_restart()?;
    receive_exactly(&mut broker.consumer(LONE, 10)?, &bodies).map(drop)
}

#[test]
fn a_channel_is_durable_from_the_ok_of_its_sub() -> Result<()> {
    let mut broker = broker_with(LONE)?;
    let audit = NewTopic { channel: "audit", ..LONE };
    broker.connect()?.publish("orders", "before")?;
    let _consumer = broker.consumer(audit, 0)?;
    broker.crash_and_restart()?;

    broker.connect()?.publish("orders", "after")?;
    receive_exactly(&mut broker.consumer(audit, 10)?, &["after".into()]).map(drop)
}

in_both_durabilities!(a_last_write_cut_short_at_any_byte_is_dropped_whole);
fn a_last_write_cut_short_at_any_byte_is_dropped_whole(durability: Durability) -> Result<()> {
    tear_last_write_at_every_byte(durability, |file, kept| file.truncate(kept))
}

/// A file system may record a file's new length and lose its new bytes.
#[test]
fn a_last_write_that_turns_to_zeros_at_any_byte_is_dropped_whole() -> Result<()> {
    tear_last_write_at_every_byte(Durability::Fsync, |file, kept| file[kept..].fill(0))
}

#[test]
fn what_a_power_cut_takes_from_a_log_comes_back_from_the_ring() -> Result<()> {
    let mut broker = broker_with(LONE)?;
    let mut producer = broker.connect()?;
    producer.publish("orders", "early")?;
    let segment = open_segment(&broker)?;
    let before = fs::read(&segment)?;
    producer.call("MPUB orders", batch(&["a", "b", "c"]))?;
    broker.kill()?;
    fs::write(&segment, before)?;
    assert_eq!(publish_and_read_back(&mut broker, LONE)?, ["early", "a", "b", "c", "late"]);
    Ok(())
}

/// The write had not reached the ring.
fn tear_last_write_at_every_byte(
    durability: Durability,
    tear: impl Fn(&mut Vec<u8>, usize),
) -> Result<()> {
    let topic = NewTopic { durability, ..LONE };
    let mut broker = broker_with(topic)?;
    let mut producer = broker.connect()?;
    producer.publish("orders", "early")?;
    let segment = open_segment(&broker)?;
    let write_starts = fs::read(&segment)?.len();
    let ring = broker.data_path().join("ring");
    let ring_before = fs::read(&ring)?;
    producer.call("MPUB orders", batch(&["a", "b", "c"]))?;
    broker.kill()?;
    fs::write(&ring, ring_before)?;
    let whole = fs::read(&segment)?;
    assert!(whole.len() > write_starts, "the MPUB is not in {}", segment.display());
    let files = read_tree(broker.data_path())?;

    for kept in write_starts..=whole.len() {
        let mut torn = whole.clone();
        tear(&mut torn, kept);
        restore_tree(broker.data_path(), &files)?;
        fs::write(&segment, &torn)?;

        let wanted: &[_] =
            if torn == whole { &["early", "a", "b", "c", "late"] } else { &["early", "late"] };
        let received = publish_and_read_back(&mut broker, topic)
            .with_context(|| format!("with {kept} of {} bytes kept", whole.len()))?;
        assert_eq!(received, wanted, "with {kept} of {} bytes kept", whole.len());
    }
    Ok(())
}

/// The second start shows that what is written after a repair does not lie behind the damage.
fn publish_and_read_back(broker: &mut Broker, topic: NewTopic) -> Result<Vec<String>> {
    broker.start()?;
    broker.connect()?.publish("orders", "late")?;
    broker.crash_and_restart()?;
    let messages = broker.consumer(topic, 10)?.consume(&["late".into()])?;
    broker.kill()?;
    Ok(texts(&messages))
}

fn open_segment(broker: &Broker) -> Result<PathBuf> {
    let directory = broker.replica_directories()?.pop().context("no partition directory")?;
    let mut paths = read_tree(&directory)?.into_iter().map(|(path, _)| path);
    paths.find(|path| path.extension().is_some_and(|end| end == "open")).context("no open segment")
}

fn read_tree(directory: &Path) -> Result<Vec<(PathBuf, Vec<u8>)>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        if path.is_dir() {
            files.extend(read_tree(&path)?);
        } else {
            let content = fs::read(&path)?;
            files.push((path, content));
        }
    }
    Ok(files)
}

fn restore_tree(directory: &Path, files: &[(PathBuf, Vec<u8>)]) -> Result<()> {
    fs::remove_dir_all(directory)?;
    for (path, content) in files {
        fs::create_dir_all(path.parent().context("no parent")?)?;
        fs::write(path, content)?;
    }
    Ok(())
}
