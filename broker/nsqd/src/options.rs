//! The command line. Each flag is also an environment variable: `--data-path` is `NSQD_DATA_PATH`.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use clap::{ArgAction, Args, CommandFactory, FromArgMatches, Parser, value_parser};
use humantime::parse_duration;
use nsq_log::MAX_BODY_BYTES;
use nsq_protocol::Limits;
use tracing::Level;

/// A replicated, partitioned NSQ broker. With no flags it is a durable broker on loopback.
#[derive(Debug, Parser)]
#[command(name = "nsqd", version)]
pub struct Options {
    /// Where messages are kept
    #[arg(long, value_name = "DIRECTORY", default_value = "./nsqd-data")]
    pub data_path: PathBuf,
    /// For NSQ's TCP protocol
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:4150")]
    pub tcp_address: SocketAddr,
    /// For nsqd's HTTP API
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:4151")]
    pub http_address: SocketAddr,
    /// For nsqlookupd's HTTP API
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:4161")]
    pub lookup_address: SocketAddr,
    /// The host that lookups give to clients [default: the TCP address's, or the host name]
    #[arg(long, value_name = "HOST")]
    pub broadcast_address: Option<String>,
    /// Holds the token for destructive HTTP calls. Without one, only loopback may make them
    #[arg(long, value_name = "FILE")]
    pub admin_token_file: Option<PathBuf>,
    /// debug, info, warn or error
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    pub log_level: Level,
    /// Create a topic when a client first uses it
    #[arg(long, action = ArgAction::Set, default_value_t = true)]
    pub auto_create_topics: bool,
    /// Create a channel when a client first subscribes to it
    #[arg(long, action = ArgAction::Set, default_value_t = true)]
    pub auto_create_channels: bool,
    #[command(flatten)]
    limits: LimitOptions,
    #[command(flatten)]
    pub cluster: ClusterOptions,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Limits")]
struct LimitOptions {
    /// How long a consumer has to answer a message, unless it asks for another time
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = parse_duration)]
    msg_timeout: Duration,
    /// The longest that a consumer may keep a message
    #[arg(long, value_name = "DURATION", default_value = "15m", value_parser = parse_duration)]
    max_msg_timeout: Duration,
    /// The longest delay of a REQ or DPUB
    #[arg(long, value_name = "DURATION", default_value = "72h", value_parser = parse_duration)]
    max_req_timeout: Duration,
    /// The longest heartbeat interval that a client may ask for
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = parse_duration)]
    max_heartbeat_interval: Duration,
    /// The largest message
    #[arg(long, value_name = "BYTES", default_value_t = 1 << 20, value_parser = value_parser!(u32).range(1..=MAX_BODY_BYTES as i64))]
    max_msg_size: u32,
    /// The largest MPUB
    #[arg(long, value_name = "BYTES", default_value_t = 5 << 20, value_parser = value_parser!(u32).range(1..=MAX_BODY_BYTES as i64))]
    max_body_size: u32,
    /// The most messages that one consumer may hold
    #[arg(long, value_name = "COUNT", default_value_t = 2500, value_parser = value_parser!(u32).range(1..=i32::MAX as i64))]
    max_rdy_count: u32,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterOptions {
    /// The etcd that holds the cluster's metadata. Without it the broker stands alone
    #[arg(long, value_name = "URL[,URL]", value_delimiter = ',', requires_all = ["node_name", "peer_address"])]
    pub etcd: Vec<String>,
    /// This broker's name, which must stay with its data
    #[arg(long, value_name = "NAME", requires = "etcd")]
    pub node_name: Option<String>,
    /// For other brokers
    #[arg(long, value_name = "IP:PORT", requires = "etcd")]
    pub peer_address: Option<SocketAddr>,
    /// The host that other brokers dial [default: the peer address's, or the broadcast address]
    #[arg(long, value_name = "HOST", requires = "etcd")]
    pub peer_broadcast_address: Option<String>,
    /// Tells clusters apart that share an etcd
    #[arg(long, value_name = "NAME", default_value = "default")]
    pub cluster_id: String,
    /// Replicas are spread over zones
    #[arg(long, value_name = "NAME", requires = "etcd")]
    pub zone: Option<String>,
    /// How many brokers there will be. Below 3, new topics get that many replicas
    #[arg(long, value_name = "COUNT", requires = "etcd", value_parser = value_parser!(u32).range(1..))]
    pub cluster_size: Option<u32>,
    /// How long to wait for etcd at start
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = parse_duration)]
    pub etcd_wait: Duration,
    /// Holds ca.crt, tls.crt and tls.key, for mutual TLS with etcd
    #[arg(long, value_name = "DIRECTORY", requires = "etcd")]
    pub etcd_tls_dir: Option<PathBuf>,
    /// The same for other brokers. The certificate must be for the name nsqd-peer
    #[arg(long, value_name = "DIRECTORY", requires = "etcd")]
    pub peer_tls_dir: Option<PathBuf>,
    /// Stand for election as the balancer. On Kubernetes the operator is the balancer
    #[arg(long, action = ArgAction::Set, default_value_t = true)]
    pub balancer: bool,
    /// How long a broker may be absent before its replicas are rebuilt elsewhere
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = parse_duration)]
    pub replace_after: Duration,
}

impl Options {
    /// Exits with a message if the flags are wrong.
    pub fn from_process() -> Self {
        let command = Self::command().mut_args(|flag| {
            let variable = format!("NSQD_{}", flag.get_id().as_str().to_uppercase());
            flag.env(&*variable.leak()).hide_env_values(true)
        });
        Self::from_arg_matches(&command.get_matches()).unwrap_or_else(|error| error.exit())
    }

    pub fn limits(&self) -> Limits {
        let limits = &self.limits;
        Limits {
            max_msg_size: limits.max_msg_size as usize,
            max_body_size: limits.max_body_size as usize,
            max_rdy_count: limits.max_rdy_count,
            msg_timeout: limits.msg_timeout,
            max_msg_timeout: limits.max_msg_timeout,
            max_req_timeout: limits.max_req_timeout,
            max_heartbeat_interval: limits.max_heartbeat_interval,
        }
    }
}
