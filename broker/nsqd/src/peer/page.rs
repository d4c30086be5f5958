//! Pages of messages, in the form in which both peers and HTTP callers get them.

use std::borrow::Cow;

use base64::{DecodeError, Engine, prelude::BASE64_STANDARD};
use nsq_cluster::ChannelId;
use nsq_log::{Content, Sequence, Timestamp};
use serde::{Deserialize, Serialize};

const FIXED_BYTES: usize = 100;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Peek {
    /// Only what this channel has yet to finish.
    pub channel: Option<ChannelId>,
    pub from: PeekFrom,
    pub limit: usize,
    /// The page ends with the message that reaches this size.
    pub bytes: usize,
    /// Longer bodies are cut.
    pub max_body: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PeekFrom {
    Sequence(Sequence),
    Time(Timestamp),
    Newest,
    End,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Page {
    pub messages: Vec<Peeked>,
    /// Where the next page starts.
    pub next: Sequence,
    pub more: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Peeked {
    pub sequence: u64,
    pub timestamp: u64,
    /// Deliveries on the channel that have failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempts: Option<u32>,
    /// The size of a body that was cut.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body_bytes: Option<usize>,
    #[serde(flatten)]
    pub content: Portable,
}

/// All that it takes to store a message again.
#[derive(Debug, Serialize, Deserialize)]
pub struct Portable {
    /// Decimal. JavaScript would round a number.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub due: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub header: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    body: Option<String>,
    /// For a body that is not UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    body_base64: Option<String>,
}

impl Portable {
    pub fn of(content: &Content<'_>, due: Option<Timestamp>, max_body: usize) -> Self {
        let text = str::from_utf8(content.body).ok();
        let body = text.map(|it| it[..it.floor_char_boundary(max_body)].to_owned());
        let bytes = content.body.get(..max_body).unwrap_or(content.body);
        Self {
            trace_id: content.trace_id.map(|id| id.to_string()),
            due: due.map(|due| due.0),
            header: content.header.map(|header| String::from_utf8_lossy(header).into()),
            body_base64: body.is_none().then(|| BASE64_STANDARD.encode(bytes)),
            body,
        }
    }

    pub fn body(&self) -> Result<Cow<'_, [u8]>, DecodeError> {
        match &self.body_base64 {
            Some(encoded) => BASE64_STANDARD.decode(encoded).map(Cow::Owned),
            None => Ok(self.body.as_deref().unwrap_or_default().as_bytes().into()),
        }
    }

    /// About how much of a page it takes.
    pub fn size(&self) -> usize {
        let texts = [&self.header, &self.body, &self.body_base64];
        FIXED_BYTES + texts.into_iter().flatten().map(String::len).sum::<usize>()
    }
}
