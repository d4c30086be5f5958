use anyhow::{Context, Result, bail};
use nsq_e2e::{batch, with_body};
use serde_json::{Value, json};

use super::{CHANNEL, CONSUMER_WINDOW, Consuming, Frame, LABEL, Publishing, Request, TOPIC, Wire};
use crate::job::Usage;

/// What tagged messages carry, and what filters look for.
pub const TAG: &str = "blue";

const TWO_DAYS_MILLIS: u64 = 48 * 60 * 60 * 1000;
/// The log offset and size that precede the body of an ordered message.
const POSITION_BYTES: usize = 12;

/// NSQ's TCP protocol, with the youzan fork's verbs where the usage needs them.
#[derive(Clone, Copy)]
pub struct Nsq {
    pub usage: Usage,
    pub topic: &'static str,
}

pub fn channel_name(number: usize) -> String {
    if number == 0 { CHANNEL.into() } else { format!("{CHANNEL}{number}") }
}

impl Nsq {
    pub const PLAIN: Self = Self { usage: Usage::Plain, topic: TOPIC };

    /// The body of IDENTIFY.
    pub fn settings(&self) -> Value {
        // The largest buffer and the shortest wait that all servers allow.
        let mut settings = json!({
            "feature_negotiation": true, "output_buffer_size": 65536, "output_buffer_timeout": 25,
        });
        let (key, value) = match self.usage {
            Usage::Unbuffered => ("output_buffer_size", json!(-1)),
            Usage::Tls => ("tls_v1", json!(true)),
            Usage::Snappy => ("snappy", json!(true)),
            Usage::Deflate => {
                settings["deflate_level"] = json!(6);
                ("deflate", json!(true))
            }
            Usage::Tagged => ("desired_tag", json!(TAG)),
            Usage::ClientFilter => (
                "ext_filter",
                json!({"type": 2, "filter_ext_key": "region", "filter_data": "^eu-"}),
            ),
            _ => return settings,
        };
        settings[key] = value;
        if self.receives_headers() {
            settings["extend_support"] = json!(true);
        }
        settings
    }

    pub fn receives_headers(&self) -> bool {
        matches!(self.usage, Usage::Tagged | Usage::ClientFilter)
    }

    /// What ends the publishing verb's name, and what goes before each body.
    fn prefix(&self) -> (&'static str, Vec<u8>) {
        let header = match self.usage {
            Usage::Traced => return ("_TRACE", LABEL.into()),
            Usage::Tagged | Usage::ChannelFilter => {
                json!({"##client_dispatch_tag": TAG, "region": "eu-west"})
            }
            Usage::ClientFilter => json!({"region": "eu-west"}),
            Usage::Keyed => json!({"##key": LABEL}),
            Usage::Deduplicated => json!({"##unique_key": LABEL}),
            _ => return ("", Vec::new()),
        };
        let header = header.to_string();
        ("_EXT", [&(header.len() as u16).to_be_bytes(), header.as_bytes()].concat())
    }

    /// The body, from what follows a message's id.
    fn body<'a>(&self, rest: &'a [u8]) -> Option<&'a [u8]> {
        match rest {
            _ if self.usage.is_ordered() => rest.get(POSITION_BYTES..),
            _ if !self.receives_headers() => Some(rest),
            [4, high, low, rest @ ..] => rest.get(u16::from_be_bytes([*high, *low]).into()..),
            _ => None,
        }
    }
}

impl Publishing for Nsq {
    fn request(&self, connection: usize, body: &[u8], count: usize) -> Request {
        let (topic, (suffix, prefix)) = (self.topic, self.prefix());
        let item = [&prefix, body].concat();
        let partition = match self.usage {
            Usage::Ordered(count) | Usage::Partitions(count) | Usage::SlowSync(count) => {
                format!(" {}", connection % count)
            }
            _ => String::new(),
        };
        let bytes = match count {
            1 if self.usage == Usage::Delayed => {
                with_body(&format!("DPUB {topic} {TWO_DAYS_MILLIS}"), &item)
            }
            1 => with_body(&format!("PUB{suffix} {topic}{partition}"), &item),
            _ => with_body(&format!("MPUB{suffix} {topic}{partition}"), batch(&vec![&item; count])),
        };
        let label = prefix.windows(LABEL.len()).position(|bytes| bytes == LABEL.as_bytes());
        let label = label.map(|at| prefix.len() - at);
        Request { label, ..Request::ending_in(bytes, count, item.len(), body.len()) }
    }

    fn is_acknowledgement(&self, reply: &[u8]) -> bool {
        match self.usage {
            Usage::Traced => reply.len() == 30 && reply.starts_with(b"OK"),
            _ => reply == b"OK",
        }
    }
}

impl Consuming for Nsq {
    fn subscribe(&self, consumer: usize) -> Vec<u8> {
        let topic = self.topic;
        match self.usage {
            Usage::Ordered(_) => format!("SUB_ORDERED {topic} {CHANNEL} {consumer}\nRDY 1\n"),
            Usage::Channels(_) => {
                format!("SUB {topic} {}\nRDY {CONSUMER_WINDOW}\n", channel_name(consumer))
            }
            Usage::Consumers(count) => {
                format!("SUB {topic} {CHANNEL}\nRDY {}\n", CONSUMER_WINDOW / count)
            }
            Usage::OneAtATime => format!("SUB {topic} {CHANNEL}\nRDY 1\n"),
            _ => format!("SUB {topic} {CHANNEL}\nRDY {CONSUMER_WINDOW}\n"),
        }
        .into()
    }

    fn answer(&self, receipt: &[u8], output: &mut Vec<u8>) {
        let (verb, end) = match self.usage {
            Usage::DeadLetters => (b"REQ ", &b" 0\n"[..]),
            _ => (b"FIN ", &b"\n"[..]),
        };
        output.extend_from_slice(verb);
        output.extend_from_slice(receipt);
        output.extend_from_slice(end);
    }
}

impl Wire for Nsq {
    fn pong(&self) -> &'static [u8] {
        b"NOP\n"
    }

    fn parse<'a>(&self, input: &'a [u8]) -> Result<Option<(Frame<'a>, usize)>> {
        let Some((size, rest)) = input.split_first_chunk() else { return Ok(None) };
        let Some(bytes) = rest.get(..u32::from_be_bytes(*size) as usize) else { return Ok(None) };
        let frame = match bytes {
            [0, 0, 0, 2, message @ ..] if message.len() >= 26 => {
                let body = self.body(&message[26..]).context("a message has the wrong layout")?;
                Frame::Message { receipt: &message[10..26], body }
            }
            b"\0\0\0\0_heartbeat_" => Frame::Ping,
            [0, 0, 0, 0, reply @ ..] => Frame::Reply(reply),
            _ => bail!("the server said {}", bytes.escape_ascii()),
        };
        Ok(Some((frame, size.len() + bytes.len())))
    }
}
