//! A client's stream with its two buffers, which are small until the client shows a need.

use std::{
    future::poll_fn,
    io,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::BytesMut;
use nsq_protocol::identify::Compression;
use tokio::{net::TcpStream, task::yield_now, time::timeout};

use super::{
    compression::{Codec, STEP_BYTES, Step},
    stream::Stream,
};

const LEAST_READ_BYTES: usize = 1 << 10;
const MOST_READ_BYTES: usize = 256 << 10;
/// Compression is slow enough that other tasks need a turn after this much of it.
const TURN_BYTES: usize = 256 << 10;
const FAREWELL_LIMIT: Duration = Duration::from_secs(1);

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Transfer {
    Wrote,
    Read,
    /// The client will send no more.
    Ended,
}

pub(super) struct Socket {
    pub stream: Stream,
    pub input: BytesMut,
    pub output: Vec<u8>,
    written: usize,
    read_bytes: usize,
    compressed: Option<Box<Compressed>>,
}

/// What lies between the buffers and the stream of a client that asked for compression.
struct Compressed {
    codec: Codec,
    input: BytesMut,
    output: Vec<u8>,
    bytes_this_turn: usize,
}

impl Socket {
    pub fn new(stream: TcpStream) -> Self {
        stream.set_nodelay(true).ok();
        Self {
            stream: Stream::Plain(stream),
            input: BytesMut::new(),
            output: Vec::new(),
            written: 0,
            read_bytes: LEAST_READ_BYTES,
            compressed: None,
        }
    }

    /// Output must have been flushed. Input that has not been used is taken to be compressed.
    pub fn compress(&mut self, compression: Compression) {
        self.compressed = Some(Box::new(Compressed {
            codec: Codec::new(compression),
            input: std::mem::take(&mut self.input),
            output: Vec::new(),
            bytes_this_turn: 0,
        }));
    }

    /// Writes some output or, if `may_read`, reads some input. It is safe to cancel.
    pub async fn transfer(&mut self, may_read: bool) -> io::Result<Transfer> {
        if let Some(compressed) = &mut self.compressed
            && compressed.bytes_this_turn >= TURN_BYTES
        {
            compressed.bytes_this_turn = 0;
            yield_now().await;
        }
        poll_fn(|context| match self.poll_write(context) {
            Poll::Pending if may_read => self.poll_read(context),
            progress => progress,
        })
        .await
    }

    fn has_output(&self) -> bool {
        !self.output.is_empty()
            || self.stream.is_unflushed()
            || self.compressed.as_ref().is_some_and(|it| !it.output.is_empty())
    }

    fn poll_write(&mut self, context: &mut Context<'_>) -> Poll<io::Result<Transfer>> {
        if !self.has_output() {
            return Poll::Pending;
        }
        let unsent = &self.output[self.written..];
        match self.compressed.as_deref_mut() {
            Some(Compressed { codec, output, bytes_this_turn, .. })
                if !output.is_empty() || !unsent.is_empty() =>
            {
                if output.is_empty() {
                    let count = unsent.len().min(TURN_BYTES);
                    codec.compress(&unsent[..count], output)?;
                    *bytes_this_turn += count;
                    advance(&mut self.output, &mut self.written, count);
                }
                let count = ready!(self.stream.poll_write(context, output))?;
                output.drain(..count);
            }
            None if !unsent.is_empty() => {
                let count = ready!(self.stream.poll_write(context, unsent))?;
                advance(&mut self.output, &mut self.written, count);
            }
            _ => ready!(self.stream.poll_flush(context))?,
        }
        Poll::Ready(Ok(Transfer::Wrote))
    }

    fn poll_read(&mut self, context: &mut Context<'_>) -> Poll<io::Result<Transfer>> {
        loop {
            let into = match &mut self.compressed {
                Some(compressed) => match compressed.expand(&mut self.input)? {
                    Some(transfer) => return Poll::Ready(Ok(transfer)),
                    None => &mut compressed.input,
                },
                None => &mut self.input,
            };
            let count = ready!(self.stream.poll_read(context, into, self.read_bytes))?;
            if count >= self.read_bytes {
                self.read_bytes = (4 * self.read_bytes).min(MOST_READ_BYTES);
            }
            if count == 0 {
                return Poll::Ready(Ok(Transfer::Ended));
            } else if self.compressed.is_none() {
                return Poll::Ready(Ok(Transfer::Read));
            }
        }
    }

    pub async fn flush(&mut self) -> io::Result<()> {
        while self.has_output() {
            self.transfer(false).await?;
        }
        Ok(())
    }

    /// Gives up the memory that a burst has left.
    pub fn shrink(&mut self) {
        if self.input.is_empty() {
            (self.input, self.read_bytes) = (BytesMut::new(), LEAST_READ_BYTES);
        }
        self.output.shrink_to(LEAST_READ_BYTES);
        if let Some(compressed) = &mut self.compressed {
            compressed.input = BytesMut::from(&compressed.input[..]);
            compressed.output.shrink_to(LEAST_READ_BYTES);
        }
    }

    /// Reads on for a moment, as closing with input unread could wipe out the last reply.
    pub async fn close(mut self) {
        let farewell = async {
            self.flush().await?;
            self.stream.finish().await
        };
        timeout(FAREWELL_LIMIT, farewell).await.ok();
    }
}

impl Compressed {
    /// `None` if nothing can be expanded until more has come.
    fn expand(&mut self, plain: &mut BytesMut) -> io::Result<Option<Transfer>> {
        let before = plain.len();
        let mut step = Step::Taken;
        while matches!(step, Step::Taken) && plain.len() - before + STEP_BYTES <= MOST_READ_BYTES {
            step = self.codec.expand(&mut self.input, plain)?;
        }
        self.bytes_this_turn += plain.len() - before;
        Ok(match step {
            _ if plain.len() > before => Some(Transfer::Read),
            Step::Ended => Some(Transfer::Ended),
            _ => None,
        })
    }
}

/// Forgets `count` more bytes of `output`, without moving the rest each time.
fn advance(output: &mut Vec<u8>, written: &mut usize, count: usize) {
    *written += count;
    if *written >= output.len() / 2 {
        output.drain(..std::mem::take(written));
    }
}
