//! The replica moves that improve a layout, but that nothing forces.

use std::cmp::Reverse;

use super::{
    fleet::{Crowding, Node},
    layout::{Layout, Partition, Reason},
    pacing::Budget,
    tally::{Seat, Seating, Tally},
};

/// With a budget, makes only the steps that it admits. Each is an improvement by itself, whereas
/// part of a whole plan, such as half of an exchange, could be undone by the next plan for ever.
pub(super) fn improve(layout: &mut Layout, budget: Option<&mut Budget>) {
    let mut replicas = Replicas::new(layout, budget);
    loop {
        let mut moved = false;
        for stage in [
            Replicas::separate,
            Replicas::spread_downhill,
            Replicas::even_totals,
            Replicas::spread_topics,
        ] {
            moved |= stage(&mut replicas);
            // A later stage would waste copies on a layout that is still going to change.
            if replicas.budget.as_ref().is_some_and(|budget| budget.has_refused) {
                return;
            }
        }
        if !moved {
            return;
        }
    }
}

struct Replicas<'l, 'a> {
    layout: &'l mut Layout<'a>,
    budget: Option<&'l mut Budget>,
    inviting: Vec<Node>,
    /// For each partition, whether a move could finish: that takes all of its brokers.
    mobile: Vec<bool>,
}

impl<'l, 'a> Replicas<'l, 'a> {
    fn new(layout: &'l mut Layout<'a>, budget: Option<&'l mut Budget>) -> Self {
        let fleet = &layout.fleet;
        let inviting = fleet.nodes().filter(|&node| fleet[node].invites_replicas()).collect();
        let mobile = layout.partitions.iter().map(|partition| {
            !partition.is_stranded(fleet) && partition.replicas.iter().all(|&n| fleet[n].is_live())
        });
        Self { inviting, mobile: mobile.collect(), layout, budget }
    }

    /// Moves replicas out of zones and hosts that they share. Returns whether any moved.
    fn separate(&mut self) -> bool {
        let mut moved = false;
        for index in 0..self.layout.partitions.len() {
            let seat = self.layout.partitions[index].seat;
            while let Some((from, to)) = self.best_separation(index)
                && self.admit(&[(seat, to)])
            {
                self.shift(seat, from, to);
                moved = true;
            }
        }
        moved
    }

    fn best_separation(&self, index: usize) -> Option<(Node, Node)> {
        let (fleet, tally) = (&self.layout.fleet, self.tally());
        let Partition { seat, replicas, .. } = &self.layout.partitions[index];
        let mut options = Vec::new();
        for &from in replicas.iter().filter(|_| self.mobile[index]) {
            let now = fleet.crowding(from, replicas, from);
            if now == Crowding::default() {
                continue;
            }
            for &to in &self.inviting {
                let then = fleet.crowding(to, replicas, from);
                if then < now && !replicas.contains(&to) {
                    options.push((then, Reverse(now), from, to));
                }
            }
        }
        let best = options.into_iter().min_by_key(|&(then, now, from, to)| {
            let by_topic = -tally.surplus(*seat, from, to);
            (then, now, self.cost(*seat, from, to), by_topic, tally.total(to) - tally.total(from))
        });
        best.map(|(_, _, from, to)| (from, to))
    }

    /// Makes the moves that even out both a topic and the totals. Left until the totals are even,
    /// each would take a second copy in exchange. Returns whether any moved.
    fn spread_downhill(&mut self) -> bool {
        let sum: i32 = self.inviting.iter().map(|&node| self.tally().total(node)).sum();
        let (mean, mut moved) = (sum / self.inviting.len().max(1) as i32, false);
        for from in self.layout.fleet.nodes() {
            for seat in self.tally().movable(from).to_vec() {
                let tally = self.tally();
                if tally.total(from) <= mean || !self.exceeds_share(seat.topic, from) {
                    continue;
                }
                let wanting = self.inviting.iter().copied().filter(|&to| {
                    tally.total(to) < mean
                        && tally.surplus(seat, from, to) >= 2
                        && self.may_move(seat, from, to)
                });
                if let Some(to) =
                    wanting.min_by_key(|&to| (-tally.surplus(seat, from, to), tally.total(to)))
                    && self.admit(&[(seat, to)])
                {
                    self.shift(seat, from, to);
                    moved = true;
                }
            }
        }
        moved
    }

