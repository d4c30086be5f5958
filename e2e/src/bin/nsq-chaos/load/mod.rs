//! Numbered messages through every broker, and the account of them.
//!
//! The channel `live` is read all the time. That alone would hide a loss from disk, so `late` is
//! read only now and then, after its messages have been through many faults.

mod consumer;
mod producer;
mod tally;

use std::{
    net::SocketAddr,
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow, ensure};
use nsq_cluster::{Durability, Topic};
use nsq_e2e::{Broker, Cluster, NewTopic, PATIENCE, eventually};

use self::{consumer::Consumer, producer::Producer, tally::Tally};
pub use self::{producer::Experience, tally::Totals};

const CHANNELS: [&str; 2] = ["live", "late"];
const LIVE: usize = 0;
const LATE: usize = 1;
/// Short, so that logs are trimmed during a run.
const RETENTION: Duration = Duration::from_secs(20);

pub const PLAIN: NewTopic = NewTopic {
    name: "plain",
    channel: CHANNELS[LIVE],
    partitions: 1,
    replicas: 3,
    durability: Durability::Fsync,
    ordered: false,
};

/// A topic and its traffic.
#[derive(Clone, Copy)]
struct Flow {
    topic: NewTopic,
    live_consumers: usize,
}

/// A stock producer avoids a partition that is in trouble if it can. With one partition it cannot.
const FLOWS: [Flow; 6] = [
    Flow { topic: NewTopic { name: "first", ..PLAIN }, live_consumers: 1 },
    Flow { topic: NewTopic { name: "second", ..PLAIN }, live_consumers: 1 },
    Flow { topic: NewTopic { name: "shared", ..PLAIN }, live_consumers: 3 },
    Flow { topic: NewTopic { name: "spread", partitions: 4, ..PLAIN }, live_consumers: 1 },
    Flow {
        topic: NewTopic { name: "buffered", durability: Durability::Buffered, ..PLAIN },
        live_consumers: 1,
    },
    Flow { topic: NewTopic { name: "ordered", ordered: true, ..PLAIN }, live_consumers: 2 },
];

impl Flow {
    /// An ordered topic commits once for each delivery, so it gets less and has no late channel.
    fn messages_in(&self, burst: u64) -> usize {
        match self.topic.ordered {
            true => burst.is_multiple_of(16).into(),
            false => self.topic.partitions as usize,
        }
    }

    fn channels(&self) -> &'static [&'static str] {
        if self.topic.ordered { &CHANNELS[..=LIVE] } else { &CHANNELS }
    }
}

pub fn topics() -> [NewTopic; FLOWS.len()] {
    FLOWS.map(|flow| flow.topic)
}

struct Shared {
    flows: [(Flow, Mutex<Tally>); FLOWS.len()],
    publishing: AtomicBool,
    consuming: AtomicBool,
    reading_late: AtomicBool,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no holder panics")
}

pub struct Load {
    shared: Arc<Shared>,
    /// One on each broker.
    producers: Vec<Arc<Producer>>,
    producer_threads: Vec<JoinHandle<()>>,
    brokers: Vec<SocketAddr>,
}

impl Load {
    /// Makes the topics, and returns once messages flow.
    pub fn start(cluster: &Cluster) -> Result<Self> {
        for flow in FLOWS {
            for &channel in flow.channels() {
                cluster.create_topic(NewTopic { channel, ..flow.topic })?;
            }
            let name = cluster.topic(flow.topic)?.topic.name.clone();
            let shorten = |topic: &mut Topic| topic.config.retention = RETENTION;
            cluster.with_store(async |store| store.update_topic(&name, shorten).await)?;
        }
        let shared = Arc::new(Shared {
            flows: FLOWS.map(|it| (it, Mutex::new(Tally::new(it.topic, it.channels().len())))),
            publishing: true.into(),
            consuming: true.into(),
            reading_late: false.into(),
        });
        let brokers: Vec<_> = cluster.brokers().iter().map(Broker::tcp_address).collect();
        let mut load = Self { shared, producers: vec![], producer_threads: vec![], brokers };
        load.start_consumers(0);
        for (&broker, index) in load.brokers.iter().zip(0..) {
            let (bursts, experience) = Default::default();
            let producer = Arc::new(Producer { index, broker, bursts, experience });
            load.producers.push(producer.clone());
            let shared = load.shared.clone();
            load.producer_threads.push(thread::spawn(move || producer.run(&shared)));
        }
        load.await_publishes(&[])?;
        load.await_live()?;
        load.take_experience(&[]);
        Ok(load)
    }

