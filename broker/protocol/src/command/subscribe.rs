//! The verbs that subscribe.

use super::{Family, words::invalid};
use crate::{ChannelName, ProtocolError, TopicName, error::excerpt};

#[derive(Debug, PartialEq, Eq)]
pub struct Subscribe {
    pub verb: SubscribeVerb,
    pub family: Family,
    pub topic: TopicName,
    pub channel: ChannelName,
    pub partition: Option<u32>,
    pub start: Option<Start>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SubscribeVerb {
    Sub,
    Ordered,
    Advanced,
}

impl SubscribeVerb {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Sub => "SUB",
            Self::Ordered => "SUB_ORDERED",
            Self::Advanced => "SUB_ADVANCED",
        }
    }
}

/// A place in a partition's history, as the fork writes it: `kind:value`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    UnixSeconds(u64),
    Offset(u64),
    /// The first message is number 1.
    Message(u64),
    End,
}

impl Start {
    /// In the year 2242. A later time is in milliseconds, and would discard all that a channel has.
    const LATEST_SECONDS: u64 = 1 << 33;

    pub fn parse(word: &[u8]) -> Result<Self, ProtocolError> {
        let parsed = || match str::from_utf8(word).ok()?.split_once(':')? {
            ("timestamp", value) => {
                value.parse().ok().filter(|it| *it <= Self::LATEST_SECONDS).map(Self::UnixSeconds)
            }
            ("virtual_queue", value) => value.parse().ok().map(Self::Offset),
            ("msgcount", value) => value.parse().ok().map(Self::Message),
            ("special", "-1") => Some(Self::End),
            _ => None,
        };
        parsed().ok_or_else(|| {
            invalid(format_args!(
                "position {:?} is not valid: use timestamp:SECONDS, virtual_queue:N, msgcount:N or special:-1",
                excerpt(word)
            ))
        })
    }
}