    fn exceeds_share(&self, topic: usize, node: Node) -> bool {
        let held = |node| self.tally().of_topic(topic, node);
        held(node) >= 2
            && (held(node) - 1) * self.inviting.len() as i32
                >= self.inviting.iter().copied().map(held).sum()
    }

    /// Moves replicas from the fullest brokers to the emptiest that can take them without more
    /// crowding. Returns whether any moved.
    fn even_totals(&mut self) -> bool {
        let mut moved = false;
        // For each broker, those that it may still be able to give to.
        let mut givers: Vec<_> = (self.layout.fleet.nodes())
            .filter(|&node| !self.tally().movable(node).is_empty())
            .map(|node| (node, self.inviting.clone()))
            .collect();
        while let Some(fullest) = (0..givers.len()).max_by_key(|&i| self.tally().total(givers[i].0))
        {
            let (from, takers) = &mut givers[fullest];
            if let Some((seat, to)) = self.find_taker(*from, takers)
                && self.admit(&[(seat, to)])
            {
                self.shift(seat, *from, to);
                moved = true;
            } else {
                givers.swap_remove(fullest);
            }
        }
        moved
    }

    /// A replica that is only on its way to `from` can go elsewhere at no cost.
    fn redirection(&self, from: Node, takers: &[Node]) -> Option<(Seat, Node)> {
        let tally = self.tally();
        let is_new =
            |seat: &&Seat| !self.layout.partitions[seat.partition].old_replicas.contains(&from);
        tally.movable(from).iter().filter(is_new).find_map(|&seat| {
            let suits = |to: &Node| {
                tally.total(from) - tally.total(*to) >= 2
                    && tally.surplus(seat, from, *to) >= 1
                    && self.may_move(seat, from, *to)
            };
            Some((seat, takers.iter().copied().filter(suits).min_by_key(|&to| tally.total(to))?))
        })
    }

    fn find_taker(&self, from: Node, takers: &mut Vec<Node>) -> Option<(Seat, Node)> {
        let tally = self.tally();
        if let Some(free) = self.redirection(from, takers) {
            return Some(free);
        }
        loop {
            let emptiest = (0..takers.len()).min_by_key(|&i| tally.total(takers[i]))?;
            let to = takers[emptiest];
            if tally.total(from) - tally.total(to) < 2 {
                return None;
            }
            match self.best_seat(from, to) {
                Some(seat) => return Some((seat, to)),
                None => takers.swap_remove(emptiest),
            };
        }
    }
}

impl Seating for Replicas<'_, '_> {
    fn tally(&self) -> &Tally {
        &self.layout.replicas
    }

    fn destinations(&self, _: Seat) -> &[Node] {
        &self.inviting
    }

    fn may_move(&self, seat: Seat, from: Node, to: Node) -> bool {
        let (fleet, replicas) =
            (&self.layout.fleet, &self.layout.partitions[seat.partition].replicas);
        self.mobile[seat.partition]
            && fleet[to].invites_replicas()
            && !replicas.contains(&to)
            && fleet.crowding(to, replicas, from) <= fleet.crowding(from, replicas, from)
    }

    fn cost(&self, seat: Seat, from: Node, to: Node) -> i32 {
        let old = &self.layout.partitions[seat.partition].old_replicas;
        i32::from(old.contains(&from)) - i32::from(old.contains(&to))
    }

    fn admit(&mut self, moves: &[(Seat, Node)]) -> bool {
        self.budget.as_mut().is_none_or(|budget| {
            let replica =
                |&(seat, to): &(Seat, Node)| (&self.layout.partitions[seat.partition], to);
            budget.admit(Reason::Balance, &moves.iter().map(replica).collect::<Vec<_>>())
        })
    }

    fn shift(&mut self, seat: Seat, from: Node, to: Node) {
        self.layout.remove_replica(seat.partition, from);
        self.layout.add_replica(seat.partition, to);
    }
}
