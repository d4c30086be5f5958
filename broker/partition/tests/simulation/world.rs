//! Four brokers, a metadata store and a network, moved along by one queue of events.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use nsq_cluster::*;
use nsq_log::{Content, Offset, Sequence, Timestamp};
use nsq_partition::*;
use nsq_protocol::Answer;
use rand::{RngExt, SeedableRng, rngs::SmallRng};

use crate::{
    disk::Disk,
    oracle::{CHANNELS, Oracle},
};

pub const BROKERS: usize = 4;
const SEGMENT_BYTES: u64 = 2000;
const TIMEOUTS: Timeouts =
    Timeouts { message: Duration::from_secs(1), max: Duration::from_secs(2) };

/// The bodies in one publish.
type Bodies = std::ops::Range<u64>;
type State = Option<Versioned<PartitionState>>;

/// Something that happens to one broker. It is dropped if that broker has restarted since.
enum Event {
    Timer,
    Message { from: usize, link: u64, message: ReplicaMessage },
    Swapped(State),
    Watch(Metadata),
    Synced { end: Offset, cuts: u64 },
    Loaded(Vec<Offset>),
    Pull(ConsumerId),
    Answer(ConsumerId, Sequence, Answer),
}

enum Step {
    At {
        broker: usize,
        life: u64,
        event: Event,
    },
    /// A swap reaches the store, perhaps long after its sender gave up or died.
    Swap {
        broker: usize,
        life: Option<u64>,
        expected: Revision,
        state: PartitionState,
    },
}

#[derive(Default)]
pub struct Broker {
    pub partition: Option<Partition<Disk, Bodies>>,
    /// While it is down.
    pub disk: Disk,
    pub cut_from_store: bool,
    life: u64,
    timer: Option<Instant>,
    syncing: bool,
    consumers: [Option<ConsumerId>; CHANNELS],
}

pub struct World {
    pub random: SmallRng,
    pub brokers: [Broker; BROKERS],
    pub metadata: Metadata,
    pub oracle: Oracle,
    /// Whether messages are lost and late, and consumers fail.
    pub stormy: bool,
    /// For each open link, a number that no other has had.
    links: BTreeMap<(usize, usize), u64>,
    elapsed: Duration,
    steps: BTreeMap<(Duration, u64), Step>,
    counter: u64,
}

pub fn name(broker: usize) -> BrokerId {
    BrokerId::new(&broker.to_string())
}

pub fn index(broker: &BrokerId) -> usize {
    broker.as_str().parse().unwrap()
}

impl World {
    pub fn new(seed: u64, config: TopicConfig) -> Self {
        let replicas: Vec<_> = (0..config.replication_factor as usize).map(name).collect();
        let buffered = config.durability == Durability::Buffered;
        let mut topic = Topic::new(TopicId(1), "t".parse().unwrap(), config);
        topic.add_channels((0..CHANNELS).map(|channel| channel.to_string().parse().unwrap()));
        let assignment = Some(Assignment { leader: name(0), replicas });
        let mut world = Self {
            random: SmallRng::seed_from_u64(seed),
            brokers: std::array::from_fn(|at| Broker {
                disk: Disk::new(at as u64, buffered),
                ..Broker::default()
            }),
            metadata: Metadata { topic: Arc::new(topic), assignment, state: None },
            oracle: Oracle::default(),
            stormy: false,
            links: BTreeMap::new(),
            elapsed: Duration::ZERO,
            steps: BTreeMap::new(),
            counter: 100,
        };
        (0..BROKERS).for_each(|broker| world.start(broker));
        world
    }

    pub fn now(&self) -> Now {
        Now { instant: Instant::default() + self.elapsed, wall: Timestamp(1).after(self.elapsed) }
    }

    pub fn unique(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }

    pub fn state(&self) -> Option<&PartitionState> {
        self.metadata.state.as_ref().map(|state| &state.value)
    }

