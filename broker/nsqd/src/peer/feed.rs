//! A feed joins one consumer to the leader of one partition. These are its messages, the same
//! whether the leader is this broker or another.

use std::time::Duration;

use bytes::Bytes;
use nsq_cluster::ChannelId;
use nsq_log::Sequence;
use nsq_partition::{Budget, ChannelKey, ConsumerEvent, Departure, Timeouts, Wishes};
use nsq_protocol::{Answer, Filter, frame::Style};
use prost::{Message, Oneof};

/// All that a consumer has to say at one moment. The parts take effect in this order.
#[derive(Clone, PartialEq, Message)]
pub struct FeedRequest {
    #[prost(message, optional, tag = "1")]
    pub attach: Option<Attach>,
    /// FINs of messages from an earlier leader.
    #[prost(uint64, repeated, tag = "2")]
    pub late_finishes: Vec<u64>,
    #[prost(message, required, tag = "3")]
    pub answers: Answers,
    /// Messages that were pulled and never reached the client.
    #[prost(uint64, repeated, tag = "4")]
    pub given_back: Vec<u64>,
    #[prost(message, optional, tag = "5")]
    pull: Option<Pull>,
    /// Ends the feed. True if the client itself left.
    #[prost(bool, optional, tag = "6")]
    client_left: Option<bool>,
}

impl FeedRequest {
    #[inline]
    pub fn is_empty(&self) -> bool {
        let Self { attach, late_finishes, answers, given_back, pull, client_left } = self;
        answers.sequences.is_empty()
            && late_finishes.is_empty()
            && given_back.is_empty()
            && attach.is_none()
            && pull.is_none()
            && client_left.is_none()
    }

    pub fn budget(&self) -> Option<Budget> {
        self.pull.map(|Pull { messages, bytes, .. }| Budget { messages, bytes })
    }

    /// The largest message that the pull may bring.
    pub fn largest_message(&self) -> usize {
        self.pull.and_then(|pull| pull.largest_message).map_or(usize::MAX, |bytes| bytes as usize)
    }

    pub fn set_budget(&mut self, Budget { messages, bytes }: Budget, largest_message: usize) {
        self.pull = Some(Pull { messages, bytes, largest_message: Some(largest_message as u32) });
    }

    pub fn departure(&self) -> Option<Departure> {
        self.client_left.map(|left| if left { Departure::Left } else { Departure::CutOff })
    }

