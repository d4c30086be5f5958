//! A socket, with TLS or compression if the connection has negotiated it.

use std::{
    collections::VecDeque,
    io::{self, ErrorKind, Read, Write},
    net::TcpStream,
};

const READ_BYTES: usize = 64 * 1024;

/// Turns a stream of bytes into what goes over the socket, and back. It appends to `output` all
/// that it can, so that nothing waits for a later call.
pub trait Codec: Send {
    fn encode(&mut self, plain: &[u8], output: &mut Vec<u8>) -> io::Result<()>;

    fn decode(&mut self, coded: &[u8], output: &mut Vec<u8>) -> io::Result<()>;
}

/// Blocks if its socket does. If not, a write may leave bytes for `flush`.
pub struct Link {
    pub socket: TcpStream,
    layer: Option<Layer>,
}

struct Layer {
    codec: Box<dyn Codec>,
    received: Box<[u8]>,
    decoded: VecDeque<u8>,
    unsent: Vec<u8>,
}

impl Link {
    pub fn plain(socket: TcpStream) -> Self {
        Self { socket, layer: None }
    }

    pub fn coded(socket: TcpStream, mut codec: impl Codec + 'static) -> io::Result<Self> {
        // A reply may have come with the end of a handshake.
        let mut decoded = Vec::new();
        codec.decode(&[], &mut decoded)?;
        let layer = Layer {
            codec: Box::new(codec),
            received: vec![0; READ_BYTES].into(),
            decoded: decoded.into(),
            unsent: Vec::new(),
        };
        Ok(Self { socket, layer: Some(layer) })
    }
}

impl Read for Link {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(layer) = &mut self.layer else { return self.socket.read(buffer) };
        while layer.decoded.is_empty() {
            let count = self.socket.read(&mut layer.received)?;
            if count == 0 {
                return Ok(0);
            }
            let mut decoded = Vec::from(std::mem::take(&mut layer.decoded));
            layer.codec.decode(&layer.received[..count], &mut decoded)?;
            layer.decoded = decoded.into();
        }
        layer.decoded.read(buffer)
    }
}

impl Write for Link {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.flush()?;
        let Some(layer) = &mut self.layer else { return self.socket.write(bytes) };
        layer.codec.encode(bytes, &mut layer.unsent)?;
        match self.flush() {
            Err(error) if error.kind() != ErrorKind::WouldBlock => Err(error),
            _ => Ok(bytes.len()),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        let Some(layer) = &mut self.layer else { return Ok(()) };
        while !layer.unsent.is_empty() {
            let count = self.socket.write(&layer.unsent)?;
            layer.unsent.drain(..count);
        }
        Ok(())
    }
}
