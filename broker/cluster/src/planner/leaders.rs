//! Which replica should lead.
//!
//! A busy broker may share no partition with an idle one, and yet be able to pass a leadership
//! to a third that passes another on. Totals are as even as the replicas allow exactly when no
//! such chain leads from a broker to one that has at least two fewer.

use super::{
    fleet::{Broker, Fleet, Health, Node},
    layout::{Layout, Partition},
    tally::{Seat, Seating, Tally},
};

/// Spreading each topic's leaders is only worth it once the replicas have `settled`.
pub(super) fn choose(layout: &mut Layout, settled: bool) {
    let candidates = layout.partitions.iter().map(|p| candidates(&layout.fleet, p)).collect();
    let mut leaders = Leaders { layout, candidates };
    leaders.fill_vacancies();
    // Serving the brokers below the mean first saves moves that would have to be passed on.
    leaders.even_totals(leaders.mean());
    leaders.even_totals(i32::MAX);
    while settled && leaders.spread_topics() {}
}

/// How fit a broker is to lead, the best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fitness {
    Fit,
    Recovering,
    Unwilling,
    Absent,
}

fn fitness(broker: &Broker) -> Fitness {
    match broker.health {
        Health::Absent | Health::Lost => Fitness::Absent,
        _ if broker.cordoned || broker.draining => Fitness::Unwilling,
        Health::Recovering => Fitness::Recovering,
        Health::Steady => Fitness::Fit,
    }
}

/// The fittest replicas. A recovering broker gains nothing, but may keep what it has.
fn candidates(fleet: &Fleet, partition: &Partition) -> Vec<Node> {
    let replicas = partition.replicas.iter().copied();
    let fitness_of = |node: Node| match partition.shunned.contains(&node) {
        true => fitness(&fleet[node]).max(Fitness::Unwilling),
        false => fitness(&fleet[node]),
    };
    let best = replicas.clone().map(fitness_of).min();
    let current = partition.old_leader.filter(|leader| partition.replicas.contains(leader));
    if let (Some(Fitness::Absent), Some(current)) = (best, current) {
        return vec![current];
    }
    let eligible = |&node: &Node| {
        let fitness = fitness_of(node);
        Some(fitness) == best || (Some(node) == current && fitness == Fitness::Recovering)
    };
    replicas.filter(eligible).collect()
}

struct Leaders<'l, 'a> {
    layout: &'l mut Layout<'a>,
    candidates: Vec<Vec<Node>>,
}

impl Leaders<'_, '_> {
    fn fill_vacancies(&mut self) {
        for (index, candidates) in self.candidates.iter().enumerate() {
            let (tally, partition) = (&self.layout.leaders, &self.layout.partitions[index]);
            if partition.leader.is_some_and(|leader| candidates.contains(&leader)) {
                continue;
            }
            let acting = partition.stored.actual().map(|state| &state.leader.broker);
            let best = candidates.iter().copied().min_by_key(|&node| {
                let needs_handover = acting != Some(self.layout.fleet[node].id);
                (needs_handover, tally.of_topic(partition.seat.topic, node), tally.total(node))
            });
            self.layout.set_leader(index, best);
        }
    }

    fn mean(&self) -> i32 {
        let fleet = &self.layout.fleet;
        let fit = fleet.nodes().filter(|&node| fitness(&fleet[node]) == Fitness::Fit);
        let (count, sum) =
            fit.fold((0, 0), |(n, sum), node| (n + 1, sum + self.tally().total(node)));
        sum / count.max(1)
    }

    /// Passes leaderships from the busiest brokers to those that have fewer than `ceiling`.
    fn even_totals(&mut self, ceiling: i32) {
        let mut done = vec![false; self.layout.fleet.len()];
        loop {
            let open = self.layout.fleet.nodes().filter(|node| !done[node.0]);
            let Some(busiest) = open.max_by_key(|&node| self.tally().total(node)) else { return };
            let below = ceiling.min(self.tally().total(busiest) - 1);
            let (end, reached_from) = self.search(busiest, below, &done);
            let Some(mut to) = end else {
                // None of these leads to a taker either, and none is busier.
                done.iter_mut().zip(reached_from).for_each(|(done, from)| *done |= from.is_some());
                continue;
            };
            while let Some(from) = reached_from[to.0].filter(|&from| from != to) {
                let seat = self.best_seat(from, to).expect("the search went this way");
                self.shift(seat, from, to);
                to = from;
            }
        }
    }

    /// Finds the idlest of the nearest brokers with fewer than `below`, breadth first. Also
    /// returns from where each broker was reached; `start` was reached from itself.
    fn search(&self, start: Node, below: i32, done: &[bool]) -> (Option<Node>, Vec<Option<Node>>) {
        let tally = self.tally();
        let mut reached_from = vec![None; done.len()];
        reached_from[start.0] = Some(start);
        let mut level = vec![start];
        while !level.is_empty() {
            for from in std::mem::take(&mut level) {
                for &to in tally.movable(from).iter().flat_map(|&seat| self.destinations(seat)) {
                    if !done[to.0] && reached_from[to.0].is_none() {
                        reached_from[to.0] = Some(from);
                        level.push(to);
                    }
                }
            }
            let idlest = level.iter().copied().min_by_key(|&node| tally.total(node));
            if idlest.is_some_and(|node| tally.total(node) < below) {
                return (idlest, reached_from);
            }
        }
        (None, reached_from)
    }
}

impl Seating for Leaders<'_, '_> {
    fn tally(&self) -> &Tally {
        &self.layout.leaders
    }

    fn destinations(&self, seat: Seat) -> &[Node] {
        &self.candidates[seat.partition]
    }

    fn may_move(&self, seat: Seat, _from: Node, to: Node) -> bool {
        self.destinations(seat).contains(&to)
    }

    fn cost(&self, seat: Seat, from: Node, to: Node) -> i32 {
        let old = self.layout.partitions[seat.partition].old_leader;
        i32::from(old == Some(from)) - i32::from(old == Some(to))
    }

    fn shift(&mut self, seat: Seat, _from: Node, to: Node) {
        self.layout.set_leader(seat.partition, Some(to));
    }
}
