//! A client's stream with its two buffers, which are small until the client shows a need.

use std::{
    future::poll_fn,
    io,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use bytes::BytesMut;
use tokio::{
    io::{AsyncWrite, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};
use tokio_util::io::poll_read_buf;

const LEAST_READ_BYTES: usize = 1 << 10;
const MOST_READ_BYTES: usize = 256 << 10;
const FAREWELL_LIMIT: Duration = Duration::from_secs(1);

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Transfer {
    Wrote,
    Read,
    /// The client will send no more.
    Ended,
}

pub(super) struct Socket {
    stream: TcpStream,
    pub input: BytesMut,
    pub output: Vec<u8>,
    written: usize,
    read_bytes: usize,
}

impl Socket {
    pub fn new(stream: TcpStream) -> Self {
        stream.set_nodelay(true).ok();
        Self {
            stream,
            input: BytesMut::new(),
            output: Vec::new(),
            written: 0,
            read_bytes: LEAST_READ_BYTES,
        }
    }

    /// Writes some output or, if `may_read`, reads some input. It is safe to cancel.
    pub async fn transfer(&mut self, may_read: bool) -> io::Result<Transfer> {
        poll_fn(|context| match self.poll_write(context) {
            Poll::Pending if may_read => self.poll_read(context),
            progress => progress,
        })
        .await
    }

    fn poll_write(&mut self, context: &mut Context<'_>) -> Poll<io::Result<Transfer>> {
        if self.output.is_empty() {
            return Poll::Pending;
        }
        Pin::new(&mut self.stream).poll_write(context, &self.output[self.written..]).map_ok(
            |count| {
                self.written += count;
                if self.written >= self.output.len() / 2 {
                    self.output.drain(..std::mem::take(&mut self.written));
                }
                Transfer::Wrote
            },
        )
    }

    fn poll_read(&mut self, context: &mut Context<'_>) -> Poll<io::Result<Transfer>> {
        self.input.reserve(self.read_bytes);
        poll_read_buf(Pin::new(&mut self.stream), context, &mut self.input).map_ok(|count| {
            if count >= self.read_bytes {
                self.read_bytes = (4 * self.read_bytes).min(MOST_READ_BYTES);
            }
            if count == 0 { Transfer::Ended } else { Transfer::Read }
        })
    }

    pub async fn flush(&mut self) -> io::Result<()> {
        while !self.output.is_empty() {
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
    }

    /// Reads on for a moment, as closing with input unread could wipe out the last reply.
    pub async fn close(mut self) {
        let farewell = async {
            self.flush().await?;
            self.stream.shutdown().await?;
            tokio::io::copy(&mut self.stream, &mut tokio::io::sink()).await
        };
        timeout(FAREWELL_LIMIT, farewell).await.ok();
    }
}
