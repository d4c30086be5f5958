//! The metadata store, and the balancer that works on it.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use nsq_cluster::*;
use rand::RngExt;

use crate::{
    broker::{Broker, ProcessEvent},
    oracle::CHANNELS,
    replica::ReplicaEvent,
    world::{Event, Place, World, millis, note},
};

const BALANCER_TICK: Duration = Duration::from_millis(500);
const SWAP_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub enum StoreEvent {
    /// A swap arrives, perhaps long after its sender gave up or died.
    Swap(u64),
    Balance,
    Assign(Vec<Move>),
}

pub struct Swap {
    pub sender: Place,
    pub expected: Revision,
    pub state: PartitionState,
    answered: bool,
}

pub struct Store {
    pub view: Arc<View>,
    pub swaps: BTreeMap<u64, Swap>,
    /// `None` while the balancer cannot reach the store.
    pub session: Option<u64>,
    balancer: BalancingPolicy,
    /// Stands for the start of the run. The balancer looks only at differences.
    origin: Instant,
}

impl Store {
    pub fn new(brokers: &[Broker], replace_after: Duration) -> Self {
        let registration = Some(Registration::default());
        let live = Arc::new(BrokerView { registration, live: true, ..BrokerView::default() });
        let brokers = brokers.iter().map(|broker| (broker.name.clone(), live.clone())).collect();
        let origin = Instant::now();
        Self {
            view: Arc::new(View { brokers, ..View::default() }),
            swaps: BTreeMap::new(),
            session: Some(0),
            balancer: BalancingPolicy::new(replace_after, origin),
            origin,
        }
    }

    pub fn state(&self, id: PartitionId) -> Option<&PartitionState> {
        find(&self.view, id)?.1.actual()
    }

    /// The states that a partition has, or may come to have by a swap that is under way.
    pub fn possible_states(&self, id: PartitionId) -> impl Iterator<Item = &PartitionState> {
        let current = find(&self.view, id).map(|(_, partition)| revision_of(&partition.state));
        let may_land =
            move |swap: &&Swap| swap.sender.partition == id && Some(swap.expected) == current;
        self.swaps.values().filter(may_land).map(|swap| &swap.state).chain(self.state(id))
    }
}

pub fn find(view: &View, id: PartitionId) -> Option<(&Arc<Topic>, &PartitionView)> {
    let topic = view.topics.values().find(|it| it.topic.id == id.topic)?;
    Some((&topic.topic, &topic.partitions[id.index as usize]))
}

pub fn partitions(view: &View) -> Vec<PartitionId> {
    let of = |topic: &Arc<TopicView>| {
        let (topic, count) = (topic.topic.id, topic.topic.config.partitions);
        (0..count).map(move |index| PartitionId { topic, index })
    };
    view.topics.values().flat_map(of).collect()
}

fn record(view: &mut View, id: PartitionId) -> &mut PartitionView {
    let name = find(view, id).expect("the topic exists").0.name.clone();
    &mut Arc::make_mut(view.topics.get_mut(&name).unwrap()).partitions[id.index as usize]
}

fn revision_of<T>(record: &Option<Versioned<T>>) -> Revision {
    record.as_ref().map_or(Revision(0), |record| record.revision)
}

fn topic_name(number: usize) -> TopicName {
    format!("t{number}").parse().unwrap()
}

impl World {
    fn write(&mut self, change: impl FnOnce(&mut View, Revision)) {
        let mut view = View::clone(&self.store.view);
        view.revision.0 += 1;
        let revision = view.revision;
        change(&mut view, revision);
        self.store.view = Arc::new(view);
        (0..self.brokers.len()).for_each(|broker| self.send_view(broker));
    }

    pub fn send_view(&mut self, broker: usize) {
        if !self.brokers[broker].cut_from_store {
            let (delay, view) = (self.latency(), self.store.view.clone());
            self.tell(delay, broker, ProcessEvent::View(view.into()));
        }
    }

    /// Makes one of the setup's topics, in place of any that has its name.
    pub fn create_topic(&mut self, number: usize) {
        let (id, name) = (TopicId(self.unique()), topic_name(number));
        let mut topic = Topic::new(id, name.clone(), self.setup.topics[number].clone());
        topic.add_channels((0..CHANNELS).map(|channel| channel.to_string().parse().unwrap()));
        note!(self, "topic {name} is now {id}");
        self.write(|view, revision| {
            let partitions = vec![PartitionView::default(); topic.config.partitions as usize];
            let made = Arc::new(TopicView { topic: Arc::new(topic), revision, partitions });
            if let Some(old) = view.topics.insert(name.clone(), made) {
                let deletion = Deletion { name, unix_seconds: 0 };
                Arc::make_mut(&mut view.deleted).insert(old.topic.id, deletion);
            }
        });
    }