    fn mishap(&mut self, chance: f64) -> bool {
        self.stormy && self.random.random_bool(chance)
    }

    fn latency(&mut self) -> Duration {
        let most = if self.mishap(0.02) {
            2_000_000
        } else if self.stormy {
            5_000
        } else {
            500
        };
        Duration::from_micros(self.random.random_range(most / 10..most))
    }

    fn schedule(&mut self, delay: Duration, step: Step) {
        let order = self.unique();
        self.steps.insert((self.elapsed + delay, order), step);
    }

    fn after(&mut self, delay: Duration, broker: usize, event: Event) {
        self.schedule(delay, Step::At { broker, life: self.brokers[broker].life, event });
    }

    fn soon(&mut self, broker: usize, event: Event) {
        let delay = self.latency();
        self.after(delay, broker, event);
    }

    /// Gives a running broker an input, and carries out what follows from it.
    pub fn with(&mut self, broker: usize, input: impl FnOnce(&mut Partition<Disk, Bodies>, Now)) {
        let now = self.now();
        let host = &mut self.brokers[broker];
        let Some(partition) = &mut host.partition else { return };
        input(partition, now);
        let deadline = partition.advance(now);
        let effects = std::mem::take(partition.effects());
        let disk = partition.storage();
        let sync = (disk.synced < disk.end() && !host.syncing)
            .then(|| Event::Synced { end: disk.end(), cuts: disk.cuts });
        let wanted = std::mem::take(&mut disk.wanted);
        host.syncing |= sync.is_some();
        if deadline < host.timer.unwrap_or(Instant::NEVER) {
            assert!(deadline > now.instant, "a timer that would spin");
            host.timer = Some(deadline);
            self.after(deadline.since(now.instant), broker, Event::Timer);
        }
        for event in sync.into_iter().chain((!wanted.is_empty()).then_some(Event::Loaded(wanted))) {
            self.soon(broker, event);
        }
        effects.into_iter().for_each(|effect| self.carry_out(broker, effect));
    }

    fn carry_out(&mut self, broker: usize, effect: Effect<Bodies>) {
        match effect {
            Effect::Send { to, message, .. } => {
                let to = index(&to);
                let Some(&link) = self.links.get(&(broker.min(to), broker.max(to))) else { return };
                let copies = if self.mishap(0.01) { 0 } else { 1 + usize::from(self.mishap(0.01)) };
                for _ in 0..copies {
                    // A calm network keeps order, as a stream does.
                    let delay =
                        if self.mishap(0.1) { self.latency() } else { Duration::from_micros(200) };
                    self.after(
                        delay,
                        to,
                        Event::Message { from: broker, link, message: message.clone() },
                    );
                }
            }
            Effect::Swap { expected, state } => {
                let unanswered = self.brokers[broker].cut_from_store || self.mishap(0.2);
                if unanswered {
                    self.after(Duration::from_millis(500), broker, Event::Swapped(None));
                }
                if !unanswered || self.random.random_bool(0.5) {
                    let delay = self.latency() * if unanswered { 300 } else { 1 };
                    let life = (!unanswered).then_some(self.brokers[broker].life);
                    self.schedule(delay, Step::Swap { broker, life, expected, state });
                }
            }
            Effect::Answered(bodies, Ok(first)) => {
                (0..)
                    .zip(bodies)
                    .for_each(|(at, body)| self.oracle.acknowledged(first.sequence + at, body));
            }
            Effect::Answered(_, Err(_))
            | Effect::Consumer(_, ConsumerEvent::Expired(_))
            | Effect::DeadLetters(_)
            | Effect::Traced(_)
            | Effect::Finished(..)
            | Effect::Abandoned => {}
            Effect::Consumer(consumer, ConsumerEvent::Detached) => {
                self.brokers[broker]
                    .consumers
                    .iter_mut()
                    .for_each(|slot| _ = slot.take_if(|id| *id == consumer));
            }
            Effect::Consumer(consumer, _) => self.soon(broker, Event::Pull(consumer)),
        }
    }

