//! From one connection's bytes to its commands, in both dialects.

use std::time::Duration;

use super::{
    Answer, CREATE_TOPIC, Command, Family, Publish, PublishVerb, Start, Subscribe, SubscribeVerb,
    words::{ID_BYTES, Words, channel_name, invalid, number, topic_name},
};
use crate::{
    BatchScanner, Bodies, ErrorCode, Limits, ProtocolError, TopicName,
    bodies::{check_size, length_at},
    error::excerpt,
};

const MAGIC: &[u8] = b"  V2";
const MAX_LINE_BYTES: usize = 16 * 1024;

/// A command and the number of bytes that it took, or `None` if more input is needed.
pub type Decoded<'a> = Result<Option<(Command<'a>, usize)>, ProtocolError>;

/// Every error is fatal to the connection.
#[derive(Debug, Default)]
pub struct Decoder {
    greeted: bool,
    family: Family,
    /// Settled by the family at SUB, as messages under way cannot change their ids.
    binary_ids: bool,
    closing: bool,
    batch: BatchScanner,
    /// Producers mostly repeat one topic, which then needs no second check.
    topic: Option<TopicName>,
}

impl Decoder {
    /// Takes note of what a client has shown itself to be.
    #[inline]
    pub fn recognize(&mut self, family: Family) {
        if family == Family::Fork {
            self.family = family;
        }
    }

    /// Decodes the command at the start of `input`.
    #[inline]
    pub fn decode<'a>(&'a mut self, input: &'a [u8], limits: &Limits) -> Decoded<'a> {
        use PublishVerb::*;
        if !self.greeted {
            return self.greet(input);
        }
        let Some((line, line_bytes)) = self.line(input)? else { return Ok(None) };
        let (mut line, rest, binary) = (Words(Some(line)), &input[line_bytes..], self.binary_ids);
        let bare = |command| Some((command, 0));
        let decoded = match line.next().unwrap_or_default() {
            b"FIN" => bare(Command::Answer(line.id("FIN", binary)?, Answer::Finish)),
            b"PUB" => self.publish(Pub, line, rest, limits)?,
            b"MPUB" => self.publish(Mpub, line, rest, limits)?,
            b"DPUB" => self.publish(Dpub, line, rest, limits)?,
            b"PUB_TRACE" => self.publish(PubTrace, line, rest, limits)?,
            b"MPUB_TRACE" => self.publish(MpubTrace, line, rest, limits)?,
            b"PUB_EXT" => self.publish(PubExt, line, rest, limits)?,
            b"MPUB_EXT" => self.publish(MpubExt, line, rest, limits)?,
            b"RDY" if self.closing => bare(Command::Nop),
            b"RDY" => bare(ready(line, limits)?),
            b"REQ" => bare(requeue(line, binary, limits)?),
            b"TOUCH" => bare(Command::Answer(line.id("TOUCH", binary)?, Answer::Touch)),
            b"NOP" => bare(Command::Nop),
            b"CLS" => {
                self.closing = true;
                bare(Command::Close)
            }
            b"SUB" => bare(self.subscribe(SubscribeVerb::Sub, line)?),
            b"SUB_ORDERED" => bare(self.subscribe(SubscribeVerb::Ordered, line)?),
            b"SUB_ADVANCED" => bare(self.subscribe(SubscribeVerb::Advanced, line)?),
            b"IDENTIFY" => with_body("IDENTIFY", Command::Identify, rest, limits)?,
            b"AUTH" if line.next().is_some() => {
                return Err(invalid("AUTH invalid number of parameters"));
            }
            b"AUTH" => with_body("AUTH", Command::Auth, rest, limits)?,
            b"INTERNAL_CREATE_TOPIC" => bare(self.create_topic(line)?),
            verb => {
                let verb = excerpt(verb);
                return Err(invalid(format_args!("invalid command {}", verb.escape_debug())));
            }
        };
        Ok(decoded.map(|(command, body_bytes)| (command, line_bytes + body_bytes)))
    }

