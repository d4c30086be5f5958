use anyhow::{Context, Result, bail};

/// What a broker can do next on a connection.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    Response(String),
    Receipt(Receipt),
    Heartbeat,
    Error(String),
    Message(Message),
    Closed,
    /// Nothing, for as long as the caller would wait.
    Silence,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    pub unix_nanos: u64,
    pub attempts: u16,
    /// In hex, however it was sent.
    pub id: String,
    pub wire_id: [u8; 16],
    /// Only a binary id has one.
    pub trace_id: Option<u64>,
    pub header: Option<String>,
    pub position: Option<Position>,
    pub body: Vec<u8>,
}

/// Where a message lies in its partition's log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub offset: u64,
    pub bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Receipt {
    /// In hex.
    pub id: String,
    pub trace_id: u64,
    pub position: Position,
}

impl Message {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    pub fn partition(&self) -> Result<usize> {
        Ok((u64::from_str_radix(&self.id, 16)? >> 50) as usize)
    }

    /// Its place in its partition, from 1.
    pub fn sequence(&self) -> Result<usize> {
        Ok((u64::from_str_radix(&self.id, 16)? % (1 << 50)) as usize)
    }
}

/// The optional parts of a message frame. A client must know them from what it asked for.
#[derive(Clone, Copy, Default)]
pub(super) struct Layout {
    pub header: bool,
    pub position: bool,
}

impl Layout {
    pub fn decode(self, frame: &[u8]) -> Result<Event> {
        Ok(match frame {
            b"\0\0\0\0_heartbeat_" => Event::Heartbeat,
            [0, 0, 0, 0, b'O', b'K', fields @ ..] if fields.len() == 28 => {
                let mut fields = Fields(fields);
                let (id, trace_id) = (format!("{:016x}", fields.number(8)?), fields.number(8)?);
                Event::Receipt(Receipt { id, trace_id, position: fields.position()? })
            }
            [0, 0, 0, 0, text @ ..] => Event::Response(str::from_utf8(text)?.into()),
            [0, 0, 0, 1, text @ ..] => Event::Error(str::from_utf8(text)?.into()),
            [0, 0, 0, 2, payload @ ..] if payload.len() > 26 => {
                Event::Message(self.message(Fields(payload))?)
            }
            _ => bail!("malformed frame {}", frame.escape_ascii()),
        })
    }

    fn message(self, mut fields: Fields<'_>) -> Result<Message> {
        let (unix_nanos, attempts) = (fields.number(8)?, fields.number(2)? as u16);
        let wire_id: [u8; 16] = fields.bytes(16)?.try_into()?;
        let (id, trace_id) = match wire_id.iter().all(u8::is_ascii_hexdigit) {
            true => (str::from_utf8(&wire_id)?.into(), None),
            false => {
                let mut halves = Fields(&wire_id);
                (format!("{:016x}", halves.number(8)?), Some(halves.number(8)?))
            }
        };
        let header = match self.header.then(|| fields.number(1)).transpose()? {
            None | Some(0) => None,
            Some(4) => {
                let length = fields.number(2)? as usize;
                Some(str::from_utf8(fields.bytes(length)?)?.into())
            }
            Some(version) => bail!("a header of version {version}"),
        };
        let position = self.position.then(|| fields.position()).transpose()?;
        let body = fields.0.into();
        Ok(Message { unix_nanos, attempts, id, wire_id, trace_id, header, position, body })
    }
}

struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn bytes(&mut self, count: usize) -> Result<&'a [u8]> {
        self.0.split_off(..count).context("the frame is too short")
    }

    fn number(&mut self, bytes: usize) -> Result<u64> {
        Ok(self.bytes(bytes)?.iter().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    fn position(&mut self) -> Result<Position> {
        Ok(Position { offset: self.number(8)?, bytes: self.number(4)? })
    }
}
