//! The first assignments of a new or grown topic, in time that does not grow with the other topics.

use std::collections::BTreeMap;

use super::{Conditions, Move, layout::Layout, solve};
use crate::{BrokerId, Topic, TopicView, Topics, View, changed_topics};

/// Keeps count of what each broker is assigned, from one view to the next.
#[derive(Default)]
pub(crate) struct Placer {
    counted: Topics,
    totals: Totals,
}

/// Replicas and leaders.
#[derive(Clone, Default)]
struct Totals(BTreeMap<BrokerId, [i32; 2]>);

impl Totals {
    fn count(&mut self, topic: Option<&TopicView>, change: i32) {
        for wanted in topic.into_iter().flat_map(|it| &it.partitions).filter_map(|it| it.wanted()) {
            for broker in &wanted.replicas {
                let [replicas, leaders] = self.0.entry(broker.clone()).or_default();
                *replicas += change;
                *leaders += change * i32::from(*broker == wanted.leader);
            }
        }
    }
}

impl Placer {
    /// Assigns those of the topic's partitions that have no assignment, and moves nothing.
    pub fn place(&mut self, view: &View, topic: &Topic) -> Vec<Move> {
        for (old, new) in changed_topics(&self.counted, &view.topics) {
            self.totals.count(old, -1);
            self.totals.count(new, 1);
        }
        self.counted = view.topics.clone();

        let mut others = self.totals.clone();
        others.count(view.stored(topic), -1);
        let mut layout = Layout::new(view, &Conditions::default(), [topic].into_iter(), |_, p| {
            p.assignment.is_none()
        });
        for (broker, [replicas, leaders]) in others.0 {
            if let Some(node) = layout.fleet.node(&broker) {
                layout.replicas.add_others(node, replicas);
                layout.leaders.add_others(node, leaders);
            }
        }
        solve(layout, None)
    }
}
