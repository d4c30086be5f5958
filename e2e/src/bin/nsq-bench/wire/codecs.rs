//! What an NSQ connection can be upgraded to.

use std::{
    io::{self, ErrorKind, Read, Write},
    mem,
    net::TcpStream,
    sync::Arc,
};

use anyhow::{Result, ensure};
use flate2::{
    Compression,
    write::{DeflateDecoder, DeflateEncoder},
};
use nsq_e2e::TLS_SERVER_NAME;
use snap::{read::FrameDecoder, write::FrameEncoder};
use tokio_rustls::rustls::{ClientConfig, ClientConnection};

use super::Codec;

pub struct Tls(ClientConnection);

impl Tls {
    pub fn handshake(socket: &mut TcpStream, config: Arc<ClientConfig>) -> Result<Self> {
        let mut connection = ClientConnection::new(config, TLS_SERVER_NAME.try_into()?)?;
        connection.set_buffer_limit(None);
        while connection.is_handshaking() {
            if connection.wants_write() {
                connection.write_tls(socket)?;
            } else {
                ensure!(connection.read_tls(socket)? > 0, "the server ended the handshake");
                connection.process_new_packets()?;
            }
        }
        while connection.wants_write() {
            connection.write_tls(socket)?;
        }
        Ok(Self(connection))
    }
}

impl Codec for Tls {
    fn encode(&mut self, plain: &[u8], output: &mut Vec<u8>) -> io::Result<()> {
        self.0.writer().write_all(plain)?;
        while self.0.wants_write() {
            self.0.write_tls(output)?;
        }
        Ok(())
    }

    fn decode(&mut self, mut coded: &[u8], output: &mut Vec<u8>) -> io::Result<()> {
        loop {
            match self.0.reader().read_to_end(output) {
                Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
                _ if coded.is_empty() || self.0.read_tls(&mut coded)? == 0 => return Ok(()),
                _ => self.0.process_new_packets().map_err(io::Error::other)?,
            };
        }
    }
}

pub struct Snappy {
    encoder: FrameEncoder<Vec<u8>>,
    /// Given whole chunks only, since it cannot resume in the middle of one.
    decoder: FrameDecoder<io::Cursor<Vec<u8>>>,
    partial: Vec<u8>,
}

impl Snappy {
    pub fn new() -> Self {
        let decoder = FrameDecoder::new(io::Cursor::default());
        Self { encoder: FrameEncoder::new(Vec::new()), decoder, partial: Vec::new() }
    }
}

impl Codec for Snappy {
    fn encode(&mut self, plain: &[u8], output: &mut Vec<u8>) -> io::Result<()> {
        self.encoder.write_all(plain)?;
        self.encoder.flush()?;
        output.append(self.encoder.get_mut());
        Ok(())
    }

    fn decode(&mut self, coded: &[u8], output: &mut Vec<u8>) -> io::Result<()> {
        self.partial.extend_from_slice(coded);
        let mut rest = &self.partial[..];
        while let [_kind, a, b, c, data @ ..] = rest
            && let Some(next) = data.get(u32::from_le_bytes([*a, *b, *c, 0]) as usize..)
        {
            rest = next;
        }
        let rest = rest.to_vec();
        self.partial.truncate(self.partial.len() - rest.len());
        *self.decoder.get_mut() = io::Cursor::new(mem::replace(&mut self.partial, rest));
        self.decoder.read_to_end(output).map(drop)
    }
}

pub struct Deflate {
    encoder: DeflateEncoder<Vec<u8>>,
    decoder: DeflateDecoder<Vec<u8>>,
}

impl Deflate {
    /// The generator's own compression is the cheapest, since the server's is what is measured.
    pub fn new() -> Self {
        let encoder = DeflateEncoder::new(Vec::new(), Compression::fast());
        Self { encoder, decoder: DeflateDecoder::new(Vec::new()) }
    }
}

impl Codec for Deflate {
    fn encode(&mut self, plain: &[u8], output: &mut Vec<u8>) -> io::Result<()> {
        self.encoder.write_all(plain)?;
        self.encoder.flush()?;
        output.append(self.encoder.get_mut());
        Ok(())
    }

    fn decode(&mut self, coded: &[u8], output: &mut Vec<u8>) -> io::Result<()> {
        self.decoder.write_all(coded)?;
        self.decoder.flush()?;
        output.append(self.decoder.get_mut());
        Ok(())
    }
}
