//! Finding the topic and partition that a call is about.

use std::sync::Arc;

use nsq_cluster::{StoreError, Topic, TopicName, TopicView, View};

use super::{Call, Failure};
use crate::door::Refused;

impl Call<'_> {
    /// Tools create a topic through one broker and at once ask the next, whose view may trail.
    pub(super) async fn existing(&self, name: &TopicName) -> Result<Arc<TopicView>, Failure> {
        match self.broker.topic(name) {
            Ok(found) => Ok(found),
            Err(_) => Ok(self.broker.store.current_topic(name).await?),
        }
    }

    /// Changes the topic's record, and waits a moment for its leaders to obey.
    pub(super) async fn change(
        &self,
        name: &TopicName,
        change: impl Fn(&mut Topic) -> Result<(), Failure>,
    ) -> Result<Arc<Topic>, Failure> {
        let changed = self.broker.store.try_update_topic(name, change).await?;
        self.log_change();
        self.broker.change_topic(name, |_| {}).await.ok();
        Ok(changed.topic.clone())
    }

    pub(super) async fn update_if_exists(
        &self,
        name: &TopicName,
        change: impl Fn(&mut Topic),
    ) -> Result<(), Failure> {
        match self.broker.store.update_topic(name, change).await {
            Ok(_) => self.log_change(),
            Err(StoreError::NoSuchTopic(_)) => {}
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    /// The partition that the call names, which must exist.
    pub(super) fn partition_of(&self, topic: &Topic) -> Result<Option<u32>, Failure> {
        let named = self.partition()?;
        Refused::unless_partition_exists(topic, named)?;
        Ok(named)
    }

    /// For reports: the topic that the call names, or else all.
    pub(super) fn chosen_topics<'v>(&self, view: &'v View) -> Vec<&'v Arc<TopicView>> {
        match self.filled("topic") {
            Some(name) => view.topics.get(name).into_iter().collect(),
            None => view.topics.values().collect(),
        }
    }
}
