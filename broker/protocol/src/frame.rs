//! What the server sends: `u32 size`, `u32 type`, payload.

use crate::{MessageId, ProtocolError, bodies::length_at};

const RESPONSE: u32 = 0;
const ERROR: u32 = 1;
const MESSAGE: u32 = 2;
const MESSAGE_HEAD_BYTES: usize = 34;
const NO_HEADER: u8 = 0;
const JSON_HEADER: u8 = 4;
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

/// How a consumer reads message frames. Nothing in a frame says so.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Style {
    /// The id and the trace id as two numbers, in place of the id in hex.
    pub binary_ids: bool,
    pub header: bool,
    /// The message's offset and size in the log.
    pub position: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Outgoing<'a> {
    pub id: MessageId,
    pub trace_id: u64,
    pub unix_nanos: u64,
    pub attempts: u16,
    pub header: Option<&'a [u8]>,
    pub offset: u64,
    pub stored_bytes: u32,
    pub body: &'a [u8],
}

#[inline]
pub fn put_message(out: &mut Vec<u8>, style: Style, message: &Outgoing<'_>) {
    let start = out.len();
    let mut head = [0; MESSAGE_HEAD_BYTES];
    head[4..8].copy_from_slice(&MESSAGE.to_be_bytes());
    head[8..16].copy_from_slice(&message.unix_nanos.to_be_bytes());
    head[16..18].copy_from_slice(&message.attempts.min(MAX_ATTEMPTS).to_be_bytes());
    head[18..].copy_from_slice(&match style.binary_ids {
        true => {
            (u128::from(message.id.to_number()) << 64 | u128::from(message.trace_id)).to_be_bytes()
        }
        false => message.id.to_hex(),
    });
    out.extend_from_slice(&head);
    match message.header {
        _ if !style.header => {}
        None => out.push(NO_HEADER),
        Some(header) => {
            out.push(JSON_HEADER);
            out.extend_from_slice(&(header.len() as u16).to_be_bytes());
            out.extend_from_slice(header);
        }
    }
    if style.position {
        out.extend_from_slice(&message.offset.to_be_bytes());
        out.extend_from_slice(&message.stored_bytes.to_be_bytes());
    }
    out.extend_from_slice(message.body);
    let size = (out.len() - start - 4) as u32;
    out[start..start + 4].copy_from_slice(&size.to_be_bytes());
}

/// The style that [`take_message`] reads.
pub const COMPLETE: Style = Style { binary_ids: true, header: true, position: true };

/// Reads one frame that was made in the style [`COMPLETE`], and advances `frames` past it.
pub fn take_message<'a>(frames: &mut &'a [u8]) -> Option<Outgoing<'a>> {
    let mut frame = frames.split_off(..4 + length_at(frames, 0)? as usize)?.get(8..)?;
    let number = |frame: &mut &[u8], bytes| {
        Some(
            frame.split_off(..bytes)?.iter().fold(0, |number, &byte| number << 8 | u64::from(byte)),
        )
    };
    Some(Outgoing {
        unix_nanos: number(&mut frame, 8)?,
        attempts: number(&mut frame, 2)? as u16,
        id: MessageId::from_number(number(&mut frame, 8)?),
        trace_id: number(&mut frame, 8)?,
        header: match number(&mut frame, 1)? as u8 {
            NO_HEADER => None,
            _ => {
                let length = number(&mut frame, 2)? as usize;
                Some(frame.split_off(..length)?)
            }
        },
        offset: number(&mut frame, 8)?,
        stored_bytes: number(&mut frame, 4)? as u32,
        body: frame,
    })
}

/// How many bytes the first `count` of these frames take.
pub fn length_of_first(count: usize, frames: &[u8]) -> usize {
    (0..count).fold(0, |at, _| at + 4 + length_at(frames, at).unwrap_or_default() as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn framed(style: Style, header: Option<&'static [u8]>) -> Vec<u8> {
        let (id, attempts) = (MessageId::new(0, 10), u16::MAX);
        let message = Outgoing {
            id,
            trace_id: 3,
            unix_nanos: 7,
            attempts,
            header,
            offset: 5,
            stored_bytes: 6,
            body: b"hi",
        };
        let mut out = Vec::new();
        put_message(&mut out, style, &message);
        out
    }

    #[test]
    fn a_plain_frame_has_nsqs_layout_and_no_header() {
        let frame = framed(Style::default(), Some(b"{}"));
        assert_eq!(frame, b"\0\0\0\x20\0\0\0\x02\0\0\0\0\0\0\0\x07\x7f\xff000000000000000ahi");
        assert_eq!([0, 1, 2].map(|count| length_of_first(count, &frame.repeat(3))), [0, 36, 72]);
    }

    #[test]
    fn the_forks_frame_has_ids_then_header_then_position() {
        let frame = framed(COMPLETE, Some(b"{}"));
        let ids = b"\0\0\0\0\0\0\0\x0a\0\0\0\0\0\0\0\x03";
        assert_eq!(
            frame[18..],
            [&ids[..], b"\x04\0\x02{}", b"\0\0\0\0\0\0\0\x05\0\0\0\x06hi"].concat()
        );

        let both = [frame, framed(COMPLETE, None)].concat();
        let mut rest = &both[..];
        let read: Vec<_> = std::iter::from_fn(|| take_message(&mut rest))
            .map(|it| (it.trace_id, it.header, it.body))
            .collect();
        assert_eq!(read, [(3, Some(&b"{}"[..]), &b"hi"[..]), (3, None, b"hi")]);
    }
}
