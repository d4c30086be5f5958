//! The settings. Each is a flag, an environment variable and a key of the `--config` file:
//! `--data-path`, `NSQD_DATA_PATH` and `data_path`.

mod ignored;
mod sources;
mod values;

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
    path::PathBuf,
    time::Duration,
};

use clap::{ArgAction, Args, Parser, ValueEnum, value_parser};
use ipnet::IpNet;
use nsq_log::MAX_BODY_BYTES;
use nsq_protocol::Limits;
use serde_json::Value;
use tracing::Level;

use self::values::{
    auth_url, duration, host_and_port, listen_address, network, optional_listen_address, period,
    quantile, switch, tls_required,
};
use crate::logging::{LogFormat, parse_level};

pub const DEFAULT_DATA_PATH: &str = "./nsqd-data";

/// A replicated, partitioned NSQ broker. With no flags it is a durable broker on loopback.
#[derive(Debug, Parser)]
#[command(name = "nsqd", version)]
pub struct Options {
    /// A TOML file of settings. Flags and environment variables win over it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where messages are kept
    #[arg(long, value_name = "DIRECTORY", default_value = DEFAULT_DATA_PATH)]
    pub data_path: PathBuf,
    /// For NSQ's TCP protocol
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:4150", value_parser = listen_address)]
    pub tcp_address: SocketAddr,
    /// For nsqd's HTTP API
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:4151", value_parser = listen_address)]
    pub http_address: SocketAddr,
    /// For the same over TLS, if there is a certificate. Empty for none [default: port 4152 beside the HTTP address]
    #[arg(long, value_name = "HOST:PORT", value_parser = optional_listen_address)]
    https_address: Option<::std::option::Option<SocketAddr>>,
    /// For nsqlookupd's HTTP API
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:4161", value_parser = listen_address)]
    pub lookup_address: SocketAddr,
    /// The host that lookups give to clients [default: the TCP address's, or the host name]
    #[arg(long, value_name = "HOST")]
    pub broadcast_address: Option<String>,
    /// The TCP port that lookups give to clients [default: the one listened on]
    #[arg(long, value_name = "PORT")]
    pub broadcast_tcp_port: Option<u16>,
    /// The HTTP port that lookups give to clients [default: the one listened on]
    #[arg(long, value_name = "PORT")]
    pub broadcast_http_port: Option<u16>,
    /// An existing nsqlookupd to register with. Repeatable
    #[arg(long, value_name = "HOST:PORT", value_delimiter = ',', value_parser = host_and_port)]
    pub lookupd_tcp_address: Vec<String>,
    /// How long a tombstone lasts
    #[arg(long, value_name = "DURATION", default_value = "45s", value_parser = duration)]
    pub tombstone_lifetime: Duration,
    /// Holds the token for destructive HTTP calls. Without one, only loopback may make them
    #[arg(long, value_name = "FILE")]
    pub admin_token_file: Option<PathBuf>,
    /// A network whose hosts may make those calls without the token. Repeatable
    #[arg(long, value_name = "CIDR", value_delimiter = ',', value_parser = network)]
    pub admin_trusted_network: Vec<IpNet>,
    /// A DNS name by which browsers may reach this broker, besides its own. Repeatable
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = crate::http::host_name)]
    pub admin_host: Vec<String>,
    /// An auth server. With one, clients must AUTH before they publish or subscribe. Repeatable
    #[arg(long, value_name = "HOST:PORT|URL", value_delimiter = ',', value_parser = auth_url)]
    pub auth_http_address: Vec<String>,
    /// How auth servers are asked
    #[arg(long, value_name = "METHOD", default_value = "get", ignore_case = true)]
    pub auth_http_request_method: AuthMethod,
    /// How long to wait for a connection to an auth server or an nsqlookupd
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = period)]
    pub http_client_connect_timeout: Duration,
    /// How long to wait for its answer
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = period)]
    pub http_client_request_timeout: Duration,
    /// A quantile of the time from publish to FIN for /stats, such as 0.99. Repeatable
    #[arg(long, value_name = "QUANTILE", value_delimiter = ',', value_parser = quantile)]
    pub e2e_processing_latency_percentile: Vec<f64>,
    /// How far back those quantiles look
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = period)]
    pub e2e_processing_latency_window_time: Duration,
    /// debug, info, warn or error
    #[arg(long, value_name = "LEVEL", default_value = "info", value_parser = parse_level)]
    pub log_level: Level,
    /// Lines of text, or one JSON object on each line
    #[arg(long, value_name = "FORMAT", default_value = "text", ignore_case = true)]
    pub log_format: LogFormat,
    /// Create a topic when a client first uses it
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, default_value_t = true, value_parser = switch)]
    pub auto_create_topics: bool,
    /// Create a channel when a client first subscribes to it
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, default_value_t = true, value_parser = switch)]
    pub auto_create_channels: bool,
    /// How often all logs are read and checked for damage
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = period)]
    pub scrub_interval: Duration,
    /// How fast they are read for that. 0 for never
    #[arg(long, value_name = "BYTES", default_value_t = 4 << 20)]
    pub scrub_bytes_per_second: u64,
    /// The most memory for bytes from and to clients, half for each direction
    #[arg(long, value_name = "BYTES", default_value_t = 96 << 20, value_parser = value_parser!(u64).range(1 << 20..=1 << 40), help_heading = "Limits")]
    pub max_buffered_bytes: u64,
    /// The most TCP and HTTP connections, if the limit on open files allows as many
    #[arg(long, value_name = "COUNT", default_value_t = 100_000, value_parser = value_parser!(u32).range(1..), help_heading = "Limits")]
    pub max_connections: u32,
    #[command(flatten)]
    limits: LimitOptions,
    #[command(flatten)]
    pub tls: TlsOptions,
    #[command(flatten)]
    pub statsd: StatsdOptions,
    #[command(flatten)]
    pub cluster: ClusterOptions,
    /// What to tell the user about their settings, once there is a log.
    #[arg(skip)]
    pub remarks: Vec<String>,
    /// By the key in the configuration file.
    #[arg(skip)]
    shown: BTreeMap<String, Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum AuthMethod {
    Get,
    Post,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Limits")]
struct LimitOptions {
    /// How long a consumer has to answer a message, unless it asks for another time
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = period)]
    msg_timeout: Duration,
    /// The longest that a consumer may keep a message
    #[arg(long, value_name = "DURATION", default_value = "15m", value_parser = period)]
    max_msg_timeout: Duration,
    /// The longest delay of a REQ or DPUB
    #[arg(long, value_name = "DURATION", default_value = "72h", value_parser = duration)]
    max_req_timeout: Duration,
    /// The longest heartbeat interval that a client may ask for
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = period)]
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
    /// The most consumers of one channel on this broker. 0 for no limit
    #[arg(long, value_name = "COUNT", default_value_t = 0)]
    max_channel_consumers: u32,
    /// The largest output buffer that a client is granted
    #[arg(long, value_name = "BYTES", default_value_t = 64 << 10)]
    max_output_buffer_size: u32,
    /// The longest output delay that a client may ask for
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = duration)]
    max_output_buffer_timeout: Duration,
    /// Let clients ask for snappy compression
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, default_value_t = true, value_parser = switch)]
    snappy: bool,
    /// Let clients ask for deflate compression
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, default_value_t = true, value_parser = switch)]
    deflate: bool,
    /// The highest deflate level that a client is granted
    #[arg(long, value_name = "1-9", default_value_t = 6, value_parser = value_parser!(u32).range(1..=9))]
    max_deflate_level: u32,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "TLS for clients")]
