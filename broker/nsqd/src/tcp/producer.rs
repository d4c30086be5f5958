//! A connection that has published, for statistics.

use std::{collections::BTreeMap, net::SocketAddr};

use nsq_protocol::{TopicName, identify::ClientLabels};
use parking_lot::Mutex;

#[derive(Debug)]
pub struct Producer {
    pub labels: ClientLabels,
    pub address: SocketAddr,
    pub connected_at: u64,
    /// Acknowledged messages.
    pub pub_counts: Mutex<BTreeMap<TopicName, u64>>,
}