    /// The most bytes that the incomplete command at the start of `input` can take, by its own word.
    pub fn declared_size(input: &[u8], limits: &Limits) -> usize {
        let head = memchr::memchr(b'\n', input).map_or(MAX_LINE_BYTES, |end| end + 1) + 4;
        let declared = length_at(input, head - 4).and_then(|size| usize::try_from(size).ok());
        // A batch may be longer than it says.
        let size = declared.map(|size| head + size).filter(|size| *size > input.len());
        size.unwrap_or(head + limits.max_body_size.max(limits.max_msg_size))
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

    /// The first line without its ending, and its length with it. A binary id does not end a line.
    #[inline]
    fn line<'a>(&self, input: &'a [u8]) -> Result<Option<(&'a [u8], usize)>, ProtocolError> {
        let opaque = match input {
            _ if !self.binary_ids => 0,
            [b'F', b'I', b'N', b' ', ..] | [b'R', b'E', b'Q', b' ', ..] => 4 + ID_BYTES,
            [b'T', b'O', b'U', b'C', b'H', b' ', ..] => 6 + ID_BYTES,
            _ => 0,
        };
        let text = input.get(opaque..input.len().min(MAX_LINE_BYTES)).unwrap_or_default();
        match memchr::memchr(b'\n', text) {
            Some(end) => {
                let kept = end - usize::from(text[..end].ends_with(b"\r"));
                Ok(Some((&input[..opaque + kept], opaque + end + 1)))
            }
            None if input.len() < MAX_LINE_BYTES => Ok(None),
            None => Err(invalid(format_args!("command longer than {MAX_LINE_BYTES} bytes"))),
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
        let delay = (verb == PublishVerb::Dpub).then(|| line.required(name)).transpose()?;
        let topic = match self.topic.take() {
            Some(topic) if topic.as_str().as_bytes() == word => topic,
            _ => topic_name(name, word)?,
        };
        let topic = self.topic.insert(topic);
        let (delay, partition) = match delay {
            Some(word) => (publish_delay(word, limits)?, Ok(None)),
            None => (Duration::ZERO, line.partition()),
        };
        if verb.has_prefix() || !matches!(partition, Ok(None)) {
            self.family = Family::Fork;
        }
        let family = self.family;
        let Some(size) = length_at(rest, 0) else { return Ok(None) };
        let (bodies, head_bytes) = if verb.is_batch() {
            // Only its range is checked: one SDK overstates this length.
            check_size(size, limits.max_body_size, ErrorCode::BadBody, (name, "body"))?;
            (self.batch.scan(&rest[4..], limits)?, 8)
        } else {
            let code = match family {
                Family::Fork if size <= 0 => ErrorCode::BadBody,
                _ => ErrorCode::BadMessage,
            };
            let size = check_size(size, limits.max_msg_size, code, (name, "message"))?;
            (rest.get(..4 + size).map(|framed| Bodies { count: 1, framed }), 0)
        };
        let Some(bodies) = bodies else { return Ok(None) };
        let command = match partition {
            Ok(partition) => {
                Command::Publish(Publish { verb, family, topic, partition, delay, bodies })
            }
            Err(error) => Command::Mistaken(name, error.into()),
        };
        Ok(Some((command, head_bytes + bodies.framed.len())))
    }

    fn subscribe(
        &mut self,
        verb: SubscribeVerb,
        mut line: Words<'_>,
    ) -> Result<Command<'static>, ProtocolError> {
        let name = verb.as_str();
        let (topic, channel) = (line.required(name)?, line.required(name)?);
        let (topic, channel) = (topic_name(name, topic)?, channel_name(name, channel)?);
        let partition = line.partition();
        if verb != SubscribeVerb::Sub || !matches!(partition, Ok(None)) {
            self.family = Family::Fork;
        }
        let position = line.next().filter(|it| verb == SubscribeVerb::Advanced && !it.is_empty());
        Ok(match (partition, position.map(Start::parse).transpose()) {
            (Err(error), _) | (_, Err(error)) => Command::Mistaken(name, error.into()),
            (Ok(partition), Ok(start)) => {
                let family = self.family;
                self.binary_ids = family == Family::Fork;
                Command::Subscribe(
                    Subscribe { verb, family, topic, channel, partition, start }.into(),
                )
            }
        })
    }

