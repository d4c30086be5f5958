//! Talking to other brokers, over gRPC.
//!
//! One stream per pair of brokers carries all their partitions: replication, forwarded publishes
//! and consumers' feeds. The broker whose name sorts first dials. Catching up uses a second
//! connection, so that it does not delay commits.

mod dial;
mod feed;
pub mod frame;
mod hearsay;
mod hello;
mod link;
mod listen;
mod page;
mod question;
mod session;
pub mod survey;

mod rpc {
    include!(concat!(env!("OUT_DIR"), "/nsq.Peer.rs"));
}

use std::{sync::Arc, time::Duration};

use foldhash::HashMap;
use nsq_cluster::{BrokerId, TlsIdentity};
use parking_lot::{Mutex, RwLock};

pub use self::{
    dial::dial_all,
    feed::{Attach, Delivery, FeedEvent, FeedRequest},
    frame::Outcome,
    link::Link,
    listen::listen,
    page::{Page, Peek, PeekFrom, Peeked, Portable},
    question::{Question, Response, StoredMessage, TraceEvent, TraceQuery},
};
use crate::data::DiskReport;

/// Flow control is left to the senders, who bound what they have outstanding.
const WINDOW_BYTES: u32 = 32 << 20;
const HTTP2_FRAME_BYTES: u32 = 1 << 20;
const CONNECT_LIMIT: Duration = Duration::from_secs(2);
/// Frees the sockets of streams that were given up. Heartbeats notice a dead peer much sooner.
const KEEPALIVE: Duration = Duration::from_secs(10);

/// The open links.
pub struct Links {
    open: RwLock<HashMap<BrokerId, Arc<Link>>>,
    tls: Option<TlsIdentity>,
    own_disk: Mutex<DiskReport>,
}

impl Links {
    pub fn new(tls: Option<TlsIdentity>) -> Self {
        Self { open: RwLock::default(), tls, own_disk: Mutex::new(DiskReport::AMPLE) }
    }

    pub fn get(&self, peer: &BrokerId) -> Option<Arc<Link>> {
        self.open.read().get(peer).cloned()
    }

    pub fn all(&self) -> Vec<Arc<Link>> {
        self.open.read().values().cloned().collect()
    }

    /// Gives the last answers of clients that have just gone a moment to leave this process.
    pub async fn flush(&self) {
        if !self.open.read().is_empty() {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    pub fn own_disk(&self) -> DiskReport {
        *self.own_disk.lock()
    }

    /// Sets what heartbeats say about our disk, and returns what they said before.
    pub fn report_disk(&self, report: DiskReport) -> DiskReport {
        let before = std::mem::replace(&mut *self.own_disk.lock(), report);
        if before != report {
            self.all().iter().for_each(|link| link.send_heartbeat(report));
        }
        before
    }
}