pub struct TlsOptions {
    /// The certificate and its chain, in PEM. It is read again when it changes
    #[arg(long = "tls-cert", value_name = "FILE", requires = "key")]
    pub cert: Option<PathBuf>,
    /// Its private key
    #[arg(long = "tls-key", value_name = "FILE", requires = "cert")]
    pub key: Option<PathBuf>,
    /// The authorities for clients' certificates, and for auth servers' [default for those: the system's]
    #[arg(
        long = "tls-root-ca-file",
        value_name = "FILE",
        required_if_eq("client_auth_policy", "require-verify")
    )]
    pub root_ca_file: Option<PathBuf>,
    /// Ask clients for a certificate. Implies --tls-required
    #[arg(long = "tls-client-auth-policy", value_name = "POLICY", requires = "cert")]
    pub client_auth_policy: Option<ClientAuthPolicy>,
    /// Refuse clients without TLS: true, false, or tcp-https to leave plain HTTP open
    #[arg(long = "tls-required", value_name = "BOOL|tcp-https", default_value = "false", value_parser = tls_required)]
    pub required: TlsRequired,
    /// The oldest version to accept. Those before tls1.2 never are
    #[arg(
        long = "tls-min-version",
        value_name = "VERSION",
        default_value = "tls1.2",
        ignore_case = true
    )]
    pub min_version: TlsVersion,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum ClientAuthPolicy {
    /// Any certificate
    Require,
    /// One that an authority in --tls-root-ca-file has signed
    RequireVerify,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TlsRequired {
    No,
    ExceptHttp,
    Yes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum TlsVersion {
    #[value(name = "tls1.1", aliases = ["tls1.0", "ssl3.0"], hide = true)]
    Obsolete,
    #[value(name = "tls1.2")]
    Tls12,
    #[value(name = "tls1.3")]
    Tls13,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "statsd")]
pub struct StatsdOptions {
    /// Where to send statistics, over UDP
    #[arg(long = "statsd-address", value_name = "HOST:PORT", value_parser = host_and_port)]
    pub address: Option<String>,
    /// What keys start with. %s stands for this broker
    #[arg(long = "statsd-prefix", value_name = "TEXT", default_value = "nsq.%s")]
    pub prefix: String,
    /// How often to send them
    #[arg(long = "statsd-interval", value_name = "DURATION", default_value = "60s", value_parser = period)]
    pub interval: Duration,
    /// The largest packet
    #[arg(long = "statsd-udp-packet-size", value_name = "BYTES", default_value_t = 508)]
    pub udp_packet_size: usize,
    /// Leave out ephemeral topics and channels
    #[arg(long = "statsd-exclude-ephemeral", value_name = "BOOL", action = ArgAction::Set, default_value_t = false, value_parser = switch)]
    pub exclude_ephemeral: bool,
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
    #[arg(long, value_name = "HOST:PORT", requires = "etcd", value_parser = listen_address)]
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
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = duration)]
    pub etcd_wait: Duration,
    /// Holds ca.crt, tls.crt and tls.key, for mutual TLS with etcd
    #[arg(long, value_name = "DIRECTORY", requires = "etcd")]
    pub etcd_tls_dir: Option<PathBuf>,
    /// The same for other brokers. The certificate must be for the name nsqd-peer
    #[arg(long, value_name = "DIRECTORY", requires = "etcd")]
    pub peer_tls_dir: Option<PathBuf>,
    /// Stand for election as the balancer. On Kubernetes the operator is the balancer
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, default_value_t = true, value_parser = switch)]
    pub balancer: bool,
    /// How long a broker may be absent before its replicas are rebuilt elsewhere
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = duration)]
    pub replace_after: Duration,
}

