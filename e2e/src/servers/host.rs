use std::{
    io::ErrorKind,
    net::{Ipv4Addr, SocketAddr, TcpListener},
};

use anyhow::{Context, Result, bail};

const CLAIM_PORT: u16 = 14000;

/// An address in 127.0.0.0/8 that no other test or benchmark on this machine is using.
///
/// With an address to itself a server can use fixed ports and find them free after a restart.
/// Those ports should lie below the kernel's ephemeral range, and differ from the server's
/// defaults, which an installed copy may hold on all addresses.
pub struct Host {
    ip: Ipv4Addr,
    _claim: TcpListener,
}

impl Host {
    pub fn claim() -> Result<Self> {
        for _ in 0..100 {
            let [b, c, d] = [(); 3].map(|()| rand::random_range(1..255));
            let ip = Ipv4Addr::new(127, b, c, d);
            match TcpListener::bind((ip, CLAIM_PORT)) {
                Ok(claim) => return Ok(Self { ip, _claim: claim }),
                Err(error) if error.kind() == ErrorKind::AddrInUse => {}
                Err(error) => return Err(error).context("all of 127.0.0.0/8 must be loopback"),
            }
        }
        bail!("port {CLAIM_PORT} is taken on every loopback address")
    }

    pub fn ip(&self) -> Ipv4Addr {
        self.ip
    }

    pub fn port(&self, port: u16) -> SocketAddr {
        (self.ip, port).into()
    }
}