    pub fn configure_topic(&mut self, number: usize, change: impl FnOnce(&mut TopicConfig)) {
        self.write(|view, revision| {
            let topic = Arc::make_mut(view.topics.get_mut(&topic_name(number)).unwrap());
            topic.revision = revision;
            change(&mut Arc::make_mut(&mut topic.topic).config);
        });
    }

    pub fn mark(&mut self, broker: usize, change: impl FnOnce(&mut BrokerView)) {
        let name = self.brokers[broker].name.clone();
        let mut record = BrokerView::clone(&self.store.view.brokers[&name]);
        change(&mut record);
        if record != *self.store.view.brokers[&name] {
            self.write(|view, _| drop(view.brokers.insert(name, Arc::new(record))));
        }
    }

    pub fn assign(&mut self, id: PartitionId, value: Assignment) {
        note!(self, "{id} is wanted on {:?}, led by {}", value.replicas, value.leader);
        self.write(|view, revision| {
            record(view, id).assignment = Some(Versioned { value, revision })
        });
    }

    /// Another balancer takes over, and remembers nothing.
    pub fn replace_balancer(&mut self) {
        let now = self.store.origin + self.elapsed;
        self.store.balancer = BalancingPolicy::new(self.setup.replace_after, now);
    }

    pub fn begin_swap(&mut self, sender: Place, expected: Revision, state: PartitionState) {
        let cut_off = self.brokers[sender.broker].cut_from_store;
        let answered = !cut_off && !self.mishap(0.2);
        if !answered {
            self.after(SWAP_TIMEOUT, Event::Replica(sender, ReplicaEvent::Swapped(None)));
        }
        if answered || self.random.random_bool(if cut_off { 0.05 } else { 0.6 }) {
            let delay = if answered { self.latency() } else { self.up_to(millis(1500)) };
            let number = self.unique();
            self.store.swaps.insert(number, Swap { sender, expected, state, answered });
            self.after(delay, Event::Store(StoreEvent::Swap(number)));
        }
    }

    pub fn handle_store(&mut self, event: StoreEvent) {
        match event {
            StoreEvent::Swap(number) => self.land_swap(number),
            StoreEvent::Balance => self.balance(),
            StoreEvent::Assign(moves) => {
                let holds = |step: &Move| {
                    let found = find(&self.store.view, step.partition);
                    found.is_some_and(|(_, it)| revision_of(&it.assignment) == step.expected)
                };
                if moves.iter().all(holds) {
                    self.tally.moves += moves.len() as u64;
                    moves.into_iter().for_each(|step| self.assign(step.partition, step.assignment));
                }
            }
        }
    }

    fn land_swap(&mut self, number: u64) {
        let Swap { sender, expected, state, answered } = self.store.swaps.remove(&number).unwrap();
        let id = sender.partition;
        let stored = |world: &Self| find(&world.store.view, id).map(|(_, it)| it.state.clone());
        if let Some(old) = stored(self).filter(|old| revision_of(old) == expected) {
            let members =
                || state.in_sync.iter().map(|it| (it.broker.as_str(), it.copy.generation));
            note!(
                self,
                "{id} epoch {} led by {}, floor {}, {:?}, from {}",
                state.epoch,
                state.leader.broker,
                state.floor,
                Vec::from_iter(members()),
                sender.broker
            );
            self.tally.late_swaps += u64::from(!answered);
            self.check_swap(id, old.as_ref().map(|old| &old.value), &state);
            self.write(|view, revision| {
                record(view, id).state = Some(Versioned { value: state, revision })
            });
            self.check_named_copies(id);
        }
        if answered {
            self.soon(Event::Replica(sender, ReplicaEvent::Swapped(stored(self).flatten())));
        }
    }

    fn balance(&mut self) {
        self.after(BALANCER_TICK, Event::Store(StoreEvent::Balance));
        for broker in 0..self.brokers.len() {
            let live = self.is_awake(broker) && !self.brokers[broker].cut_from_store;
            // A lease outlasts its holder for a while.
            if self.store.session.is_some() && (live || self.random.random_bool(0.3)) {
                self.mark(broker, |record| record.live = live);
            }
        }
        let Store { view, session, balancer, origin, .. } = &mut self.store;
        let round = balancer.observe(view.clone(), *session, *origin + self.elapsed);
        let Some(round) = round.filter(|_| session.is_some()) else { return };
        match round.moves(Default::default()) {
            moves if moves.is_empty() => balancer.rest_after(round),
            moves => self.soon(Event::Store(StoreEvent::Assign(moves))),
        }
    }
}
