//! A feed joins one consumer to the leader of one partition. These are its messages, the same
//! whether the leader is this broker or another.

use std::time::Duration;

use bytes::Bytes;
use nsq_cluster::ChannelId;
use nsq_log::Sequence;
use nsq_partition::{Budget, ChannelKey, ConsumerEvent, Departure, Timeouts};
use nsq_protocol::Answer;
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
        self.pull.map(|Pull { messages, bytes }| Budget { messages, bytes: bytes as usize })
    }

    pub fn set_budget(&mut self, Budget { messages, bytes }: Budget) {
        self.pull = Some(Pull { messages, bytes: bytes as u64 });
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
}

impl Attach {
    pub fn new(channel: &ChannelKey, timeouts: Timeouts) -> Self {
        let (durable, ephemeral) = match channel {
            ChannelKey::Durable(id) => (Some(*id), String::new()),
            ChannelKey::Ephemeral(name) => (None, name.to_string()),
        };
        let [timeout_millis, max_timeout_millis] =
            [timeouts.message, timeouts.max].map(|timeout| timeout.as_millis() as u64);
        Self { durable, ephemeral, timeout_millis, max_timeout_millis }
    }

    pub fn channel(&self) -> Option<ChannelKey> {
        let ephemeral = || self.ephemeral.parse().ok().map(ChannelKey::Ephemeral);
        self.durable.map(ChannelKey::Durable).or_else(ephemeral)
    }

    pub fn timeouts(&self) -> Timeouts {
        let [message, max] =
            [self.timeout_millis, self.max_timeout_millis].map(Duration::from_millis);
        Timeouts { message, max }
    }
}

#[derive(Clone, Copy, PartialEq, Message)]
struct Pull {
    #[prost(uint32, tag = "1")]
    messages: u32,
    #[prost(uint64, tag = "2")]
    bytes: u64,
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
    Expired(Expiry),
    #[prost(message, tag = "6")]
    Detached(()),
}

impl FeedEvent {
    pub const DETACHED: Self = Self::Detached(());
}

impl From<ConsumerEvent> for FeedEvent {
    fn from(event: ConsumerEvent) -> Self {
        match event {
            ConsumerEvent::Attached => Self::Attached(()),
            ConsumerEvent::Waiting => Self::Waiting(()),
            ConsumerEvent::Expired(expired) => {
                Self::Expired(Expiry { sequences: expired.iter().map(|it| it.0).collect() })
            }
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
}

#[derive(Clone, PartialEq, Message)]
pub struct Expiry {
    #[prost(uint64, repeated, tag = "1")]
    pub sequences: Vec<u64>,
}
