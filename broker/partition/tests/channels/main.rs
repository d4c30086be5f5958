//! One replica under a random mix of all that clients and administrators can do, beside a model of
//! what each channel is owed.

mod disk;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use nsq_cluster::*;
use nsq_log::{Content, Offset, Position, Sequence, Timestamp};
use nsq_partition::*;
use nsq_protocol::Answer;
use rand::{RngExt, SeedableRng, rngs::SmallRng, seq::IteratorRandom};

use crate::disk::Disk;

const CHANNEL: ChannelId = ChannelId(1);
const KEY: ChannelKey = ChannelKey::Durable(CHANNEL);
const TAGS: [Option<&str>; 3] = [None, Some("a"), Some("b")];
const MAX_ATTEMPTS: u32 = 3;

struct Consumer {
    id: ConsumerId,
    tag: Option<&'static str>,
    held: BTreeSet<u64>,
}

struct Scene {
    random: SmallRng,
    partition: Option<Partition<Disk, ()>>,
    metadata: Metadata,
    elapsed: Duration,
    consumers: Vec<Consumer>,
    /// By sequence number from 1: the tag and the due time.
    published: Vec<(Option<&'static str>, Duration)>,
    /// Passed on to the channel at some time.
    passed_on: BTreeSet<u64>,
    held_back: BTreeSet<u64>,
    owed: BTreeSet<u64>,
    /// The cursor is known to be past this.
    reached: u64,
}

impl Scene {
    fn new(seed: u64) -> Self {
        let config = TopicConfig { durability: Durability::Buffered, ..TopicConfig::replicated(1) };
        let mut topic = Topic::new(TopicId(1), "t".parse().unwrap(), config);
        topic.add_channels(["c".parse().unwrap()]);
        let dead_letters =
            DeadLetters { max_attempts: MAX_ATTEMPTS, topic: "dead".parse().unwrap() };
        topic
            .channels
            .values_mut()
            .for_each(|it| it.policy.dead_letters = Some(dead_letters.clone()));
        let me = BrokerId::new("me");
        let assignment = Some(Assignment { replicas: vec![me.clone()], leader: me });
        let mut scene = Self {
            random: SmallRng::seed_from_u64(seed),
            partition: None,
            metadata: Metadata { topic: Arc::new(topic), assignment, state: None },
            elapsed: Duration::ZERO,
            consumers: Vec::new(),
            published: Vec::new(),
            passed_on: BTreeSet::new(),
            held_back: BTreeSet::new(),
            owed: BTreeSet::new(),
            reached: 0,
        };
        scene.open(Disk::default());
        scene
    }

    fn now(&self) -> Now {
        Now { instant: Instant::default() + self.elapsed, wall: Timestamp(1).after(self.elapsed) }
    }

    fn open(&mut self, disk: Disk) {
        self.partition = Some(Partition::open(
            BrokerId::new("me"),
            disk,
            3000,
            self.metadata.clone(),
            self.now(),
        ));
        self.consumers.clear();
        self.with(|_, _| ());
    }

    fn with<T>(&mut self, input: impl FnOnce(&mut Partition<Disk, ()>, Now) -> T) -> T {
        let now = self.now();
        let partition = self.partition.as_mut().unwrap();
        let output = input(partition, now);
        loop {
            partition.advance(now);

            let effects = std::mem::take(partition.effects());
            if effects.is_empty() {
                return output;
            }
            for effect in effects {
                match effect {
                    Effect::Swap { expected, state } => {
                        self.metadata.state =
                            Some(Versioned { value: state, revision: Revision(expected.0 + 1) });
                        partition.swapped(self.metadata.state.clone(), now);
                    }
                    Effect::Answered((), outcome) => _ = outcome.unwrap(),
                    Effect::Consumer(
                        id,
                        ConsumerEvent::Expired(taken) | ConsumerEvent::Recalled(taken),
                    ) => {
                        let holder = self.consumers.iter_mut().find(|it| it.id == id).unwrap();
                        assert!(taken.iter().all(|sequence| holder.held.remove(&sequence.0)));
                    }
                    _ => {}
                }
            }
        }
    }

