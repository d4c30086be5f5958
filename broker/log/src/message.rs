//! Messages inside a batch.
//!
//! Each is a big-endian `u32` (5 flag bits, then the length of what follows), the optional fields
//! that the flags name, and the body. With no flag set this is NSQ's own framing, so the bodies of
//! a PUB or MPUB are stored as they arrive.

use std::time::Duration;

use bytes::{Buf, BufMut};

use crate::{HEADER_BYTES, Header, Offset, Sequence, Timestamp};

const LENGTH_BITS: u32 = 27;
/// `u64` sequence number and `u64` timestamp of a moved message.
const ORIGIN: u32 = 1 << 31;
/// `u64` milliseconds from the timestamp until it is due.
const DELAY: u32 = 1 << 30;
/// `u64` trace id.
const TRACE: u32 = 1 << 29;
/// The 16-byte digest of a unique key.
const UNIQUE: u32 = 1 << 28;
/// `u16` length and the header's bytes.
const HEADER: u32 = 1 << 27;

/// Leaves room for the optional fields.
pub const MAX_BODY_BYTES: usize = 1 << (LENGTH_BITS - 1);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Content<'a> {
    pub delay: Duration,
    pub trace_id: Option<u64>,
    pub unique_key: Option<&'a [u8; 16]>,
    pub header: Option<&'a [u8]>,
    pub body: &'a [u8],
}

impl Content<'_> {
    /// Appends it to the payload of a `Messages` batch.
    pub fn put(&self, out: &mut Vec<u8>) {
        self.put_with(None, out);
    }

    fn put_with(&self, origin: Option<(Sequence, Timestamp)>, out: &mut Vec<u8>) {
        let start = out.len();
        let mut flags = 0;
        out.put_u32(0);
        if let Some((sequence, timestamp)) = origin {
            flags |= ORIGIN;
            out.put_u64(sequence.0);
            out.put_u64(timestamp.0);
        }
        if !self.delay.is_zero() {
            flags |= DELAY;
            out.put_u64(self.delay.as_millis() as u64);
        }
        if let Some(trace_id) = self.trace_id {
            flags |= TRACE;
            out.put_u64(trace_id);
        }
        if let Some(digest) = self.unique_key {
            flags |= UNIQUE;
            out.put_slice(digest);
        }
        if let Some(header) = self.header {
            flags |= HEADER;
            out.put_u16(header.len().try_into().expect("the protocol bounds headers"));
            out.put_slice(header);
        }
        out.put_slice(self.body);
        let word = flags | (out.len() - start - 4) as u32;
        out[start..start + 4].copy_from_slice(&word.to_be_bytes());
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message<'a> {
    pub sequence: Sequence,
    pub timestamp: Timestamp,
    /// Where its own bytes lie, and how many they are.
    pub offset: Offset,
    pub stored_bytes: u32,
    pub content: Content<'a>,
}

impl Message<'_> {
    /// When it may first be delivered, if it was published with a delay.
    #[inline]
    pub fn due(&self) -> Option<Timestamp> {
        (!self.content.delay.is_zero()).then(|| self.timestamp.after(self.content.delay))
    }

    /// Appends it to the payload of a `Moved` batch.
    pub fn put_moved(&self, out: &mut Vec<u8>) {
        self.content.put_with(Some((self.sequence, self.timestamp)), out);
    }

    #[cold]
    fn read_optional_fields(&mut self, flags: u32) -> Option<()> {
        let content = &mut self.content;
        if flags & ORIGIN != 0 {
            self.sequence = Sequence(content.body.try_get_u64().ok()?);
            self.timestamp = Timestamp(content.body.try_get_u64().ok()?);
        }
        if flags & DELAY != 0 {
            content.delay = Duration::from_millis(content.body.try_get_u64().ok()?);
        }
        if flags & TRACE != 0 {
            content.trace_id = Some(content.body.try_get_u64().ok()?);
        }
        if flags & UNIQUE != 0 {
            let digest;
            (digest, content.body) = content.body.split_first_chunk()?;
            content.unique_key = Some(digest);
        }
        if flags & HEADER != 0 {
            let length = content.body.try_get_u16().ok()?;
            let header;
            (header, content.body) = content.body.split_at_checked(length.into())?;
            content.header = Some(header);
        }
        Some(())
    }
}

/// How far a walk through one batch has come, so that it can go on later without starting over.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bookmark {
    bytes: usize,
    messages: u64,
}

/// The messages of one batch, by rising sequence number.
#[derive(Clone, Debug)]
pub struct Messages<'a> {
    payload: &'a [u8],
    offset: Offset,
    first_sequence: Sequence,
    timestamp: Timestamp,
    at: Bookmark,
}

impl<'a> Messages<'a> {
    pub(crate) fn new(header: &Header, payload: &'a [u8]) -> Self {
        let Header { first_sequence, timestamp, .. } = *header;
        let offset = header.offset + HEADER_BYTES as u64;
        Self { payload, offset, first_sequence, timestamp, at: Bookmark::default() }
    }

    /// The messages in a payload that has no place in a log yet.
    pub fn of_draft(payload: &'a [u8]) -> Self {
        let (offset, first_sequence, timestamp, at) = Default::default();
        Self { payload, offset, first_sequence, timestamp, at }
    }

    pub fn bookmark(&self) -> Bookmark {
        self.at
    }

    /// Goes on from a bookmark taken in this same batch.
    pub fn resume(self, at: Bookmark) -> Self {
        Self { at, ..self }
    }
}

impl<'a> Iterator for Messages<'a> {
    type Item = Message<'a>;

    #[inline]
    fn next(&mut self) -> Option<Message<'a>> {
        let (word, rest) = self.payload.get(self.at.bytes..)?.split_first_chunk()?;
        let word = u32::from_be_bytes(*word);
        let body = rest.get(..(word & ((1 << LENGTH_BITS) - 1)) as usize)?;
        let mut message = Message {
            sequence: self.first_sequence + self.at.messages,
            timestamp: self.timestamp,
            offset: self.offset + self.at.bytes as u64,
            stored_bytes: 4 + body.len() as u32,
            content: Content { body, ..Content::default() },
        };
        if word >> LENGTH_BITS != 0 {
            message.read_optional_fields(word)?;
        }
        self.at.bytes += 4 + body.len();
        self.at.messages += 1;
        Some(message)
    }
}
