//! The clock, and the one queue of events that moves everything along.

use std::{collections::BTreeMap, time::Duration};

use nsq_cluster::{BrokerId, PartitionId};
use nsq_log::Timestamp;
use nsq_partition::{Instant, Now};
use rand::{RngExt, SeedableRng, rngs::SmallRng};

use crate::{
    Tally,
    broker::{Broker, ProcessEvent},
    faults::Harm,
    network::Network,
    oracle::Oracle,
    replica::ReplicaEvent,
    scenario::Setup,
    store::{Store, StoreEvent},
};

/// Tells the story of a run, when one seed is replayed.
macro_rules! note {
    ($world:expr, $($text:tt)*) => {
        tracing::debug!("{:9.4} {}", $world.elapsed.as_secs_f64(), format_args!($($text)*))
    };
}
pub(crate) use note;

/// One life of one replica.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub broker: usize,
    pub partition: PartitionId,
    pub life: u64,
}

/// What is meant for a process or a replica is dropped if that life has ended.
#[derive(Debug)]
pub enum Event {
    Process {
        broker: usize,
        life: u64,
        event: ProcessEvent,
    },
    Replica(Place, ReplicaEvent),
    Store(StoreEvent),
    /// A supervisor starts the broker, unless it runs.
    Start(usize),
}

pub struct World {
    pub random: SmallRng,
    pub setup: Setup,
    pub brokers: Vec<Broker>,
    pub network: Network,
    pub store: Store,
    pub oracle: Oracle,
    pub harm: Harm,
    pub tally: Tally,
    /// Whether messages are lost and late, swaps go unanswered, and consumers fail.
    pub stormy: bool,
    pub elapsed: Duration,
    events: BTreeMap<(Duration, u64), Box<Event>>,
    counter: u64,
}

pub fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub fn index(broker: &BrokerId) -> usize {
    usize::from(broker.as_str().as_bytes()[0] - b'0')
}

impl World {
    pub fn new(seed: u64, setup: Setup) -> Self {
        let mut random = SmallRng::seed_from_u64(seed);
        let brokers: Vec<_> =
            (0..setup.brokers).map(|at| Broker::new(at, random.random())).collect();
        let mut world = Self {
            random,
            store: Store::new(&brokers, setup.replace_after),
            brokers,
            setup,
            network: Network::default(),
            oracle: Oracle::default(),
            harm: Harm::default(),
            tally: Tally::default(),
            stormy: false,
            elapsed: Duration::ZERO,
            events: BTreeMap::new(),
            counter: 0,
        };
        (0..world.setup.topics.len()).for_each(|topic| world.create_topic(topic));
        world.after(Duration::ZERO, Event::Store(StoreEvent::Balance));
        (0..world.brokers.len()).for_each(|broker| world.after(millis(1), Event::Start(broker)));
        world
    }

    pub fn now(&self) -> Now {
        Now { instant: Instant::default() + self.elapsed, wall: Timestamp(1).after(self.elapsed) }
    }

    pub fn unique(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }

    pub fn mishap(&mut self, chance: f64) -> bool {
        self.stormy && self.random.random_bool(chance * self.setup.roughness)
    }

    pub fn up_to(&mut self, most: Duration) -> Duration {
        Duration::from_micros(self.random.random_range(1..=most.as_micros() as u64))
    }

    /// How long something takes that is normally quick.
    pub fn latency(&mut self) -> Duration {
        let most = if self.mishap(0.01) {
            2000
        } else if self.mishap(0.1) {
            100
        } else {
            3
        };
        self.up_to(millis(most))
    }

    pub fn after(&mut self, delay: Duration, event: Event) {
        let order = self.unique();
        self.events.insert((self.elapsed + delay, order), Box::new(event));
    }

    pub fn soon(&mut self, event: Event) {
        let delay = self.latency();
        self.after(delay, event);
    }

    pub fn run_for(&mut self, time: Duration) {
        let end = self.elapsed + time;
        while let Some(entry) = self.events.first_entry().filter(|entry| entry.key().0 <= end) {
            let event;
            ((self.elapsed, _), event) = entry.remove_entry();
            self.tally.events += 1;
            assert!(self.tally.events < 300_000, "the brokers never come to rest");
            self.handle(*event);
        }
        self.elapsed = end;
    }

    fn handle(&mut self, event: Event) {
        if let Event::Process { broker, .. } | Event::Replica(Place { broker, .. }, _) = event
            && let Some(resumes) = self.paused_until(broker)
        {
            return self.after(resumes - self.elapsed, event);
        }
        tracing::trace!("{:9.4} {event:?}", self.elapsed.as_secs_f64());
        match event {
            Event::Process { broker, life, event } if self.life(broker) == Some(life) => {
                self.handle_process(broker, event)
            }
            Event::Process { .. } => {}
            Event::Replica(place, event) => self.handle_replica(place, event),
            Event::Store(event) => self.handle_store(event),
            Event::Start(broker) => self.start(broker),
        }
    }
}
