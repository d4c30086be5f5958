//! A cluster on paper: a view, and brokers that do as they are assigned.

use std::sync::Arc;

use crate::{
    planner::{Conditions, Move, Pace, Placer, plan},
    *,
};

#[derive(Clone, Default)]
pub struct Sketch {
    pub view: View,
    pub conditions: Conditions,
}

pub fn id(name: &str) -> BrokerId {
    BrokerId::new(name)
}

pub fn spread(counts: impl IntoIterator<Item = usize>) -> usize {
    let counts: Vec<_> = counts.into_iter().collect();
    counts.iter().max().map_or(0, |most| most - counts.iter().min().unwrap())
}

fn versioned<T>(value: T) -> Option<Versioned<T>> {
    Some(Versioned { value, revision: Revision(1) })
}

fn state(in_sync: &[BrokerId], leader: &BrokerId) -> Option<Versioned<PartitionState>> {
    let member = |broker: &BrokerId| Member { broker: broker.clone(), copy: CopyId::default() };
    let in_sync = in_sync.iter().map(member).collect();
    let leader = member(leader);
    versioned(PartitionState { leader, epoch: Epoch(1), in_sync, floor: 1, counter: 1 })
}

impl Sketch {
    /// Takes brokers such as `a b/zone c/zone/host`.
    pub fn with(brokers: &str) -> Self {
        let mut sketch = Self::default();
        sketch.add_brokers(brokers);
        sketch
    }

    pub fn add_brokers(&mut self, brokers: &str) {
        for broker in brokers.split_whitespace() {
            let mut parts = broker.split('/').map(str::to_owned);
            let name = parts.next().unwrap();
            let zone = parts.next();
            let hostname = parts.next().unwrap_or_else(|| name.clone());
            let registration = Some(Registration { zone, hostname, ..Default::default() });
            let broker = BrokerView { registration, marks: Marks::default(), live: true };
            self.view.brokers.insert(id(&name), Arc::new(broker));
        }
    }

    pub fn broker(&mut self, name: &str) -> &mut BrokerView {
        Arc::make_mut(self.view.brokers.get_mut(&id(name)).unwrap())
    }

    fn add_topic(&mut self, partitions: Vec<PartitionView>, replication_factor: u32) -> Arc<Topic> {
        let number = self.view.topics.len();
        let config = TopicConfig::replicated(replication_factor);
        let config = TopicConfig { partitions: partitions.len() as u32, ..config };
        let name = format!("{number:05}").parse().unwrap();
        let topic = Arc::new(Topic::new(TopicId(number as u64), name, config));
        let view = TopicView { topic: topic.clone(), revision: Revision(1), partitions };
        self.view.topics.insert(topic.name.clone(), Arc::new(view));
        topic
    }

    /// Takes partitions such as `abc abd:abc`: the assignment, and the in-sync set if it differs.
    /// Brokers are letters, and the leader comes first.
    pub fn given(&mut self, replication_factor: u32, partitions: &str) {
        let brokers = |text: &str| text.chars().map(|c| id(&c.to_string())).collect::<Vec<_>>();
        let partitions = partitions.split_whitespace().map(|text| {
            let (replicas, in_sync) = text.split_once(':').unwrap_or((text, text));
            let (replicas, in_sync) = (brokers(replicas), brokers(in_sync));
            let leader = replicas.first().cloned();
            PartitionView {
                assignment: leader.and_then(|leader| versioned(Assignment { replicas, leader })),
                state: in_sync.first().and_then(|leader| state(&in_sync, leader)),
            }
        });
        self.add_topic(partitions.collect(), replication_factor);
    }

    pub fn create(&mut self, partitions: usize, replication_factor: u32) {
        let topic = self.add_topic(vec![Default::default(); partitions], replication_factor);
        let moves = Placer::default().place(&self.view, &topic);
        self.write(&moves);
        moves.iter().for_each(|step| self.catch_up(step.partition));
    }

