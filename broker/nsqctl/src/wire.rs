//! A client of the TCP protocol.

use std::{io::Write, time::Duration};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use nsq_protocol::frame::HEARTBEAT;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadHalf, WriteHalf, split},
    net::TcpStream,
    time::timeout,
};
use tokio_rustls::TlsConnector;

use crate::{
    failure::{Failure, Kind, Result},
    session::Tls,
};

pub const USER_AGENT: &str = concat!("nsqctl/", env!("CARGO_PKG_VERSION"));
const READ_BYTES: usize = 256 << 10;
/// Twice the largest body that a broker can be set to take.
const MAX_FRAME_BYTES: usize = 128 << 20;
/// Two missed heartbeats, at the longest interval that a broker picks.
const SILENCE: Duration = Duration::from_secs(65);

trait Stream: AsyncRead + AsyncWrite + Unpin {}
impl<S: AsyncRead + AsyncWrite + Unpin> Stream for S {}

pub struct Dialer {
    pub address: String,
    pub tls: Option<Tls>,
    pub secret: Option<String>,
    pub patience: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// It asks for no heartbeats, as its input may be silent for any time.
    Producer,
    Consumer {
        headers: bool,
    },
}

pub enum Frame {
    Response(Bytes),
    Message(Bytes),
}

pub struct Connection {
    reader: ReadHalf<Box<dyn Stream>>,
    writer: WriteHalf<Box<dyn Stream>>,
    input: BytesMut,
    /// Commands that [`Connection::exchange`] has yet to send.
    pub output: Vec<u8>,
    sent: usize,
    patience: Duration,
    pub max_ready: u64,
}

impl Dialer {
    pub async fn dial(&self, role: Role) -> Result<Connection> {
        let unreachable = |cause: &dyn std::fmt::Display| {
            let why = format_args!("no answer from {}: {cause}", self.address);
            Kind::Unreachable.because(why).hint("name the brokers' TCP port with --tcp-address")
        };
        let greeting = async {
            let socket = TcpStream::connect(&self.address).await.map_err(|it| unreachable(&it))?;
            socket.set_nodelay(true).ok();
            self.greet(Box::new(socket), role).await
        };
        let mut connection =
            timeout(self.patience, greeting).await.map_err(|error| unreachable(&error))??;
        if role != Role::Producer {
            connection.patience = SILENCE;
        }
        Ok(connection)
    }

    async fn greet(&self, socket: Box<dyn Stream>, role: Role) -> Result<Connection> {
        let mut wishes = json!({
            "client_id": "nsqctl",
            "user_agent": USER_AGENT,
            "feature_negotiation": true,
            "tls_v1": self.tls.is_some(),
        });
        match role {
            Role::Producer => wishes["heartbeat_interval"] = json!(-1),
            Role::Consumer { headers: true } => wishes["extend_support"] = json!(true),
            Role::Consumer { headers: false } => {}
        }
        let mut connection = Connection::over(socket, self.patience);
        connection.output.extend(b"  V2");
        put_command(&mut connection.output, "IDENTIFY", &[wishes.to_string().as_bytes()]);
        let granted: Value =
            serde_json::from_slice(&connection.response().await?).map_err(|_| not_a_broker())?;
        if let Some(Tls { config, name }) = self.tls.clone() {
            let socket = connection.reader.unsplit(connection.writer);
            let secured = TlsConnector::from(config).connect(name, socket).await;
            let secured =
                secured.map_err(|error| Failure::io("TLS failed on the TCP port", error))?;
            connection = Connection::over(Box::new(secured), self.patience);
            connection.response().await?;
        }
        if granted["auth_required"] == true {
            let missing = Kind::NotAllowed.because("this broker has an auth server");
            let secret = self.secret.as_ref().ok_or(missing.hint(SECRET_HINT))?;
            put_command(&mut connection.output, "AUTH", &[secret.as_bytes()]);
            connection.response().await?;
        }
        connection.max_ready = granted["max_rdy_count"].as_u64().unwrap_or(1);
        Ok(connection)
    }
}

const SECRET_HINT: &str =
    "give a secret that may do this, in --auth-secret-file or NSQCTL_AUTH_SECRET";

/// Appends a command whose body is `parts`, joined.
pub fn put_command(out: &mut Vec<u8>, line: &str, parts: &[&[u8]]) {
    out.extend_from_slice(line.as_bytes());
    out.push(b'\n');
    out.put_u32(parts.iter().map(|part| part.len() as u32).sum());
    parts.iter().for_each(|part| out.extend_from_slice(part));
}

impl Connection {
    fn over(stream: Box<dyn Stream>, patience: Duration) -> Self {
        let ((reader, writer), input, output) = (split(stream), BytesMut::new(), Vec::new());
        Self { reader, writer, input, output, sent: 0, patience, max_ready: 0 }
    }

