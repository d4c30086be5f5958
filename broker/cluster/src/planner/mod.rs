//! The planner: a pure function from a view to the assignments that should change.
//!
//! It works on a [`Layout`] in three steps: make the replica moves that are forced, then those that
//! are improvements, then choose leaders. Every step that is not forced lowers a measure, in this
//! order: replicas of a partition that share a zone, then a host; the unevenness of the brokers'
//! totals; the unevenness of each topic. So balancing ends, and a balanced cluster yields no move.

mod fleet;
mod forced;
mod layout;
mod leaders;
mod pacing;
mod placer;
mod replicas;
mod tally;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

pub(crate) use self::placer::Placer;
use self::{layout::Layout, pacing::Budget};
use crate::{Assignment, BrokerId, PartitionId, PartitionView, Revision, TopicView, View};

/// A new assignment, to be written if the old one is still at `expected`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Move {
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
    let pinned: BTreeSet<_> = view.topics.values().flat_map(|topic| pinned(view, topic)).collect();
    let layout = Layout::new(view, conditions, topics, |id, _| {
        !conditions.untouchable.contains(&id) && !pinned.contains(&id)
    });
    let budget = (pace == Pace::FewAtATime).then(|| Budget::new(&layout));
    solve(layout, budget)
}

/// The partitions that were placed by hand, and that nothing forces to move.
fn pinned<'a>(view: &'a View, topic: &'a TopicView) -> impl Iterator<Item = PartitionId> + 'a {
    let holds = |(index, pin): &(&u32, &Assignment)| {
        topic.partitions.get(**index as usize).and_then(PartitionView::wanted) == Some(pin)
            && pin.replicas.len() == topic.topic.config.replication_factor as usize
            && pin.replicas.iter().all(|broker| view.may_hold(broker))
            && view.may_lead(&pin.leader)
            && !topic.topic.listing.tombstones.contains_key(&pin.leader)
    };
    let pins = topic.topic.listing.pinned.iter().filter(holds);
    pins.map(|(&index, _)| PartitionId { topic: topic.topic.id, index })
}

fn solve(mut layout: Layout, mut budget: Option<Budget>) -> Vec<Move> {
    if forced::make_moves(&mut layout) {
        // The whole plan shows where each forced move should go, so that it is made only once.
        replicas::improve(&mut layout, None);
        budget.iter_mut().for_each(|budget| budget.keep_forced_moves(&mut layout));
    } else {
        replicas::improve(&mut layout, budget.as_mut());
    }
    leaders::choose(&mut layout, budget.is_none_or(|budget| !budget.has_refused));
    layout.into_moves()
}
