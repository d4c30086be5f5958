//! Which replica moves may start now. Copying competes with publishers for disks and network.

use super::{
    fleet::Node,
    layout::{Layout, Partition, Reason},
};

/// How many replicas one broker may be catching up on before it is given no more.
pub(super) const COPIES_PER_BROKER: usize = 3;
/// The same for the whole cluster. Repairs do not wait for this.
pub(super) const COPIES_PER_CLUSTER: usize = 8;

/// Undoes the replica changes that have to wait. Returns whether there were any.
pub(super) fn hold_back(layout: &mut Layout) -> bool {
    let mut copying = copies_under_way(layout);
    // One broker that never catches up must not use up the whole cluster's allowance.
    let mut total: usize = copying.iter().map(|&count| count.min(COPIES_PER_BROKER)).sum();
    let mut queue: Vec<_> =
        layout.partitions.iter_mut().filter(|p| p.has_data() && p.replicas_change()).collect();
    queue.sort_by_key(|partition| (partition.reason, partition.in_sync.len()));
    let mut held_back = false;
    for partition in queue {
        let targets: Vec<_> = (lagging(partition, &partition.replicas))
            .filter(|node| !partition.old_replicas.contains(node))
            .collect();
        let cluster_has_room = targets.is_empty() || total + targets.len() <= COPIES_PER_CLUSTER;
        let its_turn = match partition.reason {
            Reason::Repair => true,
            Reason::Drain => cluster_has_room,
            Reason::Balance => {
                cluster_has_room && lagging(partition, &partition.old_replicas).next().is_none()
            }
        };
        if its_turn && targets.iter().all(|node| copying[node.0] < COPIES_PER_BROKER) {
            targets.iter().for_each(|node| copying[node.0] += 1);
            total += targets.len();
        } else {
            partition.replicas.clone_from(&partition.old_replicas);
            held_back = true;
        }
    }
    held_back
}

fn copies_under_way(layout: &Layout) -> Vec<usize> {
    let fleet = &layout.fleet;
    let mut copying = vec![0; fleet.len()];
    for partition in layout.partitions.iter().filter(|p| p.has_data() && !p.is_stranded(fleet)) {
        for node in lagging(partition, &partition.old_replicas) {
            copying[node.0] += usize::from(fleet[node].accepts_replicas());
        }
    }
    copying
}

fn lagging(partition: &Partition, replicas: &[Node]) -> impl Iterator<Item = Node> {
    replicas.iter().copied().filter(|node| !partition.in_sync.contains(node))
}
