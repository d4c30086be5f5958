//! A client's bytes, in the clear or inside TLS.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::{BufMut, BytesMut};
use tokio::{
    io::{AsyncWrite, AsyncWriteExt, BufReader, copy, sink},
    net::TcpStream,
};
use tokio_rustls::{rustls::ServerConnection, server::TlsStream};
use tokio_util::io::poll_read_buf;

use crate::tls::Tls;

/// By itself, rustls makes a system call for every 4 KiB.
const TLS_READ_BYTES: usize = 32 << 10;
/// Takes the place of rustls's own limit, which cuts records short.
const TLS_WRITE_BYTES: usize = 512 << 10;

pub(super) enum Stream {
    Plain(TcpStream),
    Tls {
        stream: Box<TlsStream<BufReader<TcpStream>>>,
        /// About how much TLS holds that the socket had no room for.
        unflushed: usize,
    },
    /// A handshake is under way, or has failed.
    Taken,
}

impl Stream {
    pub async fn secure(&mut self, tls: &Tls) -> io::Result<()> {
        let Self::Plain(plain) = std::mem::replace(self, Self::Taken) else { return Err(gone()) };
        let mut stream = tls.accept(BufReader::with_capacity(TLS_READ_BYTES, plain)).await?;
        stream.get_mut().1.set_buffer_limit(None);
        *self = Self::Tls { stream: Box::new(stream), unflushed: 0 };
        Ok(())
    }

    pub fn tls(&self) -> Option<&ServerConnection> {
        match self {
            Self::Tls { stream, .. } => Some(stream.get_ref().1),
            _ => None,
        }
    }

    /// Asks the kernel, as the runtime learns of input only when it looks for events.
    pub fn has_input(&self) -> bool {
        let socket = match self {
            Self::Plain(stream) => stream,
            Self::Tls { stream, .. } => stream.get_ref().0.get_ref(),
            Self::Taken => return false,
        };
        rustix::io::ioctl_fionread(socket).is_ok_and(|bytes| bytes > 0)
    }

    /// Reads about `wanted` bytes at most, and never more than `room`. 0 is the end.
    pub fn poll_read(
        &mut self,
        context: &mut Context<'_>,
        into: &mut BytesMut,
        wanted: usize,
        room: usize,
    ) -> Poll<io::Result<usize>> {
        // An idle client needs no buffer.
        if let Self::Plain(stream) = self {
            ready!(stream.poll_read_ready(context))?;
        }
        let wanted = wanted.min(room);
        into.reserve(wanted);
        let into = &mut into.limit(room);
        let stream = match self {
            Self::Plain(stream) => return poll_read_buf(Pin::new(stream), context, into),
            Self::Tls { stream, .. } => stream,
            Self::Taken => return Poll::Ready(Err(gone())),
        };
        // Each read gives one record, and publishes that arrive together should be one batch.
        let mut total = 0;
        while total < wanted {
            match poll_read_buf(Pin::new(&mut **stream), context, into) {
                Poll::Ready(Ok(count)) if count > 0 => total += count,
                // Most clients close without saying so inside TLS.
                Poll::Ready(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => break,
                Poll::Ready(Err(error)) => return Poll::Ready(Err(error)),
                Poll::Pending if total == 0 => return Poll::Pending,
                _ => break,
            }
        }
        Poll::Ready(Ok(total))
    }

    pub fn poll_write(
        &mut self,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        if self.is_unflushed() {
            ready!(self.poll_flush(context))?;
        }
        match self {
            Self::Plain(stream) => Pin::new(stream).poll_write(context, bytes),
            Self::Tls { stream, unflushed } => {
                let bytes = &bytes[..bytes.len().min(TLS_WRITE_BYTES)];
                let count = ready!(Pin::new(&mut **stream).poll_write(context, bytes));
                *unflushed = if stream.get_ref().1.wants_write() { bytes.len() } else { 0 };
                Poll::Ready(count)
            }
            Self::Taken => Poll::Ready(Err(gone())),
        }
    }

    /// Whether TLS holds bytes that the socket had no room for.
    pub fn is_unflushed(&self) -> bool {
        self.unflushed_bytes() > 0
    }

    pub fn unflushed_bytes(&self) -> usize {
        match self {
            Self::Tls { unflushed, .. } => *unflushed,
            _ => 0,
        }
    }

    pub fn poll_flush(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if let Self::Tls { stream, unflushed } = self {
            ready!(Pin::new(&mut **stream).poll_flush(context))?;
            *unflushed = 0;
        }
        Poll::Ready(Ok(()))
    }

    /// Ends the output, and discards input until that ends too.
    pub async fn finish(self) -> io::Result<()> {
        match self {
            Self::Plain(mut stream) => {
                stream.shutdown().await?;
                copy(&mut stream, &mut sink()).await.map(drop)
            }
            Self::Tls { mut stream, .. } => {
                stream.shutdown().await?;
                copy(stream.get_mut().0, &mut sink()).await.map(drop)
            }
            Self::Taken => Ok(()),
        }
    }
}

fn gone() -> io::Error {
    io::ErrorKind::NotConnected.into()
}
