//! What the balancer decides, with no store and no clock of its own.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use super::attendance::Attendance;
use crate::{
    PartitionId, Revision, View,
    planner::{self, Conditions, Move, Pace},
};

pub struct BalancingPolicy {
    attendance: Attendance,
    /// The last round that had no move.
    idle_on: Option<PlanningRound>,
}

/// All that the planner goes by.
pub struct PlanningRound {
    view: Arc<View>,
    /// `None` while the view's liveness cannot be trusted.
    conditions: Option<Conditions>,
}

impl BalancingPolicy {
    pub fn new(replace_after: Duration, now: Instant) -> Self {
        Self { attendance: Attendance::new(replace_after, now), idle_on: None }
    }

    /// Call it about every second or more often. `session` counts the connections to the store,
    /// and is `None` during an outage. Returns `None` if there is nothing new to plan for.
    pub fn observe(
        &mut self,
        view: Arc<View>,
        session: Option<u64>,
        now: Instant,
    ) -> Option<PlanningRound> {
        let conditions = self.attendance.observe(&view, session, now);
        let same =
            |idle: &PlanningRound| Arc::ptr_eq(&idle.view, &view) && idle.conditions == conditions;
        (!self.idle_on.as_ref().is_some_and(same)).then_some(PlanningRound { view, conditions })
    }

    /// `round` had no move.
    pub fn rest_after(&mut self, round: PlanningRound) {
        self.idle_on = Some(round);
    }
}

impl PlanningRound {
    /// Without trustworthy conditions, only gives assignments to partitions that have none.
    pub fn moves(&self, untouchable: BTreeSet<PartitionId>) -> Vec<Move> {
        let conditions = Conditions { untouchable, ..self.conditions.clone().unwrap_or_default() };
        let mut moves = planner::plan(&self.view, &conditions, Pace::FewAtATime);
        moves.retain(|step| self.conditions.is_some() || step.expected == Revision::default());
        moves
    }
}
