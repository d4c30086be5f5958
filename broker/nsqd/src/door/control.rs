//! What administrators ask of partitions, through any broker. Changes return once they are committed.

use std::{sync::Arc, time::Duration};

use futures::future::{join_all, try_join_all};
use nsq_cluster::{ChannelName, PartitionId, Topic, TopicName, TopicView};
use nsq_log::{Content, Position, Sequence};
use nsq_partition::{ChannelKey, Command, ConsumerId, Refusal, Stats, Target};
use nsq_protocol::MessageId;
use serde::de::DeserializeOwned;
use tokio::time::{sleep, timeout};

use super::{Backoff, PATIENCE, Packer, Publisher, Refused, catalog::channel_key, route::Route};
use crate::{
    broker::Broker,
    peer::{Page, Peek, Question, StoredMessage, TraceEvent, TraceQuery},
    replicas,
};

/// How long to wait for a broker whose answer can be done without.
const BRIEF: Duration = Duration::from_secs(2);

/// The named partition, or all of them.
fn partitions(topic: &TopicView, named: Option<u32>) -> Result<std::ops::Range<u32>, Refused> {
    Refused::unless_partition_exists(&topic.topic, named)?;
    Ok(named.map_or(0..topic.topic.config.partitions, |index| index..index + 1))
}

impl Broker {
    /// Asks a partition's leader, waiting through an election.
    async fn ask<T: DeserializeOwned>(
        &self,
        name: &TopicName,
        index: u32,
        question: Question,
    ) -> Result<Result<T, Refusal>, Refused> {
        let asking = async {
            let mut backoff = Backoff::default();
            loop {
                let topic = self.topic(name)?;
                partitions(&topic, Some(index))?;
                if let Some(route) = Route::find(self, &topic, index) {
                    match route.ask(self, question.clone()).await {
                        Err(Refusal::NotLeader) => {}
                        Err(refusal) => return Ok(Err(refusal)),
                        Ok(value) => match serde_json::from_value(value) {
                            Ok(answer) => return Ok(Ok(answer)),
                            Err(error) => tracing::warn!(%error, "cannot read a leader's answer"),
                        },
                    }
                }
                sleep(backoff.next()).await;
            }
        };
        timeout(PATIENCE, asking).await.unwrap_or_else(|_| Err(Refused::Unavailable(name.clone())))
    }

    async fn query<T: DeserializeOwned>(
        &self,
        name: &TopicName,
        index: u32,
        question: Question,
    ) -> Result<T, Refused> {
        self.ask(name, index, question)
            .await?
            .map_err(|refusal| Refused::from_leader(refusal, name, None))
    }

    /// Changes the topic's record, and waits a moment for its leaders to obey. One that is out of
    /// reach obeys when it is back.
    pub async fn change_topic(
        &self,
        name: &TopicName,
        change: impl Fn(&mut Topic),
    ) -> Result<Arc<TopicView>, Refused> {
        let topic = self.store.update_topic(name, change).await?;
        let obeys = |index| self.ask::<()>(name, index, Question::Obeys(topic.revision));
        timeout(BRIEF, join_all(partitions(&topic, None)?.map(obeys))).await.ok();
        Ok(topic)
    }

    async fn command_one(
        &self,
        topic: &TopicView,
        channel: &ChannelName,
        index: u32,
        command: Command,
    ) -> Result<(), Refused> {
        let name = &topic.topic.name;
        self.query::<()>(name, index, Question::Obeys(topic.revision)).await?;
        let outcome = self.ask(name, index, Question::Command(command)).await?;
        outcome.map_err(|refusal| Refused::from_leader(refusal, name, Some(channel)))
    }

    async fn command(
        &self,
        name: &TopicName,
        channel: &ChannelName,
        partition: Option<u32>,
        command: impl Fn(ChannelKey) -> Command,
    ) -> Result<(), Refused> {
        let topic = self.topic(name)?;
        let key = channel_key(&topic, channel)?;
        let one = |index| self.command_one(&topic, channel, index, command(key.clone()));
        try_join_all(partitions(&topic, partition)?.map(one)).await.map(drop)
    }

    /// Discards what has not been passed to any channel.
    pub async fn empty_topic(
        &self,
        name: &TopicName,
        partition: Option<u32>,
    ) -> Result<(), Refused> {
        let one = |index| self.query::<()>(name, index, Question::Command(Command::EmptyTopic));
        try_join_all(partitions(&*self.topic(name)?, partition)?.map(one)).await.map(drop)
    }

    pub(super) async fn record_progress(
        &self,
        name: &TopicName,
        partition: Option<u32>,
    ) -> Result<(), Refused> {
        let one = |index| self.query::<()>(name, index, Question::Command(Command::RecordProgress));
        try_join_all(partitions(&*self.topic(name)?, partition)?.map(one)).await.map(drop)
    }

