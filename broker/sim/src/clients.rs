//! Producers and consumers. They use every replica that thinks it leads.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
    time::Duration,
};

use nsq_cluster::{ChannelId, Epoch};
use nsq_log::{Content, Position, Sequence};
use nsq_partition::*;
use nsq_protocol::Answer;
use rand::RngExt;

use crate::{
    oracle::{CHANNELS, Delivery, Id, Verdict, body},
    replica::ReplicaEvent,
    world::{Event, Place, World, millis},
};

const TIMEOUTS: Timeouts =
    Timeouts { message: Duration::from_secs(1), max: Duration::from_secs(2) };
/// By then an answer is in the log.
const RECORDED: Duration = Duration::from_millis(100);

/// A publish that waits for its answer.
#[derive(Debug)]
pub struct Ticket {
    ids: Range<Id>,
    epoch: Epoch,
    at: Duration,
}

struct Consumer {
    id: ConsumerId,
    held: BTreeMap<Sequence, Id>,
}

struct Said {
    at: Duration,
    id: Id,
    channel: usize,
    verdict: Verdict,
}

/// The clients of one replica in one epoch.
#[derive(Default)]
pub struct Clients {
    epoch: Epoch,
    consumers: [Option<Consumer>; CHANNELS],
    /// Answers that the leader has taken, and that are not known to be committed.
    said: VecDeque<Said>,
}

impl Clients {
    fn find(&mut self, id: ConsumerId) -> Option<(usize, &mut Consumer)> {
        let mut all = self.consumers.iter_mut().enumerate();
        all.find_map(|(channel, slot)| Some((channel, slot.as_mut().filter(|it| it.id == id)?)))
    }
}

impl World {
    /// Connects missing consumers, and publishes to each leader with this chance.
    pub fn serve_clients(&mut self, chance: f64) {
        for broker in 0..self.brokers.len() {
            for place in self.places(broker) {
                let awake = self.is_awake(broker);
                let Some(replica) = self.replica(place) else { continue };
                let state =
                    replica.machine.state().filter(|_| awake && replica.machine.is_leader());
                let Some(epoch) = state.map(|state| state.value.epoch) else { continue };
                if replica.clients.epoch != epoch {
                    replica.clients = Clients { epoch, ..Clients::default() };
                }
                (0..CHANNELS).for_each(|channel| self.connect(place, channel));
                if self.random.random_bool(chance) {
                    self.publish(place, epoch);
                }
            }
        }
    }

    fn connect(&mut self, place: Place, channel: usize) {
        let absent = self.stormy && self.setup.idle_channel == Some(channel);
        let (id, leaves) = (ConsumerId(self.unique()), self.mishap(0.005));
        let Some(replica) = self.replica(place) else { return };
        let slot = &mut replica.clients.consumers[channel];
        if let Some(gone) = slot.take_if(|_| leaves || absent) {
            self.act(place, |machine, now| machine.detach(gone.id, Departure::Left, now));
        } else if slot.is_none() && !absent {
            *slot = Some(Consumer { id, held: BTreeMap::new() });
            let key = ChannelKey::Durable(ChannelId(channel as u64 + 1));
            let wishes = Wishes { timeouts: TIMEOUTS, ..Wishes::default() };
            self.act(place, |machine, now| machine.attach(id, key, wishes, now));
        }
    }

    fn publish(&mut self, place: Place, epoch: Epoch) {
        let Some(replica) = self.replica(place) else { return };
        let ordered = replica.machine.topic().config.ordered;
        let count = if ordered { 1 } else { self.random.random_range(1..4) };
        let has_delays = !ordered && self.random.random_bool(0.08);
        let delay = millis(if has_delays { self.random.random_range(1..8000) } else { 0 });
        let ids = self.oracle.published(place.partition, count, self.now().wall.after(delay));
        let mut payload = Vec::new();
        ids.clone().for_each(|id| {
            Content { delay, body: &body(id), ..Content::default() }.put(&mut payload)
        });
        let (payload, count) = (payload.into(), count as u32);
        let draft = Draft { payload, count, has_delays, ..Draft::default() };
        let ticket = Ticket { ids, epoch, at: self.elapsed };
        self.act(place, |machine, now| machine.publish(epoch, draft, ticket, now));
    }