    pub fn command(&mut self, line: std::fmt::Arguments<'_>) {
        writeln!(self.output, "{line}").expect("memory takes any write");
    }

    pub fn finish(&mut self, wire_id: &[u8]) {
        [b"FIN ", wire_id, b"\n"].iter().for_each(|part| self.output.extend_from_slice(part));
    }

    /// Returns once something has been read, or all has been sent. It may be cancelled.
    pub async fn exchange(&mut self) -> Result<()> {
        let Self { reader, writer, input, output, sent, patience, .. } = self;
        input.reserve(READ_BYTES);
        let has_output = !output.is_empty();
        let send = async {
            while *sent < output.len() {
                *sent += writer.write(&output[*sent..]).await?;
            }
            writer.flush().await
        };
        let either = async {
            tokio::select! {
                biased;
                // If that fails, reading shows why.
                _ = send, if has_output => None,
                read = reader.read_buf(input) => Some(read),
            }
        };
        let cause = match timeout(*patience, either).await {
            Ok(None) => {
                output.clear();
                *sent = 0;
                return Ok(());
            }
            Ok(Some(Ok(1..))) => return Ok(()),
            Ok(Some(Ok(0))) => "the broker closed it".into(),
            Ok(Some(Err(error))) => error.to_string(),
            Err(_) => "the broker is silent".into(),
        };
        let why = format_args!("lost the connection: {cause}");
        Err(Kind::Unreachable.because(why).hint("`nsqctl status` shows what is down"))
    }

    /// The next frame that has been read. Heartbeats are answered.
    pub fn frame(&mut self) -> Result<Option<Frame>> {
        while let Some(size) = self.input.first_chunk().map(|it| u32::from_be_bytes(*it) as usize) {
            if !(4..=MAX_FRAME_BYTES).contains(&size) {
                return Err(not_a_broker());
            }
            if self.input.len() < 4 + size {
                break;
            }
            self.input.advance(4);
            let kind = self.input.get_u32();
            let payload = self.input.split_to(size - 4).freeze();
            match kind {
                0 if payload == HEARTBEAT => self.command(format_args!("NOP")),
                0 => return Ok(Some(Frame::Response(payload))),
                // The message had timed out, and comes again.
                1 if payload.starts_with(b"E_FIN_FAILED") => {}
                1 => return Err(refusal(&String::from_utf8_lossy(&payload))),
                _ => return Ok(Some(Frame::Message(payload))),
            }
        }
        Ok(None)
    }

    /// Waits for a response. Messages that come before it are left in flight.
    pub async fn response(&mut self) -> Result<Bytes> {
        loop {
            match self.frame()? {
                Some(Frame::Response(payload)) => return Ok(payload),
                Some(Frame::Message(_)) => {}
                None => self.exchange().await?,
            }
        }
    }
}

pub fn not_a_broker() -> Failure {
    let why = "the TCP port does not speak NSQ's protocol";
    Kind::Unreachable.because(why).hint("name the brokers' TCP port (4150) with --tcp-address")
}

fn refusal(text: &str) -> Failure {
    let (kind, hint) = match text.split(' ').next().unwrap_or_default() {
        "E_UNAUTHORIZED" | "E_AUTH_FAILED" | "E_AUTH_FIRST" => (Kind::NotAllowed, SECRET_HINT),
        "E_TOPIC_NOT_EXIST" => (Kind::NotFound, "`nsqctl topic list` shows topics and partitions"),
        "E_BAD_PARTITION" => (Kind::Failed, "give --key or --partition"),
        "E_BAD_MESSAGE" | "E_BAD_BODY" => {
            (Kind::Failed, "the brokers' --max-msg-size is the limit")
        }
        "E_FAILED_ON_NOT_WRITABLE" => (Kind::Unreachable, "`nsqctl status` shows what is down"),
        _ => return Kind::Failed.because(text),
    };
    kind.because(text).hint(hint)
}

/// A message frame.
pub struct Delivery<'a> {
    pub timestamp: u64,
    pub attempts: u16,
    pub wire_id: &'a [u8; 16],
    pub header: Option<&'a [u8]>,
    pub body: &'a [u8],
}

impl<'a> Delivery<'a> {
    pub fn parse(mut frame: &'a [u8], headers: bool) -> Result<Self> {
        let mut parse = || {
            let (timestamp, attempts) = (frame.try_get_u64().ok()?, frame.try_get_u16().ok()?);
            let (wire_id, mut body) = frame.split_first_chunk()?;
            let mut header = None;
            if headers && body.try_get_u8().ok()? != 0 {
                let length = body.try_get_u16().ok()?;
                header = Some(body.split_off(..usize::from(length))?);
            }
            Some(Self { timestamp, attempts, wire_id, header, body })
        };
        parse().ok_or_else(not_a_broker)
    }
}
