//! A leader and a follower in memory, to make real records and messages and to receive false ones.

use std::{sync::Arc, time::Duration};

use nsq_cluster::*;
use nsq_log::{Offset, Run, Segment, Timestamp};
use nsq_partition::*;
use nsq_protocol::Answer;
use rand::{RngExt, rngs::SmallRng};

use crate::batches;

const CONSUMER: ConsumerId = ConsumerId(1);
pub const CHANNEL: ChannelKey = ChannelKey::Durable(ChannelId(1));

#[derive(Clone, Debug, Default)]
pub struct Memory {
    pub runs: Vec<Run>,
    segments: Vec<Segment>,
}

impl Storage for Memory {
    fn copy(&self) -> CopyId {
        CopyId::default()
    }

    fn segments(&self) -> &[Segment] {
        &self.segments
    }

    fn stored(&self) -> Offset {
        self.runs.last().map_or(Offset(0), Run::end)
    }

    fn damaged_at(&self) -> Option<Offset> {
        None
    }

    fn forget_damage(&mut self) {}

    fn append(&mut self, run: &Run) {
        assert!(self.runs.is_empty() || run.start() == self.stored(), "a hole in the log");
        for batch in run.batches() {
            let start = batch.header.offset;
            if batch.header.starts_segment || self.segments.is_empty() {
                self.segments.push(Segment::new(start, batch.header.timestamp));
            }
            self.segments.last_mut().unwrap().end = batch.end();
            let bytes = (start - run.start()) as usize..(batch.end() - run.start()) as usize;
            self.runs.push(Run::fresh(start, run.bytes()[bytes].to_vec()));
        }
    }

    fn fetch(&mut self, offset: Offset, _: Access) -> Option<Run> {
        self.runs.iter().find(|run| run.start() == offset).cloned()
    }

    fn replay(&mut self, segment: Offset, visit: &mut dyn FnMut(&Run)) {
        let end = self.segments.iter().find(|it| it.start == segment).unwrap().end;
        self.runs.iter().filter(|run| (segment..end).contains(&run.start())).for_each(visit);
    }

    fn cut(&mut self, end: Offset) {
        let kept = std::mem::take(self).runs.into_iter().filter(|run| run.end() <= end);
        kept.for_each(|run| self.append(&run));
    }

    fn trim(&mut self, _: Offset, _: Offset) {}
}

pub struct Pair {
    pub replicas: [Partition<Memory, ()>; 2],
    pub names: [BrokerId; 2],
    /// All that they have said to each other.
    pub said: Vec<ReplicaMessage>,
    metadata: Metadata,
    elapsed: Duration,
}

impl Pair {
    /// Both start with `log`, and the first leads.
    pub fn new(log: Memory) -> Self {
        let mut topic = Topic::new(TopicId(1), "t".parse().unwrap(), TopicConfig::replicated(2));
        topic.add_channels(["c".parse().unwrap()]);
        let names = ["a", "b"].map(BrokerId::new);
        let members = names.clone().map(|broker| Member { broker, copy: CopyId::default() });
        let state = PartitionState {
            leader: members[0].clone(),
            // Later than any in a log that another pair wrote.
            epoch: Epoch(if log.runs.is_empty() { 1 } else { 100 }),
            in_sync: members.into(),
            floor: 2,
            counter: 1,
        };
        let metadata = Metadata {
            topic: Arc::new(topic),
            assignment: Some(Assignment { replicas: names.to_vec(), leader: names[0].clone() }),
            state: Some(Versioned { value: state, revision: Revision(1) }),
        };
        let open =
            |name| Partition::open(name, log.clone(), 1500, metadata.clone(), Now::default());
        let replicas = names.clone().map(open);
        let mut pair =
            Self { replicas, names, said: Vec::new(), metadata, elapsed: Duration::ZERO };
        pair.wait(0);
        let (now, message) = (pair.now(), Duration::from_secs(60));
        let wishes = Wishes { timeouts: Timeouts { message, max: message }, ..Wishes::default() };
        pair.replicas[0].attach(CONSUMER, CHANNEL, wishes, now);
        pair.wait(0);
        pair
    }