    pub fn topic(&mut self, id: TopicId) -> &mut TopicView {
        Arc::make_mut(self.view.topics.get_mut(&*format!("{:05}", id.0)).unwrap())
    }

    pub fn partitions(&self) -> impl Iterator<Item = (PartitionId, &PartitionView)> {
        self.view.topics.values().flat_map(|topic| {
            let ids = (0..).map(|index| PartitionId { topic: topic.topic.id, index });
            ids.zip(&topic.partitions)
        })
    }

    pub fn plan(&self, pace: Pace) -> Vec<Move> {
        plan(&self.view, &self.conditions, pace)
    }

    /// Returns how many replicas the moves add.
    pub fn write(&mut self, moves: &[Move]) -> usize {
        let mut added = 0;
        for Move { partition, assignment, .. } in moves {
            let stored = &mut self.topic(partition.topic).partitions[partition.index as usize];
            added += assignment.replicas.iter().filter(|b| !stored.replicas().contains(b)).count();
            stored.assignment = versioned(assignment.clone());
        }
        added
    }

    /// Does to one partition's state what its brokers would.
    pub fn catch_up(&mut self, id: PartitionId) {
        let partition = self.topic(id.topic).partitions[id.index as usize].clone();
        let Some(wanted) = partition.wanted() else { return };
        let live = |broker: &&BrokerId| self.view.is_live(broker);
        if partition.state.is_some() && !partition.in_sync().any(|broker| live(&broker)) {
            return;
        }
        let in_sync: Vec<_> = match wanted.replicas.iter().all(|broker| live(&broker)) {
            true => wanted.replicas.clone(),
            false => partition.holders().filter(live).cloned().collect(),
        };
        if let Some(leader) = in_sync.iter().find(|b| **b == wanted.leader).or(in_sync.first()) {
            self.topic(id.topic).partitions[id.index as usize].state = state(&in_sync, leader);
        }
    }

    /// Balances as the balancer would, until there is no move. Returns how many replicas were added.
    pub fn settle(&mut self) -> usize {
        let mut added = 0;
        for _ in 0..1000 {
            let ids: Vec<_> = self.partitions().map(|(id, _)| id).collect();
            ids.into_iter().for_each(|id| self.catch_up(id));
            let moves = self.plan(Pace::FewAtATime);
            if moves.is_empty() {
                return added;
            }
            added += self.write(&moves);
        }
        panic!("still moving: {}", self.assignments());
    }

    /// The assignments, written as [`Self::given`] takes them, with followers in order.
    pub fn assignments(&self) -> String {
        let texts = self.partitions().map(|(_, partition)| {
            let Some(wanted) = partition.wanted() else { return "-".to_owned() };
            let mut replicas = wanted.replicas.clone();
            replicas.sort_by_key(|broker| (*broker != wanted.leader, broker.clone()));
            replicas.iter().map(BrokerId::as_str).collect()
        });
        texts.collect::<Vec<_>>().join(" ")
    }

    /// For each broker in order of name, how many assignments `count` it.
    fn per_broker(&self, count: impl Fn(&Assignment, &BrokerId) -> bool) -> Vec<usize> {
        let assignments = || self.partitions().filter_map(|(_, partition)| partition.wanted());
        self.view.brokers.keys().map(|b| assignments().filter(|a| count(a, b)).count()).collect()
    }

    pub fn replicas(&self) -> Vec<usize> {
        self.per_broker(|assignment, broker| assignment.replicas.contains(broker))
    }

    pub fn leaders(&self) -> Vec<usize> {
        self.per_broker(|assignment, broker| assignment.leader == *broker)
    }

    /// This cluster with only one of its topics.
    pub fn only(&self, topic: u64) -> Self {
        let mut only = self.clone();
        only.view.topics =
            only.view.topics.into_iter().filter(|(_, it)| it.topic.id == TopicId(topic)).collect();
        only
    }
}