impl Options {
    /// Exits with a message if the settings are wrong.
    pub fn from_process() -> Self {
        sources::read(std::env::args_os().skip(1), std::env::vars_os())
            .unwrap_or_else(|error| error.exit())
    }

    /// What one setting means for another.
    fn reconcile(&mut self) -> Result<(), &'static str> {
        let tls = &mut self.tls;
        if tls.client_auth_policy.is_some() && tls.required == TlsRequired::No {
            tls.required = TlsRequired::Yes;
        }
        if tls.required != TlsRequired::No && tls.cert.is_none() {
            return Err("--tls-required needs --tls-cert and --tls-key");
        }
        if tls.min_version == TlsVersion::Obsolete {
            self.remarks
                .push("--tls-min-version: versions before tls1.2 are never accepted".into());
        }
        Ok(())
    }

    pub fn https_address(&self) -> Option<SocketAddr> {
        self.tls.cert.as_ref()?;
        self.https_address.unwrap_or(Some(SocketAddr::new(self.http_address.ip(), 4152)))
    }

    /// Whether this host may change settings without the admin token.
    pub fn trusts(&self, host: IpAddr) -> bool {
        let host = host.to_canonical();
        (self.admin_token_file.is_none() && host.is_loopback())
            || self.admin_trusted_network.iter().any(|network| network.contains(&host))
    }

    /// A setting as upstream's `/config` shows it. `None` if there is no such key.
    pub fn setting(&self, key: &str) -> Option<Value> {
        self.shown.get(key).cloned()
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
            max_channel_consumers: limits.max_channel_consumers,
            max_output_buffer_size: limits.max_output_buffer_size,
            max_output_buffer_timeout: limits.max_output_buffer_timeout,
            snappy: limits.snappy,
            deflate: limits.deflate,
            max_deflate_level: limits.max_deflate_level,
        }
    }
}
