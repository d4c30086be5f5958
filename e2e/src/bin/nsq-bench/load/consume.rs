//! Consuming, with a check that everything arrives.

use std::{
    io::{Read, Write},
    ops::Range,
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use nsq_e2e::PATIENCE;

use super::Body;
use crate::wire::{Consuming, Frame, Inbox};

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
    let total = (serials.end - serials.start) as usize;
    let (mut seen, mut missing) = (vec![false; total], total);
    let mut inbox = Inbox::new(READ_BYTES.max(2 * body.0.len()));
    let mut output = wire.subscribe();
    let mut progressed = Instant::now();
    loop {
        socket.write_all(&output).context("cannot write to the server")?;
        output.clear();
        if missing == 0 {
            return Ok(());
        }
        let before = missing;
        let received = inbox.receive(wire, socket, |frame| {
            match frame {
                Frame::Message { receipt, body: bytes } => {
                    let serial = body.serial_of(bytes)?;
                    ensure!(serials.contains(&serial), "message {serial} was not expected");
                    if !std::mem::replace(&mut seen[(serial - serials.start) as usize], true) {
                        missing -= 1;
                        on_arrival(serial);
                    }
                    wire.answer(receipt, &mut output);
                }
                Frame::Ping => output.extend_from_slice(wire.pong()),
                Frame::Reply(_) | Frame::Ignored => {}
            }
            Ok(())
        });
        let shortfall = || format!("{missing} of {total} acknowledged messages did not arrive");
        received.with_context(shortfall)?;
        if missing < before {
            progressed = Instant::now();
        }
        ensure!(progressed.elapsed() < PATIENCE, shortfall());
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
            let mut bytes = body.0.clone();
            Body::stamp(&mut bytes, *serial);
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
    fn a_damaged_message_fails_the_run() {
        let error = consume_from(&[0, 1, 2], |bytes| bytes[15] ^= 1).unwrap_err();
        assert_eq!(error.root_cause().to_string(), "a message arrived damaged");
    }
}
