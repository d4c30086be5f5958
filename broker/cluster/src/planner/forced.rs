//! The replica moves that have to be made: for the replication factor, and off brokers that leave.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;

use super::{
    fleet::{Health, Node},
    layout::{Layout, Partition, Reason},
};

/// Returns whether there were any.
pub(super) fn make_moves(layout: &mut Layout) -> bool {
    for index in 0..layout.partitions.len() {
        if !layout.partitions[index].is_stranded(&layout.fleet) {
            shrink(layout, index);
            refill(layout, index);
        }
    }
    layout.partitions.iter().any(Partition::replicas_change)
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
