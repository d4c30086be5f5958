//! What clients send. Commands borrow from the input, so decoding allocates nothing.

use std::time::Duration;

use crate::{
    BatchScanner, Bodies, ChannelName, ErrorCode, Limits, MessageId, ProtocolError, TopicName,
    bodies::{check_size, length_at},
    error::excerpt,
};

const MAGIC: &[u8] = b"  V2";
const MAX_LINE_BYTES: usize = 16 * 1024;

#[derive(Debug, PartialEq, Eq)]
pub enum Command<'a> {
    /// The four bytes that open a connection.
    Magic,
    Identify(&'a [u8]),
    Auth(&'a [u8]),
    Publish(Publish<'a>),
    Subscribe {
        topic: TopicName,
        channel: ChannelName,
        partition: Option<u32>,
    },
    Ready(u32),
    /// FIN, REQ or TOUCH. The id is `None` if it is one that this server never gives out.
    Answer(Option<MessageId>, Answer),
    Close,
    Nop,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Publish<'a> {
    pub verb: PublishVerb,
    pub topic: &'a TopicName,
    pub partition: Option<u32>,
    pub delay: Duration,
    pub bodies: Bodies<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PublishVerb {
    Pub,
    Mpub,
    Dpub,
}

impl PublishVerb {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pub => "PUB",
            Self::Mpub => "MPUB",
            Self::Dpub => "DPUB",
        }
    }

    pub fn failure_code(self) -> ErrorCode {
        match self {
            Self::Pub => ErrorCode::PubFailed,
            Self::Mpub => ErrorCode::MpubFailed,
            Self::Dpub => ErrorCode::DpubFailed,
        }
    }
}

impl Command<'_> {
    pub fn verb(&self) -> &'static str {
        match self {
            Self::Magic => "V2",
            Self::Identify(_) => "IDENTIFY",
            Self::Auth(_) => "AUTH",
            Self::Publish(publish) => publish.verb.as_str(),
            Self::Subscribe { .. } => "SUB",
            Self::Ready(_) => "RDY",
            Self::Answer(_, answer) => answer.verb(),
            Self::Close => "CLS",
            Self::Nop => "NOP",
        }
    }
}

/// What a consumer says about a message that it was given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Finish,
    Requeue(Duration),
    Touch,
}

impl Answer {
    pub fn verb(self) -> &'static str {
        match self {
            Self::Finish => "FIN",
            Self::Requeue(_) => "REQ",
            Self::Touch => "TOUCH",
        }
    }

    /// The error for a message that this consumer does not hold. It leaves the connection open.
    pub fn refusal(self, id: Option<MessageId>) -> ProtocolError {
        let code = match self {
            Self::Finish => ErrorCode::FinFailed,
            Self::Requeue(_) => ErrorCode::ReqFailed,
            Self::Touch => ErrorCode::TouchFailed,
        };
        let id = id.map_or_else(|| "of an unknown id".to_owned(), |id| id.to_string());
        code.because(format_args!("{} {id} failed ID not in flight", self.verb()))
    }
}

/// A command and the number of bytes that it took, or `None` if more input is needed.
pub type Decoded<'a> = Result<Option<(Command<'a>, usize)>, ProtocolError>;

/// Decodes one connection's commands. Every error is fatal to the connection.
#[derive(Debug, Default)]
pub struct Decoder {
    greeted: bool,
    batch: BatchScanner,
    /// Producers mostly repeat one topic, which then needs no second check.
    topic: Option<TopicName>,
}

impl Decoder {
    /// Decodes the command at the start of `input`.
    #[inline]
    pub fn decode<'a>(&'a mut self, input: &'a [u8], limits: &Limits) -> Decoded<'a> {
        if !self.greeted {
            return self.greet(input);
        }
        let Some(line_end) = memchr::memchr(b'\n', &input[..input.len().min(MAX_LINE_BYTES)])
        else {
            return match input.len() < MAX_LINE_BYTES {
                true => Ok(None),
                false => Err(invalid(format_args!("command longer than {MAX_LINE_BYTES} bytes"))),
            };
        };
        let (line, rest) = (&input[..line_end], &input[line_end + 1..]);
        let mut line = Words(Some(line.strip_suffix(b"\r").unwrap_or(line)));
        let bare = |command| Some((command, 0));
        let decoded = match line.next().unwrap_or_default() {
            b"FIN" => bare(Command::Answer(line.id("FIN")?, Answer::Finish)),
            b"PUB" => self.publish(PublishVerb::Pub, line, rest, limits)?,
            b"MPUB" => self.publish(PublishVerb::Mpub, line, rest, limits)?,
            b"DPUB" => self.publish(PublishVerb::Dpub, line, rest, limits)?,
            b"RDY" => bare(ready(line, limits)?),
            b"REQ" => bare(requeue(line, limits)?),
            b"TOUCH" => bare(Command::Answer(line.id("TOUCH")?, Answer::Touch)),
            b"NOP" => bare(Command::Nop),
            b"CLS" => bare(Command::Close),
            b"SUB" => bare(subscribe(line)?),
            b"IDENTIFY" => with_body("IDENTIFY", Command::Identify, rest, limits)?,
            b"AUTH" if line.next().is_some() => {
                return Err(invalid("AUTH invalid number of parameters"));
            }
            b"AUTH" => with_body("AUTH", Command::Auth, rest, limits)?,
            verb => {
                return Err(invalid(format_args!(
                    "invalid command {}",
                    excerpt(verb).escape_debug()
                )));
            }
        };
        Ok(decoded.map(|(command, body_bytes)| (command, line_end + 1 + body_bytes)))
    }