    pub fn set_departure(&mut self, departure: Departure) {
        self.client_left = Some(departure == Departure::Left);
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct Attach {
    #[prost(message, optional, tag = "1")]
    durable: Option<ChannelId>,
    #[prost(string, tag = "2")]
    ephemeral: String,
    #[prost(uint64, tag = "3")]
    timeout_millis: u64,
    #[prost(uint64, tag = "4")]
    max_timeout_millis: u64,
    #[prost(bool, tag = "5")]
    binary_ids: bool,
    #[prost(bool, tag = "6")]
    with_header: bool,
    #[prost(bool, tag = "7")]
    with_position: bool,
    #[prost(uint32, tag = "8")]
    pub sample_rate: u32,
    #[prost(string, optional, tag = "9")]
    pub tag: Option<String>,
    #[prost(string, optional, tag = "10")]
    pub filter: Option<String>,
    #[prost(bool, tag = "11")]
    pub ordered: bool,
    #[prost(string, tag = "12")]
    pub label: String,
}

impl Attach {
    pub fn new(channel: &ChannelKey, timeouts: Timeouts, style: Style) -> Self {
        let (durable, ephemeral) = match channel {
            ChannelKey::Durable(id) => (Some(*id), String::new()),
            ChannelKey::Ephemeral(name) => (None, name.to_string()),
        };
        let [timeout_millis, max_timeout_millis] =
            [timeouts.message, timeouts.max].map(|timeout| timeout.as_millis() as u64);
        let Style { binary_ids, header: with_header, position: with_position } = style;
        Self {
            durable,
            ephemeral,
            timeout_millis,
            max_timeout_millis,
            binary_ids,
            with_header,
            with_position,
            ..Self::default()
        }
    }

    pub fn channel(&self) -> Option<ChannelKey> {
        let ephemeral = || self.ephemeral.parse().ok().map(ChannelKey::Ephemeral);
        self.durable.map(ChannelKey::Durable).or_else(ephemeral)
    }

    pub fn style(&self) -> Style {
        Style {
            binary_ids: self.binary_ids,
            header: self.with_header,
            position: self.with_position,
        }
    }

    pub fn wishes(&self) -> Wishes {
        let [message, max] =
            [self.timeout_millis, self.max_timeout_millis].map(Duration::from_millis);
        Wishes {
            timeouts: Timeouts { message, max },
            sample_rate: self.sample_rate as u8,
            filter: self.filter.as_ref().and_then(|json| Filter::of_consumer(json).ok().flatten()),
            tag: self.tag.clone(),
            ordered: self.ordered,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Message)]
struct Pull {
    #[prost(uint32, tag = "1")]
    messages: u32,
    #[prost(int64, tag = "2")]
    bytes: i64,
    #[prost(uint32, optional, tag = "3")]
    largest_message: Option<u32>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Answers {
    #[prost(uint64, repeated, tag = "1")]
    sequences: Vec<u64>,
    /// 0 for FIN, 1 for TOUCH, and 2 plus the delay in milliseconds for REQ.
    #[prost(uint64, repeated, tag = "2")]
    codes: Vec<u64>,
}

impl Answers {
    #[inline]
    pub fn push(&mut self, sequence: u64, answer: Answer) {
        self.sequences.push(sequence);
        self.codes.push(match answer {
            Answer::Finish => 0,
            Answer::Touch => 1,
            Answer::Requeue(delay) => 2 + delay.as_millis() as u64,
        });
    }

    pub fn iter(&self) -> impl Iterator<Item = (Sequence, Answer)> {
        let answers = self.codes.iter().map(|&code| match code {
            0 => Answer::Finish,
            1 => Answer::Touch,
            _ => Answer::Requeue(Duration::from_millis(code - 2)),
        });
        self.sequences.iter().copied().map(Sequence).zip(answers)
    }
}

/// What a leader tells a consumer. See [`ConsumerEvent`].
#[derive(Clone, PartialEq, Oneof)]
pub enum FeedEvent {
    #[prost(message, tag = "2")]
    Attached(()),
    #[prost(message, tag = "3")]
    Waiting(()),
    /// The answer to a pull.
    #[prost(message, tag = "4")]
    Delivered(Delivery),
    #[prost(message, tag = "5")]
    Expired(Taken),
    #[prost(message, tag = "6")]
    Detached(()),
    #[prost(message, tag = "7")]
    Recalled(Taken),
    #[prost(message, tag = "8")]
    Dismissed(()),
}

impl FeedEvent {
    pub const DETACHED: Self = Self::Detached(());

    pub fn ends_feed(&self) -> bool {
        matches!(self, Self::Detached(()) | Self::Dismissed(()))
    }
}

impl From<ConsumerEvent> for FeedEvent {
    fn from(event: ConsumerEvent) -> Self {
        let taken = |all: Vec<Sequence>| Taken { sequences: all.iter().map(|it| it.0).collect() };
        match event {
            ConsumerEvent::Attached => Self::Attached(()),
            ConsumerEvent::Waiting => Self::Waiting(()),
            ConsumerEvent::Expired(sequences) => Self::Expired(taken(sequences)),
            ConsumerEvent::Recalled(sequences) => Self::Recalled(taken(sequences)),
            ConsumerEvent::Dismissed => Self::Dismissed(()),
            ConsumerEvent::Detached => Self::DETACHED,
        }
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct Delivery {
    /// Ready for the client's socket.
    #[prost(bytes = "bytes", tag = "1")]
    pub frames: Bytes,
    /// One for each frame.
    #[prost(uint64, repeated, tag = "2")]
    pub sequences: Vec<u64>,
    /// More may wait, and the leader will not say so.
    #[prost(bool, tag = "3")]
    pub again: bool,
    /// The size of a message that was too large for the pull, and was put back. 0 for none.
    #[prost(uint32, tag = "4")]
    pub kept_back: u32,
}

#[derive(Clone, PartialEq, Message)]
pub struct Taken {
    #[prost(uint64, repeated, tag = "1")]
    pub sequences: Vec<u64>,
}
