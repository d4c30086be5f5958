//! Keeps requests, from their first byte to their answer, within the broker's bound on such bytes.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use axum::body::{Body, HttpBody};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::{
    broker::Broker,
    capacity::{ALLOWANCE, Claim},
};

/// hyper doubles its buffer whenever a read fills it, and keeps it while the connection is idle.
const READ_BYTES: usize = (16 << 10) - 1;
/// More than hyper accepts.
const HEAD_BYTES: usize = 512 << 10;

#[derive(Clone)]
pub(super) struct Meter(Arc<Mutex<Reading>>);

struct Reading {
    claim: Claim,
    /// Since the last answer.
    received: usize,
    largest_body: usize,
    /// The most that this request can take, once its head has come.
    request_bytes: Option<usize>,
    /// The handler has all that it wants, and the client is waiting for us.
    complete: bool,
}

/// Goes with a request's body.
struct Wanted(Meter);

impl Drop for Wanted {
    fn drop(&mut self) {
        let mut reading = self.0.0.lock();
        reading.complete = reading.request_bytes.is_some();
        reading.claim.leave_queue();
    }
}

impl Meter {
    pub fn new(broker: &Broker) -> Self {
        Self(Arc::new(Mutex::new(Reading {
            claim: Claim::new(&broker.capacity.incoming),
            received: 0,
            largest_body: broker.limits.max_body_size.max(broker.limits.max_msg_size),
            request_bytes: None,
            complete: false,
        })))
    }

    pub fn begin(&self, body: Incoming) -> Body {
        let mut reading = self.0.lock();
        let declared = body.size_hint().upper().unwrap_or(u64::MAX);
        let body_bytes = declared.min(reading.largest_body as u64) as usize;
        (reading.request_bytes, reading.complete) = (Some(reading.received + body_bytes), false);
        let wanted = Wanted(self.clone());
        Body::new(body.map_err(move |error| {
            let _ = &wanted;
            error
        }))
    }

    pub fn answered(&self) {
        let mut reading = self.0.lock();
        (reading.received, reading.request_bytes, reading.complete) = (0, None, false);
        reading.claim.proven = true;
        reading.claim.hold(0, 0);
        reading.claim.end_turn();
    }
}

pub(super) struct Metered<S> {
    pub stream: S,
    pub meter: Meter,
}

impl<S: AsyncRead + Unpin> AsyncRead for Metered<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { stream, meter } = &mut *self;
        let Reading { claim, received, largest_body, request_bytes, complete } =
            &mut *meter.0.lock();
        if let Some(bytes) = request_bytes.filter(|_| *received >= ALLOWANCE && !*complete) {
            claim.reserve(bytes);
        }
        let room = loop {
            match claim.room() {
                // hyper is only looking for the end of the connection.
                0 if *complete => break 1,
                0 => {
                    let bytes = request_bytes.unwrap_or(HEAD_BYTES + *largest_body);
                    ready!(claim.poll_turn(context, bytes))?
                }
                room => break room,
            }
        };
        claim.leave_queue();
        let before = into.filled().len();
        let mut limited = tokio::io::AsyncReadExt::take(stream, room.min(READ_BYTES) as u64);
        match Pin::new(&mut limited).poll_read(context, into)? {
            Poll::Ready(()) => {
                *received += into.filled().len() - before;
                claim.moved(into.filled().len() - before);
                claim.hold(*received, 0);
                Poll::Ready(Ok(()))
            }
            Poll::Pending if *complete => Poll::Pending,
            Poll::Pending => claim.poll_stall(context).map(|stalled| Err(stalled.into())),
        }
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Metered<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