    fn greet(&mut self, input: &[u8]) -> Decoded<'static> {
        match input.get(..MAGIC.len()) {
            None => Ok(None),
            Some(MAGIC) => {
                self.greeted = true;
                Ok(Some((Command::Magic, MAGIC.len())))
            }
            Some(_) => Err(ErrorCode::BadProtocol.because("")),
        }
    }

    #[inline]
    fn publish<'a>(
        &'a mut self,
        verb: PublishVerb,
        mut line: Words<'_>,
        rest: &'a [u8],
        limits: &Limits,
    ) -> Decoded<'a> {
        let name = verb.as_str();
        let word = line.required(name)?;
        let topic = match self.topic.take() {
            Some(topic) if topic.as_str().as_bytes() == word => topic,
            _ => topic_name(name, word)?,
        };
        let topic = self.topic.insert(topic);
        let (delay, partition) = match verb {
            PublishVerb::Dpub => (publish_delay(line, limits)?, None),
            _ => (Duration::ZERO, line.partition()?),
        };
        let Some(size) = length_at(rest, 0) else { return Ok(None) };
        let (bodies, head_bytes) = if verb == PublishVerb::Mpub {
            // Only its range is checked: one SDK overstates this length.
            check_size(size, limits.max_body_size, ErrorCode::BadBody, (name, "body"))?;
            (self.batch.scan(&rest[4..], limits)?, 8)
        } else {
            let size =
                check_size(size, limits.max_msg_size, ErrorCode::BadMessage, (name, "message"))?;
            (rest.get(..4 + size).map(|framed| Bodies { count: 1, framed }), 0)
        };
        Ok(bodies.map(|bodies| {
            let publish = Publish { verb, topic, partition, delay, bodies };
            (Command::Publish(publish), head_bytes + bodies.framed.len())
        }))
    }
}

fn with_body<'a>(
    verb: &str,
    command: fn(&'a [u8]) -> Command<'a>,
    rest: &'a [u8],
    limits: &Limits,
) -> Decoded<'a> {
    let Some(size) = length_at(rest, 0) else { return Ok(None) };
    let size = check_size(size, limits.max_body_size, ErrorCode::BadBody, (verb, "body"))?;
    Ok(rest.get(4..4 + size).map(|body| (command(body), 4 + size)))
}

