//! What a consumer asks for, and the making of its topic and channel on first use.

use std::sync::Arc;

use nsq_cluster::{ChannelName, TopicName, TopicView};
use nsq_partition::{ChannelKey, Target, Timeouts};
use nsq_protocol::frame::Style;

use super::{Refused, catalog::channel_key};
use crate::{broker::Broker, peer::Attach};

#[derive(Clone, Debug)]
pub struct Interest {
    pub topic: TopicName,
    pub channel: ChannelName,
    /// `None` for all of them. A client that names one must be on its leader, so that it does not
    /// keep this connection beside a new one when the leader changes.
    pub partition: Option<u32>,
    pub timeouts: Timeouts,
    pub style: Style,
    /// It gets this many of a hundred messages, or all if zero. The others are retired.
    pub sample_rate: u8,
    pub tag: Option<String>,
    /// The JSON of an `ext_filter` for which `Filter::of_consumer` gives a filter.
    pub filter: Option<String>,
    /// The channel delivers in order while this consumer is attached.
    pub ordered: bool,
    /// Where the channel moves to, if this is its only consumer.
    pub start: Option<Target>,
    /// Names the consumer in traces.
    pub label: String,
}

impl Interest {
    pub fn new(
        topic: TopicName,
        channel: ChannelName,
        partition: Option<u32>,
        timeouts: Timeouts,
    ) -> Self {
        let (style, sample_rate, tag, filter, ordered, start, label) = Default::default();
        Self {
            topic,
            channel,
            partition,
            timeouts,
            style,
            sample_rate,
            tag,
            filter,
            ordered,
            start,
            label,
        }
    }

    /// The topic, and whether the channel had to be made.
    pub(super) async fn provide(&self, broker: &Broker) -> Result<(Arc<TopicView>, bool), Refused> {
        let Self { topic: name, channel, partition, .. } = self;
        let is_missing = |topic: &TopicView| channel_key(topic, channel).is_err();
        let creates =
            broker.topic(name).map_or(!channel.is_ephemeral(), |found| is_missing(&found));
        let may_create = broker.options.auto_create_channels;
        let mut topic = match partition {
            Some(_) => broker.topic(name)?,
            None => {
                let first = (creates && may_create).then(|| channel.clone());
                broker.topic_on_first_use(name, first.into_iter().collect()).await?
            }
        };
        Refused::unless_partition_exists(&topic.topic, *partition)?;
        if is_missing(&topic) && may_create && topic.topic.config.auto_create_channels {
            topic = broker.add_channel(name, channel).await?;
        }
        Ok((topic, creates))
    }

    /// The channel, if `topic` has it and lets this broker serve it to this consumer.
    pub(super) fn admit(&self, broker: &Broker, topic: &TopicView) -> Result<ChannelKey, Refused> {
        let key = channel_key(topic, &self.channel)?;
        let guarded =
            topic.topic.channels.get(&self.channel).is_some_and(|it| it.policy.refuse_skipping);
        if guarded && (self.sample_rate > 0 || self.filter.is_some()) {
            return Err(Refused::SkippingRefused(self.channel.clone()));
        }
        let led_elsewhere = |index: &u32| {
            let state = topic.partitions.get(*index as usize).and_then(|it| it.state.as_ref());
            state.is_some_and(|state| state.value.leader.broker != broker.me)
        };
        match self.partition.filter(led_elsewhere) {
            Some(index) => Err(Refused::NotLeader(self.topic.clone(), index)),
            None => Ok(key),
        }
    }

    pub(super) fn attach(&self, channel: &ChannelKey) -> Attach {
        let mut attach = Attach::new(channel, self.timeouts, self.style);
        (attach.sample_rate, attach.ordered) = (self.sample_rate.into(), self.ordered);
        (attach.tag, attach.filter, attach.label) =
            (self.tag.clone(), self.filter.clone(), self.label.clone());
        attach
    }
}
