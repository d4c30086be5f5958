//! What all parts of a running broker share.

use std::sync::Arc;

use nsq_cluster::{BrokerId, Registration, Store};
use nsq_protocol::Limits;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    auth::Auth,
    capacity::Capacity,
    data::{DataDirectory, Space},
    door::Clients,
    http,
    logging::LogLevel,
    options::Options,
    peer::Links,
    replicas::Replicas,
    tcp::Producer,
    tls::Tls,
};

/// What clients are told. They compare it with nsqd's versions, and the fork's look for `-HA.`.
pub const VERSION: &str = "1.3.0-HA.1";

pub struct Broker {
    pub me: BrokerId,
    pub cluster_uid: String,
    pub registration: Registration,
    pub started_at: u64,
    pub options: Options,
    pub limits: Limits,
    pub capacity: Capacity,
    pub log_level: LogLevel,
    pub tls: Option<Tls>,
    pub https_port: Option<u16>,
    pub auth: Option<Auth>,
    pub store: Store,
    pub data: DataDirectory,
    pub space: Arc<Space>,
    pub replicas: Replicas,
    pub links: Links,
    pub clients: Clients,
    pub producers: Clients<Producer>,
    pub http: http::State,
    /// Tells clients' connections to finish.
    pub stopping: CancellationToken,
    pub connections: TaskTracker,
}
