//! Counts of replicas or of leaders, and the logic for spreading them that both share.

use super::fleet::Node;

/// One partition's replica on a broker, or its leadership.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Seat {
    pub partition: usize,
    pub topic: usize,
}

pub(super) struct Tally {
    totals: Vec<i32>,
    /// A row for each topic, a column for each broker.
    by_topic: Vec<i16>,
    movable: Vec<Vec<Seat>>,
}

impl Tally {
    pub fn new(brokers: usize, topics: usize) -> Self {
        Self {
            totals: vec![0; brokers],
            by_topic: vec![0; brokers * topics],
            movable: vec![Vec::new(); brokers],
        }
    }

    pub fn total(&self, node: Node) -> i32 {
        self.totals[node.0]
    }

    pub fn of_topic(&self, topic: usize, node: Node) -> i32 {
        self.by_topic[topic * self.totals.len() + node.0].into()
    }

    pub fn movable(&self, node: Node) -> &[Seat] {
        &self.movable[node.0]
    }

    pub fn add_fixed(&mut self, topic: usize, node: Node) {
        self.count(topic, node, 1);
    }

    /// Seats of topics that are not in the layout.
    pub fn add_others(&mut self, node: Node, count: i32) {
        self.totals[node.0] += count;
    }

    pub fn add(&mut self, seat: Seat, node: Node) {
        self.count(seat.topic, node, 1);
        self.movable[node.0].push(seat);
    }

    pub fn remove(&mut self, seat: Seat, node: Node) {
        let seats = &mut self.movable[node.0];
        if let Some(position) = seats.iter().position(|&other| other == seat) {
            seats.swap_remove(position);
            self.count(seat.topic, node, -1);
        }
    }

    fn count(&mut self, topic: usize, node: Node, change: i16) {
        self.totals[node.0] += i32::from(change);
        self.by_topic[topic * self.totals.len() + node.0] += change;
    }

    /// How many more of the seat's topic `from` has than `to`. Moving the seat spreads the topic
    /// better if this is above one, and worse if it is below.
    pub fn surplus(&self, seat: Seat, from: Node, to: Node) -> i32 {
        self.of_topic(seat.topic, from) - self.of_topic(seat.topic, to)
    }
}

/// Replicas or leaders, as things to be moved between brokers.
pub(super) trait Seating {
    fn tally(&self) -> &Tally;
    /// Includes every broker that the seat may move to.
    fn destinations(&self, seat: Seat) -> &[Node];
    fn may_move(&self, seat: Seat, from: Node, to: Node) -> bool;
    /// What the move adds to the plan: 1, or 0 if the seat is moving anyway, or -1 if it goes back.
    fn cost(&self, seat: Seat, from: Node, to: Node) -> i32;
    fn shift(&mut self, seat: Seat, from: Node, to: Node);

    /// Whether all of these seats may go to these brokers now.
    fn admit(&mut self, _moves: &[(Seat, Node)]) -> bool {
        true
    }

    /// The seat whose move from one broker to the other does most for its topic and costs least.
    fn best_seat(&self, from: Node, to: Node) -> Option<Seat> {
        let mut best = None;
        for &seat in self.tally().movable(from) {
            let surplus = self.tally().surplus(seat, from, to);
            let promising = best.is_none_or(|((needed, _, _), _)| surplus.min(2) >= needed);
            if promising && self.may_move(seat, from, to) {
                let merit = (surplus.min(2), -self.cost(seat, from, to), surplus);
                if best.is_none_or(|(best, _)| merit > best) {
                    best = Some((merit, seat));
                }
            }
        }
        best.map(|(_, seat)| seat)
    }

    /// Spreads each topic without making the totals less even. Returns whether anything moved.
    fn spread_topics(&mut self) -> bool {
        let mut moved = false;
        for from in (0..self.tally().totals.len()).map(Node) {
            for seat in self.tally().movable(from).to_vec() {
                if self.tally().of_topic(seat.topic, from) < 2 {
                    continue;
                }
                let Some((to, in_return)) = self.find_exchange(seat, from) else { continue };
                let moves = [Some((seat, to)), in_return.map(|other| (other, from))];
                if !self.admit(&Vec::from_iter(moves.into_iter().flatten())) {
                    continue;
                }
                self.shift(seat, from, to);
                if let Some(other) = in_return {
                    self.shift(other, to, from);
                }
                moved = true;
            }
        }
        moved
    }

    /// A broker with too little of the seat's topic, and what it must give in return, if anything.
    fn find_exchange(&self, seat: Seat, from: Node) -> Option<(Node, Option<Seat>)> {
        let tally = self.tally();
        let wanting = (self.destinations(seat).iter().copied())
            .filter(|&to| tally.surplus(seat, from, to) >= 2 && self.may_move(seat, from, to));
        if let Some(to) = wanting.clone().find(|&to| tally.total(to) < tally.total(from)) {
            return Some((to, None));
        }
        // Taking back a seat that this plan gave away makes the exchange free.
        let mut cheapest = None;
        for to in wanting {
            for &other in tally.movable(to) {
                let surplus = tally.surplus(other, to, from);
                if surplus < 1 {
                    continue;
                }
                let cost = self.cost(seat, from, to) + self.cost(other, to, from);
                let rank = (cost - i32::from(surplus >= 2), -surplus);
                if cheapest.is_none_or(|(least, _, _)| rank < least)
                    && self.may_move(other, to, from)
                {
                    cheapest = Some((rank, to, other));
                }
            }
            if cheapest.is_some_and(|((cost, _), _, _)| cost <= 0) {
                break;
            }
        }
        cheapest.map(|(_, to, other)| (to, Some(other)))
    }
}
