use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};

/// The DNS name that every broker's peer certificate carries. Brokers dial each other by IP
/// address, so that a restarted pod is reached without waiting for DNS.
pub const PEER_TLS_NAME: &str = "nsqd-peer";

/// A broker's `--node-name`; on Kubernetes, its pod's name. Cloning is cheap.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct BrokerId(Arc<str>);

impl BrokerId {
    pub fn new(name: &str) -> Self {
        Self(name.into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for BrokerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// What a broker says about itself when it starts. The record outlives the process.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registration {
    /// The host that clients are told to connect to.
    pub broadcast_address: String,
    pub hostname: String,
    pub tcp_port: u16,
    pub http_port: u16,
    pub lookup_port: u16,
    /// `host:port` for other brokers.
    pub peer_address: String,
    pub zone: Option<String>,
    pub version: String,
}

/// What the operator says about a broker. It may be written before the broker first starts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Marks {
    /// The machine; without it, [`Registration::hostname`].
    pub host: Option<String>,
    /// Overrides [`Registration::zone`].
    pub zone: Option<String>,
    /// The broker keeps its replicas and should lead none.
    pub cordoned: bool,
    /// The broker is leaving and should hold nothing.
    pub draining: bool,
}