    pub async fn empty_channel(
        &self,
        name: &TopicName,
        channel: &ChannelName,
        partition: Option<u32>,
    ) -> Result<(), Refused> {
        self.command(name, channel, partition, Command::Empty).await
    }

    /// A durable channel is paused in its topic's record.
    pub async fn pause_ephemeral(
        &self,
        name: &TopicName,
        channel: &ChannelName,
        paused: bool,
    ) -> Result<(), Refused> {
        self.command(name, channel, None, |_| Command::PauseEphemeral(channel.clone(), paused))
            .await
    }

    pub async fn delete_ephemeral(
        &self,
        name: &TopicName,
        channel: &ChannelName,
    ) -> Result<(), Refused> {
        self.command(name, channel, None, |_| Command::DeleteEphemeral(channel.clone())).await
    }

    /// Retires a message that is in flight, requeued or deferred.
    pub async fn finish_message(
        &self,
        name: &TopicName,
        channel: &ChannelName,
        id: MessageId,
    ) -> Result<(), Refused> {
        let command = |key| Command::Finish(key, Sequence(id.sequence()));
        self.command(name, channel, Some(id.partition()), command).await
    }

    /// Moves a channel to the first retained message at or after `target`.
    pub async fn seek(
        &self,
        name: &TopicName,
        channel: &ChannelName,
        partition: Option<u32>,
        target: Target,
    ) -> Result<(), Refused> {
        self.seek_for(name, channel, partition, target, |_| None).await
    }

    /// `by` gives the consumer that asks, for each partition.
    pub(super) async fn seek_for(
        &self,
        name: &TopicName,
        channel: &ChannelName,
        partition: Option<u32>,
        target: Target,
        by: impl Fn(u32) -> Option<ConsumerId>,
    ) -> Result<(), Refused> {
        let topic = self.topic(name)?;
        let (key, chosen) = (channel_key(&topic, channel)?, partitions(&topic, partition)?);
        if chosen.len() > 1 && matches!(target, Target::Offset(_) | Target::Sequence(_)) {
            return Err(Refused::PartitionNeeded(name.clone()));
        }
        let one = |index| {
            let (topic, key, by) = (&topic, key.clone(), by(index));
            async move {
                let to: Position = self.query(name, index, Question::Locate(target)).await?;
                self.command_one(topic, channel, index, Command::Seek { channel: key, to, by })
                    .await
            }
        };
        try_join_all(chosen.map(one)).await.map(drop)
    }

    /// The message with this sequence number or at this offset, or the first from this time on.
    pub async fn message(
        &self,
        name: &TopicName,
        partition: u32,
        target: Target,
    ) -> Result<StoredMessage, Refused> {
        self.query(name, partition, Question::Read(target)).await
    }

    pub async fn peek(&self, name: &TopicName, index: u32, wanted: Peek) -> Result<Page, Refused> {
        if wanted.channel.is_some() {
            // A channel that has just been made must be in the ledger.
            self.query::<()>(name, index, Question::Obeys(self.topic(name)?.revision)).await?;
        }
        self.query(name, index, Question::Peek(wanted)).await
    }

    /// Stores the messages in one batch, whatever keys their headers name. Returns the first's id.
    pub async fn restore(
        self: &Arc<Self>,
        name: TopicName,
        partition: u32,
        messages: Vec<Content<'_>>,
    ) -> Result<Option<MessageId>, Refused> {
        let mut packer = Packer::new(self, name, Some(partition));
        messages.into_iter().for_each(|content| packer.add(content, None, None));
        Ok(Publisher::new(self.clone()).send_all(packer.finish()).await?.map(|it| it.id))
    }

    /// From the leader of each partition, wherever it is.
    pub async fn partition_stats(&self, name: &TopicName) -> Result<Vec<Stats>, Refused> {
        let one = |index| self.query(name, index, Question::Stats);
        try_join_all(partitions(&*self.topic(name)?, None)?.map(one)).await
    }

    /// What all brokers within reach remember, oldest first.
    pub async fn trace(&self, query: TraceQuery) -> Vec<TraceEvent> {
        let (nowhere, question) = (PartitionId::default(), Question::Trace(query));
        let links = self.links.all();
        let remote =
            join_all(links.iter().map(|link| timeout(BRIEF, link.ask(nowhere, &question))));
        let mut answers: Vec<_> = remote.await.into_iter().flatten().collect();
        answers.push(replicas::answer(self, nowhere, question).await);
        let lists = answers
            .into_iter()
            .flatten()
            .filter_map(|it| serde_json::from_value::<Vec<TraceEvent>>(it).ok());
        let mut events: Vec<_> = lists.flatten().collect();
        events.sort_by_key(|event| event.unix_nanos);
        events
    }
}
