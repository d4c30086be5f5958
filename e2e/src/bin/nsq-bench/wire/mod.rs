//! Each protocol's bytes, behind one interface, so that one load generator drives them all.

mod codecs;
mod http;
mod inbox;
mod link;
mod nats;
mod nsq;

use anyhow::Result;
pub use codecs::{Deflate, Snappy, Tls};
pub use http::NsqHttp;
pub use inbox::{Inbox, Received};
pub use link::{Codec, Link};
pub use nats::{Nats, NatsGroup};
pub use nsq::{Nsq, TAG, channel_name};

/// How many unfinished messages a consumer may hold.
pub const CONSUMER_WINDOW: usize = 2500;

/// The name of the topic, stream or subject.
pub const TOPIC: &str = "t";
/// The name of the channel or durable consumer.
pub const CHANNEL: &str = "c";
/// Stands for a key or id that differs for each message.
pub const LABEL: &str = "XXXXXXXX";

#[derive(Debug, PartialEq, Eq)]
pub enum Frame<'a> {
    /// The answer to a command.
    Reply(&'a [u8]),
    /// `receipt` is what the server wants back when the message is finished.
    Message {
        receipt: &'a [u8],
        body: &'a [u8],
    },
    /// To be answered with [`Wire::pong`].
    Ping,
    Ignored,
}

/// A publish that gets one reply.
pub struct Request {
    pub bytes: Vec<u8>,
    /// Where in `bytes` each message's body starts.
    pub bodies: Vec<usize>,
    /// How far before each body its [`LABEL`] starts.
    pub label: Option<usize>,
}

impl Request {
    /// For bytes that end in `count` items, each behind a length and each ending in a body.
    fn ending_in(bytes: Vec<u8>, count: usize, item_bytes: usize, body_bytes: usize) -> Self {
        let (last, stride) = (bytes.len() - body_bytes, size_of::<u32>() + item_bytes);
        let bodies = (0..count).rev().map(|back| last - back * stride).collect();
        Self { bytes, bodies, label: None }
    }
}

pub trait Wire: Send + Sync {
    fn pong(&self) -> &'static [u8];

    /// The first frame and its length, once it is whole. The server's errors are errors.
    fn parse<'a>(&self, input: &'a [u8]) -> Result<Option<(Frame<'a>, usize)>>;
}

pub trait Publishing: Wire {
    /// A request for the publisher with this number: `batch` messages, or one if the protocol
    /// has no batches.
    fn request(&self, connection: usize, body: &[u8], batch: usize) -> Request;

    /// Whether this reply to a request says that it is stored.
    fn is_acknowledgement(&self, reply: &[u8]) -> bool;
}

pub trait Consuming: Wire {
    /// What starts delivery to the consumer with this number.
    fn subscribe(&self, consumer: usize) -> Vec<u8>;

    /// What tells the server that the consumer is done with a message.
    fn answer(&self, receipt: &[u8], output: &mut Vec<u8>);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_parses_only_when_whole(wire: &dyn Wire, bytes: &[u8], frame: Frame) {
        for length in 0..bytes.len() {
            assert_eq!(wire.parse(&bytes[..length]).unwrap(), None);
        }
        assert_eq!(wire.parse(bytes).unwrap(), Some((frame, bytes.len())));
    }

    #[test]
    fn a_message_is_parsed_once_all_of_it_has_come() {
        assert_parses_only_when_whole(
            &Nsq::PLAIN,
            b"\0\0\0\x22\0\0\0\x02timestmp\0\x010123456789abcdefa\r\nb",
            Frame::Message { receipt: b"0123456789abcdef", body: b"a\r\nb" },
        );
        assert_parses_only_when_whole(
            &Nats,
            b"MSG t 1 $JS.ACK.t.c.1 4\r\na\r\nb\r\n",
            Frame::Message { receipt: b"$JS.ACK.t.c.1", body: b"a\r\nb" },
        );
        assert_parses_only_when_whole(&Nats, b"MSG r 1 2\r\n{}\r\n", Frame::Reply(b"{}"));
        let response = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nOK";
        assert_parses_only_when_whole(&NsqHttp, response, Frame::Reply(b"OK"));
    }

    #[test]
    fn a_refusal_is_not_counted_as_an_acknowledgement() {
        assert!(Nsq::PLAIN.parse(b"\0\0\0\x10\0\0\0\x01E_PUB_FAILED").is_err());
        assert!(NsqHttp.parse(b"HTTP/1.1 503 X\r\nContent-Length: 2\r\n\r\nOK").is_err());
        assert!(Nats.parse(b"-ERR 'Slow Consumer'\r\n").is_err());
        assert!(Nats.is_acknowledgement(br#"{"stream":"t", "seq":1}"#));
        assert!(!Nats.is_acknowledgement(br#"{"error":{"code":503},"stream":"t","seq":0}"#));
    }
}
