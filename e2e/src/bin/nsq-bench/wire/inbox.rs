use std::io::{ErrorKind, Read};

use anyhow::{Context, Result, bail};

use super::{Frame, Wire};

/// Bytes from one socket, parsed in place.
pub struct Inbox {
    buffer: Box<[u8]>,
    filled: usize,
}

/// What one read found.
#[derive(PartialEq, Eq)]
pub enum Received {
    /// Nothing before the socket would block, or timed out.
    Nothing,
    /// All that was waiting.
    All,
    /// A full buffer, and more may be waiting.
    Part,
}

impl Inbox {
    /// `capacity` must exceed the largest frame.
    pub fn new(capacity: usize) -> Self {
        Self { buffer: vec![0; capacity].into(), filled: 0 }
    }

    /// Reads once, and passes each frame that is now whole to `handle`.
    pub fn receive(
        &mut self,
        wire: &dyn Wire,
        socket: &mut impl Read,
        mut handle: impl FnMut(Frame) -> Result<()>,
    ) -> Result<Received> {
        self.filled += match socket.read(&mut self.buffer[self.filled..]) {
            Ok(0) => bail!("the server closed the connection"),
            Ok(count) => count,
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(Received::Nothing),
            Err(error) if error.kind() == ErrorKind::Interrupted => return Ok(Received::Part),
            Err(error) => return Err(error).context("cannot read from the server"),
        };
        let full = self.filled == self.buffer.len();
        let mut used = 0;
        while let Some((frame, length)) = wire.parse(&self.buffer[used..self.filled])? {
            handle(frame)?;
            used += length;
        }
        self.buffer.copy_within(used..self.filled, 0);
        self.filled -= used;
        Ok(if full { Received::Part } else { Received::All })
    }
}
