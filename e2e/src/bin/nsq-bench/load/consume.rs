//! Consuming, with a check that everything arrives.

use std::{
    io::{ErrorKind, Read, Write},
    ops::Range,
    os::fd::AsRawFd,
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use mio::{Events, Interest, Poll, Token, unix::SourceFd};
use nsq_e2e::PATIENCE;
use rustix::io::ioctl_fionread;

use super::Body;
use crate::wire::{Consuming, Frame, Inbox, Link, Received};

/// Small enough to stay in the processor's cache, and that the server hears of finished messages
/// while the rest of its window is still being read.
const READ_BYTES: usize = 128 * 1024;

/// Subscribes, and answers each message by itself until all of `serials` have arrived whole.
/// `on_arrival` hears of each once. Reads from `socket` must time out.
pub fn consume(
    wire: &dyn Consuming,
    socket: &mut (impl Read + Write),
    body: &Body,
    serials: Range<u64>,
    mut on_arrival: impl FnMut(u64),
) -> Result<()> {
    let mut tally = Tally::new(body, serials, 1);
    let mut consumer = Consumer::subscribe(wire, socket, body, 0, 0)?;
    while tally.is_incomplete()? {
        consumer.serve(wire, socket, &mut tally, &mut on_arrival)?;
    }
    Ok(())
}

/// The same on many connections, which are dealt out over channels that each get every message.
pub fn consume_together(
    wire: &dyn Consuming,
    links: &mut [Link],
    channels: usize,
    body: &Body,
    serials: Range<u64>,
) -> Result<()> {
    if let [link] = links {
        return consume(wire, link, body, serials, |_| {});
    }
    let mut tally = Tally::new(body, serials, channels);
    let (mut poll, mut events) = (Poll::new()?, Events::with_capacity(links.len()));
    let mut consumers = Vec::new();
    for (number, link) in links.iter_mut().enumerate() {
        let socket = link.socket.as_raw_fd();
        poll.registry().register(&mut SourceFd(&socket), Token(number), Interest::READABLE)?;
        consumers.push(Consumer::subscribe(wire, link, body, number, number % channels)?);
    }
    while tally.is_incomplete()? {
        match poll.poll(&mut events, Some(PATIENCE)) {
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            outcome => outcome?,
        }
        for Token(number) in events.iter().map(|event| event.token()) {
            let (consumer, link) = (&mut consumers[number], &mut links[number]);
            // The sockets block, so each is read only while it has something.
            while consumer.serve(wire, link, &mut tally, &mut |_| {})? == Received::Part
                && ioctl_fionread(&link.socket)? > 0
            {}
        }
    }
    Ok(())
}

/// Which messages each channel has delivered.
struct Tally<'a> {
    body: &'a Body,
    serials: Range<u64>,
    seen: Vec<bool>,
    missing: usize,
    /// When `missing` last changed, and to what.
    progress: (Instant, usize),
}

impl<'a> Tally<'a> {
    fn new(body: &'a Body, serials: Range<u64>, channels: usize) -> Self {
        let missing = (serials.end - serials.start) as usize * channels;
        let progress = (Instant::now(), missing);
        Self { body, serials, seen: vec![false; missing], missing, progress }
    }

    /// The message's serial number, unless it is a repeat.
    fn note(&mut self, channel: usize, bytes: &[u8]) -> Result<Option<u64>> {
        let (serial, Range { start, end }) = (self.body.serial_of(bytes)?, self.serials.clone());
        ensure!(self.serials.contains(&serial), "message {serial} was not expected");
        let place = channel * (end - start) as usize + (serial - start) as usize;
        let is_new = !std::mem::replace(&mut self.seen[place], true);
        self.missing -= usize::from(is_new);
        Ok(is_new.then_some(serial))
    }

    /// Fails once nothing new has come for a long time.
    fn is_incomplete(&mut self) -> Result<bool> {
        if self.progress.1 != self.missing {
            self.progress = (Instant::now(), self.missing);
        }
        ensure!(self.progress.0.elapsed() < PATIENCE, self.shortfall());
        Ok(self.missing > 0)
    }

    fn shortfall(&self) -> String {
        format!("{} of {} acknowledged messages did not arrive", self.missing, self.seen.len())
    }
}

struct Consumer {
    channel: usize,
    inbox: Inbox,
    output: Vec<u8>,
}

impl Consumer {
    fn subscribe(
        wire: &dyn Consuming,
        socket: &mut impl Write,
        body: &Body,
        number: usize,
        channel: usize,
    ) -> Result<Self> {
        socket.write_all(&wire.subscribe(number)).context("cannot write to the server")?;
        let inbox = Inbox::new(READ_BYTES.max(2 * body.0.len()));
        Ok(Self { channel, inbox, output: Vec::new() })
    }

    /// Reads once, and answers what came.
    fn serve(
        &mut self,
        wire: &dyn Consuming,
        socket: &mut (impl Read + Write),
        tally: &mut Tally,
        on_arrival: &mut impl FnMut(u64),
    ) -> Result<Received> {
        let Self { channel, inbox, output } = self;
        let received = inbox.receive(wire, socket, |frame| {
            match frame {
                Frame::Message { receipt, body } => {
                    if let Some(serial) = tally.note(*channel, body)? {
                        on_arrival(serial);
                    }
                    wire.answer(receipt, output);
                }
                Frame::Ping => output.extend_from_slice(wire.pong()),
                Frame::Reply(_) | Frame::Ignored => {}
            }
            Ok(())
        });
        let received = received.with_context(|| tally.shortfall())?;
        socket.write_all(output).context("cannot write to the server")?;
        output.clear();
        Ok(received)
    }
}

#[cfg(test)]
mod tests {
    use std::{net::Shutdown, os::unix::net::UnixStream};

    use super::*;
    use crate::wire::Nats;

    /// Consumes messages 0 to 2 from a server that sends these and hangs up.
    fn consume_from(serials: &[u64], damage: impl Fn(&mut [u8])) -> Result<()> {
        let body = Body::random(16);
        let (mut server, mut client) = UnixStream::pair()?;
        for serial in serials {
            let mut bytes = body.numbered(*serial);
            damage(&mut bytes);
            server.write_all(&[b"MSG t 2 $JS.ACK 16\r\n", &bytes[..], b"\r\n"].concat())?;
        }
        server.shutdown(Shutdown::Write)?;
        consume(&Nats, &mut client, &body, 0..3, |_| {})
    }

    #[test]
    fn a_repeated_message_does_not_make_up_for_a_lost_one() {
        consume_from(&[2, 0, 0, 1], |_| {}).unwrap();
        let error = consume_from(&[2, 0, 0], |_| {}).unwrap_err();
        assert_eq!(error.to_string(), "1 of 3 acknowledged messages did not arrive");
    }

    #[test]
    fn one_channel_does_not_make_up_for_another() {
        let body = Body::random(16);
        let mut tally = Tally::new(&body, 5..7, 2);
        for (channel, serial) in [(0, 5), (0, 6), (1, 5), (0, 6)] {
            tally.note(channel, &body.numbered(serial)).unwrap();
        }
        assert_eq!(tally.shortfall(), "1 of 4 acknowledged messages did not arrive");
    }

    #[test]
    fn a_damaged_message_fails_the_run() {
        let error = consume_from(&[0, 1, 2], |bytes| bytes[15] ^= 1).unwrap_err();
        assert_eq!(error.root_cause().to_string(), "a message arrived damaged");
    }
}