    pub fn acknowledged(&mut self, place: Place, ticket: Ticket, first: Position) {
        self.tally.acknowledged += ticket.ids.len() as u64;
        self.oracle.acknowledged(place.partition, ticket.ids, first, ticket.epoch);
        self.check_named_copies(place.partition);
        // What was recorded before this publish is committed with it.
        while let Some(clients) = self.clients(place).filter(|it| it.epoch == ticket.epoch)
            && let Some(said) = clients.said.pop_front_if(|said| said.at + RECORDED < ticket.at)
        {
            self.oracle.bind(said.id, said.channel, ticket.epoch, said.verdict);
        }
    }

    /// The leader's timers did not run, so it may not have recorded the last answers in time.
    pub fn forget_answers(&mut self, place: Place) {
        self.clients(place).into_iter().for_each(|clients| clients.said.clear());
    }

    fn clients(&mut self, place: Place) -> Option<&mut Clients> {
        self.replica(place).map(|replica| &mut replica.clients)
    }

    pub fn tell_consumer(&mut self, place: Place, id: ConsumerId, event: ConsumerEvent) {
        let Some(clients) = self.clients(place) else { return };
        let Some((channel, consumer)) = clients.find(id) else { return };
        match event {
            ConsumerEvent::Attached | ConsumerEvent::Waiting => {
                self.soon(Event::Replica(place, ReplicaEvent::Pull(id)))
            }
            ConsumerEvent::Expired(taken) | ConsumerEvent::Recalled(taken) => {
                consumer.held.retain(|sequence, _| !taken.contains(sequence))
            }
            ConsumerEvent::Detached | ConsumerEvent::Dismissed => clients.consumers[channel] = None,
        }
    }

    pub fn pull(&mut self, place: Place, id: ConsumerId) {
        let budget = Budget { messages: self.random.random_range(1..20), bytes: 200 };
        let (mut oracle, mut got, mut again) =
            (std::mem::take(&mut self.oracle), Vec::new(), false);
        let now = self.now();
        if let Some(replica) = self.replica(place)
            && let epoch = replica.clients.epoch
            && let Some((channel, consumer)) = replica.clients.find(id)
        {
            let (partition, ordered) = (place.partition, replica.machine.topic().config.ordered);
            let delivery = Delivery { partition, epoch, channel, ordered, now: now.wall };
            let pulled = replica.machine.pull(id, budget, now, |message, _| {
                let held =
                    consumer.held.insert(message.sequence, oracle.delivered(delivery, message));
                assert!(held.is_none(), "a message was delivered while it was in flight");
                got.push(message.sequence);
            });
            again = pulled.again;
        }
        self.oracle = oracle;
        self.act(place, |_, _| ());
        if !got.is_empty() {
            self.tally.delivered += got.len() as u64;
            self.check_named_copies(place.partition);
            let answers =
                got.into_iter().filter_map(|it| Some((it, self.choose_answer()?))).collect();
            self.soon(Event::Replica(place, ReplicaEvent::Answer(id, answers)));
        }
        if again {
            self.soon(Event::Replica(place, ReplicaEvent::Pull(id)));
        }
    }

    fn choose_answer(&mut self) -> Option<Answer> {
        let answer = match self.mishap(0.04) {
            true => Answer::Requeue(millis([0, 300, 3000][self.random.random_range(0..3)])),
            false => Answer::Finish,
        };
        (!self.mishap(0.01)).then_some(answer)
    }

    pub fn answer(&mut self, place: Place, consumer: ConsumerId, answers: Vec<(Sequence, Answer)>) {
        let (at, wall) = (self.elapsed, self.now().wall);
        for &(sequence, answer) in &answers {
            let Some(clients) = self.clients(place) else { return };
            let Some((channel, holder)) = clients.find(consumer) else { return };
            let Some(id) = holder.held.remove(&sequence) else { continue };
            let verdict = match answer {
                Answer::Requeue(delay) => Verdict::NotBefore(wall.after(delay)),
                _ => Verdict::Finished,
            };
            clients.said.push_back(Said { at, id, channel, verdict });
            if answer == Answer::Finish {
                self.oracle.finished(id, channel);
            }
        }
        self.act(place, |machine, now| machine.answer(consumer, answers, false, now));
    }
}
