//! A leader's in-sync set: whom commits wait for, and who joins or leaves next.

use nsq_cluster::{BrokerId, Member, PartitionState};
use nsq_log::Offset;

use super::{Replica, peer::Peer};
use crate::{Instant, Storage, time::Alarm};

#[derive(Debug, Default)]
pub(super) struct Membership {
    pub peers: Vec<Peer>,
    /// Commits wait for these from before their join is proposed.
    joining: Vec<Member>,
    /// A swap has been sent for the present revision. It may land at any time until that moves.
    in_doubt: bool,
}

impl Membership {
    pub fn peer(&self, broker: &BrokerId) -> Option<&Peer> {
        self.peers.iter().find(|peer| peer.broker == *broker)
    }

    pub fn peer_mut(&mut self, broker: &BrokerId) -> Option<&mut Peer> {
        self.peers.iter_mut().find(|peer| peer.broker == *broker)
    }

    /// The assignment or the state has changed.
    pub fn follow<S: Storage, W>(&mut self, replica: &Replica<S, W>, now: Instant) {
        let others = replica.others();
        self.peers.retain(|peer| others.contains(&peer.broker));
        for broker in others {
            if self.peer(&broker).is_none() {
                let mut peer = Peer::new(broker, now);
                // It has had its second of silence, and writes need not wait for another.
                if replica.unreachable.contains(&peer.broker) {
                    peer.link_changed(false, now);
                }
                self.peers.push(peer);
            }
        }
    }

    pub fn revision_moved(&mut self, old: &PartitionState, new: &PartitionState, now: Instant) {
        self.in_doubt = false;
        self.joining.retain(|member| !new.in_sync.contains(member));
        for peer in &mut self.peers {
            if old.member(&peer.broker).is_some() && new.member(&peer.broker).is_none() {
                peer.back_off(now);
            }
        }
    }

    pub fn awaits(&self, state: &PartitionState, broker: &BrokerId) -> bool {
        state.in_sync.iter().chain(&self.joining).any(|member| member.broker == *broker)
    }

    fn stored_by(&self, member: &Member) -> Option<Offset> {
        self.peer(&member.broker)?.stored_by(member.copy)
    }

    /// How far every copy that is in sync, or may turn out to be, has stored the log.
    pub fn stored_by_all(&self, state: &PartitionState, own: Offset) -> Option<Offset> {
        let mut others =
            state.in_sync.iter().chain(&self.joining).filter(|member| **member != state.leader);
        others
            .try_fold(own, |least, member| Some(least.min(self.stored_by(member)?)))
            .filter(|_| state.is_established())
    }

    pub fn is_healthy(&self, member: &Member, alarm: &mut Alarm) -> bool {
        self.peer(&member.broker).is_some_and(|peer| peer.is_healthy(member.copy, alarm))
    }

    /// Starts waiting for copies that have nearly caught up, and stops for those that fell away.
    pub fn review_joining<S: Storage, W>(
        &mut self,
        replica: &Replica<S, W>,
        state: &PartitionState,
        now: Instant,
        alarm: &mut Alarm,
    ) {
        if self.in_doubt {
            return;
        }
        for member in std::mem::take(&mut self.joining) {
            if self.is_healthy(&member, alarm) && replica.wanted().contains(&member.broker) {
                self.joining.push(member);
            } else if let Some(peer) = self.peer_mut(&member.broker) {
                peer.back_off(now);
            }
        }
        for peer in &self.peers {
            let is_peers = |member: &Member| {
                member.broker == peer.broker && peer.stored_by(member.copy).is_some()
            };
            if !state.in_sync.iter().chain(&self.joining).any(is_peers)
                && replica.wanted().contains(&peer.broker)
                && peer.could_join(replica.commit, alarm)
            {
                self.joining.extend(peer.member());
            }
        }
    }

    /// The state that should follow `state`, if a swap is called for. `inherited` is where this epoch began.
    pub fn next_state<S: Storage, W>(
        &self,
        replica: &Replica<S, W>,
        state: &PartitionState,
        inherited: Offset,
        alarm: &mut Alarm,
    ) -> Option<PartitionState> {
        let min_in_sync = replica.topic.config.min_in_sync;
        let needed = replica.commit.max(inherited);
        let is_ready =
            |member: &&Member| self.stored_by(member).is_some_and(|stored| stored >= needed);
        let joined: Vec<_> = self
            .joining
            .iter()
            .filter(is_ready)
            .filter(|member| self.is_healthy(member, alarm))
            .collect();

        let is_other = |member: &&Member| **member != state.leader;
        let mut gone = |member: &&Member| {
            self.peer(&member.broker)
                .is_none_or(|peer| peer.leaving || peer.has_failed(member.copy, alarm))
        };
        let mut unfit: Vec<_> = state.in_sync.iter().filter(is_other).filter(&mut gone).collect();
        if unfit.is_empty()
            && replica.assignment.as_ref().is_some_and(|wanted| state.covers(wanted))
        {
            unfit.extend(
                state
                    .in_sync
                    .iter()
                    .filter(is_other)
                    .filter(|member| !replica.wanted().contains(&member.broker)),
            );
        }

        let floor = state.floor.min(min_in_sync);
        let may_shrink = !unfit.is_empty() && state.in_sync.len() > floor as usize;
        let may_raise = state.floor < min_in_sync && state.in_sync.len() >= min_in_sync as usize;
        if joined.is_empty() && !may_shrink && !may_raise && floor == state.floor && !self.in_doubt
        {
            return None;
        }
        let mut next = PartitionState { floor, ..state.clone() };
        for member in joined {
            next.in_sync.retain(|old| old.broker != member.broker);
            next.in_sync.push(member.clone());
        }
        // A copy that is only leaving still acknowledges, so it is the last to go.
        unfit.sort_by_key(|member| {
            self.peer(&member.broker).is_some_and(|peer| !peer.has_failed(member.copy, alarm))
        });
        for member in unfit {
            if next.in_sync.len() > floor as usize {
                next.in_sync.retain(|kept| kept != member);
            }
        }
        if next.in_sync.len() >= min_in_sync as usize {
            next.floor = min_in_sync;
        }
        Some(next)
    }

    pub fn propose<S: Storage, W>(
        &mut self,
        replica: &mut Replica<S, W>,
        next: PartitionState,
        now: Instant,
    ) {
        self.in_doubt = true;
        replica.propose(next, now);
    }
}
