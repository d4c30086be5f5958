//! The brokers, numbered, with what the planner needs to know about each.

use std::ops::Index;

use foldhash::{HashMap, HashMapExt};

use super::Conditions;
use crate::{BrokerId, BrokerView, Topic, View};

/// A broker's position in the [`Fleet`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Node(pub usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Health {
    Steady,
    Recovering,
    Absent,
    Lost,
}

pub(super) struct Broker<'a> {
    pub id: &'a BrokerId,
    pub health: Health,
    pub cordoned: bool,
    pub draining: bool,
    zone: usize,
    host: usize,
}

impl Broker<'_> {
    pub fn is_live(&self) -> bool {
        self.health <= Health::Recovering
    }

    /// May be given a replica that has to go somewhere.
    pub fn accepts_replicas(&self) -> bool {
        self.is_live() && !self.draining
    }

    /// May be given a replica that could also stay where it is.
    pub fn invites_replicas(&self) -> bool {
        self.health == Health::Steady && !self.draining
    }
}

/// How many of a partition's other replicas would fail together with one. Less is better.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Crowding {
    in_zone: u8,
    on_host: u8,
}

pub(super) struct Fleet<'a> {
    brokers: Vec<Broker<'a>>,
    nodes: HashMap<&'a BrokerId, Node>,
}

impl<'a> Fleet<'a> {
    pub fn new(view: &'a View, conditions: &Conditions, topics: &[&Topic]) -> Self {
        let mut fleet = Self { brokers: Vec::new(), nodes: HashMap::new() };
        let (mut zones, mut hosts) = (HashMap::new(), HashMap::new());
        let mut add = |fleet: &mut Self, id: &'a BrokerId, broker: Option<&'a BrokerView>| {
            let own = fleet.brokers.len();
            let health = match broker.is_some_and(|broker| broker.live) {
                true if conditions.recovering.contains(id) => Health::Recovering,
                true => Health::Steady,
                // A broker without any record has been forgotten, so nobody is waiting for it.
                false if broker.is_none() || conditions.lost.contains(id) => Health::Lost,
                false => Health::Absent,
            };
            let host = broker.and_then(BrokerView::host);
            fleet.nodes.insert(id, Node(own));
            fleet.brokers.push(Broker {
                id,
                health,
                cordoned: broker.is_some_and(|broker| broker.marks.cordoned),
                draining: broker.is_some_and(|broker| broker.marks.draining),
                zone: *zones.entry(broker.and_then(BrokerView::zone)).or_insert(own),
                host: host.map_or(own, |host| *hosts.entry(host).or_insert(own)),
            });
        };
        for (id, broker) in &view.brokers {
            add(&mut fleet, id, Some(broker));
        }
        for partition in
            topics.iter().filter_map(|it| view.stored(it)).flat_map(|it| &it.partitions)
        {
            for id in partition.holders() {
                if !fleet.nodes.contains_key(id) {
                    add(&mut fleet, id, None);
                }
            }
        }
        fleet
    }

    pub fn len(&self) -> usize {
        self.brokers.len()
    }

    pub fn nodes(&self) -> impl Iterator<Item = Node> + use<> {
        (0..self.len()).map(Node)
    }

    pub fn node(&self, id: &BrokerId) -> Option<Node> {
        self.nodes.get(id).copied()
    }

    /// The crowding of a replica on `node`, among those of `replicas` that are not `except`.
    pub fn crowding(&self, node: Node, replicas: &[Node], except: Node) -> Crowding {
        let mut crowding = Crowding::default();
        for &other in replicas.iter().filter(|&&other| other != except) {
            crowding.in_zone += u8::from(self[other].zone == self[node].zone);
            crowding.on_host += u8::from(self[other].host == self[node].host);
        }
        crowding
    }
}

impl<'a> Index<Node> for Fleet<'a> {
    type Output = Broker<'a>;

    fn index(&self, node: Node) -> &Broker<'a> {
        &self.brokers[node.0]
    }
}
