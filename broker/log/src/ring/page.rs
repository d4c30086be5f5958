//! The ring's pages. Each has its own checksum, which tells a torn write (some pages are new and
//! some old) from damage (one is neither).
//!
//! A page is 4,096 bytes, and begins with a little-endian header:
//!
//! | Bytes | Field |
//! |---|---|
//! | 4 | CRC-32C of the rest of the page |
//! | 2, 2 | format version, payload length |
//! | 8 | its number |
//! | 8, 8 | the first and the last page of its write |
//! | 8 | the oldest page that was still held |
//!
//! The payloads of one write, joined, are a series of entries: a key (8, 8), an offset (8), a
//! length (4) and that many bytes of batches.

use bytes::{Buf, BufMut, Bytes};
use crc_fast::crc32_iscsi as crc32c;

use super::RingKey;
use crate::{Offset, Run};

pub(super) const PAGE_BYTES: usize = 4096;
pub(super) const FORMAT_VERSION: u16 = 1;
const HEADER_BYTES: usize = 40;
const ENTRY_BYTES: usize = 28;

/// One write, being put together.
#[derive(Debug, Default)]
pub(super) struct Pages {
    buffer: Vec<u8>,
    /// Where in the buffer the first page begins, so that it is aligned in memory.
    start: usize,
}

impl Pages {
    fn clear(&mut self, pages: usize) {
        self.buffer.clear();
        self.buffer.reserve((pages + 1) * PAGE_BYTES);
        self.start = self.buffer.as_ptr().addr().wrapping_neg() % PAGE_BYTES;
        self.buffer.resize(self.start, 0);
    }

    fn used(&self) -> usize {
        self.buffer.len() - self.start
    }

    pub fn blank(&mut self, pages: usize) -> &[u8] {
        self.clear(pages);
        self.buffer.put_bytes(0, pages * PAGE_BYTES);
        &self.buffer[self.start..]
    }

    /// Returns how many pages the runs take.
    pub fn fill<'a>(&mut self, runs: impl Iterator<Item = (RingKey, &'a Run)> + Clone) -> u64 {
        let bytes: usize = runs.clone().map(|(_, run)| ENTRY_BYTES + run.bytes().len()).sum();
        let pages = bytes.div_ceil(PAGE_BYTES - HEADER_BYTES);
        self.clear(pages);
        for (key, run) in runs {
            for field in [key.directory, key.cuts, run.start().0] {
                self.put(&field.to_le_bytes());
            }
            self.put(&(run.bytes().len() as u32).to_le_bytes());
            self.put(run.bytes());
        }
        pages as u64
    }

    fn put(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            if self.used().is_multiple_of(PAGE_BYTES) {
                self.buffer.put_bytes(0, HEADER_BYTES);
            }
            let room = PAGE_BYTES - self.used() % PAGE_BYTES;
            let part;
            (part, bytes) = bytes.split_at(room.min(bytes.len()));
            self.buffer.extend_from_slice(part);
        }
    }

    pub fn seal(&mut self, first: u64, needed_from: u64) -> &[u8] {
        let used = self.used();
        self.buffer.resize(self.start + used.next_multiple_of(PAGE_BYTES), 0);
        let end = first + used.div_ceil(PAGE_BYTES) as u64;
        for (index, page) in self.buffer[self.start..].chunks_mut(PAGE_BYTES).enumerate() {
            let mut fields = &mut page[4..];
            fields.put_u16_le(FORMAT_VERSION);
            fields.put_u16_le(((used - index * PAGE_BYTES).min(PAGE_BYTES) - HEADER_BYTES) as u16);
            for field in [first + index as u64, first, end - 1, needed_from] {
                fields.put_u64_le(field);
            }
            let checksum = crc32c(&page[4..]);
            page[..4].copy_from_slice(&checksum.to_le_bytes());
        }
        &self.buffer[self.start..]
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Page<'a> {
    pub version: u16,
    pub number: u64,
    pub first: u64,
    pub last: u64,
    pub needed_from: u64,
    pub payload: &'a [u8],
}

impl<'a> Page<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (checksum, mut fields) = <&[u8; PAGE_BYTES]>::try_from(bytes).ok()?.split_at(4);
        if checksum != crc32c(fields).to_le_bytes() {
            return None;
        }
        let (version, length) = (fields.get_u16_le(), fields.get_u16_le());
        let [number, first, last, needed_from] = std::array::from_fn(|_| fields.get_u64_le());
        let payload = &fields[..fields.len().min(length.into())];
        Some(Self { version, number, first, last, needed_from, payload })
    }
}

/// The entries in the joined payloads of one write.
pub(super) fn entries(mut bytes: Bytes) -> impl Iterator<Item = (RingKey, Run)> {
    std::iter::from_fn(move || {
        let mut number = || bytes.try_get_u64_le().ok();
        let (key, start) = (RingKey { directory: number()?, cuts: number()? }, Offset(number()?));
        let length = bytes.try_get_u32_le().ok()? as usize;
        Some((key, Run::checked(start, bytes.split_to(length.min(bytes.len())))))
    })
}
