//! What `/stats` calls `depth` is what a consumer can drain, whatever has happened before.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result, ensure};
use nsq_e2e::{Backlog, Cluster, NewTopic, batch, eventually, numbered};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::SliceRandom};

use crate::{REPLICATED, cluster_with, let_progress_commit, receive_exactly};

const TOPIC: NewTopic = NewTopic { partitions: 2, ..REPLICATED };
const ROUNDS: usize = 4;

#[derive(Clone, Copy, Debug)]
enum Step {
    Publish,
    Defer,
    /// Takes some messages, and finishes, requeues, defers or just drops each.
    Work,
    Empty,
    Crash,
    LoseDisk,
    Restart,
}

/// What the channel should hold.
struct Model {
    cluster: Cluster,
    random: StdRng,
    waiting: BTreeSet<String>,
    deferred: u64,
    published: usize,
}

#[test]
fn depth_is_what_can_be_drained_after_any_mix_of_work_and_faults() -> Result<()> {
    use Step::*;
    let mut model = Model {
        cluster: cluster_with(TOPIC)?,
        random: StdRng::seed_from_u64(1),
        waiting: BTreeSet::new(),
        deferred: 0,
        published: 0,
    };
    for round in 0..ROUNDS {
        let mut steps = [Publish, Publish, Defer, Work, Work, Empty, Crash, LoseDisk, Restart];
        steps.shuffle(&mut model.random);
        for step in [Publish].into_iter().chain(steps).chain([Publish]) {
            let taken = model.take(step).and_then(|()| model.await_stats());
            taken.with_context(|| format!("at {step:?} in round {round}: {steps:?}"))?;
        }
        let waiting: Vec<_> = std::mem::take(&mut model.waiting).into_iter().collect();
        receive_exactly(&mut model.cluster[round % 3].consumer(TOPIC, 100)?, &waiting)?;
        model.await_stats()?;
    }
    Ok(())
}

impl Model {
    fn take(&mut self, step: Step) -> Result<()> {
        let door = self.random.random_range(0..3);
        match step {
            Step::Publish => {
                for partition in 0..TOPIC.partitions {
                    self.published += 1;
                    let count = self.random.random_range(1..40);
                    let bodies = numbered(&self.published.to_string(), count);
                    let path = format!("/mpub?topic=orders&binary=true&partition={partition}");
                    self.cluster[door].http().post(&path, &batch(&bodies))?.success()?;
                    self.waiting.extend(bodies);
                }
            }
            Step::Defer => {
                self.cluster[door].connect()?.call("DPUB orders 3600000", "deferred")?;
                self.deferred += 1;
            }
            Step::Work => self.work(door)?,
            Step::Empty => {
                self.cluster[door].http().order("/channel/empty?topic=orders&channel=billing")?;
                (self.waiting, self.deferred) = Default::default();
            }
            Step::Crash | Step::LoseDisk | Step::Restart => {
                let leader = self.cluster.leader(TOPIC, door % 2)?;
                let_progress_commit();
                match step {
                    Step::Crash => self.cluster[leader].kill()?,
                    Step::LoseDisk => self.cluster[leader].destroy()?,
                    _ => self.cluster[leader].terminate()?,
                }
                self.cluster.await_eviction(leader)?;
                self.await_stats()?;
                self.cluster[leader].start()?;
                self.cluster.await_settled(TOPIC)?;
            }
        }
        Ok(())
    }

    fn work(&mut self, door: usize) -> Result<()> {
        let count = self.waiting.len().min(30);
        let mut consumer = self.cluster[door].consumer(TOPIC, count as u32)?;
        let messages = consumer.take(count)?;
        consumer.ready(0)?;
        for message in messages {
            let fate = self.random.random_range(0..5);
            match fate {
                0 => {}
                1 => consumer.requeue(&message, Duration::ZERO)?,
                2 => consumer.requeue(&message, Duration::from_secs(3600))?,
                _ => consumer.finish(&message)?,
            }
            assert!(self.waiting.contains(&message.text()), "{message:?} should be gone");
            self.deferred += u64::from(fate == 2);
            self.waiting.retain(|body| fate < 2 || *body != message.text());
        }
        Ok(())
    }

    /// Sums over the brokers that run, as an autoscaler does.
    fn await_stats(&self) -> Result<()> {
        let depth = self.waiting.len() as u64;
        let wanted = Backlog { depth, in_flight: 0, deferred: self.deferred };
        eventually(&format!("the brokers report {wanted:?} in all"), || {
            let mut sum = Backlog::default();
            for broker in self.cluster.brokers().iter().filter(|it| it.process_id().is_some()) {
                if !broker.http().channel_stats(TOPIC)?.is_null() {
                    let own = broker.http().backlog(TOPIC)?;
                    sum.depth += own.depth;
                    sum.in_flight += own.in_flight;
                    sum.deferred += own.deferred;
                }
            }
            ensure!(sum == wanted, "they report {sum:?}");
            Ok(())
        })
    }
}
