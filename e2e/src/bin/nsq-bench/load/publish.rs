//! Publishing as fast as acknowledgements allow, on any number of connections, from one thread.

use std::{
    io::{ErrorKind, Write},
    ops::Range,
    os::fd::AsRawFd,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use mio::{Events, Interest, Poll, Token, unix::SourceFd};
use nsq_e2e::PATIENCE;

use super::{Body, Replies, stamp_label};
use crate::{
    system::Deployment,
    wire::{Inbox, Link, Publishing, Received, Request},
};

#[derive(Clone, Copy)]
pub struct Shape {
    pub connections: usize,
    /// Unacknowledged messages on each connection.
    pub outstanding: usize,
    /// Messages in a request, where the protocol has batches.
    pub batch: usize,
}

pub struct Publishers {
    wire: Arc<dyn Publishing>,
    poll: Poll,
    connections: Vec<Connection>,
    pub next_serial: u64,
}

struct Connection {
    link: Link,
    request: Request,
    /// How many requests may be outstanding.
    window: usize,
    /// A pong, then `window` requests. Any number of those, with or without it, are one write.
    output: Vec<u8>,
    unsent: Range<usize>,
    inbox: Inbox,
    replies: Replies,
}

impl Publishers {
    pub fn connect(deployment: &dyn Deployment, shape: Shape, body: &Body) -> Result<Self> {
        let (wire, poll) = (deployment.publishing(), Poll::new()?);
        let mut connections = Vec::new();
        for number in 0..shape.connections {
            let link = deployment.connect_publisher(number)?;
            link.socket.set_nonblocking(true)?;
            let (socket, interest) =
                (link.socket.as_raw_fd(), Interest::READABLE | Interest::WRITABLE);
            poll.registry().register(&mut SourceFd(&socket), Token(number), interest)?;
            let request = wire.request(number, &body.0, shape.batch);
            let window = shape.outstanding / request.bodies.len();
            connections.push(Connection {
                link,
                output: [wire.pong(), &request.bytes.repeat(window)].concat(),
                request,
                window,
                unsent: 0..0,
                inbox: Inbox::new(32 * 1024),
                replies: Replies::default(),
            });
        }
        Ok(Self { wire, poll, connections, next_serial: 0 })
    }

    /// Publishes `limit` messages, or fewer if `duration` passes first, and waits until all that
    /// were sent are acknowledged. Returns their serial numbers.
    pub fn publish(&mut self, limit: u64, duration: Duration) -> Result<Range<u64>> {
        let (started, first) = (Instant::now(), self.next_serial);
        let mut serials = first..first + limit;
        let mut events = Events::with_capacity(self.connections.len());
        for connection in &mut self.connections {
            connection.send(&*self.wire, &mut serials)?;
        }
        while self.connections.iter().any(|connection| connection.replies.awaited > 0) {
            match self.poll.poll(&mut events, Some(PATIENCE)) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                outcome => outcome?,
            }
            ensure!(!events.is_empty(), "no publish was acknowledged for {PATIENCE:?}");
            if started.elapsed() >= duration {
                serials.end = serials.start;
            }
            for event in &events {
                let connection = &mut self.connections[event.token().0];
                if event.is_readable() {
                    connection.receive(&*self.wire)?;
                }
                connection.send(&*self.wire, &mut serials)?;
            }
        }
        self.next_serial = serials.start;
        Ok(first..self.next_serial)
    }
}

impl Connection {
    fn receive(&mut self, wire: &dyn Publishing) -> Result<()> {
        let Self { inbox, link, replies, .. } = self;
        while inbox.receive(wire, link, |frame| replies.note(wire, frame))? == Received::Part {}
        Ok(())
    }

    /// Writes until the window or the socket is full.
    fn send(&mut self, wire: &dyn Publishing, serials: &mut Range<u64>) -> Result<()> {
        loop {
            if self.unsent.is_empty() {
                self.refill(wire.pong().len(), serials);
            }
            let written = match &self.output[self.unsent.clone()] {
                [] => self.link.flush().map(|()| 0),
                bytes => self.link.write(bytes),
            };
            match written {
                Ok(0) => return Ok(()),
                Ok(count) => self.unsent.start += count,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                Err(error) => return Err(error).context("cannot write to the server"),
            }
        }
    }

    fn refill(&mut self, pong_length: usize, serials: &mut Range<u64>) {
        let Request { bytes, bodies, label } = &self.request;
        let left = (serials.end - serials.start) as usize / bodies.len();
        let count = left.min(self.window - self.replies.awaited);
        for request in self.output[pong_length..].chunks_exact_mut(bytes.len()).take(count) {
            for (body, serial) in bodies.iter().zip(&mut *serials) {
                Body::stamp(&mut request[*body..], serial);
                if let Some(distance) = label {
                    stamp_label(&mut request[body - distance..], serial);
                }
            }
        }
        self.replies.awaited += count;
        let start = if std::mem::take(&mut self.replies.pong_due) { 0 } else { pong_length };
        self.unsent = start..pong_length + count * bytes.len();
    }
}
