//! A server that stores nothing, and so shows what the load generator and loopback allow.
//!
//! It speaks the part of NSQ's protocol that plain publishing and draining use. It counts what is
//! published and keeps one body, from which it makes up the messages that a consumer expects.

use std::{
    env,
    net::SocketAddr,
    ops::Range,
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result};
use memchr::memchr;
use nsq_e2e::{Host, Process, Sandbox, sized};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

use super::{Deployment, dial};
use crate::{
    load::Body,
    wire::{CONSUMER_WINDOW, Consuming, Link, Nsq, Publishing},
};

/// Given to this same program, with an address, to make it the server.
const ARGUMENT: &str = "--serve-as-sink";
const PORT: u16 = 14150;
const OK: &[u8] = b"\0\0\0\x06\0\0\0\0OK";
const MESSAGE_HEAD: &[u8] = b"\0\0\0\x02timestmp\0\x010123456789abcdef";
const READ_BYTES: usize = 256 * 1024;

pub struct Sink {
    process: Process,
    host: Host,
}

impl Sink {
    pub fn start(sandbox: &Arc<Sandbox>) -> Result<Self> {
        let (mut process, host) =
            (Process::new(sandbox, "sink", &env::current_exe()?), Host::claim()?);
        process.command().arg(ARGUMENT).arg(host.port(PORT).to_string());
        process.spawn()?;
        process.await_ready(|| dial(host.port(PORT)).map(drop))?;
        Ok(Self { process, host })
    }
}

impl Deployment for Sink {
    fn publishing(&self) -> Arc<dyn Publishing> {
        Arc::new(Nsq::PLAIN)
    }

    fn consuming(&self) -> Arc<dyn Consuming> {
        Arc::new(Nsq::PLAIN)
    }

    fn connect_publisher(&self, _number: usize) -> Result<Link> {
        dial(self.host.port(PORT)).map(Link::plain)
    }

    fn connect_consumers(&mut self) -> Result<Vec<Link>> {
        Ok(vec![self.connect_publisher(0)?])
    }

    fn release_consumers(&mut self, _links: Vec<Link>) -> Result<()> {
        Ok(())
    }

    fn verify(&mut self, _body: &Body, _serials: Range<u64>) -> Result<()> {
        Ok(())
    }

    fn process_ids(&self) -> Vec<u32> {
        self.process.id().into_iter().collect()
    }
}

#[derive(Default)]
struct Counts {
    undelivered: Range<u64>,
    frame: Vec<u8>,
}

/// Serves for ever, if this process was started as the sink.
pub fn serve() -> Option<Result<()>> {
    let address = env::args().nth(1).filter(|first| first == ARGUMENT).and(env::args().nth(2))?;
    Some(address.parse().context("the sink needs an address").and_then(listen))
}

#[tokio::main(flavor = "current_thread")]
async fn listen(address: SocketAddr) -> Result<()> {
    let (listener, counts) = (TcpListener::bind(address).await?, Arc::default());
    loop {
        tokio::spawn(converse(listener.accept().await?.0, Arc::clone(&counts)));
    }
}

async fn converse(mut socket: TcpStream, counts: Arc<Mutex<Counts>>) -> Result<()> {
    socket.set_nodelay(true)?;
    let (mut input, mut output, mut room) = (Vec::with_capacity(READ_BYTES), Vec::new(), 0);
    while socket.read_buf(&mut input).await? > 0 {
        {
            let mut counts = counts.lock().expect("no holder panics");
            let mut rest = &input[..];
            while let Some(after) = counts.obey(rest, &mut room, &mut output) {
                rest = after;
            }
            input.drain(..input.len() - rest.len());
            counts.deliver(&mut room, &mut output);
        }
        socket.write_all(&output).await?;
        output.clear();
    }
    Ok(())
}

impl Counts {
    /// Carries out the first command if it is whole, and returns what follows it.
    fn obey<'a>(
        &mut self,
        input: &'a [u8],
        room: &mut usize,
        output: &mut Vec<u8>,
    ) -> Option<&'a [u8]> {
        let (line, rest) = input.split_at(memchr(b'\n', input)? + 1);
        match line[0] {
            b'F' => *room += 1,
            b'R' => *room = CONSUMER_WINDOW,
            verb @ (b'P' | b'M') => {
                let (mut body, rest) = split_sized(rest)?;
                let mut count = 1;
                if verb == b'M' {
                    let (head, items) = body.split_first_chunk()?;
                    (count, body) = (u32::from_be_bytes(*head), split_sized(items)?.0);
                }
                if self.frame.is_empty() {
                    self.frame = sized([MESSAGE_HEAD, body].concat());
                }
                self.undelivered.end += u64::from(count);
                output.extend_from_slice(OK);
                return Some(rest);
            }
            _ => {}
        }
        Some(rest)
    }

    fn deliver(&mut self, room: &mut usize, output: &mut Vec<u8>) {
        for serial in self.undelivered.by_ref().take(*room) {
            let body = output.len() + size_of::<u32>() + MESSAGE_HEAD.len();
            output.extend_from_slice(&self.frame);
            Body::stamp(&mut output[body..], serial);
            *room -= 1;
        }
    }
}

fn split_sized(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (size, rest) = bytes.split_first_chunk()?;
    rest.split_at_checked(u32::from_be_bytes(*size) as usize)
}
