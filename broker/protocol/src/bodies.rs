//! Message bodies as producers send them: each a big-endian `i32` length, then its bytes.

use crate::{ErrorCode, Limits, ProtocolError};

/// One or more checked bodies, each with its length in front.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bodies<'a> {
    pub count: u32,
    pub framed: &'a [u8],
}

impl<'a> Bodies<'a> {
    pub fn iter(self) -> impl Iterator<Item = &'a [u8]> {
        let mut rest = self.framed;
        std::iter::from_fn(move || rest.split_off(..4 + length_at(rest, 0)? as usize)?.get(4..))
    }
}

#[inline]
pub(crate) fn length_at(input: &[u8], at: usize) -> Option<i32> {
    Some(i32::from_be_bytes(*input.get(at..)?.first_chunk()?))
}

/// Refuses a declared size before any of its bytes are awaited.
#[inline]
pub(crate) fn check_size(
    size: i32,
    max: usize,
    code: ErrorCode,
    (verb, what): (&str, &str),
) -> Result<usize, ProtocolError> {
    match usize::try_from(size) {
        Ok(size) if size > max => {
            Err(code.because(format_args!("{verb} {what} too big {size} > {max}")))
        }
        Ok(size) if size > 0 => Ok(size),
        _ if what == "body" => Err(code.because(format_args!("{verb} invalid body size {size}"))),
        _ => Err(code.because(format_args!("{verb} invalid {what} body size {size}"))),
    }
}

/// Checks an MPUB batch (`i32 count`, then the bodies) as it arrives. It remembers how far it
/// got, so a batch that trickles in costs no more than one that arrives whole.
#[derive(Debug, Default)]
pub struct BatchScanner {
    scanned: u32,
    scanned_bytes: usize,
}

impl BatchScanner {
    /// `None` until `input` holds the whole batch. Each call must pass the same start.
    pub fn scan<'a>(
        &mut self,
        input: &'a [u8],
        limits: &Limits,
    ) -> Result<Option<Bodies<'a>>, ProtocolError> {
        let Some(count) = length_at(input, 0) else { return Ok(None) };
        if count <= 0 || count as usize > limits.max_body_size.saturating_sub(4) / 5 {
            return Err(
                ErrorCode::BadBody.because(format_args!("MPUB invalid message count {count}"))
            );
        }
        let framed = &input[4..];
        while self.scanned < count as u32 {
            let Some(size) = length_at(framed, self.scanned_bytes) else { return Ok(None) };
            if size <= 0 {
                let index = self.scanned;
                return Err(ErrorCode::BadMessage
                    .because(format_args!("MPUB invalid message({index}) body size {size}")));
            }
            let size =
                check_size(size, limits.max_msg_size, ErrorCode::BadMessage, ("MPUB", "message"))?;
            let end = self.scanned_bytes + 4 + size;
            if 4 + end > limits.max_body_size {
                let max = limits.max_body_size;
                return Err(ErrorCode::BadBody
                    .because(format_args!("MPUB body too big {} > {max}", 4 + end)));
            }
            if end > framed.len() {
                return Ok(None);
            }
            self.scanned += 1;
            self.scanned_bytes = end;
        }
        let Self { scanned, scanned_bytes } = std::mem::take(self);
        Ok(Some(Bodies { count: scanned, framed: &framed[..scanned_bytes] }))
    }
}
