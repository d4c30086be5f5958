//! A backup is lines of JSON: a head, each partition's messages in their order, and an end with a
//! count and a checksum. The checksum leaves out line endings, which a copy may change.

use std::{
    collections::BTreeMap,
    io::{self, BufWriter, Write},
    path::Path,
};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use crate::{
    failure::{Failure, Kind, Result},
    lines::Input,
    messages::{Message, json_line},
    settings::TopicSettings,
};

const VERSION: u32 = 1;
/// The largest message, if JSON had to escape all of it.
const MAX_LINE_BYTES: u64 = 400 << 20;
const END: &[u8] = br#"{"end":"#;

#[derive(Serialize, Deserialize)]
pub struct Head {
    pub nsq_backup: u32,
    pub topic: TopicSettings,
    /// For each channel and partition, the sequence number before which all was finished.
    pub positions: BTreeMap<String, Vec<u64>>,
}

#[derive(PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Last {
    End { messages: u64, xxh3: String },
}

#[derive(Default)]
struct Tally {
    messages: u64,
    hash: Xxh3,
}

impl Tally {
    fn end(&self) -> Last {
        Last::End { messages: self.messages, xxh3: format!("{:016x}", self.hash.digest()) }
    }
}

pub struct Writer<W: Write> {
    out: BufWriter<W>,
    tally: Tally,
}

impl<W: Write> Writer<W> {
    pub fn begin(
        out: W,
        topic: TopicSettings,
        positions: BTreeMap<String, Vec<u64>>,
    ) -> io::Result<Self> {
        let mut writer =
            Self { out: BufWriter::with_capacity(1 << 18, out), tally: Tally::default() };
        writer.line(&Head { nsq_backup: VERSION, topic, positions })?;
        Ok(writer)
    }

    pub fn add(&mut self, message: &Message) -> io::Result<()> {
        self.tally.messages += 1;
        self.line(message)
    }

    /// Returns how many messages it holds.
    pub fn end(mut self) -> io::Result<u64> {
        self.line(&self.tally.end())?;
        self.out.flush().map(|()| self.tally.messages)
    }

    fn line(&mut self, value: &impl Serialize) -> io::Result<()> {
        let line = json_line(value);
        self.tally.hash.update(line.as_bytes());
        writeln!(self.out, "{line}")
    }
}

/// Where a message was.
#[derive(Deserialize)]
pub struct Place {
    pub partition: u32,
    pub sequence: u64,
}

pub struct Reader {
    input: Input,
    line: Vec<u8>,
    tally: Tally,
}

impl Reader {
    pub fn open(path: &Path) -> Result<(Self, Head)> {
        #[derive(Deserialize)]
        struct Version {
            nsq_backup: u32,
        }
        let input = Input::open(path, MAX_LINE_BYTES)?;
        let mut reader = Self { input, line: Vec::new(), tally: Tally::default() };
        reader.advance()?;
        let name = &reader.input.name;
        match serde_json::from_slice(&reader.line) {
            Ok(Version { nsq_backup: VERSION }) => {}
            Ok(Version { nsq_backup }) => {
                let why = format_args!("{name} is a backup of format {nsq_backup}");
                return Err(Kind::Failed.because(why).hint("use a newer nsqctl"));
            }
            Err(_) => {
                let why = format_args!("{name} was not written by `nsqctl backup`");
                let hint =
                    "unpack it if it is compressed; to publish a file's lines, use `nsqctl pub`";
                return Err(Kind::Failed.because(why).hint(hint));
            }
        }
        let head = serde_json::from_slice(&reader.line).map_err(|error| reader.damaged(error))?;
        reader.tally.hash.update(&reader.line);
        Ok((reader, head))
    }

    /// The next message and its JSON. `None` once the end has shown that all was as written.
    pub fn next(&mut self) -> Result<Option<(Place, &[u8])>> {
        if !self.advance()? {
            return Err(self.damaged("it is cut short"));
        }
        if self.line.starts_with(END) {
            if serde_json::from_slice(&self.line).ok() != Some(self.tally.end()) {
                return Err(self.damaged("what comes before does not match its checksum"));
            }
            return if self.advance()? {
                Err(self.damaged("it goes on after its end"))
            } else {
                Ok(None)
            };
        }
        let place = serde_json::from_slice(&self.line).map_err(|error| self.damaged(error))?;
        self.tally.messages += 1;
        self.tally.hash.update(&self.line);
        Ok(Some((place, &self.line)))
    }

    /// Returns whether there was another line.
    fn advance(&mut self) -> Result<bool> {
        self.line.clear();
        while self.line.is_empty() {
            let Some(line) = self.input.line()? else { return Ok(false) };
            self.line.extend_from_slice(line);
        }
        Ok(true)
    }

    fn damaged(&self, why: impl std::fmt::Display) -> Failure {
        let Input { name, number, .. } = &self.input;
        Failure::io(format_args!("{name} is damaged at line {number}"), why)
    }
}
