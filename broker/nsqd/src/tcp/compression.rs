//! A compressed stream, in both directions and without I/O.
//!
//! Input is expanded a step at a time, and only when the commands before it have run. So however
//! well it compresses, it takes no more memory than plain input would.

use std::io::{self, Write};

use bytes::{Buf, BufMut, BytesMut, buf::Reader};
use flate2::{Compress, Decompress, FlushCompress, FlushDecompress, Status};
use nsq_protocol::identify::Compression;
use snap::{read::FrameDecoder, write::FrameEncoder};

/// The most plain bytes in one step, and in one of snappy's chunks.
pub(super) const STEP_BYTES: usize = 64 << 10;
/// pynsq disconnects if a read, which inside TLS is one record, completes no snappy chunk.
const SENT_CHUNK_BYTES: usize = 16_000;

pub(super) enum Codec {
    Snappy { encoder: Box<FrameEncoder<Vec<u8>>>, decoder: Box<FrameDecoder<Reader<BytesMut>>> },
    Deflate { encoder: Box<Compress>, decoder: Decompress, expanded: Vec<u8> },
}

pub(super) enum Step {
    Taken,
    NeedsInput,
    Ended,
}

impl Codec {
    pub fn new(compression: Compression) -> Self {
        match compression {
            Compression::Snappy => Self::Snappy {
                encoder: Box::new(FrameEncoder::new(Vec::new())),
                decoder: Box::new(FrameDecoder::new(BytesMut::new().reader())),
            },
            Compression::Deflate { level } => Self::Deflate {
                encoder: Box::new(Compress::new(flate2::Compression::new(level), false)),
                decoder: Decompress::new(false),
                expanded: Vec::with_capacity(STEP_BYTES),
            },
        }
    }

    /// Adds all of `plain` to `wire`, in a form that the client can expand at once.
    pub fn compress(&mut self, mut plain: &[u8], wire: &mut Vec<u8>) -> io::Result<()> {
        match self {
            Self::Snappy { encoder, .. } => {
                std::mem::swap(encoder.get_mut(), wire);
                let mut pieces = plain.chunks(SENT_CHUNK_BYTES);
                let written =
                    pieces.try_for_each(|it| encoder.write_all(it).and_then(|()| encoder.flush()));
                std::mem::swap(encoder.get_mut(), wire);
                written
            }
            Self::Deflate { encoder, .. } => loop {
                wire.reserve(plain.len() + plain.len() / 8 + 64);
                let before = encoder.total_in();
                encoder.compress_vec(plain, wire, FlushCompress::Sync).map_err(io::Error::other)?;
                plain = &plain[(encoder.total_in() - before) as usize..];
                if plain.is_empty() && wire.len() < wire.capacity() {
                    return Ok(());
                }
            },
        }
    }

    /// Moves at most [`STEP_BYTES`] from `wire` to `plain`.
    pub fn expand(&mut self, wire: &mut BytesMut, plain: &mut BytesMut) -> io::Result<Step> {
        match self {
            // The decoder cannot resume within a chunk, so it is only shown whole ones.
            Self::Snappy { decoder, .. } => {
                let Some(head) = wire.first_chunk() else { return Ok(Step::NeedsInput) };
                let chunk_bytes = 4 + (u32::from_le_bytes(*head) >> 8) as usize;
                if chunk_bytes > 2 * STEP_BYTES {
                    return Err(io::Error::other("a snappy chunk is too long"));
                }
                if wire.len() < chunk_bytes {
                    return Ok(Step::NeedsInput);
                }
                *decoder.get_mut().get_mut() = wire.split_to(chunk_bytes);
                io::copy(decoder, &mut plain.writer())?;
                // Lets `wire` reuse its memory.
                *decoder.get_mut().get_mut() = BytesMut::new();
                Ok(Step::Taken)
            }
            Self::Deflate { decoder, expanded, .. } => {
                expanded.clear();
                let before = decoder.total_in();
                let status = decoder.decompress_vec(wire, expanded, FlushDecompress::None);
                let status = status.map_err(io::Error::other)?;
                let used = (decoder.total_in() - before) as usize;
                wire.advance(used);
                plain.extend_from_slice(expanded);
                Ok(match status {
                    _ if used + expanded.len() > 0 => Step::Taken,
                    Status::StreamEnd => Step::Ended,
                    _ => Step::NeedsInput,
                })
            }
        }
    }
}