    /// Spreads them over the brokers, from the `first`.
    fn start_consumers(&self, first: usize) {
        let mut brokers = self.brokers.clone();
        brokers.rotate_left(first);
        for (index, flow) in FLOWS.iter().enumerate() {
            let channels = vec![LIVE; flow.live_consumers].into_iter();
            for channel in channels.chain(LATE..flow.channels().len()) {
                let consumer = Consumer { flow: index, channel, brokers: brokers.clone() };
                let shared = self.shared.clone();
                thread::spawn(move || consumer.run(&shared));
                brokers.rotate_left(1);
            }
        }
    }

    fn producers_but(&self, excepted: &[usize]) -> impl Iterator<Item = &Producer> {
        let others = self.producers.iter().filter(|it| !excepted.contains(&it.index.into()));
        others.map(Arc::as_ref)
    }

    /// Waits until the other brokers have acknowledged bursts that began after this call.
    pub fn await_publishes(&self, excepted: &[usize]) -> Result<()> {
        let goals: Vec<_> =
            self.producers_but(excepted).map(|it| (it, it.bursts.load(Relaxed) + 2)).collect();
        goals.into_iter().try_for_each(|(producer, goal)| {
            eventually(&format!("broker {} acknowledges publishes", producer.index), || {
                let done = producer.bursts.load(Relaxed) >= goal;
                ensure!(done, "{:?}", lock(&producer.experience));
                Ok(())
            })
        })
    }

    /// The worst that the other brokers' producers have been through since the last call.
    pub fn take_experience(&self, excepted: &[usize]) -> Experience {
        let mut worst = Experience::default();
        for producer in &self.producers {
            let taken = std::mem::take(&mut *lock(&producer.experience));
            if !excepted.contains(&producer.index.into()) {
                worst.pause = worst.pause.max(taken.pause);
                worst.failed += taken.failed;
                worst.first_error = worst.first_error.or(taken.first_error);
            }
        }
        worst
    }

    /// Waits until `live` has been given all that has been acknowledged so far.
    pub fn await_live(&self) -> Result<()> {
        self.await_channel(LIVE)
    }

    /// Reads `late` until it has been given all that has been acknowledged so far.
    pub fn read_late(&self) -> Result<()> {
        self.shared.reading_late.store(true, Relaxed);
        self.await_channel(LATE)?;
        self.shared.reading_late.store(false, Relaxed);
        Ok(())
    }

    fn await_channel(&self, channel: usize) -> Result<()> {
        let sent = self.shared.flows.each_ref().map(|(_, tally)| lock(tally).sent_so_far());
        self.shared.flows.iter().zip(sent).try_for_each(|((flow, tally), sent)| {
            let what = format!("owed to {}/{}", flow.topic.name, CHANNELS[channel]);
            await_none_left(&what, || lock(tally).owed(channel, &sent))
        })
    }

    /// Stops publishing and drains every channel. The totals hold whether that succeeds or not.
    pub fn finish(mut self) -> (Totals, Result<()>) {
        self.shared.publishing.store(false, Relaxed);
        let joined = self.producer_threads.drain(..).try_for_each(JoinHandle::join);
        self.shared.reading_late.store(true, Relaxed);
        let drained = self.drain();
        if drained.is_err() {
            // New consumers tell messages that are lost from consumers that are stuck.
            self.start_consumers(1);
            self.drain().ok();
        }
        let totals = self.shared.flows.iter().map(|(_, tally)| lock(tally).totals()).sum();
        (totals, drained.and(joined.map_err(|_| anyhow!("a producer panicked"))))
    }

    fn drain(&self) -> Result<()> {
        await_none_left("undelivered", || {
            let left_of = |tally: &Tally| {
                let sent = tally.sent_so_far();
                tally.owed(LIVE, &sent) + tally.owed(LATE, &sent) + tally.skipped()
            };
            self.shared.flows.iter().map(|(_, tally)| left_of(&lock(tally))).sum()
        })
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.shared.publishing.store(false, Relaxed);
        self.shared.consuming.store(false, Relaxed);
    }
}

/// Waits for as long as the count keeps falling, so a slow machine fails nothing.
fn await_none_left(what: &str, count: impl Fn() -> usize) -> Result<()> {
    let (mut least, mut since) = (count(), Instant::now());
    while least > 0 {
        ensure!(since.elapsed() < PATIENCE, "{least} messages have been {what} for {PATIENCE:?}");
        thread::sleep(Duration::from_millis(50));
        let now = count();
        if now < least {
            (least, since) = (now, Instant::now());
        }
    }
    Ok(())
}
