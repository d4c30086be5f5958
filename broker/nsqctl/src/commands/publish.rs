//! `pub`. Each message is a command of its own, and they are pipelined: the broker then stores them
//! in batches, and still says exactly how many it took.

use std::{
    ffi::OsString,
    io::{self, IsTerminal},
    mem,
    os::unix::ffi::OsStrExt,
    path::PathBuf,
    thread,
};

use clap::Args;
use nsq_protocol::{TopicName, header};
use serde_json::{Map, Value, json};
use tokio::sync::mpsc;

use super::pair;
use crate::{
    failure::{Failure, Kind, Result},
    lines::Input,
    output::{self, Console, count},
    session::Session,
    wire::{Connection, Role, put_command},
};

/// No broker takes a larger message.
const MAX_MESSAGE_BYTES: u64 = 64 << 20;
const CHUNK_BYTES: usize = 256 << 10;

#[derive(Args)]
pub struct Publish {
    topic: TopicName,
    /// With none, each line of standard input is a message. Empty lines are left out
    #[arg(value_name = "MESSAGE", conflicts_with_all = ["file", "whole"])]
    messages: Vec<OsString>,
    /// Read this file in place of standard input
    #[arg(short, long)]
    file: Option<PathBuf>,
    /// Publish all of the input as one message, byte for byte
    #[arg(long)]
    whole: bool,
    /// Messages with one key go to one partition
    #[arg(short, long)]
    key: Option<String>,
    /// Publish to this partition
    #[arg(short, long, value_name = "N", conflicts_with = "key")]
    partition: Option<u32>,
    /// A field of each message's header
    #[arg(short = 'H', long, value_name = "NAME=VALUE", value_parser = pair)]
    header: Vec<(String, String)>,
    /// Store the message only if this key is new within the topic's window
    #[arg(long, value_name = "KEY")]
    unique_key: Option<String>,
    /// Record the messages' lives under this number, for `trace`
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    trace_id: Option<u64>,
    /// Deliver no sooner than this, such as 10m
    #[arg(long, value_name = "TIME")]
    #[arg(conflicts_with_all = ["key", "partition", "header", "unique_key", "trace_id"])]
    defer: Option<humantime::Duration>,
}

/// Commands, ready to be sent.
#[derive(Default)]
struct Chunk {
    bytes: Vec<u8>,
    messages: u64,
}

/// What each message's command starts with.
struct Framing {
    line: String,
    header: Vec<u8>,
}

impl Framing {
    fn add(&self, body: &[u8], chunk: &mut Chunk) {
        put_command(&mut chunk.bytes, &self.line, &[&self.header, body]);
        chunk.messages += 1;
    }
}

impl Publish {
    pub async fn run(self, session: &Session, console: &Console) -> Result<()> {
        let (sender, chunks) = mpsc::channel(2);
        self.start_reading(sender)?;
        let connection = session.dialer().await?.dial(Role::Producer).await?;
        let mut stored = 0;
        deliver(connection, chunks, &mut stored).await.map_err(|failure| match stored {
            0 => failure,
            _ => failure.within(format_args!("{} stored, and then", count(stored, "message"))),
        })?;
        let (topic, messages) = (&self.topic, count(stored, "message"));
        let result = json!({"topic": topic, "published": stored});
        console.done(result, format_args!("published {messages} to {topic}"))
    }

    fn framing(&self) -> Result<Framing> {
        let mut fields: Map<_, _> =
            self.header.iter().map(|(name, value)| (name.clone(), json!(value))).collect();
        let trace_id = self.trace_id.map(|id| id.to_string());
        let reserved = [
            (header::KEY, &self.key),
            (header::UNIQUE_KEY, &self.unique_key),
            (header::TRACE_ID, &trace_id),
        ];
        fields.extend(
            reserved.iter().filter_map(|(name, it)| Some(((*name).into(), json!(it.as_ref()?)))),
        );
        let is_one = self.whole || self.messages.len() == 1;
        if fields.contains_key(header::UNIQUE_KEY) && !is_one {
            let why = "a unique key stands for one message, and all others would be dropped";
            return Err(Kind::Usage.because(why).hint("give one MESSAGE, or --whole"));
        }
        let topic = &self.topic;
        let place = self.partition.map_or(topic.to_string(), |index| format!("{topic} {index}"));
        if fields.is_empty() {
            let deferred = self.defer.map(|delay| format!("DPUB {topic} {}", delay.as_millis()));
            return Ok(Framing {
                line: deferred.unwrap_or(format!("PUB {place}")),
                header: vec![],
            });
        }
        let json = Value::Object(fields).to_string().into_bytes();
        header::check(&json).map_err(|error| Kind::Usage.because(error))?;
        let header = [&(json.len() as u16).to_be_bytes()[..], &json].concat();
        Ok(Framing { line: format!("PUB_EXT {place}"), header })
    }

    /// Input that trickles is sent at once, so it has a thread that may wait for it.
    fn start_reading(&self, sender: mpsc::Sender<Result<Chunk>>) -> Result<()> {
        let framing = self.framing()?;
        let mut bodies: Vec<_> = self.messages.iter().map(|it| it.as_bytes().to_vec()).collect();
        if bodies.is_empty() {
            if self.file.is_none() && io::stdin().is_terminal() {
                output::note("Reading from the terminal. End with Ctrl-D.");
            }
            let input =
                Input::open(self.file.as_deref().unwrap_or("-".as_ref()), MAX_MESSAGE_BYTES)?;
            if !self.whole {
                thread::spawn(move || read_lines(input, &framing, &sender));
                return Ok(());
            }
            bodies.push(input.whole()?);
        }
        if bodies.iter().any(Vec::is_empty) {
            return Err(Kind::Usage.because("a message cannot be empty, so none was published"));
        }
        let mut chunk = Chunk::default();
        bodies.iter().for_each(|body| framing.add(body, &mut chunk));
        sender.try_send(Ok(chunk)).map_err(|error| Failure::io("cannot queue the messages", error))
    }
}

fn read_lines(mut input: Input, framing: &Framing, sender: &mpsc::Sender<Result<Chunk>>) {
    let mut chunk = Chunk::default();
    let outcome = loop {
        match input.line() {
            Ok(Some([])) => {}
            Ok(Some(line)) => framing.add(line, &mut chunk),
            ended => break ended.map(drop),
        }
        if (chunk.bytes.len() >= CHUNK_BYTES || input.may_wait())
            && sender.blocking_send(Ok(mem::take(&mut chunk))).is_err()
        {
            return;
        }
    };
    sender.blocking_send(Ok(chunk)).ok();
    outcome.unwrap_or_else(|failure| _ = sender.blocking_send(Err(failure)));
}

/// Returns once the input has ended and all of it is acknowledged.
async fn deliver(
    mut connection: Connection,
    mut chunks: mpsc::Receiver<Result<Chunk>>,
    stored: &mut u64,
) -> Result<()> {
    let (mut sent, mut ending) = (0, None);
    loop {
        let has_room = ending.is_none() && connection.output.is_empty();
        tokio::select! {
            chunk = chunks.recv(), if has_room => match chunk {
                Some(Ok(chunk)) => (connection.output, sent) = (chunk.bytes, sent + chunk.messages),
                Some(Err(failure)) => ending = Some(Err(failure)),
                None => ending = Some(Ok(())),
            },
            exchanged = connection.exchange(), if *stored < sent || !has_room => exchanged?,
        }
        while connection.frame()?.is_some() {
            *stored += 1;
        }
        if let Some(outcome) = ending.take_if(|_| *stored == sent) {
            return outcome;
        }
    }
}