    fn create_topic(&mut self, mut line: Words<'_>) -> Result<Command<'static>, ProtocolError> {
        self.family = Family::Fork;
        let topic = topic_name(CREATE_TOPIC, line.required(CREATE_TOPIC)?)?;
        let partition = Words(Some(line.required(CREATE_TOPIC)?)).partition().and_then(|it| {
            it.ok_or_else(|| ErrorCode::BadPartition.because("the partition must be 0 or more"))
        });
        let headers = match &*line.next().unwrap_or(b"false").to_ascii_lowercase() {
            b"true" | b"t" | b"1" => Ok(true),
            b"false" | b"f" | b"0" => Ok(false),
            _ => Err(ErrorCode::BadExt.because("ext must be true or false")),
        };
        Ok(match (partition, headers) {
            (Err(error), _) | (_, Err(error)) => Command::Mistaken(CREATE_TOPIC, error.into()),
            (Ok(partition), Ok(headers)) => Command::CreateTopic { topic, partition, headers },
        })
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

fn ready(mut line: Words<'_>, limits: &Limits) -> Result<Command<'static>, ProtocolError> {
    let count = line.next().map_or(Ok(1), |word| number("RDY", "count", word))?;
    match u32::try_from(count) {
        Ok(count) if count <= limits.max_rdy_count => Ok(Command::Ready(count)),
        _ => {
            Err(invalid(format_args!("RDY count {count} out of range 0-{}", limits.max_rdy_count)))
        }
    }
}

fn requeue(
    mut line: Words<'_>,
    binary: bool,
    limits: &Limits,
) -> Result<Command<'static>, ProtocolError> {
    let id = line.id("REQ", binary)?;
    let delay = Duration::from_millis(number("REQ", "timeout", line.required("REQ")?)?);
    Ok(Command::Answer(id, Answer::Requeue(delay.min(limits.max_req_timeout))))
}

fn publish_delay(word: &[u8], limits: &Limits) -> Result<Duration, ProtocolError> {
    let millis = number("DPUB", "timeout", word)?;
    let max = limits.max_req_timeout.as_millis();
    match u128::from(millis) <= max {
        true => Ok(Duration::from_millis(millis)),
        false => Err(invalid(format_args!("DPUB timeout {millis} out of range 0-{max}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{MessageId, limits::SMALL};

    fn greeted() -> Decoder {
        Decoder { greeted: true, ..Decoder::default() }
    }

    #[test]
    fn a_command_decodes_only_once_its_last_byte_is_there() {
        let commands: [&[u8]; 9] = [
            b"PUB_EXT t 0\n\0\0\0\x05\0\x02{}x",
            b"PUB t x\n\0\0\0\x02hi",
            b"SUB_ADVANCED t c 0 special:-1\n",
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
    fn a_declared_size_is_believed_until_it_is_passed() {
        let size = |input: &[u8]| Decoder::declared_size(input, &SMALL);
        assert_eq!(size(b"PUB t\n\0\0\0\x09abc"), 19);
        assert_eq!(size(b"PUB t\n\0\0"), 50);
        assert_eq!(size(b"MPUB t\n\0\0\0\x01\0\0\0\x02"), 51);
    }

    #[test]
    fn a_binary_id_may_hold_any_byte() {
        let mut decoder = greeted();
        decoder.decode(b"SUB t c 0\n", &SMALL).unwrap();
        for byte in [b'\n', b'\r', b' ', 0xff] {
            let id = Some(MessageId::from_number(u64::from_be_bytes([byte; 8])));
            let requeue = Answer::Requeue(Duration::from_millis(5));
            for (verb, end, answer) in [
                ("FIN ", "\n", Answer::Finish),
                ("TOUCH ", "\r\n", Answer::Touch),
                ("REQ ", " 5\n", requeue),
            ] {
                let input = [verb.as_bytes(), &[byte; 16], end.as_bytes()].concat();
                for cut in 0..input.len() {
                    assert_eq!(decoder.decode(&input[..cut], &SMALL), Ok(None));
                }
                let expected = (Command::Answer(id, answer), input.len());
                assert_eq!(decoder.decode(&input, &SMALL), Ok(Some(expected)));
            }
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
            (b"PUB t 0\n\0\0\0\0", ErrorCode::BadBody),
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