    pub fn run_for(&mut self, time: Duration) {
        let end = self.elapsed + time;
        while let Some(entry) = self.steps.first_entry().filter(|entry| entry.key().0 <= end) {
            let step;
            ((self.elapsed, _), step) = entry.remove_entry();
            match step {
                Step::At { broker, life, event } if life == self.brokers[broker].life => {
                    self.handle(broker, event)
                }
                Step::At { .. } => {}
                Step::Swap { broker, life, expected, state } => {
                    if self.metadata.state.as_ref().map_or(Revision(0), |state| state.revision)
                        == expected
                    {
                        self.metadata.state =
                            Some(Versioned { value: state, revision: Revision(expected.0 + 1) });
                        self.announce_metadata();
                    }
                    if life == Some(self.brokers[broker].life) {
                        self.soon(broker, Event::Swapped(self.metadata.state.clone()));
                    }
                }
            }
        }
        self.elapsed = end;
    }

    fn handle(&mut self, broker: usize, event: Event) {
        match event {
            Event::Timer => {
                let now = self.now().instant;
                self.brokers[broker].timer.take_if(|timer| *timer <= now);
                self.with(broker, |_, _| ());
            }
            Event::Message { from, link, message } => {
                if self.links.get(&(broker.min(from), broker.max(from))) == Some(&link) {
                    self.with(broker, |partition, now| {
                        partition.receive(&name(from), message, now)
                    });
                }
            }
            Event::Swapped(state) => {
                self.with(broker, |partition, now| partition.swapped(state, now))
            }
            Event::Watch(metadata) => {
                // A watch may be late, but never goes back.
                let metadata = Metadata { state: metadata.state, ..self.metadata.clone() };
                self.with(broker, |partition, now| partition.configure(metadata, now));
            }
            Event::Synced { end, cuts } => {
                self.brokers[broker].syncing = false;
                self.with(broker, |partition, _| {
                    let disk = partition.storage();
                    disk.synced = if disk.cuts == cuts { end } else { disk.synced };
                });
            }
            Event::Loaded(offsets) => self.with(broker, |partition, _| {
                partition.storage().warm.extend(offsets);
                partition.loaded();
            }),
            Event::Pull(consumer) => self.pull(broker, consumer),
            Event::Answer(consumer, sequence, answer) => {
                if let Some(channel) =
                    self.channel_of(broker, consumer).filter(|_| answer == Answer::Finish)
                {
                    self.oracle.finished(channel, sequence);
                }
                self.with(broker, |partition, now| {
                    partition.answer(consumer, [(sequence, answer)], false, now)
                });
            }
        }
    }

    fn channel_of(&self, broker: usize, consumer: ConsumerId) -> Option<usize> {
        self.brokers[broker].consumers.iter().position(|slot| *slot == Some(consumer))
    }

