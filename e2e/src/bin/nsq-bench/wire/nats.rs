use anyhow::{Context, Result, bail};
use memchr::{memchr, memrchr};

use super::{Consuming, Frame, Publishing, Request, TOPIC, Wire};

/// The NATS client protocol, as JetStream uses it. Subjects are short, to spare the server.
pub struct Nats;

impl Nats {
    /// Where the server pushes the consumer's messages.
    pub const DELIVERY_SUBJECT: &str = "d";

    /// Each connection gets its replies on a subject of its own.
    pub fn reply_subject(connection: usize) -> String {
        format!("r{connection}")
    }

    pub fn publish(subject: &str, reply_to: &str, payload: &[u8]) -> Vec<u8> {
        let line = format!("PUB {subject} {reply_to} {}\r\n", payload.len());
        [line.as_bytes(), payload, b"\r\n"].concat()
    }
}

impl Publishing for Nats {
    fn request(&self, connection: usize, body: &[u8], _batch: usize) -> Request {
        let bytes = Self::publish(TOPIC, &Self::reply_subject(connection), body);
        Request { bodies: vec![bytes.len() - body.len() - 2], bytes, label: None }
    }

    fn is_acknowledgement(&self, reply: &[u8]) -> bool {
        reply.starts_with(br#"{"stream":"#)
    }
}

impl Consuming for Nats {
    fn subscribe(&self, _consumer: usize) -> Vec<u8> {
        format!("SUB {} 2\r\n", Self::DELIVERY_SUBJECT).into()
    }

    fn answer(&self, receipt: &[u8], output: &mut Vec<u8>) {
        // An empty payload is the shortest form of `+ACK`.
        output.extend_from_slice(b"PUB ");
        output.extend_from_slice(receipt);
        output.extend_from_slice(b" 0\r\n\r\n");
    }
}

/// Consumers that share the messages.
pub struct NatsGroup;

impl NatsGroup {
    pub const NAME: &str = "g";
}

impl Consuming for NatsGroup {
    fn subscribe(&self, _consumer: usize) -> Vec<u8> {
        format!("SUB {} {} 2\r\n", Nats::DELIVERY_SUBJECT, Self::NAME).into()
    }

    fn answer(&self, receipt: &[u8], output: &mut Vec<u8>) {
        Nats.answer(receipt, output);
    }
}

impl Wire for NatsGroup {
    fn pong(&self) -> &'static [u8] {
        Nats.pong()
    }

    fn parse<'a>(&self, input: &'a [u8]) -> Result<Option<(Frame<'a>, usize)>> {
        Nats.parse(input)
    }
}

impl Wire for Nats {
    fn pong(&self) -> &'static [u8] {
        b"PONG\r\n"
    }

    fn parse<'a>(&self, input: &'a [u8]) -> Result<Option<(Frame<'a>, usize)>> {
        let Some(newline) = memchr(b'\n', input) else { return Ok(None) };
        let (line, start) = (input[..newline].trim_ascii_end(), newline + 1);
        let Some(arguments) = line.strip_prefix(b"MSG ") else {
            let frame = match line {
                b"PING" => Frame::Ping,
                b"PONG" => Frame::Reply(line),
                _ if line.starts_with(b"INFO ") => Frame::Ignored,
                _ => bail!("the server said {}", line.escape_ascii()),
            };
            return Ok(Some((frame, start)));
        };
        // MSG <subject> <subscription> [reply-to] <length>
        let (rest, length) = split_last_word(arguments)?;
        let end = start + str::from_utf8(length)?.parse::<usize>()?;
        if input.len() < end + 2 {
            return Ok(None);
        }
        let body = &input[start..end];
        let frame = match split_last_word(rest.trim_ascii_end())?.1 {
            receipt @ [b'$', ..] => Frame::Message { receipt, body },
            _ => Frame::Reply(body),
        };
        Ok(Some((frame, end + 2)))
    }
}

fn split_last_word(words: &[u8]) -> Result<(&[u8], &[u8])> {
    let space = memrchr(b' ', words).context("a MSG line is too short")?;
    Ok((&words[..space], &words[space + 1..]))
}