    pub fn now(&self) -> Now {
        Now { instant: Instant::default() + self.elapsed, wall: Timestamp(1).after(self.elapsed) }
    }

    /// Lets time pass, and the two talk for a bounded number of turns.
    pub fn wait(&mut self, millis: u64) {
        self.elapsed += Duration::from_millis(millis);
        let now = self.now();
        for turn in 0..10 {
            let (speaker, hearer) = (turn % 2, 1 - turn % 2);
            self.replicas[speaker].advance(now);
            for effect in std::mem::take(self.replicas[speaker].effects()) {
                match effect {
                    Effect::Send { message, .. } => {
                        self.said.push(message.clone());
                        self.replicas[hearer].receive(&self.names[speaker], message, now);
                    }
                    Effect::Swap { expected, state } => {
                        let state = Versioned { value: state, revision: Revision(expected.0 + 1) };
                        self.metadata.state = Some(state.clone());
                        self.replicas
                            .iter_mut()
                            .for_each(|it| it.swapped(Some(state.clone()), now));
                    }
                    _ => {}
                }
            }
        }
    }

    pub fn publish(&mut self, draft: Draft) {
        let (now, epoch) = (self.now(), self.metadata.state.as_ref().unwrap().value.epoch);
        self.replicas[0].publish(epoch, draft, (), now);
    }

    /// Takes a few messages, and gives them all the same answer.
    pub fn consume(&mut self, messages: u32, answer: Answer) {
        let (now, mut answers) = (self.now(), Vec::new());
        self.replicas[0].pull(CONSUMER, Budget { messages, bytes: 1 << 20 }, now, |message, _| {
            answers.push((message.sequence, answer))
        });
        self.replicas[0].answer(CONSUMER, answers, false, now);
    }

    /// The leader starts again from the follower's log.
    pub fn failed_over(mut self) -> Self {
        let (now, log) = (self.now(), self.replicas[1].storage().clone());
        self.replicas[0] =
            Partition::open(self.names[0].clone(), log, 1500, self.metadata.clone(), now);
        self.wait(0);
        self
    }

    /// How many messages the channel has had, has requeued and has left.
    pub fn figures(&self) -> [u64; 3] {
        let channel = &self.replicas[0].stats().expect("it leads").channels[0];
        [channel.messages, channel.requeues, channel.depth + channel.deferred]
    }

    /// Does things that write every kind of record.
    pub fn work(&mut self, random: &mut SmallRng, steps: usize) {
        for _ in 0..steps {
            let (now, count) = (self.now(), random.random_range(1..4));
            match random.random_range(0..10) {
                0..4 => self.publish(draft(random, count)),
                4 | 5 => self.consume(count, Answer::Finish),
                6 => self.consume(count, Answer::Requeue(Duration::from_secs(1))),
                7 => self.replicas[0].tidy(Pressure::Critical, now),
                8 => self.replicas[0].command(Command::EmptyTopic, (), now),
                _ => {
                    let topic = Arc::make_mut(&mut self.metadata.topic);
                    topic.paused = count == 1;
                    if topic.channels.remove(&"d".parse::<ChannelName>().unwrap()).is_none() {
                        topic.add_channels(["d".parse().unwrap()]);
                    }
                    self.replicas
                        .iter_mut()
                        .for_each(|it| it.configure(self.metadata.clone(), now));
                }
            }
            self.wait(200);
        }
    }
}

pub fn draft(random: &mut SmallRng, count: u32) -> Draft {
    let payload = batches::payload(random, count).into();
    Draft { payload, count, has_delays: true, has_unique_keys: true, ..Draft::default() }
}
