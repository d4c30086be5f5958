//! What clients send. Commands borrow from the input, so decoding allocates nothing.

mod decoder;
mod publish;
mod subscribe;
mod words;

use std::time::Duration;

pub use self::{
    decoder::{Decoded, Decoder},
    publish::{Item, Publish, PublishVerb},
    subscribe::{Start, Subscribe, SubscribeVerb},
};
use crate::{ErrorCode, MessageId, ProtocolError, TopicName};

/// Whose client is on a connection. It is stock until it does something that only the fork has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Family {
    #[default]
    Stock,
    Fork,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Command<'a> {
    /// The four bytes that open a connection.
    Magic,
    Identify(&'a [u8]),
    Auth(&'a [u8]),
    Publish(Publish<'a>),
    Subscribe(Box<Subscribe>),
    Ready(u32),
    /// FIN, REQ or TOUCH. The id is `None` if it is one that this server never gives out.
    Answer(Option<MessageId>, Answer),
    Close,
    Nop,
    /// The fork's tests make their topics with this, a partition at a time.
    CreateTopic {
        topic: TopicName,
        partition: u32,
        headers: bool,
    },
    /// A whole command with a bad partition or position. Those after it can still be read.
    Mistaken(&'static str, Box<ProtocolError>),
}

impl Command<'_> {
    pub fn verb(&self) -> &'static str {
        match self {
            Self::Magic => "V2",
            Self::Identify(_) => "IDENTIFY",
            Self::Auth(_) => "AUTH",
            Self::Publish(publish) => publish.verb.as_str(),
            Self::Subscribe(subscribe) => subscribe.verb.as_str(),
            Self::Ready(_) => "RDY",
            Self::Answer(_, answer) => answer.verb(),
            Self::Close => "CLS",
            Self::Nop => "NOP",
            Self::CreateTopic { .. } => CREATE_TOPIC,
            Self::Mistaken(verb, _) => verb,
        }
    }
}

const CREATE_TOPIC: &str = "INTERNAL_CREATE_TOPIC";

/// What a consumer says about a message that it was given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Finish,
    Requeue(Duration),
    Touch,
}

impl Answer {
    pub fn verb(self) -> &'static str {
        match self {
            Self::Finish => "FIN",
            Self::Requeue(_) => "REQ",
            Self::Touch => "TOUCH",
        }
    }

    /// The error for a message that this consumer does not hold. It leaves the connection open.
    pub fn refusal(self, id: Option<MessageId>) -> ProtocolError {
        let code = match self {
            Self::Finish => ErrorCode::FinFailed,
            Self::Requeue(_) => ErrorCode::ReqFailed,
            Self::Touch => ErrorCode::TouchFailed,
        };
        let id = id.map_or_else(|| "of an unknown id".to_owned(), |id| id.to_string());
        code.because(format_args!("{} {id} failed ID not in flight", self.verb()))
    }
}
