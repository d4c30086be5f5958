//! The verbs that publish, and what the fork's put in front of a message.

use std::time::Duration;

use super::Family;
use crate::{Bodies, ErrorCode, ProtocolError, TopicName};

#[derive(Debug, PartialEq, Eq)]
pub struct Publish<'a> {
    pub verb: PublishVerb,
    pub family: Family,
    pub topic: &'a TopicName,
    pub partition: Option<u32>,
    pub delay: Duration,
    pub bodies: Bodies<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PublishVerb {
    Pub,
    Mpub,
    Dpub,
    PubTrace,
    MpubTrace,
    PubExt,
    MpubExt,
}

/// One message of a publish. Its header has not been checked.
#[derive(Debug, PartialEq, Eq)]
pub struct Item<'a> {
    pub trace_id: Option<u64>,
    pub header: Option<&'a [u8]>,
    pub body: &'a [u8],
}

impl PublishVerb {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pub => "PUB",
            Self::Mpub => "MPUB",
            Self::Dpub => "DPUB",
            Self::PubTrace => "PUB_TRACE",
            Self::MpubTrace => "MPUB_TRACE",
            Self::PubExt => "PUB_EXT",
            Self::MpubExt => "MPUB_EXT",
        }
    }

    pub fn failure_code(self) -> ErrorCode {
        match self {
            Self::Dpub => ErrorCode::DpubFailed,
            _ if self.is_batch() => ErrorCode::MpubFailed,
            _ => ErrorCode::PubFailed,
        }
    }

    #[inline]
    pub fn is_batch(self) -> bool {
        matches!(self, Self::Mpub | Self::MpubTrace | Self::MpubExt)
    }

    /// Whether each body starts with a trace id or a header.
    #[inline]
    pub fn has_prefix(self) -> bool {
        !matches!(self, Self::Pub | Self::Mpub | Self::Dpub)
    }

    fn split(self, bytes: &[u8]) -> Option<Item<'_>> {
        let (trace_id, header, body) = match self {
            Self::Pub | Self::Mpub | Self::Dpub => (None, None, bytes),
            Self::PubTrace | Self::MpubTrace => {
                let (trace_id, body) = bytes.split_first_chunk()?;
                (Some(u64::from_be_bytes(*trace_id)), None, body)
            }
            Self::PubExt | Self::MpubExt => {
                let (length, rest) = bytes.split_first_chunk()?;
                let (header, body) = rest.split_at_checked(u16::from_be_bytes(*length).into())?;
                (None, (self == Self::PubExt || !header.is_empty()).then_some(header), body)
            }
        };
        (!body.is_empty()).then_some(Item { trace_id, header, body })
    }
}

impl<'a> Publish<'a> {
    pub fn items(&self) -> impl Iterator<Item = Result<Item<'a>, ProtocolError>> + use<'a> {
        let verb = self.verb;
        self.bodies.iter().map(move |bytes| {
            verb.split(bytes).ok_or_else(|| {
                let (code, prefix) = match verb {
                    PublishVerb::MpubTrace => (ErrorCode::BadMessage, "trace id"),
                    PublishVerb::PubTrace => (ErrorCode::BadBody, "trace id"),
                    _ => (ErrorCode::BadBody, "header"),
                };
                let (verb, size) = (verb.as_str(), bytes.len());
                code.because(format_args!(
                    "{verb} body of {size} bytes has no message after its {prefix}"
                ))
            })
        })
    }
}
