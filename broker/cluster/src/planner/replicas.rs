//! Where replicas belong.

use std::{cmp::Reverse, hash::BuildHasher};

use foldhash::quality::FixedState;

use super::{
    fleet::{Crowding, Health, Node},
    layout::{Layout, Partition, Reason},
    tally::{Seat, Seating, Tally},
};

pub(super) fn place(layout: &mut Layout) {
    for index in 0..layout.partitions.len() {
        if !layout.partitions[index].is_stranded(&layout.fleet) {
            shrink(layout, index);
            refill(layout, index);
        }
    }
    let mut replicas = Replicas::new(layout);
    while replicas.separate() | replicas.even_totals() | replicas.spread_topics() {}
}

/// Drops the replicas beyond the replication factor, those of least use first.
fn shrink(layout: &mut Layout, index: usize) {
    loop {
        let (fleet, partition) = (&layout.fleet, &layout.partitions[index]);
        if partition.replicas.len() <= partition.replication_factor {
            return;
        }
        let has_copy = |node: Node| fleet[node].is_live() && partition.in_sync.contains(&node);
        let copies = partition.replicas.iter().filter(|&&node| has_copy(node)).count();
        let spare = partition.replicas.iter().copied().filter(|&n| copies > 1 || !has_copy(n));
        let least_useful = spare.max_by_key(|&node| {
            (
                !fleet[node].accepts_replicas(),
                !has_copy(node),
                fleet.crowding(node, &partition.replicas, node),
                layout.replicas.of_topic(partition.seat.topic, node),
                layout.replicas.total(node),
                partition.leader != Some(node),
            )
        });
        let Some(node) = least_useful else { return };
        layout.remove_replica(index, node);
        layout.partitions[index].reason = Reason::Repair;
    }
}

/// Replaces the replicas that have to go and adds those that are missing, as far as there are
/// brokers for them. A replica with nowhere to go stays.
fn refill(layout: &mut Layout, index: usize) {
    let partition = &layout.partitions[index];
    let wanted = partition.replication_factor;
    let short = partition.replicas.len() < wanted;
    let mut leaving: Vec<_> = (partition.replicas.iter())
        .filter_map(|&node| Some((reason_to_leave(layout, partition, node)?, node)))
        .collect();
    if leaving.is_empty() && !short {
        return;
    }
    leaving.sort_by_key(|&(reason, node)| (reason, partition.in_sync.contains(&node)));
    leaving.iter().for_each(|&(_, node)| layout.remove_replica(index, node));
    while layout.partitions[index].replicas.len() < wanted {
        let node = best_home(layout, index).or_else(|| leaving.pop().map(|(_, node)| node));
        let Some(node) = node else { break };
        layout.add_replica(index, node);
    }
    let reasons = leaving.iter().map(|&(reason, _)| reason).chain(short.then_some(Reason::Repair));
    let partition = &mut layout.partitions[index];
    partition.reason = reasons.fold(partition.reason, Reason::min);
}

fn reason_to_leave(layout: &Layout, partition: &Partition, node: Node) -> Option<Reason> {
    let broker = &layout.fleet[node];
    // The copy that a move is to replace stays until the new one is in sync, so a target that has
    // died would hold the move up for as long as it is away.
    let blocks_a_move = || {
        !partition.in_sync.contains(&node)
            && partition.in_sync.iter().any(|other| !partition.old_replicas.contains(other))
    };
    match broker.health {
        Health::Lost => Some(Reason::Repair),
        Health::Absent if broker.draining || blocks_a_move() => Some(Reason::Repair),
        _ => broker.draining.then_some(Reason::Drain),
    }
}

fn best_home(layout: &Layout, index: usize) -> Option<Node> {
    let (fleet, partition) = (&layout.fleet, &layout.partitions[index]);
    // Ties are scattered, or the same few brokers would always share their partitions, and take
    // all of the load when one of them fails.
    let scatter = FixedState::default().hash_one(partition.id) as usize % fleet.len().max(1);
    let rotated = (scatter..fleet.len()).chain(0..scatter).map(Node);
    let free = rotated.filter(|n| fleet[*n].accepts_replicas() && !partition.replicas.contains(n));
    free.min_by_key(|&node| {
        (
            fleet.crowding(node, &partition.replicas, node),
            !partition.in_sync.contains(&node),
            layout.replicas.of_topic(partition.seat.topic, node),
            layout.replicas.total(node),
            layout.leaders.total(node),
        )
    })
}

/// The moves that improve a layout, but that nothing forces.
struct Replicas<'l, 'a> {
    layout: &'l mut Layout<'a>,
    inviting: Vec<Node>,
    /// For each partition, whether a move could finish: that takes all of its brokers.
    mobile: Vec<bool>,
}

impl<'l, 'a> Replicas<'l, 'a> {
    fn new(layout: &'l mut Layout<'a>) -> Self {
        let fleet = &layout.fleet;
        let inviting = fleet.nodes().filter(|&node| fleet[node].invites_replicas()).collect();
        let mobile = layout.partitions.iter().map(|partition| {
            !partition.is_stranded(fleet) && partition.replicas.iter().all(|&n| fleet[n].is_live())
        });
        Self { inviting, mobile: mobile.collect(), layout }
    }

    /// Moves replicas out of zones and hosts that they share. Returns whether any moved.
    fn separate(&mut self) -> bool {
        let mut moved = false;
        for index in 0..self.layout.partitions.len() {
            while let Some((from, to)) = self.best_separation(index) {
                self.shift(self.layout.partitions[index].seat, from, to);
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
            if let Some((seat, to)) = self.find_taker(*from, takers) {
                self.shift(seat, *from, to);
                moved = true;
            } else {
                givers.swap_remove(fullest);
            }
        }
        moved
    }

    fn find_taker(&self, from: Node, takers: &mut Vec<Node>) -> Option<(Seat, Node)> {
        let tally = self.tally();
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

    fn shift(&mut self, seat: Seat, from: Node, to: Node) {
        self.layout.remove_replica(seat.partition, from);
        self.layout.add_replica(seat.partition, to);
    }
}
