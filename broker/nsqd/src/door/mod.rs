//! The front door: any broker takes any publish and serves any subscription, wherever the
//! partitions are led. TCP and HTTP are thin layers over this.

mod catalog;
mod clients;
mod control;
mod dead_letters;
mod feed;
mod interest;
mod mailbox;
mod packer;
mod publisher;
mod route;
mod subscription;

use std::time::Duration;

pub use self::{
    catalog::Refused,
    clients::{Client, ClientCounts, Clients},
    dead_letters::{redrive, undertake},
    interest::Interest,
    mailbox::Address,
    packer::{Envelope, Packer},
    publisher::{Parcel, Publisher, Receipt},
    subscription::Subscription,
};

/// How long a client is held while a leader is found. The least patient stock client waits 15 s.
const PATIENCE: Duration = Duration::from_secs(10);

/// The pauses between attempts to reach a leader. A handover is over after the first few.
#[derive(Clone, Copy, Debug, Default)]
struct Backoff(Duration);

impl Backoff {
    fn next(&mut self) -> Duration {
        self.0 = (2 * self.0).clamp(Duration::from_millis(1), Duration::from_millis(100));
        self.0
    }
}
