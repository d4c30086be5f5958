//! Which replica moves may start now. Copying competes with publishers for disks and network.

use super::{
    fleet::Node,
    layout::{Layout, Partition, Reason},
};

/// How many replicas one broker may be catching up on before it is given no more.
pub(super) const COPIES_PER_BROKER: usize = 3;
/// The same for the whole cluster. Repairs do not wait for this.
pub(super) const COPIES_PER_CLUSTER: usize = 8;

/// The copying that is under way, or has been admitted in this plan.
pub(super) struct Budget {
    by_broker: Vec<usize>,
    total: usize,
    pub has_refused: bool,
}

impl Budget {
    pub fn new(layout: &Layout) -> Self {
        let fleet = &layout.fleet;
        let mut by_broker = vec![0; fleet.len()];
        for partition in layout.partitions.iter().filter(|p| !p.is_stranded(fleet)) {
            for node in lagging(partition) {
                by_broker[node.0] += usize::from(fleet[node].accepts_replicas());
            }
        }
        // One broker that never catches up must not use up the whole cluster's allowance.
        let total = by_broker.iter().map(|&count| count.min(COPIES_PER_BROKER)).sum();
        Self { by_broker, total, has_refused: false }
    }

    /// Admits all of these new replicas, which are on different brokers, or none.
    pub fn admit(&mut self, reason: Reason, replicas: &[(&Partition, Node)]) -> bool {
        let copies = replicas.iter().filter(|(p, node)| p.has_data() && !p.in_sync.contains(node));
        let total = self.total + copies.clone().count();
        let cluster_has_room = total == self.total || total <= COPIES_PER_CLUSTER;
        let may_start = match reason {
            Reason::Repair => true,
            Reason::Drain => cluster_has_room,
            Reason::Balance => {
                cluster_has_room && replicas.iter().all(|(p, _)| lagging(p).next().is_none())
            }
        };
        let admitted =
            may_start && copies.clone().all(|(_, node)| self.by_broker[node.0] < COPIES_PER_BROKER);
        if admitted {
            copies.for_each(|(_, node)| self.by_broker[node.0] += 1);
            self.total = total;
        }
        self.has_refused |= !admitted;
        admitted
    }

    /// Undoes every change in the layout but the forced ones that there is room for.
    pub fn keep_forced_moves(&mut self, layout: &mut Layout) {
        let mut queue: Vec<_> =
            layout.partitions.iter_mut().filter(|partition| partition.replicas_change()).collect();
        queue.sort_by_key(|partition| (partition.reason, partition.in_sync.len()));
        for partition in queue {
            let added = partition.replicas.iter().filter(|n| !partition.old_replicas.contains(n));
            let added: Vec<_> = added.map(|&node| (&*partition, node)).collect();
            if partition.reason == Reason::Balance || !self.admit(partition.reason, &added) {
                partition.replicas.clone_from(&partition.old_replicas);
                self.has_refused = true;
            }
        }
    }
}

/// The assigned replicas that still have data to copy.
fn lagging(partition: &Partition) -> impl Iterator<Item = Node> {
    let assigned = partition.old_replicas.iter().copied();
    assigned.filter(|node| partition.has_data() && !partition.in_sync.contains(node))
}