fn subscribe(mut line: Words<'_>) -> Result<Command<'static>, ProtocolError> {
    let (topic, channel) = (line.required("SUB")?, line.required("SUB")?);
    Ok(Command::Subscribe {
        topic: topic_name("SUB", topic)?,
        channel: ChannelName::from_bytes(channel)
            .map_err(|_| bad_name(ErrorCode::BadChannel, "SUB channel", channel))?,
        partition: line.partition()?,
    })
}

fn ready(mut line: Words<'_>, limits: &Limits) -> Result<Command<'static>, ProtocolError> {
    let count = line.next().map_or(Ok(1), |word| number("RDY", "count", word))?;
    match u32::try_from(count) {
        Ok(count) if count <= limits.max_rdy_count => Ok(Command::Ready(count)),
        _ => {
            Err(invalid(format_args!("RDY count {count} out of range 0-{}", limits.max_rdy_count)))
        }
    }
}

fn requeue(mut line: Words<'_>, limits: &Limits) -> Result<Command<'static>, ProtocolError> {
    let id = line.id("REQ")?;
    let delay = Duration::from_millis(number("REQ", "timeout", line.required("REQ")?)?);
    Ok(Command::Answer(id, Answer::Requeue(delay.min(limits.max_req_timeout))))
}

fn publish_delay(mut line: Words<'_>, limits: &Limits) -> Result<Duration, ProtocolError> {
    let millis = number("DPUB", "timeout", line.required("DPUB")?)?;
    let max = limits.max_req_timeout.as_millis();
    match u128::from(millis) <= max {
        true => Ok(Duration::from_millis(millis)),
        false => Err(invalid(format_args!("DPUB timeout {millis} out of range 0-{max}"))),
    }
}

fn topic_name(verb: &str, word: &[u8]) -> Result<TopicName, ProtocolError> {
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

fn number(verb: &str, what: &str, word: &[u8]) -> Result<u64, ProtocolError> {
    digits(word).ok_or_else(|| {
        invalid(format_args!("{verb} could not parse {what} {}", excerpt(word).escape_debug()))
    })
}

fn invalid(text: impl std::fmt::Display) -> ProtocolError {
    ErrorCode::Invalid.because(text)
}

/// The rest of a command line, split at single spaces.
struct Words<'a>(Option<&'a [u8]>);

impl<'a> Words<'a> {
    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        let line = self.0?;
        let end = line.iter().position(|&byte| byte == b' ').unwrap_or(line.len());
        self.0 = line.get(end + 1..);
        Some(&line[..end])
    }

    #[inline]
    fn required(&mut self, verb: &str) -> Result<&'a [u8], ProtocolError> {
        self.next().ok_or_else(|| {
            let noun =
                if matches!(verb, "FIN" | "REQ" | "TOUCH") { "params" } else { "parameters" };
            invalid(format_args!("{verb} insufficient number of {noun}"))
        })
    }

    #[inline]
    fn id(&mut self, verb: &str) -> Result<Option<MessageId>, ProtocolError> {
        match self.required(verb)?.try_into() {
            Ok(hex) => Ok(MessageId::from_hex(hex)),
            Err(_) => Err(invalid("invalid message ID")),
        }
    }

    /// Some SDKs send a trailing space or `-1` for "any partition".
    #[inline]
    fn partition(&mut self) -> Result<Option<u32>, ProtocolError> {
        match self.next() {
            None | Some(b"" | b"-1") => Ok(None),
            Some(word) => match digits(word).map(u32::try_from) {
                Some(Ok(partition)) => Ok(Some(partition)),
                _ => Err(ErrorCode::BadPartition
                    .because(format_args!("partition {:?} is not a number", excerpt(word)))),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::limits::SMALL;

    fn greeted() -> Decoder {
        Decoder { greeted: true, ..Decoder::default() }
    }

    #[test]
    fn a_command_decodes_only_once_its_last_byte_is_there() {
        let commands: [&[u8]; 6] = [
            b"PUB t\n\0\0\0\x02hi",
            b"DPUB t 5\r\n\0\0\0\x02hi",
            b"MPUB t 1\n\0\0\0\x13\0\0\0\x02\0\0\0\x01a\0\0\0\x02bc",
            b"IDENTIFY\n\0\0\0\x02{}",
            b"REQ 0000000000000001 10\n",
            b"NOP \n",
        ];
        let mut decoder = greeted();
        for command in commands {
            for cut in 0..command.len() {
                assert_eq!(decoder.decode(&command[..cut], &SMALL), Ok(None));
            }
            let input = [command, b"NOP\n"].concat();
            assert_eq!(decoder.decode(&input, &SMALL).unwrap().unwrap().1, command.len());
        }
    }

    #[test]
    fn a_batch_yields_its_bodies_whatever_the_outer_length_says() {
        let mut decoder = greeted();
        let input = b"MPUB t 3\n\0\0\0\x01\0\0\0\x02\0\0\0\x01a\0\0\0\x02bc";
        let Ok(Some((Command::Publish(publish), _))) = decoder.decode(input, &SMALL) else {
            panic!()
        };
        assert_eq!(publish.partition, Some(3));
        assert_eq!(publish.bodies, Bodies { count: 2, framed: b"\0\0\0\x01a\0\0\0\x02bc" });
    }

    #[test]
    fn bad_input_is_refused_without_waiting_for_its_body() {
        let item = b"\0\0\0\x0a0123456789";
        let overlong = [b"MPUB t\n\0\0\0\x09\0\0\0\x03", &item[..], item, &item[..4]].concat();
        let cases: [(&[u8], ErrorCode); 17] = [
            (b"WHAT\n", ErrorCode::Invalid),
            (b"\n", ErrorCode::Invalid),
            (&[b'x'; MAX_LINE_BYTES], ErrorCode::Invalid),
            (b"PUB\n", ErrorCode::Invalid),
            (b"PUB a/b\n", ErrorCode::BadTopic),
            (b"PUB t x\n", ErrorCode::BadPartition),
            (b"PUB t\n\0\0\0\0", ErrorCode::BadMessage),
            (b"PUB t\n\0\0\0\x0b", ErrorCode::BadMessage),
            (b"PUB t\n\xff\xff\xff\xff", ErrorCode::BadMessage),
            (b"MPUB t\n\0\0\0\x29", ErrorCode::BadBody),
            (b"MPUB t\n\0\0\0\x09\0\0\0\x08", ErrorCode::BadBody),
            (&overlong, ErrorCode::BadBody),
            (b"DPUB t 3600001\n", ErrorCode::Invalid),
            (b"SUB t a*b\n", ErrorCode::BadChannel),
            (b"RDY 2501\n", ErrorCode::Invalid),
            (b"FIN 123\n", ErrorCode::Invalid),
            (b"IDENTIFY\n\x7f\0\0\0", ErrorCode::BadBody),
        ];
        for (input, code) in cases {
            assert_eq!(
                greeted().decode(input, &SMALL).unwrap_err().code,
                code,
                "{}",
                excerpt(input)
            );
        }
        assert_eq!(
            Decoder::default().decode(b"GET ", &SMALL).unwrap_err().to_string(),
            "E_BAD_PROTOCOL"
        );
    }
}
