//! Placing a partition by hand.

use tokio::time::sleep;

use super::{
    RETRY_PAUSE, Store, StoreError, WRITE_TIMEOUT, backend::Transaction, key::Key,
    partitions::with_moves, within,
};
use crate::{Assignment, InvalidConfig, PartitionId, Topic, TopicName, planner::Move};

impl Store {
    /// Applies `change` to a partition's assignment, and pins the result: the balancer leaves it
    /// alone until one of its brokers is absent or leaving, or its leader is cordoned.
    pub async fn pin_partition(
        &self,
        name: &TopicName,
        index: u32,
        change: impl Fn(&mut Assignment) -> Result<(), InvalidConfig>,
    ) -> Result<(), StoreError> {
        within(WRITE_TIMEOUT, async move {
            loop {
                let found = self.current_topic(name).await?;
                let old =
                    found.partitions.get(index as usize).and_then(|it| it.assignment.as_ref());
                let unplaced = || InvalidConfig::new("partition", format!("{index} is not placed"));
                let old = old.ok_or_else(unplaced)?;
                let mut assignment = old.value.clone();
                change(&mut assignment)?;
                self.check_pin(&found.topic, &assignment, &old.value)?;

                let (key, mut topic) = (Key::Topic(name.clone()), (*found.topic).clone());
                topic.listing.pinned.insert(index, assignment.clone());
                let partition = PartitionId { topic: topic.id, index };
                let step = Move { partition, expected: old.revision, assignment };
                let write = Transaction::default().if_at(&key, found.revision).put(&key, &topic);
                if self.commit(with_moves(write, &[step])).await?.is_some() {
                    return Ok(());
                }
                sleep(RETRY_PAUSE).await;
            }
        })
        .await
    }

    fn check_pin(
        &self,
        topic: &Topic,
        new: &Assignment,
        old: &Assignment,
    ) -> Result<(), InvalidConfig> {
        let (view, Assignment { replicas, leader }) = (self.view(), new);
        for (place, broker) in replicas.iter().enumerate() {
            if replicas[..place].contains(broker) {
                return Err(InvalidConfig::new(
                    "broker",
                    format!("{broker} has a replica already"),
                ));
            }
            if !old.replicas.contains(broker) && !view.may_hold(broker) {
                return Err(InvalidConfig::new("broker", format!("{broker} is absent or leaving")));
            }
        }
        let fit = view.may_lead(leader) && !topic.listing.tombstones.contains_key(leader);
        if !replicas.contains(leader) || (*leader != old.leader && !fit) {
            let problem =
                format!("{leader} has no replica, or is absent, cordoned, tombstoned or leaving");
            return Err(InvalidConfig::new("leader", problem));
        }
        Ok(())
    }
}
