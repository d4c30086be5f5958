use std::{
    collections::BTreeSet,
    io::{ErrorKind, Read, Write},
    net::{SocketAddr, TcpStream},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use crate::PATIENCE;

/// What a broker can do next on a connection.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    Response(String),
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
    pub id: String,
    pub body: Vec<u8>,
}

impl Message {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    pub fn partition(&self) -> Result<usize> {
        Ok((u64::from_str_radix(&self.id, 16)? >> 50) as usize)
    }
}

/// `bytes` behind their length.
pub fn sized(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let bytes = bytes.as_ref();
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

/// The body of an MPUB.
pub fn batch(bodies: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let count = (bodies.len() as u32).to_be_bytes();
    count.into_iter().chain(bodies.iter().flat_map(sized)).collect()
}

/// A command that has a body.
pub fn with_body(line: &str, body: impl AsRef<[u8]>) -> Vec<u8> {
    [line.as_bytes(), b"\n", &sized(body)].concat()
}

/// A connection to a broker's TCP port.
pub struct Client {
    socket: TcpStream,
    input: Vec<u8>,
}

impl Client {
    pub fn connect(address: SocketAddr) -> Result<Self> {
        let mut client = Self::without_magic(address)?;
        client.send(b"  V2")?;
        Ok(client)
    }

    pub fn without_magic(address: SocketAddr) -> Result<Self> {
        let socket =
            TcpStream::connect(address).with_context(|| format!("cannot connect to {address}"))?;
        socket.set_nodelay(true)?;
        socket.set_write_timeout(Some(PATIENCE))?;
        Ok(Self { socket, input: Vec::new() })
    }

    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> Result<()> {
        self.socket.write_all(bytes.as_ref()).context("cannot write to the broker")
    }

    pub fn command(&mut self, line: &str) -> Result<()> {
        self.send(format!("{line}\n"))
    }

    /// Sends a command with a body and waits for its `OK`.
    pub fn call(&mut self, line: &str, body: impl AsRef<[u8]>) -> Result<()> {
        self.send(with_body(line, body))?;
        self.expect_ok().with_context(|| format!("after {line}"))
    }

    pub fn identify(&mut self, settings: Value) -> Result<String> {
        self.send(with_body("IDENTIFY", settings.to_string()))?;
        self.response().with_context(|| format!("after IDENTIFY {settings}"))
    }

    pub fn publish(&mut self, topic: &str, body: impl AsRef<[u8]>) -> Result<()> {
        self.call(&format!("PUB {topic}"), body)
    }

    /// Pipelines one PUB for each body, then waits for all their `OK`s.
    pub fn publish_each(&mut self, topic: &str, bodies: &[String]) -> Result<()> {
        let line = format!("PUB {topic}");
        self.send(bodies.iter().flat_map(|body| with_body(&line, body)).collect::<Vec<_>>())?;
        bodies.iter().try_for_each(|body| self.expect_ok().with_context(|| format!("for {body}")))
    }

    pub fn subscribe(&mut self, topic: &str, channel: &str, ready: u32) -> Result<()> {
        self.command(&format!("SUB {topic} {channel}"))?;
        self.expect_ok().with_context(|| format!("after SUB {topic} {channel}"))?;
        self.ready(ready)
    }

    pub fn ready(&mut self, count: u32) -> Result<()> {
        self.command(&format!("RDY {count}"))
    }

    pub fn finish(&mut self, message: &Message) -> Result<()> {
        self.command(&format!("FIN {}", message.id))
    }

    pub fn requeue(&mut self, message: &Message, delay: Duration) -> Result<()> {
        self.command(&format!("REQ {} {}", message.id, delay.as_millis()))
    }

    pub fn response(&mut self) -> Result<String> {
        match self.next(PATIENCE)? {
            Event::Response(text) => Ok(text),
            other => bail!("expected a response, got {other:?}"),
        }
    }

    pub fn expect_ok(&mut self) -> Result<()> {
        self.expect(Event::Response("OK".into()), PATIENCE)
    }

    /// Expects an error frame with this code, and the text without which some clients crash.
    pub fn expect_error(&mut self, code: &str) -> Result<()> {
        let event = self.next(PATIENCE)?;
        let Event::Error(error) = &event else { bail!("expected {code}, got {event:?}") };
        let (seen, text) = error.split_once(' ').unwrap_or((error, ""));
        ensure!(seen == code, "expected {code}, got {error}");
        ensure!(!text.is_empty() || code == "E_BAD_PROTOCOL", "{code} came with no text");
        Ok(())
    }

    /// Expects an error frame, and then the end of the connection.
    pub fn expect_fatal(&mut self, code: &str) -> Result<()> {
        self.expect_error(code)?;
        self.expect(Event::Closed, PATIENCE).with_context(|| format!("after {code}"))
    }

    /// Expects the connection to stay open and carry nothing but heartbeats.
    pub fn expect_silence(&mut self, period: Duration) -> Result<()> {
        self.expect(Event::Silence, period)
    }

    pub fn expect(&mut self, wanted: Event, limit: Duration) -> Result<()> {
        let event = self.next(limit)?;
        ensure!(event == wanted, "expected {wanted:?}, got {event:?}");
        Ok(())
    }

    pub fn message(&mut self) -> Result<Message> {
        self.message_within(PATIENCE)
    }

    pub fn message_within(&mut self, limit: Duration) -> Result<Message> {
        match self.next(limit)? {
            Event::Message(message) => Ok(message),
            other => bail!("expected a message within {limit:?}, got {other:?}"),
        }
    }

    /// Receives messages and leaves them in flight.
    pub fn take(&mut self, count: usize) -> Result<Vec<Message>> {
        (0..count)
            .map(|n| self.message().with_context(|| format!("after {n} of {count}")))
            .collect()
    }

    /// Finishes messages until each of `bodies` has come, and returns all that came.
    pub fn consume(&mut self, bodies: &[String]) -> Result<Vec<Message>> {
        let mut missing: BTreeSet<_> = bodies.iter().collect();
        let mut received = Vec::new();
        let mut progressed = Instant::now();
        while let Some(first) = missing.first() {
            let message = self.message_within(PATIENCE.saturating_sub(progressed.elapsed()));
            let message = message.with_context(|| {
                format!("{} of {} never came, such as {first}", missing.len(), bodies.len())
            })?;
            self.finish(&message)?;
            if missing.remove(&message.text()) {
                progressed = Instant::now();
            }
            received.push(message);
        }
        Ok(received)
    }

    /// The next event but a heartbeat. Those are answered.
    pub fn next(&mut self, limit: Duration) -> Result<Event> {
        let deadline = Instant::now() + limit;
        loop {
            match self.read_event(deadline)? {
                Event::Heartbeat => self.command("NOP")?,
                event => return Ok(event),
            }
        }
    }

    /// The next event, heartbeats included and unanswered.
    pub fn read_event(&mut self, deadline: Instant) -> Result<Event> {
        let mut chunk = [0; 16 * 1024];
        loop {
            if let Some((size, rest)) = self.input.split_first_chunk()
                && let Some(frame) = rest.get(..u32::from_be_bytes(*size) as usize)
            {
                let (event, used) = (decode(frame), size.len() + frame.len());
                self.input.drain(..used);
                return event;
            }
            let left = deadline.saturating_duration_since(Instant::now());
            if left.is_zero() {
                return Ok(Event::Silence);
            }
            self.socket.set_read_timeout(Some(left))?;
            match self.socket.read(&mut chunk).map_err(|error| error.kind()) {
                Ok(0) | Err(ErrorKind::ConnectionReset) => return Ok(Event::Closed),
                Ok(count) => self.input.extend_from_slice(&chunk[..count]),
                Err(ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                Err(kind) => bail!("cannot read from the broker: {kind}"),
            }
        }
    }
}

fn decode(frame: &[u8]) -> Result<Event> {
    Ok(match frame {
        b"\0\0\0\0_heartbeat_" => Event::Heartbeat,
        [0, 0, 0, 0, text @ ..] => Event::Response(str::from_utf8(text)?.into()),
        [0, 0, 0, 1, text @ ..] => Event::Error(str::from_utf8(text)?.into()),
        [0, 0, 0, 2, payload @ ..] if payload.len() > 26 => Event::Message(Message {
            unix_nanos: u64::from_be_bytes(payload[..8].try_into()?),
            attempts: u16::from_be_bytes(payload[8..10].try_into()?),
            id: str::from_utf8(&payload[10..26])?.into(),
            body: payload[26..].into(),
        }),
        _ => bail!("malformed frame {}", frame.escape_ascii()),
    })
}
