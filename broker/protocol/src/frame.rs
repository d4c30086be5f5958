//! What the server sends: `u32 size`, `u32 type`, payload.

use crate::{MessageId, ProtocolError, bodies::length_at};

const RESPONSE: u32 = 0;
const ERROR: u32 = 1;
const MESSAGE: u32 = 2;
const MESSAGE_HEAD_BYTES: usize = 34;
/// Several clients read the attempt count as a signed number.
const MAX_ATTEMPTS: u16 = i16::MAX as u16;

pub const OK: &[u8] = b"OK";
pub const CLOSE_WAIT: &[u8] = b"CLOSE_WAIT";
pub const HEARTBEAT: &[u8] = b"_heartbeat_";

#[inline]
fn put(out: &mut Vec<u8>, kind: u32, payload: &[u8]) {
    out.extend_from_slice(&(payload.len() as u32 + 4).to_be_bytes());
    out.extend_from_slice(&kind.to_be_bytes());
    out.extend_from_slice(payload);
}

#[inline]
pub fn put_response(out: &mut Vec<u8>, payload: &[u8]) {
    put(out, RESPONSE, payload);
}

pub fn put_error(out: &mut Vec<u8>, error: &ProtocolError) {
    put(out, ERROR, error.to_string().as_bytes());
}

#[inline]
pub fn put_message(out: &mut Vec<u8>, id: MessageId, unix_nanos: u64, attempts: u16, body: &[u8]) {
    let mut head = [0; MESSAGE_HEAD_BYTES];
    head[..4].copy_from_slice(&((MESSAGE_HEAD_BYTES - 4 + body.len()) as u32).to_be_bytes());
    head[4..8].copy_from_slice(&MESSAGE.to_be_bytes());
    head[8..16].copy_from_slice(&unix_nanos.to_be_bytes());
    head[16..18].copy_from_slice(&attempts.min(MAX_ATTEMPTS).to_be_bytes());
    head[18..].copy_from_slice(&id.to_hex());
    out.extend_from_slice(&head);
    out.extend_from_slice(body);
}

/// How many bytes the first `count` of these frames take.
pub fn length_of_first(count: usize, frames: &[u8]) -> usize {
    (0..count).fold(0, |at, _| at + 4 + length_at(frames, at).unwrap_or_default() as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_frame_has_nsqs_layout() {
        let mut out = Vec::new();
        put_message(&mut out, MessageId::new(0, 10), 7, u16::MAX, b"hi");
        assert_eq!(out, b"\0\0\0\x20\0\0\0\x02\0\0\0\0\0\0\0\x07\x7f\xff000000000000000ahi");
        put_message(&mut out, MessageId::new(1, 2), 7, 1, b"there");
        assert_eq!([0, 1, 2].map(|count| length_of_first(count, &out)), [0, 36, out.len()]);
    }
}
