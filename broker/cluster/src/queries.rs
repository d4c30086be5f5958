//! Questions about a view that the store, the planner and the progress report share.

use crate::{
    Assignment, BrokerId, BrokerView, PartitionState, PartitionView, Topic, TopicView, View,
};

impl View {
    pub fn is_live(&self, broker: &BrokerId) -> bool {
        self.brokers.get(broker).is_some_and(|broker| broker.live)
    }

    /// What is stored of this very topic, and not of another of its name.
    pub(crate) fn stored(&self, topic: &Topic) -> Option<&TopicView> {
        self.topics.get(&topic.name).map(|it| &**it).filter(|it| it.topic.id == topic.id)
    }

    pub fn may_hold(&self, broker: &BrokerId) -> bool {
        self.brokers.get(broker).is_some_and(|broker| broker.live && !broker.marks.draining)
    }

    pub fn may_lead(&self, broker: &BrokerId) -> bool {
        self.may_hold(broker) && !self.brokers[broker].marks.cordoned
    }

    /// Whether the partition has a live leader and enough live copies in sync. For reports only:
    /// leases lag behind what brokers know.
    pub fn takes_writes(&self, partition: &PartitionView) -> bool {
        partition.actual().is_some_and(|state| {
            self.is_live(&state.leader.broker) && self.live_copies(partition) >= state.floor
        })
    }

    pub(crate) fn live_copies(&self, partition: &PartitionView) -> u32 {
        partition.in_sync().filter(|broker| self.is_live(broker)).count() as u32
    }
}

impl BrokerView {
    pub fn zone(&self) -> Option<&str> {
        self.marks.zone.as_deref().or_else(|| self.registration.as_ref()?.zone.as_deref())
    }

    pub fn host(&self) -> Option<&str> {
        let registered = || Some(self.registration.as_ref()?.hostname.as_str());
        self.marks.host.as_deref().or_else(registered).filter(|host| !host.is_empty())
    }
}

impl PartitionView {
    pub fn wanted(&self) -> Option<&Assignment> {
        self.assignment.as_ref().map(|assignment| &assignment.value)
    }

    pub fn actual(&self) -> Option<&PartitionState> {
        self.state.as_ref().map(|state| &state.value)
    }

    pub fn replicas(&self) -> &[BrokerId] {
        self.wanted().map_or(&[], |assignment| &assignment.replicas)
    }

    pub fn in_sync(&self) -> impl Iterator<Item = &BrokerId> {
        self.actual().into_iter().flat_map(|state| &state.in_sync).map(|member| &member.broker)
    }

    /// The brokers that the assignment or the state names, each once.
    pub fn holders(&self) -> impl Iterator<Item = &BrokerId> {
        let leaving = self.in_sync().filter(|broker| !self.replicas().contains(broker));
        self.replicas().iter().chain(leaving)
    }
}
