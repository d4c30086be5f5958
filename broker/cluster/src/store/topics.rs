//! Creating, changing and deleting topics.

use std::{sync::Arc, time::SystemTime};

use tokio::{
    sync::MutexGuard,
    time::{sleep, timeout},
};

use super::{
    QUICK_TIMEOUT, RETRY_PAUSE, Store, StoreError, WRITE_TIMEOUT,
    backend::Transaction,
    key::{ALL_TOPICS, Key},
    partitions::{MOVES_PER_TRANSACTION, with_moves},
    records::decode_topic,
    within,
};
use crate::{
    ChannelName, Deletion, Topic, TopicConfig, TopicId, TopicName, TopicView, Versioned, planner,
};

impl Store {
    /// Creates a topic and assigns its partitions. If the name exists, returns that topic as it is.
    pub async fn create_topic(
        &self,
        name: &TopicName,
        config: TopicConfig,
        channels: Vec<ChannelName>,
        owner: Option<String>,
    ) -> Result<Arc<TopicView>, StoreError> {
        let prepare = |topic: &mut Topic| {
            topic.owner = owner;
            topic.add_channels(channels);
        };
        self.create_topic_with(name, config, prepare).await
    }

    /// The same for a topic whose first record `prepare` fills in.
    pub async fn create_topic_with(
        &self,
        name: &TopicName,
        config: TopicConfig,
        prepare: impl FnOnce(&mut Topic),
    ) -> Result<Arc<TopicView>, StoreError> {
        let mut topic = Topic::new(TopicId(rand::random()), name.clone(), config);
        prepare(&mut topic);
        topic.validate()?;
        self.view().validate_room_for(name)?;
        within(WRITE_TIMEOUT, async {
            let _turn = self.take_turn().await;
            loop {
                if self.read_topic(name).await?.is_some() || self.write_topic(&topic, None).await? {
                    return self.shown(name);
                }
            }
        })
        .await
    }

    /// The topic with every change that was made before this call, through whichever process.
    pub async fn current_topic(&self, name: &TopicName) -> Result<Arc<TopicView>, StoreError> {
        let missing = || StoreError::NoSuchTopic(name.clone());
        within(WRITE_TIMEOUT, self.read_topic(name)).await?.ok_or_else(missing)?;
        self.shown(name)
    }

    /// Applies `change` to the current record, again if another writer gets in between, and
    /// assigns any new partitions.
    pub async fn update_topic(
        &self,
        name: &TopicName,
        change: impl Fn(&mut Topic),
    ) -> Result<Arc<TopicView>, StoreError> {
        let change = move |topic: &mut Topic| {
            change(topic);
            Ok(())
        };
        self.try_update_topic(name, change).await
    }

    /// The same for a change that may refuse the record it is shown.
    pub async fn try_update_topic<E: From<StoreError>>(
        &self,
        name: &TopicName,
        change: impl Fn(&mut Topic) -> Result<(), E>,
    ) -> Result<Arc<TopicView>, E> {
        within(WRITE_TIMEOUT, async move {
            let _turn = self.take_turn().await;
            loop {
                let missing = || StoreError::NoSuchTopic(name.clone());
                let old = self.read_topic(name).await?.ok_or_else(missing)?;
                let mut topic = old.value.clone();
                if let Err(refusal) = change(&mut topic) {
                    return Ok(Err(refusal));
                }
                topic.validate_change_from(&old.value)?;
                if topic == old.value || self.write_topic(&topic, Some(&old)).await? {
                    return self.shown(name).map(Ok);
                }
            }
        })
        .await?
    }

    /// Records the deletion, and removes the topic with its assignments and states, in one step.
    /// Deleting it again succeeds, and leaves alone a later topic of the same name.
    pub async fn delete_topic(&self, name: &TopicName, id: TopicId) -> Result<(), StoreError> {
        within(WRITE_TIMEOUT, async {
            let key = Key::Topic(name.clone());
            while let Some(current) = self.read_topic(name).await?.filter(|t| t.value.id == id) {
                let unix_seconds = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
                let delete = Transaction::default()
                    .if_at(&key, current.revision)
                    .put(&Key::Deletion(id), &Deletion { name: name.clone(), unix_seconds })
                    .delete(&key)
                    .delete_prefix(Key::partitions_of(id));
                if self.commit(delete).await?.is_some() {
                    return Ok(());
                }
            }
            let deletion = self.read(&Key::Deletion(id)).await;
            let deletion = deletion.ok_or_else(|| StoreError::NoSuchTopic(name.clone()))?;
            self.reach(deletion.revision).await;
            Ok(())
        })
        .await
    }

    /// Topics made at the same moment would all be placed on the same least loaded brokers, and
    /// changes to one topic would undo each other's attempts. Taking turns only saves that work,
    /// so nobody waits long for one.
    async fn take_turn(&self) -> Option<MutexGuard<'_, ()>> {
        timeout(QUICK_TIMEOUT, self.topic_turn.lock()).await.ok()
    }

    /// The current record, once the view has caught up with it.
    async fn read_topic(&self, name: &TopicName) -> Result<Option<Versioned<Topic>>, StoreError> {
        let Some(entry) = self.read(&Key::Topic(name.clone())).await else { return Ok(None) };
        let record = decode_topic(&entry)?;
        self.reach(record.revision).await;
        Ok(Some(record))
    }

    /// False if another writer got in between.
    async fn write_topic(
        &self,
        topic: &Topic,
        old: Option<&Versioned<Topic>>,
    ) -> Result<bool, StoreError> {
        let key = Key::Topic(topic.name.clone());
        let mut moves = self.first_moves(topic);
        let first: Vec<_> = moves.drain(..moves.len().min(MOVES_PER_TRANSACTION)).collect();
        let expected = old.map(|old| old.revision).unwrap_or_default();
        let mut write = Transaction::default().if_at(&key, expected).put(&key, topic);
        let targets = old.map(|old| old.value.dead_letter_topics()).unwrap_or_default();
        if !topic.dead_letter_topics().is_subset(&targets) {
            // Two writers could each add one half of a circle.
            let view = self.view();
            topic.validate_dead_letters(&view)?;
            write = write.if_none_after(ALL_TOPICS, view.revision);
        }
        if self.commit(with_moves(write, &first)).await?.is_none() {
            return Ok(false);
        }
        // The balancer assigns whatever is left if this process dies, and may be at it already.
        while !moves.is_empty() {
            if !self.write_moves(None, &moves).await? {
                sleep(RETRY_PAUSE).await;
            }
            let deleted = self.view().deleted.contains_key(&topic.id);
            moves = if deleted { Vec::new() } else { self.first_moves(topic) };
        }
        Ok(true)
    }

    fn first_moves(&self, topic: &Topic) -> Vec<planner::Move> {
        let mut moves = self.mirror.placer.lock().place(&self.view(), topic);
        let status = self.mirror.status.borrow();
        moves.retain(|step| !status.unreadable.contains(&step.partition));
        moves
    }

    fn shown(&self, name: &TopicName) -> Result<Arc<TopicView>, StoreError> {
        self.view().topics.get(name).cloned().ok_or_else(|| StoreError::NoSuchTopic(name.clone()))
    }
}
