//! What a channel and a consumer ask for, and so who gets which message.

use std::{hash::BuildHasher, time::Duration};

use foldhash::quality::FixedState;
use memchr::memmem;
use nsq_cluster::{Channel, ChannelSwitches, DeadLetters, Topic};
use nsq_log::Message;
use nsq_protocol::{ChannelName, Filter, header};

use super::ConsumerId;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Timeouts {
    pub message: Duration,
    /// How long TOUCH can keep a message.
    pub max: Duration,
}

/// What a consumer asks for.
#[derive(Clone, Debug, Default)]
pub struct Wishes {
    pub timeouts: Timeouts,
    /// It gets this many of a hundred messages, or all if zero. The others are retired.
    pub sample_rate: u8,
    /// Messages that do not pass are retired.
    pub filter: Option<Filter>,
    /// It gets only messages with this tag, and they go to nobody else.
    pub tag: Option<String>,
    /// The channel delivers in order while this consumer is attached.
    pub ordered: bool,
}

/// What the topic's record says about a channel.
#[derive(Clone, Debug)]
pub(super) struct Rules {
    pub name: ChannelName,
    pub switches: ChannelSwitches,
    pub dead_letters: Option<DeadLetters>,
    pub refuses_skipping: bool,
    filter: Option<Filter>,
    /// How a header names this topic and this channel.
    address: (String, String),
}

impl Rules {
    /// An ephemeral channel has no record, and takes the default.
    pub fn new(
        topic: &Topic,
        name: &ChannelName,
        Channel { id, policy, switches, .. }: &Channel,
    ) -> Self {
        let tags = policy.filter.tags.as_deref().map(|tags| (header::TAG, tags));
        let headers = policy.filter.headers.iter().map(|(name, values)| (&**name, &**values));
        Self {
            name: name.clone(),
            switches: ChannelSwitches {
                ordered: switches.ordered || topic.config.ordered,
                traced: switches.traced || topic.traced,
                ..*switches
            },
            dead_letters: policy.dead_letters.clone(),
            refuses_skipping: policy.refuse_skipping,
            filter: Filter::of_channel(tags.into_iter().chain(headers)),
            address: (topic.id.to_string(), id.0.to_string()),
        }
    }

    /// Whether the message is a dead letter that was sent back to another channel of this topic.
    fn is_for_another(&self, header: &[u8]) -> bool {
        memmem::find(header, header::ONLY_FOR.as_bytes()).is_some()
            && header::field(header, header::ONLY_FOR).is_some_and(|address| {
                let (topic, channel) = &self.address;
                address.split_once('/').is_some_and(|named| named.0 == topic && named.1 != channel)
            })
    }
}

/// Messages that are ready wait in lines, so that one with no taker blocks no other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Line {
    /// Its header has yet to be looked at.
    Unsorted,
    Untagged,
    /// For the consumers with the tag at this index.
    Tagged(u32),
}

impl Line {
    /// `tags` are those of the attached consumers, sorted.
    pub fn of(tag: Option<&str>, tags: &[String]) -> Self {
        let index = tag.and_then(|tag| tags.binary_search_by(|known| known.as_str().cmp(tag)).ok());
        index.map_or(Self::Untagged, |index| Self::Tagged(index as u32))
    }
}

pub(super) enum Verdict {
    Deliver,
    Retire,
    Park(Line),
}

/// Decides the fate of the messages that one consumer draws.
pub(super) struct Judge<'a> {
    rules: &'a Rules,
    consumer: (ConsumerId, &'a Wishes),
    tags: &'a [String],
    pub line: Line,
    takes_any_plain_message: bool,
}

impl<'a> Judge<'a> {
    pub fn new(rules: &'a Rules, id: ConsumerId, wishes: &'a Wishes, tags: &'a [String]) -> Self {
        let Wishes { sample_rate, filter, tag, .. } = wishes;
        Self {
            rules,
            consumer: (id, wishes),
            tags,
            line: Line::of(tag.as_deref(), tags),
            takes_any_plain_message: *sample_rate == 0
                && filter.is_none()
                && tag.is_none()
                && rules.filter.is_none(),
        }
    }

    #[inline]
    pub fn verdict(&self, message: &Message<'_>) -> Verdict {
        match self.takes_any_plain_message && message.content.header.is_none() {
            true => Verdict::Deliver,
            false => self.deliberate(message),
        }
    }

    fn deliberate(&self, message: &Message<'_>) -> Verdict {
        let ((id, wishes), found) = (self.consumer, message.content.header);
        let fails = |filter: &Option<Filter>| filter.as_ref().is_some_and(|it| !it.passes(found));
        if fails(&self.rules.filter) || found.is_some_and(|it| self.rules.is_for_another(it)) {
            return Verdict::Retire;
        }
        let tag =
            found.filter(|_| !self.tags.is_empty()).and_then(|it| header::field(it, header::TAG));
        let line = Line::of(tag.as_deref(), self.tags);
        let draw = || FixedState::with_seed(id.0).hash_one(message.sequence) % 100;
        if line != self.line {
            Verdict::Park(line)
        } else if fails(&wishes.filter)
            || (wishes.sample_rate > 0 && draw() >= wishes.sample_rate.into())
        {
            Verdict::Retire
        } else {
            Verdict::Deliver
        }
    }
}
