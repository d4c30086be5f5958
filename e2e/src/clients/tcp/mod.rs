mod frames;
mod transport;

use std::{
    collections::BTreeSet,
    io::ErrorKind,
    net::{SocketAddr, TcpStream},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use tokio_rustls::rustls::ClientConfig;

pub use self::frames::{Event, Message, Position, Receipt};
use self::{frames::Layout, transport::Transport};
use crate::PATIENCE;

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

/// A body of PUB_EXT or MPUB_EXT.
pub fn with_header(header: impl ToString, body: impl AsRef<[u8]>) -> Vec<u8> {
    let header = header.to_string();
    [&(header.len() as u16).to_be_bytes(), header.as_bytes(), body.as_ref()].concat()
}

/// A body of PUB_TRACE or MPUB_TRACE.
pub fn with_trace_id(trace_id: u64, body: impl AsRef<[u8]>) -> Vec<u8> {
    [&trace_id.to_be_bytes(), body.as_ref()].concat()
}

/// A connection to a broker's TCP port.
pub struct Client {
    transport: Transport,
    input: Vec<u8>,
    layout: Layout,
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
        Ok(Self { transport: Transport::new(socket), input: Vec::new(), layout: Layout::default() })
    }

    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> Result<()> {
        self.transport.send(bytes.as_ref()).context("cannot write to the broker")
    }

    /// Sends bytes that are compressed already, or should have been.
    pub fn send_uncompressed(&mut self, bytes: &[u8]) -> Result<()> {
        self.transport.write(bytes).context("cannot write to the broker")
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
        self.layout.header = settings["extend_support"] == true;
        self.send(with_body("IDENTIFY", settings.to_string()))?;
        self.response().with_context(|| format!("after IDENTIFY {settings}"))
    }

    /// Identifies, and starts whatever the broker grants: TLS, then compression.
    pub fn negotiate(
        &mut self,
        mut settings: Value,
        tls: Option<Arc<ClientConfig>>,
    ) -> Result<Value> {
        settings["feature_negotiation"] = true.into();
        settings["tls_v1"] = tls.is_some().into();
        let granted: Value = serde_json::from_str(&self.identify(settings)?)?;
        if let Some(config) = tls.filter(|_| granted["tls_v1"] == true) {
            self.transport.start_tls(config)?;
            self.expect_ok().context("after the TLS handshake")?;
        }
        if let Some(kind) = ["snappy", "deflate"].into_iter().find(|kind| granted[kind] == true) {
            let early = std::mem::take(&mut self.input);
            self.transport.start_compression(kind, &early, &mut self.input)?;
            self.expect_ok().with_context(|| format!("inside {kind}"))?;
        }
        Ok(granted)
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
        self.subscribe_with(&format!("SUB {topic} {channel}"), ready)
    }

    /// `line` is a whole SUB, SUB_ORDERED or SUB_ADVANCED.
    pub fn subscribe_with(&mut self, line: &str, ready: u32) -> Result<()> {
        self.layout.position = line.starts_with("SUB_");
        self.command(line)?;
        self.expect_ok().with_context(|| format!("after {line}"))?;
        self.ready(ready)
    }

    pub fn ready(&mut self, count: u32) -> Result<()> {
        self.command(&format!("RDY {count}"))
    }

    pub fn finish(&mut self, message: &Message) -> Result<()> {
        self.send([&b"FIN "[..], &message.wire_id, b"\n"].concat())
    }

    pub fn requeue(&mut self, message: &Message, delay: Duration) -> Result<()> {
        let end = format!(" {}\n", delay.as_millis());
        self.send([&b"REQ "[..], &message.wire_id, end.as_bytes()].concat())
    }

    pub fn response(&mut self) -> Result<String> {
        match self.next(PATIENCE)? {
            Event::Response(text) => Ok(text),
            other => bail!("expected a response, got {other:?}"),
        }
    }

    pub fn receipt(&mut self) -> Result<Receipt> {
        match self.next(PATIENCE)? {
            Event::Receipt(receipt) => Ok(receipt),
            other => bail!("expected a receipt, got {other:?}"),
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
        loop {
            if let Some((size, rest)) = self.input.split_first_chunk()
                && let Some(frame) = rest.get(..u32::from_be_bytes(*size) as usize)
            {
                let (event, used) = (self.layout.decode(frame), size.len() + frame.len());
                self.input.drain(..used);
                return event;
            }
            let left = deadline.saturating_duration_since(Instant::now());
            if left.is_zero() {
                return Ok(Event::Silence);
            }
            match self.transport.receive(&mut self.input, left).map_err(|error| error.kind()) {
                Ok(0) | Err(ErrorKind::ConnectionReset) => return Ok(Event::Closed),
                Ok(_) | Err(ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                Err(kind) => bail!("cannot read from the broker: {kind}"),
            }
        }
    }
}
