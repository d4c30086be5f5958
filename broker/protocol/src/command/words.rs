//! The arguments on a command's line.

use crate::{ChannelName, ErrorCode, MessageId, ProtocolError, TopicName, error::excerpt};

pub(super) const ID_BYTES: usize = 16;

/// The rest of a command line, split at single spaces.
pub(super) struct Words<'a>(pub Option<&'a [u8]>);

impl<'a> Words<'a> {
    #[inline]
    pub fn next(&mut self) -> Option<&'a [u8]> {
        self.next_after(0)
    }

    /// The first `opaque` bytes may be spaces.
    #[inline]
    fn next_after(&mut self, opaque: usize) -> Option<&'a [u8]> {
        let line = self.0?;
        let space = line.iter().skip(opaque).position(|&byte| byte == b' ');
        let end = space.map_or(line.len(), |at| opaque + at);
        self.0 = line.get(end + 1..);
        Some(&line[..end])
    }

    #[inline]
    pub fn required(&mut self, verb: &str) -> Result<&'a [u8], ProtocolError> {
        self.next().ok_or_else(|| too_few(verb))
    }

    /// The second half of a binary id is a trace id, which names no message.
    #[inline]
    pub fn id(&mut self, verb: &str, binary: bool) -> Result<Option<MessageId>, ProtocolError> {
        let word = self.next_after(if binary { ID_BYTES } else { 0 });
        match word.ok_or_else(|| too_few(verb))?.try_into() {
            Ok(id) if binary => {
                Ok(Some(MessageId::from_number((u128::from_be_bytes(id) >> 64) as u64)))
            }
            Ok(hex) => Ok(MessageId::from_hex(&hex)),
            Err(_) => Err(invalid("invalid message ID")),
        }
    }

    /// Some SDKs send a trailing space or `-1` for "any partition".
    #[inline]
    pub fn partition(&mut self) -> Result<Option<u32>, ProtocolError> {
        match self.next() {
            None | Some(b"" | b"-1") => Ok(None),
            Some(word) => match digits(word).map(u32::try_from) {
                Some(Ok(partition)) => Ok(Some(partition)),
                _ => Err(ErrorCode::BadPartition
                    .because(format_args!("partition {:?} is not valid", excerpt(word)))),
            },
        }
    }
}

fn too_few(verb: &str) -> ProtocolError {
    let noun = if matches!(verb, "FIN" | "REQ" | "TOUCH") { "params" } else { "parameters" };
    invalid(format_args!("{verb} insufficient number of {noun}"))
}

pub(super) fn channel_name(verb: &str, word: &[u8]) -> Result<ChannelName, ProtocolError> {
    ChannelName::from_bytes(word)
        .map_err(|_| bad_name(ErrorCode::BadChannel, &format!("{verb} channel"), word))
}

pub(super) fn topic_name(verb: &str, word: &[u8]) -> Result<TopicName, ProtocolError> {
    TopicName::from_bytes(word)
        .map_err(|_| bad_name(ErrorCode::BadTopic, &format!("{verb} topic"), word))
}

fn bad_name(code: ErrorCode, whose: &str, word: &[u8]) -> ProtocolError {
    code.because(format_args!("{whose} name {:?} is not valid", excerpt(word)))
}

fn digits(word: &[u8]) -> Option<u64> {
    word.iter().try_fold(0u64, |number, byte| {
        let digit = char::from(*byte).to_digit(10)?;
        Some(number.saturating_mul(10).saturating_add(digit.into()))
    })
}

pub(super) fn number(verb: &str, what: &str, word: &[u8]) -> Result<u64, ProtocolError> {
    digits(word).ok_or_else(|| {
        invalid(format_args!("{verb} could not parse {what} {}", excerpt(word).escape_debug()))
    })
}

pub(super) fn invalid(text: impl std::fmt::Display) -> ProtocolError {
    ErrorCode::Invalid.because(text)
}