    fn wait(&mut self, millis: u64) {
        self.elapsed += Duration::from_millis(millis);
        self.with(|_, _| ());
    }

    fn publish(&mut self) {
        let (mut payload, count) = (Vec::new(), self.random.random_range(1..5));
        let has_delays = self.random.random_bool(0.2);
        for _ in 0..count {
            let tag = TAGS[self.random.random_range(0..3)];
            let delay = Duration::from_millis(if has_delays {
                self.random.random_range(0..3) * 700
            } else {
                0
            });
            let header = tag.map(|tag| format!(r###"{{"##client_dispatch_tag":"{tag}"}}"###));
            Content {
                delay,
                header: header.as_deref().map(str::as_bytes),
                body: b"x",
                ..Content::default()
            }
            .put(&mut payload);
            self.published.push((tag, self.elapsed + delay));
            self.held_back.insert(self.published.len() as u64);
        }
        let draft = Draft { payload: payload.into(), count, has_delays, ..Draft::default() };
        let epoch = self.metadata.state.as_ref().unwrap().value.epoch;
        self.with(|partition, now| partition.publish(epoch, draft, (), now));
        self.set_paused(self.metadata.topic.paused);
    }

    fn set_paused(&mut self, paused: bool) {
        Arc::make_mut(&mut self.metadata.topic).paused = paused;
        let metadata = self.metadata.clone();
        self.with(|partition, now| partition.configure(metadata, now));
        if !paused {
            self.owed.extend(&self.held_back);
            self.passed_on.append(&mut self.held_back);
        }
    }

    fn attach(&mut self, tag: Option<&'static str>) {
        let id = ConsumerId(self.random.random());
        self.consumers.push(Consumer { id, tag, held: BTreeSet::new() });
        let timeouts = Timeouts { message: Duration::from_secs(1), max: Duration::from_secs(2) };
        let wishes = Wishes { timeouts, tag: tag.map(String::from), ..Wishes::default() };
        self.with(|partition, now| partition.attach(id, KEY, wishes, now));
    }

    fn detach(&mut self, index: usize) {
        let id = self.consumers.remove(index).id;
        self.with(|partition, now| partition.detach(id, Departure::Left, now));
    }

    fn pull(&mut self, index: usize, messages: u32) {
        let (id, mut got) = (self.consumers[index].id, Vec::new());
        let sink = |message: &nsq_log::Message<'_>, attempt| {
            got.push((message.sequence.0, message.due(), attempt))
        };
        self.with(|partition, now| {
            partition.pull(id, Budget { messages, bytes: 1 << 20 }, now, sink)
        });
        for (sequence, delayed, attempt) in got {
            let (tag, due) = self.published[sequence as usize - 1];
            let claimed = tag.filter(|_| self.consumers.iter().any(|it| it.tag == tag));
            assert!(self.owed.contains(&sequence), "{sequence} was not owed");
            assert!(due <= self.elapsed, "{sequence} came early");
            assert!(attempt <= MAX_ATTEMPTS, "{sequence} is on attempt {attempt}");
            assert_eq!(self.consumers[index].tag, claimed, "{sequence} went to the wrong consumer");
            assert!(
                self.consumers.iter().all(|it| !it.held.contains(&sequence)),
                "{sequence} is held twice"
            );
            self.consumers[index].held.insert(sequence);
            self.reached = self.reached.max(if delayed.is_none() { sequence } else { 0 });
        }
    }

    fn answer(&mut self, index: usize, answer: Answer) {
        let Consumer { id, held, .. } = &mut self.consumers[index];
        let (id, Some(sequence)) = (*id, held.iter().copied().choose(&mut self.random)) else {
            return;
        };
        held.remove(&sequence);
        if answer == Answer::Finish {
            self.owed.remove(&sequence);
        }
        self.with(|partition, now| {
            partition.answer(id, [(Sequence(sequence), answer)], false, now)
        });
    }

    fn bury(&mut self) {
        let mut dead = Vec::new();
        self.with(|partition, now| {
            partition.dead_letters(CHANNEL, |message, attempts| {
                assert_eq!(attempts, MAX_ATTEMPTS);
                message.put_moved(&mut dead);
                true
            });
            partition.bury(CHANNEL, nsq_log::Messages::of_draft(&dead), now);
        });
        assert!(nsq_log::Messages::of_draft(&dead).all(|it| self.owed.remove(&it.sequence.0)));
    }

    fn rewind(&mut self) {
        let wanted = Sequence(
            self.random.random_range(self.reached.saturating_sub(20)..=self.reached).max(1),
        );
        let start = self.with(|partition, _| partition.stats().unwrap().start);
        let holder = self.with(|partition, _| {
            let batches = partition.storage().batches.iter().flat_map(|run| run.batches());
            batches
                .map(|it| it.header)
                .find(|it| (it.first_sequence..it.next_sequence()).contains(&wanted))
        });
        let Some(offset) = holder.map(|it| it.offset).filter(|it| *it >= start && self.reached > 0)
        else {
            return;
        };
        self.command(Command::Seek {
            channel: KEY,
            to: Position { sequence: wanted, offset },
            by: None,
        });
        self.owed.extend(self.passed_on.range(wanted.0..));
        self.reached = wanted.0 - 1;
    }

    fn command(&mut self, command: Command) {
        self.with(|partition, now| partition.command(command, (), now));
    }

    fn restart(&mut self) {
        self.wait(100);
        self.wait(100);
        let disk = self.partition.take().unwrap().close().0;
        self.open(disk);
    }

    fn step(&mut self) {
        let consumer = (0..self.consumers.len()).choose(&mut self.random);
        let small = self.random.random_range(0..3);
        match (self.random.random_range(0..100), consumer) {
            (0..20, _) => self.publish(),
            (20..42, Some(index)) => self.pull(index, 1 + 4 * small as u32),
            (42..67, Some(index)) => self.answer(index, Answer::Finish),
            (67..75, Some(index)) => {
                self.answer(index, Answer::Requeue(Duration::from_millis(small * 400)))
            }
            (75..77, Some(index)) => self.detach(index),
            (77..80, _) => self.attach(TAGS[small as usize]),
            (80..83, _) => self.set_paused(small == 0),
            (83..85, _) => {
                self.command(Command::EmptyTopic);
                self.held_back.clear();
            }
            (85, _) => {
                self.command(Command::Empty(KEY));
                self.owed.clear();
            }
            (86, _) => self.rewind(),
            (87, _) => self.restart(),
            (88..90, _) => self.bury(),
            (90..94, _) => self.with(|partition, now| partition.tidy(Pressure::Critical, now)),
            _ => self.wait(small * 200),
        }
    }

    fn assert_counted(&mut self) {
        let stats = self.with(|partition, _| partition.stats().unwrap());
        let ChannelStats { depth, in_flight, deferred, .. } = stats.channels[0];
        assert_eq!(stats.backlog, self.held_back.len() as u64);
        assert_eq!(in_flight, self.consumers.iter().map(|it| it.held.len() as u64).sum::<u64>());
        // Delayed messages that a paused topic holds are counted as deferred already.
        if self.held_back.is_empty() {
            assert_eq!(depth + in_flight + deferred, self.owed.len() as u64, "{stats:?}");
        }
    }

    fn drain(&mut self) {
        self.set_paused(false);
        (0..self.consumers.len()).for_each(|_| self.detach(0));
        self.attach(None);
        for _ in 0..5 {
            self.wait(900);
            self.pull(0, u32::MAX);
            (0..self.consumers[0].held.len()).for_each(|_| self.answer(0, Answer::Finish));
            self.bury();
        }
        assert_eq!(self.owed, BTreeSet::new(), "these never came");
    }
}

#[test]
fn a_channel_delivers_exactly_what_it_is_owed_and_its_depth_says_so() {
    let mut trimmed = 0;
    for seed in 0..150 {
        println!("seed {seed}");
        let mut scene = Scene::new(seed);
        for _ in 0..600 {
            scene.step();
            scene.assert_counted();
        }
        scene.drain();
        scene.assert_counted();
        trimmed +=
            u64::from(scene.with(|partition, _| partition.stats().unwrap().start) > Offset(0));
    }
    assert!(trimmed > 0, "no run reached trimming");
}
