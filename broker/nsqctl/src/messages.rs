//! Messages as `/message/peek` gives them: reading them page by page, and printing them.

use std::io::{self, BufWriter, IsTerminal, StdoutLock, Write};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    api::Call,
    failure::{Failure, Kind, Result},
    moment::Moment,
    output::{Format, escape, yaml},
};

/// The most that a broker gives at once.
pub const MAX_PAGE: u64 = 10_000;
const OUTPUT_BYTES: usize = 256 << 10;

#[derive(Default, Serialize, Deserialize)]
pub struct Message {
    pub id: String,
    pub partition: u32,
    pub sequence: u64,
    /// Unix nanoseconds, like `due`.
    pub timestamp: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempts: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub due: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub header: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body_base64: Option<String>,
    /// The size of a body that was cut.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body_bytes: Option<u64>,
}

impl Message {
    pub fn with_body(self, bytes: &[u8]) -> Self {
        let body = str::from_utf8(bytes).ok().map(String::from);
        Self { body_base64: body.is_none().then(|| BASE64_STANDARD.encode(bytes)), body, ..self }
    }
}

fn decoded(base64: &str) -> Vec<u8> {
    BASE64_STANDARD.decode(base64).unwrap_or_else(|_| base64.into())
}

/// For a table's cell.
pub fn body_of(message: &Value) -> String {
    let body: String = match message["body_base64"].as_str() {
        Some(encoded) => escape::text(&decoded(encoded)).into(),
        None => message["body"].as_str().unwrap_or_default().into(),
    };
    match message["body_bytes"].as_u64() {
        Some(whole) => format!("{body}... ({whole} bytes)"),
        None => body,
    }
}

#[derive(Deserialize)]
struct Page {
    messages: Vec<Message>,
    next: String,
    more: bool,
}

pub struct Pages<'a> {
    call: Call<'a>,
    from: (&'static str, String),
    /// Whether there may be messages after those that have been read.
    pub more: bool,
}

impl<'a> Pages<'a> {
    /// `call` is a GET of `/message/peek` that names the topic.
    pub fn since(call: Call<'a>, moment: Moment) -> Self {
        let from = match moment {
            // No time finds the unfinished messages whose segments have gone.
            _ if moment == Moment::START => ("from", "oldest".into()),
            Moment::At(time) => ("since", time.as_second().to_string()),
            Moment::End => ("from", "end".into()),
        };
        Self { call, from, more: true }
    }

    pub fn newest(call: Call<'a>) -> Self {
        Self { call, from: ("from", "newest".into()), more: true }
    }

    pub async fn next(&mut self, limit: u64) -> Result<Vec<Message>> {
        let call = self.call.clone().with(self.from.0, &self.from.1);
        let Page { messages, next, more } = call.with("limit", limit.min(MAX_PAGE)).read().await?;
        (self.from, self.more) = (("cursor", next), more);
        Ok(messages)
    }

    /// In one partition, the number of the next message, which may be yet to come.
    pub async fn first_sequence(mut self) -> Result<u64> {
        match self.take(1).await?.first() {
            Some(message) => Ok(message.sequence),
            None => self.from.1.parse().map_err(|it| Failure::io("cannot read the cursor", it)),
        }
    }

    pub async fn one(call: Call<'a>, id: &str) -> Result<Message> {
        let found = Self { call, from: ("id", id.into()), more: true }.next(1).await?;
        found.into_iter().find(|message| message.id == id).ok_or_else(|| {
            Kind::NotFound.because(format_args!("message {id} is not there, or no longer"))
        })
    }

    /// As many as there are, up to `limit`.
    pub async fn take(&mut self, limit: u64) -> Result<Vec<Message>> {
        let mut all = Vec::new();
        while self.more && (all.len() as u64) < limit {
            all.extend(self.next(limit - all.len() as u64).await?);
        }
        Ok(all)
    }
}

/// Prints a stream of messages: a body on each line, a JSON object on each line, or YAML documents.
pub struct Printer {
    out: BufWriter<StdoutLock<'static>>,
    format: Format,
    to_terminal: bool,
}

impl Printer {
    pub fn new(format: Format) -> Self {
        let out = BufWriter::with_capacity(OUTPUT_BYTES, io::stdout().lock());
        Self { out, format, to_terminal: io::stdout().is_terminal() }
    }

    pub fn shows_only_bodies(&self) -> bool {
        self.format == Format::Table
    }

    /// A pipe or a file gets it unchanged.
    pub fn body(&mut self, body: &[u8]) -> Result<()> {
        match self.to_terminal {
            true => self.line(escape::text(body).as_bytes()),
            false => self.line(body),
        }
    }

    pub fn message(&mut self, message: &Message) -> Result<()> {
        match (self.format, &message.body_base64) {
            (Format::Table, Some(encoded)) => self.body(&decoded(encoded)),
            (Format::Table, _) => self.body(message.body.as_deref().unwrap_or("").as_bytes()),
            (Format::Json, _) => self.line(json_line(message).as_bytes()),
            (Format::Yaml, _) => {
                self.line(format!("---\n{}", yaml::document(&json!(message)).trim_end()).as_bytes())
            }
        }
    }

    fn line(&mut self, line: &[u8]) -> Result<()> {
        self.out
            .write_all(line)
            .and_then(|()| self.out.write_all(b"\n"))
            .map_err(Failure::of_output)
    }

    pub fn flush(&mut self) -> Result<()> {
        self.out.flush().map_err(Failure::of_output)
    }
}

pub fn json_line(value: &impl Serialize) -> String {
    escape::json(&serde_json::to_string(value).expect("plain fields serialize")).into()
}
