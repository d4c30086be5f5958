//! The unit of the log. The same bytes lie on disk and travel to followers.
//!
//! A batch is a 52-byte little-endian header, then its payload:
//!
//! | Bytes | Field |
//! |---|---|
//! | 4 | CRC-32C of the rest of the header, so a length is trusted only once it is checked |
//! | 4 | CRC-32C of the payload |
//! | 4 | payload length |
//! | 4 | how many sequence numbers it takes |
//! | 8 | its own offset, which tells it from stale or misplaced bytes |
//! | 8, 8, 8 | epoch, first sequence number, timestamp |
//! | 1, 1, 2 | kind, flags, zero |

use bytes::{Buf, BufMut, Bytes};
use crc_fast::crc32_iscsi as crc32c;

use crate::{Epoch, Messages, Offset, Sequence, Timestamp};

pub const HEADER_BYTES: usize = 52;
const STARTS_SEGMENT: u8 = 1;
const HAS_DELAYS: u8 = 2;
const HAS_UNIQUE_KEYS: u8 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Newly published messages.
    Messages = 1,
    /// A channel record, opaque to this crate.
    Record = 2,
    /// Old, unfinished messages, appended again under their sequence numbers.
    Moved = 3,
    /// Stands where bytes were damaged, so that what follows can still be read.
    Gap = 4,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub offset: Offset,
    pub epoch: Epoch,
    pub first_sequence: Sequence,
    pub count: u32,
    pub timestamp: Timestamp,
    pub kind: Kind,
    /// The leader decides where files begin, so that they are the same on every replica.
    pub starts_segment: bool,
    pub has_delays: bool,
    pub has_unique_keys: bool,
}

impl Header {
    pub fn next_sequence(&self) -> Sequence {
        self.first_sequence + u64::from(self.count)
    }

    /// Appends a whole batch to `out`.
    pub fn put(&self, payload: &[u8], out: &mut Vec<u8>) {
        let mut head = [0; HEADER_BYTES];
        let mut fields = &mut head[4..];
        fields.put_u32_le(crc32c(payload));
        fields.put_u32_le(payload.len().try_into().expect("a batch is far below 4 GiB"));
        fields.put_u32_le(self.count);
        for field in [self.offset.0, self.epoch.0, self.first_sequence.0, self.timestamp.0] {
            fields.put_u64_le(field);
        }
        fields.put_u8(self.kind as u8);
        fields.put_u8(
            u8::from(self.starts_segment) * STARTS_SEGMENT
                + u8::from(self.has_delays) * HAS_DELAYS
                + u8::from(self.has_unique_keys) * HAS_UNIQUE_KEYS,
        );
        let checksum = crc32c(&head[4..]);
        head[..4].copy_from_slice(&checksum.to_le_bytes());
        out.reserve(HEADER_BYTES + payload.len());
        out.extend_from_slice(&head);
        out.extend_from_slice(payload);
    }

    /// The header and the payload's length, checksums unchecked.
    fn parse(head: &[u8; HEADER_BYTES]) -> Option<(Self, usize)> {
        let mut fields = &head[8..];
        let (payload_bytes, count) = (fields.get_u32_le(), fields.get_u32_le());
        let [offset, epoch, sequence, timestamp] = std::array::from_fn(|_| fields.get_u64_le());
        let (kind, flags) = (fields.get_u8(), fields.get_u8());
        let kinds = [Kind::Messages, Kind::Record, Kind::Moved, Kind::Gap];
        let header = Self {
            offset: Offset(offset),
            epoch: Epoch(epoch),
            first_sequence: Sequence(sequence),
            count,
            timestamp: Timestamp(timestamp),
            kind: kinds.into_iter().find(|known| *known as u8 == kind)?,
            starts_segment: flags & STARTS_SEGMENT != 0,
            has_delays: flags & HAS_DELAYS != 0,
            has_unique_keys: flags & HAS_UNIQUE_KEYS != 0,
        };
        Some((header, payload_bytes as usize))
    }
}

/// The timestamp in a header that may be damaged.
pub(crate) fn timestamp(bytes: &[u8]) -> Option<Timestamp> {
    Header::parse(bytes.first_chunk()?).map(|(header, _)| header.timestamp)
}

/// What lies at the start of some bytes.
pub(crate) enum Check {
    Whole(usize),
    /// At least this many bytes are needed to tell.
    Needs(usize),
    Invalid,
}

pub(crate) fn check(bytes: &[u8], offset: Offset) -> Check {
    let Some(head) = bytes.first_chunk::<HEADER_BYTES>() else { return Check::Needs(HEADER_BYTES) };
    let Some((header, payload_bytes)) = Header::parse(head) else { return Check::Invalid };
    if header.offset != offset || head[..4] != crc32c(&head[4..]).to_le_bytes() {
        return Check::Invalid;
    }
    let size = HEADER_BYTES + payload_bytes;
    match bytes.get(HEADER_BYTES..size) {
        None => Check::Needs(size),
        Some(payload) if head[4..8] == crc32c(payload).to_le_bytes() => Check::Whole(size),
        Some(_) => Check::Invalid,
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Batch<'a> {
    pub header: Header,
    pub payload: &'a [u8],
}

impl<'a> Batch<'a> {
    pub fn end(&self) -> Offset {
        self.header.offset + (HEADER_BYTES + self.payload.len()) as u64
    }

    /// Empty unless the kind is `Messages` or `Moved`.
    pub fn messages(&self) -> Messages<'a> {
        let holds_messages = matches!(self.header.kind, Kind::Messages | Kind::Moved);
        Messages::new(&self.header, if holds_messages { self.payload } else { &[] })
    }
}

/// Zero or more consecutive, whole, checked batches. Cloning is cheap.
#[derive(Clone, Debug, Default)]
pub struct Run {
    start: Offset,
    bytes: Bytes,
}

impl Run {
    /// The longest run at the start of `bytes`, which should begin at `start`.
    pub fn checked(start: Offset, mut bytes: Bytes) -> Self {
        let mut good = 0;
        while let Check::Whole(size) = check(&bytes[good..], start + good as u64) {
            good += size;
        }
        bytes.truncate(good);
        Self { start, bytes }
    }

    /// Batches that this process has just made with [`Header::put`].
    pub fn fresh(start: Offset, bytes: Vec<u8>) -> Self {
        Self { start, bytes: bytes.into() }
    }

    pub fn start(&self) -> Offset {
        self.start
    }

    pub fn end(&self) -> Offset {
        self.start + self.bytes.len() as u64
    }

    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    pub(crate) fn between(&self, start: Offset, end: Offset) -> &[u8] {
        &self.bytes[(start - self.start) as usize..(end - self.start) as usize]
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// The part from `offset` on, which must be where one of its batches starts.
    pub fn from(&self, offset: Offset) -> Option<Self> {
        (self.start..self.end()).contains(&offset).then(|| Self {
            start: offset,
            bytes: self.bytes.slice((offset - self.start) as usize..),
        })
    }

    pub fn batches(&self) -> impl Iterator<Item = Batch<'_>> {
        let mut rest = &self.bytes[..];
        std::iter::from_fn(move || {
            let (head, after) = rest.split_first_chunk()?;
            let (header, payload_bytes) = Header::parse(head)?;
            let payload;
            (payload, rest) = after.split_at_checked(payload_bytes)?;
            Some(Batch { header, payload })
        })
    }
}
