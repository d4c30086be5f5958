//! The planner: a pure function from a view to the assignments that should change.
//!
//! It works on a [`Layout`] in three steps: decide where replicas belong, hold back the moves that
//! must wait their turn, and choose leaders among the replicas that are left. Every move that is
//! not forced lowers a measure, in this order: replicas of a partition that share a zone, then a
//! host; the unevenness of the brokers' totals; the unevenness of each topic. So planning ends,
//! and a balanced cluster yields no move.

mod fleet;
mod layout;
mod leaders;
mod pacing;
mod replicas;
mod tally;

use std::collections::BTreeSet;

use self::layout::Layout;
use crate::{Assignment, BrokerId, PartitionId, Revision, Topic, View};

/// A new assignment, to be written if the old one is still at `expected`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Move {
    pub partition: PartitionId,
    pub expected: Revision,
    pub assignment: Assignment,
}

/// What a view cannot tell.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Conditions {
    /// Brokers that have been absent for so long that their replicas are to be replaced.
    pub lost: BTreeSet<BrokerId>,
    /// Brokers that came back only a short while ago.
    pub recovering: BTreeSet<BrokerId>,
    /// Partitions to leave alone.
    pub untouchable: BTreeSet<PartitionId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pace {
    /// Only the moves that may start now, given the copying that is under way.
    FewAtATime,
    AllAtOnce,
}

pub(crate) fn plan(view: &View, conditions: &Conditions, pace: Pace) -> Vec<Move> {
    let topics = view.topics.values().map(|topic| &*topic.topic);
    let mut layout =
        Layout::new(view, conditions, topics, |id, _| !conditions.untouchable.contains(&id));
    replicas::place(&mut layout);
    let held_back = pace == Pace::FewAtATime && pacing::hold_back(&mut layout);
    leaders::choose(&mut layout, !held_back);
    layout.into_moves()
}

/// Assigns those partitions of a new or grown topic that have no assignment, and moves nothing.
pub(crate) fn place_topic(view: &View, topic: &Topic) -> Vec<Move> {
    let others = view.topics.values().map(|other| &*other.topic).filter(|t| t.id != topic.id);
    let mut layout = Layout::new(view, &Conditions::default(), others.chain([topic]), |id, p| {
        id.topic == topic.id && p.assignment.is_none()
    });
    replicas::place(&mut layout);
    leaders::choose(&mut layout, true);
    layout.into_moves()
}
