use std::{
    io::{Read, Result, Write},
    net::TcpStream,
    sync::Arc,
    time::Duration,
};

use flate2::write::{DeflateDecoder, DeflateEncoder};
use snap::{read::FrameDecoder, write::FrameEncoder};
use tokio_rustls::rustls::{ClientConfig, ClientConnection, Stream};

use crate::TLS_SERVER_NAME;

const TLS_RECORD_BYTES: usize = 16 << 10;
const SNAPPY_START: &[u8] = b"\xff\x06\0\0sNaPpY";

/// A socket, with TLS and compression once they are started.
pub(super) struct Transport {
    socket: TcpStream,
    tls: Option<Box<ClientConnection>>,
    compression: Option<Box<Compression>>,
}

enum Compression {
    /// With the bytes of a chunk that has not come whole.
    Snappy(Box<FrameEncoder<Vec<u8>>>, Vec<u8>),
    Deflate(Box<DeflateEncoder<Vec<u8>>>, Box<DeflateDecoder<Vec<u8>>>),
}

impl Transport {
    pub fn new(socket: TcpStream) -> Self {
        Self { socket, tls: None, compression: None }
    }

    pub fn start_tls(&mut self, config: Arc<ClientConfig>) -> anyhow::Result<()> {
        self.tls = Some(ClientConnection::new(config, TLS_SERVER_NAME.try_into()?)?.into());
        Ok(())
    }

    /// `early` has been read already, and is compressed.
    pub fn start_compression(
        &mut self,
        kind: &str,
        early: &[u8],
        plain: &mut Vec<u8>,
    ) -> Result<()> {
        let compression = match kind {
            "snappy" => Compression::Snappy(FrameEncoder::new(Vec::new()).into(), Vec::new()),
            _ => Compression::Deflate(
                DeflateEncoder::new(Vec::new(), flate2::Compression::fast()).into(),
                DeflateDecoder::new(Vec::new()).into(),
            ),
        };
        self.compression.insert(compression.into()).expand(early, plain)
    }

    pub fn send(&mut self, plain: &[u8]) -> Result<()> {
        match self.compression.as_mut().map(|it| it.compress(plain)).transpose()? {
            Some(compressed) => self.write(&compressed),
            None => self.write(plain),
        }
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        match &mut self.tls {
            Some(tls) => {
                let mut stream = Stream::new(&mut **tls, &mut self.socket);
                stream.write_all(bytes).and_then(|()| stream.flush())
            }
            None => self.socket.write_all(bytes),
        }
    }

    /// Reads once, and returns how much that was. 0 is the end.
    pub fn receive(&mut self, plain: &mut Vec<u8>, limit: Duration) -> Result<usize> {
        self.socket.set_read_timeout(Some(limit))?;
        let mut chunk = [0; 16 * 1024];
        let count = match &mut self.tls {
            Some(tls) => Stream::new(&mut **tls, &mut self.socket).read(&mut chunk)?,
            None => self.socket.read(&mut chunk)?,
        };
        match &mut self.compression {
            Some(compression) => compression.expand(&chunk[..count], plain)?,
            None => plain.extend_from_slice(&chunk[..count]),
        }
        Ok(count)
    }
}

impl Compression {
    fn compress(&mut self, plain: &[u8]) -> Result<Vec<u8>> {
        Ok(std::mem::take(match self {
            Self::Snappy(encoder, _) => pass(&mut **encoder, plain)?.get_mut(),
            Self::Deflate(encoder, _) => pass(&mut **encoder, plain)?.get_mut(),
        }))
    }

    fn expand(&mut self, compressed: &[u8], plain: &mut Vec<u8>) -> Result<()> {
        match self {
            Self::Snappy(_, partial) => {
                partial.extend_from_slice(compressed);
                while let [_, a, b, c, ..] = partial[..]
                    && let Some(chunk) =
                        partial.get(..4 + u32::from_le_bytes([a, b, c, 0]) as usize)
                {
                    assert!(chunk.len() <= TLS_RECORD_BYTES, "pynsq cannot read so long a chunk");
                    FrameDecoder::new(SNAPPY_START.chain(chunk)).read_to_end(plain)?;
                    partial.drain(..chunk.len());
                }
            }
            Self::Deflate(_, decoder) => plain.append(pass(&mut **decoder, compressed)?.get_mut()),
        }
        Ok(())
    }
}

fn pass<'a, W: Write>(writer: &'a mut W, bytes: &[u8]) -> Result<&'a mut W> {
    writer.write_all(bytes)?;
    writer.flush().map(|()| writer)
}
