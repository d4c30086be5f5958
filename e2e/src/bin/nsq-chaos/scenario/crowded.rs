//! The death of a broker that leads 1,000 partitions, and follows 2,000 more.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, bail, ensure};
use nsq_e2e::{Client, Cluster, Event, Layout, NewTopic, PATIENCE, Sandbox, eventually, with_body};
use rustix::process::Signal;

use super::ETCD_MEMBERS;
use crate::{load::PLAIN, report::seconds};

const PARTITIONS: u32 = 1000;
const TOPICS: [&str; 3] = ["first", "second", "third"];
const GOAL: Duration = Duration::from_secs(3);
const VICTIM: usize = 0;
const DOOR: usize = 1;

type Partition = (&'static str, usize);

pub fn crowded(sandbox: &Arc<Sandbox>) -> Result<()> {
    let layout = Layout { etcd_members: ETCD_MEMBERS, ..Layout::PLAIN };
    let mut cluster = Cluster::start_as(sandbox, layout)?;
    let topics = TOPICS.map(|name| NewTopic { name, partitions: PARTITIONS, ..PLAIN });
    for topic in topics {
        // On a slow machine the call gives up before so many replicas are on disk.
        eventually("the topic takes publishes", || cluster.create_topic(topic))?;
    }
    topics.iter().try_for_each(|topic| cluster.await_settled(*topic))?;
    let (mut led, mut followed) = (Vec::new(), Vec::new());
    for topic in topics {
        for index in 0..PARTITIONS as usize {
            let list =
                if cluster.leader(topic, index)? == VICTIM { &mut led } else { &mut followed };
            list.push((topic.name, index));
        }
    }

    let mut producer = cluster[DOOR].connect()?;
    publish_to_each(&mut producer, &[&led[..], &followed].concat(), "first")?;
    let started = Instant::now();
    publish_to_each(&mut producer, &led, "before")?;
    let calm = started.elapsed();

    let killed = Instant::now();
    cluster[VICTIM].process().signal(Signal::KILL)?;
    let mut refused = publish_to_each(&mut producer, &led, "after")?;
    let pause = killed.elapsed();
    cluster.await_eviction(VICTIM)?;
    let evicted = killed.elapsed();
    refused += publish_to_each(&mut producer, &followed, "after")?;

    let mut acknowledged = 0;
    for topic in topics {
        let bodies_of = |partitions: &[Partition], word| {
            let own = partitions.iter().filter(|(name, _)| *name == topic.name);
            own.map(|partition| body(*partition, word)).collect::<Vec<_>>()
        };
        let of_led = ["first", "before", "after"].map(|word| bodies_of(&led, word));
        let of_followed = ["first", "after"].map(|word| bodies_of(&followed, word));
        let bodies = [of_led.concat(), of_followed.concat()].concat();
        cluster[DOOR].consumer(topic, 1000)?.consume(&bodies)?;
        acknowledged += bodies.len();
    }
    println!(
        "A broker that led {} partitions and followed {} was killed.\n\
         {:>10} until each that it led had acknowledged a publish (goal {} s; {} with no fault)\n\
         {:>10} at most until it was out of every in-sync set\n\
         {refused:>10} publishes were refused, and sent again\n\
         {acknowledged:>10} were acknowledged, and all were delivered",
        led.len(),
        followed.len(),
        seconds(pause),
        GOAL.as_secs(),
        seconds(calm),
        seconds(evicted),
    );
    Ok(())
}

fn body((_, index): Partition, word: &str) -> String {
    format!("{word} {index}")
}

/// Only the fork's clients can name a partition. They are held for less long than stock ones and
/// try again, and so does this. Returns how often that was.
fn publish_to_each(producer: &mut Client, partitions: &[Partition], word: &str) -> Result<usize> {
    let (mut left, mut refused, mut progressed) = (partitions.to_vec(), 0, Instant::now());
    while !left.is_empty() {
        ensure!(progressed.elapsed() < PATIENCE, "{} partitions take no publish", left.len());
        let request =
            |it: &Partition| with_body(&format!("PUB {} {}", it.0, it.1), body(*it, word));
        producer.send(left.iter().flat_map(request).collect::<Vec<_>>())?;
        for partition in std::mem::take(&mut left) {
            match producer.next(PATIENCE)? {
                Event::Response(_) => progressed = Instant::now(),
                Event::Error(text) if text.starts_with("E_FAILED_ON_NOT_WRITABLE") => {
                    left.push(partition);
                }
                other => bail!("a publish to {partition:?} was answered with {other:?}"),
            }
        }
        refused += left.len();
    }
    Ok(refused)
}
