//! The links between brokers. Each direction fails by itself, and each end finds out by itself.

use std::{collections::BTreeSet, time::Duration};

use nsq_cluster::PartitionId;
use nsq_partition::ReplicaMessage;

use crate::{broker::ProcessEvent, world::World};

/// After this long without a heartbeat, a link counts as closed.
pub const SILENCE: Duration = Duration::from_secs(1);
const LATENCY: Duration = Duration::from_micros(200);

#[derive(Default)]
pub struct Network {
    /// From whom to whom nothing gets through.
    blocked: BTreeSet<(usize, usize)>,
    /// While it is there, keeps every message with its sender.
    pub tap: Option<Vec<(usize, ReplicaMessage)>>,
}

impl World {
    pub fn send(
        &mut self,
        from: usize,
        to: usize,
        partition: PartitionId,
        message: ReplicaMessage,
    ) {
        let Some(life) = self.life(from) else { return };
        self.network.tap.iter_mut().for_each(|tap| tap.push((from, message.clone())));
        if self.network.blocked.contains(&(from, to)) || self.mishap(0.01) {
            return;
        }
        for _ in 0..1 + usize::from(self.mishap(0.01)) {
            // A calm network keeps order, as a stream does.
            let delay = if self.mishap(0.1) { self.latency() } else { LATENCY };
            let message = message.clone();
            self.tell(delay, to, ProcessEvent::Message { from, life, partition, message });
        }
    }

    pub fn block(&mut self, from: usize, to: usize) {
        if from != to && self.network.blocked.insert((from, to)) {
            self.tell(SILENCE, to, ProcessEvent::CheckLink(from));
        }
    }

    pub fn unblock_all(&mut self) {
        for (from, to) in std::mem::take(&mut self.network.blocked) {
            self.tell(LATENCY, to, ProcessEvent::CheckLink(from));
        }
    }

    /// The others find out after `delay` that a broker has come or gone.
    pub fn announce(&mut self, broker: usize, delay: Duration) {
        for other in (0..self.brokers.len()).filter(|other| *other != broker) {
            let delay = delay + LATENCY;
            self.tell(delay, other, ProcessEvent::CheckLink(broker));
            self.tell(delay, broker, ProcessEvent::CheckLink(other));
        }
    }

    pub fn check_link(&mut self, broker: usize, peer: usize) {
        if let Some(resumes) = self.paused_until(peer) {
            self.tell(resumes - self.elapsed, broker, ProcessEvent::CheckLink(peer));
        }
        let audible =
            !self.network.blocked.contains(&(peer, broker)) && self.paused_until(peer).is_none();
        let heard = self.life(peer).filter(|_| audible);
        let before = std::mem::replace(&mut self.process(broker).hears[peer], heard);
        let name = self.brokers[peer].name.clone();
        for (up, life) in [(false, before), (true, heard)] {
            if before != heard && life.is_some() {
                for place in self.places(broker) {
                    self.act(place, |machine, now| machine.link_changed(&name, up, now));
                }
            }
        }
    }
}
