//! Passing leadership on without an election. Writes pause until the successor has everything.

use std::time::Duration;

use nsq_cluster::{Member, PartitionState};

use super::Leader;
use crate::{Now, Storage, replica::Replica, time::Alarm};

const HANDOVER_LIMIT: Duration = Duration::from_secs(1);
const HANDOVER_RETRY: Duration = Duration::from_secs(2);

impl<W> Leader<W> {
    /// Who should lead in our place: the preferred leader, or anyone if we are leaving.
    pub(super) fn successor<'a, S: Storage>(
        &self,
        replica: &Replica<S, W>,
        state: &'a PartitionState,
        alarm: &mut Alarm,
    ) -> Option<&'a Member> {
        let preferred = replica.assignment.as_ref().map(|assignment| &assignment.leader);
        let willing = |member: &&Member| replica.leaving || Some(&member.broker) == preferred;
        let able = state
            .in_sync
            .iter()
            .filter(willing)
            .filter(|member| self.membership.is_healthy(member, alarm));
        let rank = |member: &&Member| {
            (Some(&member.broker) != preferred, !replica.wanted().contains(&member.broker))
        };
        able.min_by_key(rank).filter(|_| state.is_established())
    }

    /// Begins or gives up a handover. Returns whether it did, as progress must then be written at once.
    pub(super) fn review_handover<S: Storage>(
        &mut self,
        replica: &mut Replica<S, W>,
        now: Now,
        alarm: &mut Alarm,
    ) -> bool {
        let wanted =
            replica.state().is_some_and(|state| self.successor(replica, state, alarm).is_some());
        let Some(ends) = self.handover_ends else {
            let begins = wanted
                && replica.swaps.failing_since.is_none()
                && alarm.passed(self.handover_retry);
            self.handover_ends = begins.then(|| alarm.after(HANDOVER_LIMIT));
            return begins;
        };
        // Going on is safe even if the swap lands later: the successor is in sync.
        if !wanted || alarm.passed(ends) {
            (self.handover_ends, self.handover_retry) = (None, alarm.after(HANDOVER_RETRY));
            for (draft, reply) in std::mem::take(&mut self.held) {
                self.publish(replica, draft, reply, now);
            }
            return true;
        }
        false
    }

    pub(super) fn handover<S: Storage>(
        &self,
        replica: &Replica<S, W>,
        state: &PartitionState,
        alarm: &mut Alarm,
    ) -> Option<PartitionState> {
        if self.handover_ends.is_none() || !self.uncommitted.is_empty() {
            return None;
        }
        let successor = self.successor(replica, state, alarm)?.clone();
        let mut next =
            PartitionState { leader: successor, epoch: state.epoch + 1, ..state.clone() };
        if replica.leaving && next.in_sync.len() > next.floor as usize {
            next.in_sync.retain(|member| *member != state.leader);
        }
        Some(next)
    }
}
