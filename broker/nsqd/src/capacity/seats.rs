//! A bound on connections, low enough that clients cannot take the descriptors that logs need.

use std::{sync::Arc, time::Duration};

use rustix::process::{Resource, getrlimit};
use tokio::{
    io::{AsyncWriteExt, copy, sink},
    net::TcpStream,
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

/// The least that is kept back for logs, peers and etcd.
const OWN_FILES: u64 = 64;
/// How many may be told at once why they are turned away.
const FAREWELLS: usize = 16;
const FAREWELL_LIMIT: Duration = Duration::from_secs(1);

pub struct Seats {
    count: usize,
    free: Arc<Semaphore>,
    farewells: Arc<Semaphore>,
}

pub type Seat = OwnedSemaphorePermit;

impl Seats {
    pub fn new(wanted: u32) -> Self {
        let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let spare = files.saturating_sub(OWN_FILES.max(files / 8)).max(1);
        let count = spare.min(wanted.into()) as usize;
        let [free, farewells] = [count, FAREWELLS].map(|count| Arc::new(Semaphore::new(count)));
        Self { count, free, farewells }
    }

    pub fn for_http(&self) -> Option<Seat> {
        self.free.clone().try_acquire_owned().ok()
    }

    /// Leaves a sixteenth, so that probes and administrators still get in.
    pub fn for_tcp(&self) -> Option<Seat> {
        self.for_http().filter(|_| self.free.available_permits() >= self.count / 16)
    }

    pub fn why_not(&self) -> String {
        format!(
            "this broker has room for {} connections; raise --max-connections or its limit on \
             open files",
            self.count
        )
    }

    /// Reads on for a moment, as closing with input unread could wipe out the reply.
    pub fn turn_away(&self, mut stream: TcpStream, reply: Vec<u8>) {
        let Ok(permit) = self.farewells.clone().try_acquire_owned() else { return };
        tokio::spawn(timeout(FAREWELL_LIMIT, async move {
            let _permit = permit;
            stream.write_all(&reply).await?;
            stream.shutdown().await?;
            copy(&mut stream, &mut sink()).await
        }));
    }
}
