//! The load generator. It shares the machine with the servers, so per message it does no more
//! than write or check a serial number: requests are encoded once, and replies are parsed in bulk.

mod consume;
mod paced;
mod probe;
mod publish;

use std::thread;

use anyhow::{Result, anyhow, bail, ensure};
pub use consume::{consume, consume_together};
pub use paced::publish_paced;
pub use probe::Probe;
pub use publish::{Publishers, Shape};

use crate::wire::{Frame, LABEL, Publishing};

const SERIAL_BYTES: usize = size_of::<u64>();

/// Runs the first on a thread of its own. If both fail, it is taken to be the cause.
pub fn side_by_side<A: Send, B>(
    first: impl FnOnce() -> Result<A> + Send,
    second: impl FnOnce() -> Result<B>,
) -> Result<(A, B)> {
    thread::scope(|scope| {
        let (first, second) = (scope.spawn(first), second());
        Ok((first.join().map_err(|_| anyhow!("a thread of the generator panicked"))??, second?))
    })
}

/// What all messages of a run hold: a serial number, then the same incompressible bytes.
pub struct Body(Vec<u8>);

impl Body {
    pub fn random(length: usize) -> Self {
        let mut bytes = vec![0; length];
        rand::fill(&mut bytes[SERIAL_BYTES..]);
        Self(bytes)
    }

    /// Writes a serial number into the body with which `bytes` start.
    pub fn stamp(bytes: &mut [u8], serial: u64) {
        bytes[..SERIAL_BYTES].copy_from_slice(&serial.to_le_bytes());
    }

    pub fn numbered(&self, serial: u64) -> Vec<u8> {
        let mut bytes = self.0.clone();
        Self::stamp(&mut bytes, serial);
        bytes
    }

    pub fn serial_of(&self, received: &[u8]) -> Result<u64> {
        match received.split_first_chunk() {
            Some((serial, rest)) if *rest == self.0[SERIAL_BYTES..] => {
                Ok(u64::from_le_bytes(*serial))
            }
            _ => bail!("a message arrived damaged"),
        }
    }
}

/// Overwrites the [`LABEL`] with which `bytes` start with letters that spell a serial number.
fn stamp_label(bytes: &mut [u8], serial: u64) {
    for (place, letter) in bytes[..LABEL.len()].iter_mut().enumerate() {
        *letter = b'a' + (serial >> (4 * place) & 15) as u8;
    }
}

/// What a publisher has heard from the server.
#[derive(Default)]
struct Replies {
    awaited: usize,
    pong_due: bool,
}

impl Replies {
    fn note(&mut self, wire: &dyn Publishing, frame: Frame) -> Result<()> {
        match frame {
            Frame::Reply(reply) => {
                ensure!(wire.is_acknowledgement(reply), "publish failed: {}", reply.escape_ascii());
                ensure!(self.awaited > 0, "the server acknowledged more than was published");
                self.awaited -= 1;
            }
            Frame::Ping => self.pong_due = true,
            Frame::Message { .. } => bail!("a publisher was sent a message"),
            Frame::Ignored => {}
        }
        Ok(())
    }
}
