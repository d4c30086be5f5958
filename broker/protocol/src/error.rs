use std::fmt;

use crate::header::HeaderError;

/// The codes that start an error frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorCode {
    BadProtocol,
    Invalid,
    BadBody,
    BadMessage,
    BadTopic,
    BadChannel,
    BadPartition,
    TopicNotExist,
    IdentifyFailed,
    AuthDisabled,
    AuthFirst,
    AuthFailed,
    Unauthorized,
    PubFailed,
    MpubFailed,
    DpubFailed,
    SubFailed,
    FinFailed,
    ReqFailed,
    TouchFailed,
    BadExt,
    InvalidJsonHeader,
    InvalidTraceId,
    NotLeader,
    NotWritable,
    OrderIsMust,
    ChannelNotRegistered,
    CreateTopicFailed,
    TooManyConnections,
    TooSlow,
}

impl ErrorCode {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::BadProtocol => "E_BAD_PROTOCOL",
            Self::Invalid => "E_INVALID",
            Self::BadBody => "E_BAD_BODY",
            Self::BadMessage => "E_BAD_MESSAGE",
            Self::BadTopic => "E_BAD_TOPIC",
            Self::BadChannel => "E_BAD_CHANNEL",
            Self::BadPartition => "E_BAD_PARTITION",
            Self::TopicNotExist => "E_TOPIC_NOT_EXIST",
            Self::IdentifyFailed => "E_IDENTIFY_FAILED",
            Self::AuthDisabled => "E_AUTH_DISABLED",
            Self::AuthFirst => "E_AUTH_FIRST",
            Self::AuthFailed => "E_AUTH_FAILED",
            Self::Unauthorized => "E_UNAUTHORIZED",
            Self::PubFailed => "E_PUB_FAILED",
            Self::MpubFailed => "E_MPUB_FAILED",
            Self::DpubFailed => "E_DPUB_FAILED",
            Self::SubFailed => "E_SUB_FAILED",
            Self::FinFailed => "E_FIN_FAILED",
            Self::ReqFailed => "E_REQ_FAILED",
            Self::TouchFailed => "E_TOUCH_FAILED",
            Self::BadExt => "E_BAD_EXT",
            Self::InvalidJsonHeader => "E_INVALID_JSON_HEADER",
            Self::InvalidTraceId => "INVALID_TRACE_ID",
            Self::NotLeader => "E_FAILED_ON_NOT_LEADER",
            Self::NotWritable => "E_FAILED_ON_NOT_WRITABLE",
            Self::OrderIsMust => "E_SUB_ORDER_IS_MUST",
            Self::ChannelNotRegistered => "E_SUB_CHANNEL_NOT_REGISTERED",
            Self::CreateTopicFailed => "E_CREATE_TOPIC_FAILED",
            Self::TooManyConnections => "E_TOO_MANY_CONNECTIONS",
            Self::TooSlow => "E_TOO_SLOW",
        }
    }

    #[cold]
    pub fn because(self, text: impl fmt::Display) -> ProtocolError {
        ProtocolError { code: self, text: text.to_string() }
    }
}

/// The payload of an error frame.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}{}{text}", code.as_str(), if text.is_empty() { "" } else { " " })]
pub struct ProtocolError {
    pub code: ErrorCode,
    pub text: String,
}

impl From<HeaderError> for ProtocolError {
    fn from(error: HeaderError) -> Self {
        match error {
            HeaderError::BadTraceId => ErrorCode::InvalidTraceId.because(error),
            _ => ErrorCode::InvalidJsonHeader.because(excerpt(error.to_string().as_bytes())),
        }
    }
}

/// As much of a client's bytes as is worth quoting back.
pub(crate) fn excerpt(bytes: &[u8]) -> String {
    String::from_utf8_lossy(&bytes[..bytes.len().min(128)]).into_owned()
}
