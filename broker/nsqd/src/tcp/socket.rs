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
    input::Input,
    stream::Stream,
};
use crate::capacity::{ALLOWANCE, Capacity, Claim};

const LEAST_READ_BYTES: usize = 1 << 10;
const MOST_READ_BYTES: usize = 256 << 10;
/// Compression is slow enough that other tasks need a turn after this much of it.
const TURN_BYTES: usize = 256 << 10;
/// A larger buffer is given up whenever the connection has nothing to do.
const IDLE_BUFFER_BYTES: usize = 2 * ALLOWANCE;
/// A client that reads no replies is not listened to.
const MAX_UNSENT_BYTES: usize = 8 << 20;
const FAREWELL_LIMIT: Duration = Duration::from_secs(1);

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Transfer {
    Wrote,
    Read,
    /// There is memory for the message that the client is due.
    Room,
    /// The client will send no more.
    Ended,
}

pub(super) struct Socket {
    pub stream: Stream,
    pub input: Input,
    pub output: Vec<u8>,
    output_claim: Claim,
    /// Of pulls under way, which will add to the output.
    promised: usize,
    /// The size of a message that the output has no room for.
    wanted: Option<usize>,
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
    pub fn new(stream: TcpStream, capacity: &Capacity) -> Self {
        stream.set_nodelay(true).ok();
        Self {
            stream: Stream::Plain(stream),
            input: Input::new(&capacity.incoming),
            output: Vec::new(),
            output_claim: Claim::new(&capacity.outgoing),
            promised: 0,
            wanted: None,
            written: 0,
            read_bytes: LEAST_READ_BYTES,
            compressed: None,
        }
    }

    /// Output must have been flushed. Input that has not been used is taken to be compressed.
    pub fn compress(&mut self, compression: Compression) {
        self.compressed = Some(Box::new(Compressed {
            codec: Codec::new(compression),
            input: std::mem::take(&mut self.input.bytes),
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
        poll_fn(|context| self.poll_transfer(context, may_read)).await
    }

    fn poll_transfer(
        &mut self,
        context: &mut Context<'_>,
        may_read: bool,
    ) -> Poll<io::Result<Transfer>> {
        if let wrote @ Poll::Ready(_) = self.poll_write(context) {
            self.promise_output(self.promised, self.wanted);
            return wrote;
        }
        if self.has_output() {
            self.output_claim.leave_queue();
            if let Poll::Ready(stalled) = self.output_claim.poll_stall(context) {
                return Poll::Ready(Err(stalled.into()));
            }
        } else if let Some(bytes) = self.wanted
            && self.output_claim.poll_turn(context, bytes)?.is_ready()
        {
            return Poll::Ready(Ok(Transfer::Room));
        }
        let room = match may_read {
            true => self.input.poll_room(context)?,
            false => {
                self.input.pause();
                Poll::Ready(0)
            }
        };
        if let Poll::Ready(room) = room {
            if may_read && let read @ Poll::Ready(_) = self.poll_read(context, room) {
                return read;
            }
            if let Poll::Ready(stalled) = self.input.poll_stall(context) {
                return Poll::Ready(Err(stalled.into()));
            }
        }
        self.shed(IDLE_BUFFER_BYTES);
        Poll::Pending
    }

    /// The most that the output and the pulls under way may come to, if memory is short.
    #[inline]
    pub fn output_limit(&self) -> Option<usize> {
        self.output_claim.limit().map(|limit| limit.saturating_sub(self.in_transit()))
    }

    /// Whether more commands may add their replies.
    #[inline]
    pub fn takes_replies(&self) -> bool {
        self.output.len() < self.output_claim.limit().unwrap_or(MAX_UNSENT_BYTES)
    }

    /// Counts the output, with `promised` bytes that will join it. A message of `wanted` bytes
    /// waits for memory.
    #[inline]
    pub fn promise_output(&mut self, promised: usize, wanted: Option<usize>) {
        (self.promised, self.wanted) = (promised, wanted);
        let (length, held) = (self.output.len(), self.output.len() + self.in_transit() + promised);
        self.output_claim.hold(held, if length > 0 { self.output.capacity() - length } else { 0 });
        if wanted.is_none() {
            self.output_claim.leave_queue();
        }
        if held == 0 && self.output_claim.has_turn() {
            self.output_claim.end_turn();
        }
    }

    /// The client has answered a message, so it reads.
    pub fn trust_to_read(&mut self) {
        self.output_claim.proven = true;
    }

    /// What has left the output and not reached the kernel.
    fn in_transit(&self) -> usize {
        self.stream.unflushed_bytes() + self.compressed.as_ref().map_or(0, |it| it.output.len())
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
                self.output_claim.moved(count);
            }
            None if !unsent.is_empty() => {
                let count = ready!(self.stream.poll_write(context, unsent))?;
                advance(&mut self.output, &mut self.written, count);
                self.output_claim.moved(count);
            }
            _ => ready!(self.stream.poll_flush(context))?,
        }
        Poll::Ready(Ok(Transfer::Wrote))
    }

    fn poll_read(&mut self, context: &mut Context<'_>, room: usize) -> Poll<io::Result<Transfer>> {
        loop {
            let before = self.input.bytes.len();
            let into = match &mut self.compressed {
                Some(compressed) => match compressed.expand(&mut self.input.bytes, room)? {
                    Some(transfer) => {
                        self.input.received(self.input.bytes.len() - before);
                        return Poll::Ready(Ok(transfer));
                    }
                    None => &mut compressed.input,
                },
                None => &mut self.input.bytes,
            };
            let count = ready!(self.stream.poll_read(context, into, self.read_bytes, room))?;
            if count >= self.read_bytes {
                self.read_bytes = (4 * self.read_bytes).min(MOST_READ_BYTES);
            } else if count < LEAST_READ_BYTES {
                self.read_bytes = (self.read_bytes / 2).max(LEAST_READ_BYTES);
            }
            if count == 0 {
                return Poll::Ready(Ok(Transfer::Ended));
            } else if self.compressed.is_none() {
                self.input.received(count);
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
        self.read_bytes = LEAST_READ_BYTES;
        self.shed(0);
    }

    /// Gives up idle buffers of more than `worth_keeping` bytes.
    #[inline]
    fn shed(&mut self, worth_keeping: usize) {
        let shed = |output: &mut Vec<u8>| {
            if output.is_empty() && output.capacity() > worth_keeping {
                *output = Vec::new();
            }
        };
        self.input.shed(worth_keeping);
        shed(&mut self.output);
        if let Some(Compressed { input, output, .. }) = self.compressed.as_deref_mut() {
            shed(output);
            if input.len() <= ALLOWANCE && input.capacity() > worth_keeping {
                *input = BytesMut::from(&input[..]);
            }
        }
    }

    /// Reads on for a moment, as closing with input unread could wipe out the last reply.
    pub async fn close(mut self) {
        self.input.consume(self.input.bytes.len(), 0);
        self.input.shed(0);
        self.wanted = None;
        let farewell = async {
            self.flush().await?;
            self.stream.finish().await
        };
        timeout(FAREWELL_LIMIT, farewell).await.ok();
    }
}

impl Compressed {
    /// `None` if nothing can be expanded until more has come.
    fn expand(&mut self, plain: &mut BytesMut, room: usize) -> io::Result<Option<Transfer>> {
        let (before, most) = (plain.len(), room.clamp(STEP_BYTES, MOST_READ_BYTES));
        let mut step = Step::Taken;
        while matches!(step, Step::Taken) && plain.len() - before + STEP_BYTES <= most {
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
