//! The HTTP APIs of nsqd and of nsqlookupd, each on its own port, in both dialects. Also what a
//! broker tells others unasked: existing nsqlookupds, and statsd.

mod access;
mod body;
mod browsers;
mod call;
mod channels;
mod config;
mod listener;
mod lookup;
mod lookupds;
mod messages;
mod meter;
mod metrics;
mod overview;
mod page;
mod peek;
mod placement;
mod plan;
mod policies;
mod publish;
mod recovery;
mod reply;
mod routes;
mod state;
mod stats;
mod subject;
mod tombstones;
mod topics;

use std::sync::Arc;

pub use self::{
    access::read_token,
    browsers::host_name,
    listener::{serve, serve_tls},
    lookupds::known_channels,
    state::State,
};
use self::{
    call::Call,
    reply::{Failure, Reply},
};
use crate::broker::Broker;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    Nsqd,
    Lookup,
}

/// The work that no request starts. It runs until it is dropped.
pub async fn background(broker: Arc<Broker>) {
    tokio::join!(lookupds::stay_registered(&broker), stats::measure_and_push(&broker));
}
