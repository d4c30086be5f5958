//! A network between the servers that can be cut, and needs no privileges.
//!
//! Servers advertise a relay in place of their own address. A cut holds bytes back, and the end
//! of a stream too, so both sides see silence. What was held arrives late, as it would over TCP.

use std::{
    collections::BTreeSet,
    fs,
    net::SocketAddr,
    sync::{
        Arc, Mutex,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
};

use anyhow::Result;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    runtime::{self, Runtime},
    sync::watch,
    task::spawn_blocking,
};

use crate::{Host, ProcessIds, Sandbox};

/// From one server to another, by their names.
type Direction = (String, String);

pub struct Network {
    runtime: Runtime,
    shared: Arc<Shared>,
    hosts: Mutex<Vec<Host>>,
}

struct Shared {
    process_ids: ProcessIds,
    cuts: watch::Sender<BTreeSet<Direction>>,
    spared_packets: AtomicI64,
}

impl Network {
    pub fn new(sandbox: &Sandbox) -> Result<Self> {
        let shared = Shared {
            process_ids: sandbox.process_ids().clone(),
            cuts: watch::Sender::default(),
            spared_packets: AtomicI64::new(i64::MAX),
        };
        Ok(Self {
            runtime: runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?,
            shared: Arc::new(shared),
            hosts: Mutex::default(),
        })
    }

    /// An address with the same port, through which the sandbox's servers reach this one.
    pub fn relay(&self, server: &str, address: SocketAddr) -> Result<SocketAddr> {
        let host = Host::claim()?;
        let front = host.port(address.port());
        let listener = self.runtime.block_on(TcpListener::bind(front))?;
        self.hosts.lock().expect("no holder panics").push(host);
        let (shared, server) = (self.shared.clone(), server.to_owned());
        self.runtime.spawn(async move {
            loop {
                if let Ok((caller, _)) = listener.accept().await {
                    tokio::spawn(shared.clone().carry(caller, server.clone(), address));
                }
            }
        });
        Ok(front)
    }

    /// Holds back all that `from` sends to `to`, whichever of them dialled.
    pub fn cut(&self, from: &str, to: &str) {
        self.shared.cuts.send_modify(|cuts| cuts.extend([(from.into(), to.into())]));
    }

    /// Cuts both ways between `server` and each of `others`.
    pub fn sever(&self, server: &str, others: &[String]) {
        for other in others {
            self.cut(server, other);
            self.cut(other, server);
        }
    }

    pub fn heal(&self) {
        self.shared.cuts.send_modify(BTreeSet::clear);
    }

    /// Drops the packet, or what one read returns, that follows the next `spared`. Its connection
    /// breaks, as that is the only way in which TCP loses anything.
    pub fn lose_packet_after(&self, spared: i64) {
        self.shared.spared_packets.store(spared, Relaxed);
    }

    /// Returns whether that packet came.
    pub fn stop_losing(&self) -> bool {
        self.shared.spared_packets.swap(i64::MAX, Relaxed) < 0
    }
}

impl Shared {
    /// Ends when either side does, which closes both.
    async fn carry(
        self: Arc<Self>,
        mut caller: TcpStream,
        server: String,
        address: SocketAddr,
    ) -> Option<()> {
        let mut callee = TcpStream::connect(address).await.ok()?;
        caller.set_nodelay(true).and(callee.set_nodelay(true)).ok()?;
        let ends = (caller.peer_addr().ok()?, caller.local_addr().ok()?);
        let mut servers = self.process_ids.all().into_iter();
        let find = move || servers.find(|(_, id)| holds_socket(*id, ends) == Some(true));
        let (client, _) = spawn_blocking(find).await.ok()??;

        let (requests, replies_out) = caller.split();
        let (replies, requests_out) = callee.split();
        tokio::select! {
            _ = self.pass(requests, requests_out, (client.clone(), server.clone())) => None,
            _ = self.pass(replies, replies_out, (server, client)) => None,
        }
    }

    async fn pass(
        &self,
        mut source: ReadHalf<'_>,
        mut sink: WriteHalf<'_>,
        direction: Direction,
    ) -> Option<()> {
        let (mut cuts, mut buffer) = (self.cuts.subscribe(), vec![0; 64 << 10]);
        // What the other direction has yet to carry must not be lost with a failed write.
        let mut delivers = true;
        loop {
            let count = source.read(&mut buffer).await.unwrap_or(0);
            cuts.wait_for(|cuts| !cuts.contains(&direction)).await.ok()?;
            if count == 0 || self.spared_packets.fetch_sub(1, Relaxed) == 0 {
                return None;
            }
            delivers = delivers && sink.write_all(&buffer[..count]).await.is_ok();
        }
    }
}

/// Whether the process has the socket with these local and remote ends. All servers dial from
/// 127.0.0.1, and the machine's list of sockets can take seconds to read, so we look at theirs.
fn holds_socket(process: u32, ends: (SocketAddr, SocketAddr)) -> Option<bool> {
    let handle = pidfd_open(Pid::from_raw(process.try_into().ok()?)?, PidfdFlags::empty()).ok()?;
    let ends_of = |file: fs::DirEntry| {
        fs::read_link(file.path()).ok()?.to_str()?.strip_prefix("socket:")?;
        let number = file.file_name().to_str()?.parse().ok()?;
        let socket = pidfd_getfd(&handle, number, PidfdGetfdFlags::empty()).ok()?;
        let socket = std::net::TcpStream::from(socket);
        Some((socket.local_addr().ok()?, socket.peer_addr().ok()?))
    };
    let files = fs::read_dir(format!("/proc/{process}/fd")).ok()?.flatten();
    Some(files.filter_map(ends_of).any(|found| found == ends))
}