    fn pull(&mut self, broker: usize, consumer: ConsumerId) {
        let Some(channel) = self.channel_of(broker, consumer) else { return };
        let budget = Budget { messages: self.random.random_range(1..20), bytes: 100 };
        let (ordered, epoch) =
            (self.metadata.topic.config.ordered, self.state().map(|state| state.epoch));
        let (mut oracle, mut sequences, mut again) =
            (std::mem::take(&mut self.oracle), Vec::new(), false);
        let now = self.now();
        if let Some(partition) = &mut self.brokers[broker].partition {
            let current = partition.state().map(|state| state.value.epoch) == epoch;
            let sink = |message: &nsq_log::Message<'_>, _| {
                oracle.delivered(channel, message, now.wall, ordered, current);
                sequences.push(message.sequence);
            };
            again = partition.pull(consumer, budget, now, sink).again;
        }
        self.oracle = oracle;
        self.with(broker, |_, _| ());
        for sequence in sequences {
            let delay = Duration::from_millis(
                self.random.random_range(0..3) * 2000 / if ordered { 20 } else { 1 },
            );
            let answer = if self.mishap(0.03) { Answer::Requeue(delay) } else { Answer::Finish };
            if !self.mishap(0.01) {
                self.soon(broker, Event::Answer(consumer, sequence, answer));
            }
        }
        if again {
            self.soon(broker, Event::Pull(consumer));
        }
    }

    pub fn announce_metadata(&mut self) {
        for broker in 0..BROKERS {
            if !self.brokers[broker].cut_from_store {
                self.soon(broker, Event::Watch(self.metadata.clone()));
            }
        }
    }

    /// Publishes to, and consumes from, every broker that thinks it leads.
    pub fn serve_clients(&mut self, publish: bool) {
        for broker in 0..BROKERS {
            let partition =
                self.brokers[broker].partition.as_ref().filter(|partition| partition.is_leader());
            let Some(epoch) = partition.and_then(|it| it.state()).map(|state| state.value.epoch)
            else {
                continue;
            };
            for channel in 0..CHANNELS {
                if self.brokers[broker].consumers[channel].is_none() {
                    let (id, key) = (
                        ConsumerId(self.unique()),
                        ChannelKey::Durable(ChannelId(channel as u64 + 1)),
                    );
                    self.brokers[broker].consumers[channel] = Some(id);
                    self.with(broker, |partition, now| {
                        partition.attach(
                            id,
                            key,
                            Wishes { timeouts: TIMEOUTS, ..Wishes::default() },
                            now,
                        )
                    });
                }
            }
            if publish {
                let ordered = self.metadata.topic.config.ordered;
                let (first, count) =
                    (self.unique() * 10, if ordered { 1 } else { self.random.random_range(1..5) });
                let has_delays = !ordered && self.random.random_bool(0.05);
                let delay = Duration::from_secs(if has_delays {
                    self.random.random_range(1..8)
                } else {
                    0
                });
                let mut payload = Vec::new();
                for body in first..first + count {
                    Content { delay, body: &body.to_be_bytes(), ..Content::default() }
                        .put(&mut payload);
                }
                let draft = Draft {
                    payload: payload.into(),
                    count: count as u32,
                    has_delays,
                    ..Draft::default()
                };
                self.with(broker, |partition, now| {
                    partition.publish(epoch, draft, first..first + count, now)
                });
            }
        }
    }

    pub fn set_link(&mut self, a: usize, b: usize, up: bool) {
        let key = (a.min(b), a.max(b));
        let possible =
            a != b && self.brokers[a].partition.is_some() && self.brokers[b].partition.is_some();
        if up == self.links.contains_key(&key) || (up && !possible) {
            return;
        }
        let link = self.unique();
        match up {
            true => self.links.insert(key, link),
            false => self.links.remove(&key),
        };
        for (broker, peer) in [(a, b), (b, a)] {
            self.with(broker, |partition, now| partition.link_changed(&name(peer), up, now));
        }
    }

    pub fn kill(&mut self, broker: usize) {
        let Some(partition) = self.brokers[broker].partition.take() else { return };
        self.brokers[broker] =
            Broker { disk: partition.close().0, life: self.unique(), ..Broker::default() };
        (0..BROKERS).for_each(|other| self.set_link(broker, other, false));
    }

    pub fn start(&mut self, broker: usize) {
        if self.brokers[broker].partition.is_none() {
            let mut disk = std::mem::take(&mut self.brokers[broker].disk);
            (disk.synced, disk.cold_before) = (disk.end(), disk.end());
            let partition = Partition::open(
                name(broker),
                disk,
                SEGMENT_BYTES,
                self.metadata.clone(),
                self.now(),
            );
            self.brokers[broker].partition = Some(partition);
            self.with(broker, |_, _| ());
        }
        (0..BROKERS).for_each(|other| self.set_link(broker, other, true));
    }
}
