//! From flags to a broker that has its addresses, its files and its metadata.

use std::{
    fs,
    net::{IpAddr, SocketAddr},
    path::Path,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use nsq_cluster::{BrokerId, EtcdConfig, Registration, Store, StoreError, TlsIdentity};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{
    net::TcpSocket,
    time::{Instant, sleep},
};

use crate::{
    auth::Auth,
    broker::{Broker, VERSION},
    capacity::Capacity,
    clock,
    data::{DataDirectory, Space},
    http,
    logging::LogLevel,
    options::{ClusterOptions, DEFAULT_DATA_PATH, Options},
    peer::Links,
    tls::Tls,
};

const LONE_NAME: &str = "local";

/// Bound and not yet listening, so that clients are refused until the broker can serve them.
pub struct Sockets {
    pub tcp: TcpSocket,
    pub http: TcpSocket,
    pub https: Option<TcpSocket>,
    pub lookup: TcpSocket,
    pub peer: Option<TcpSocket>,
}

pub async fn prepare(options: Options, log_level: LogLevel) -> Result<(Arc<Broker>, Sockets)> {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).ok();
    if let Some(path) = &options.admin_token_file {
        http::read_token(path).with_context(|| format!("--admin-token-file {}", path.display()))?;
    }
    let cluster = &options.cluster;
    let peer_tls = read_identity("--peer-tls-dir", cluster.peer_tls_dir.as_deref())?;
    let (tls, auth) = (Tls::load(&options.tls)?, Auth::new(&options)?);
    refuse_upstream_files(&options.data_path)?;
    let data = DataDirectory::lock(&options.data_path).context("--data-path")?;
    let sockets = Sockets {
        tcp: bind("--tcp-address", options.tcp_address)?,
        http: bind("--http-address", options.http_address)?,
        https: options.https_address().map(|it| bind("--https-address", it)).transpose()?,
        lookup: bind("--lookup-address", options.lookup_address)?,
        peer: cluster.peer_address.map(|address| bind("--peer-address", address)).transpose()?,
    };

    let me = BrokerId::new(cluster.node_name.as_deref().unwrap_or(LONE_NAME));
    let files_of = data.cluster_of_replicas()?;
    let store = match cluster.etcd.is_empty() {
        true => Store::open_file(&data.metadata_file()).await?,
        false => connect(cluster, &me, &data.metadata_copy_file(), &files_of).await?,
    };
    let cluster_uid = store.view().cluster_uid.clone().context("the cluster has no id")?;
    if store.view().recovery.has_absorbed(&files_of) {
        data.pass_to(&cluster_uid)?;
    }
    data.claim(&cluster_uid, &me)?;
    let broker = Broker {
        me,
        cluster_uid,
        registration: registration(&options, &sockets)?,
        started_at: clock::unix_seconds(),
        limits: options.limits(),
        capacity: Capacity::new(&options),
        options,
        log_level,
        tls,
        https_port: sockets.https.as_ref().map(port_of).transpose()?,
        auth,
        store,
        space: Arc::new(Space::new(data.root().to_owned())),
        data,
        replicas: Default::default(),
        links: Links::new(peer_tls),
        clients: Default::default(),
        producers: Default::default(),
        http: Default::default(),
        stopping: Default::default(),
        connections: Default::default(),
    };
    Ok((Arc::new(broker), sockets))
}

/// Starting beside them would look like an upgrade that has lost every queued message.
fn refuse_upstream_files(data_path: &Path) -> Result<()> {
    // Upstream's default is the working directory.
    let is_default = data_path.as_os_str() == DEFAULT_DATA_PATH;
    for directory in [data_path].into_iter().chain(is_default.then_some(Path::new("."))) {
        let entries = fs::read_dir(directory).into_iter().flatten().flatten();
        let found = entries.map(|entry| entry.path()).find(|path| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            name.ends_with(".dat") && (name.starts_with("nsqd.") || name.contains(".diskqueue."))
        });
        if let Some(file) = found {
            bail!(
                "{} belongs to the Go nsqd, whose queues this broker cannot read. Keep the old \
                 nsqd running until they have drained, and give this one an empty directory with \
                 --data-path. See docs/migrating.md",
                file.display()
            );
        }
    }
    Ok(())
}

fn port_of(socket: &TcpSocket) -> Result<u16> {
    Ok(socket.local_addr()?.port())
}

fn bind(flag: &str, address: SocketAddr) -> Result<TcpSocket> {
    let bound = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
        socket.set_reuseaddr(true)?;
        socket.bind(address).map(|()| socket)
    };
    bound().with_context(|| format!("{flag}: cannot listen on {address}"))
}

fn read_identity(flag: &'static str, directory: Option<&Path>) -> Result<Option<TlsIdentity>> {
    directory.map(TlsIdentity::from_dir).transpose().context(flag)
}

async fn connect(
    cluster: &ClusterOptions,
    me: &BrokerId,
    copy: &Path,
    files_of: &Option<String>,
) -> Result<Store> {
    let config = EtcdConfig {
        endpoints: cluster.etcd.clone(),
        cluster_id: cluster.cluster_id.clone(),
        tls: read_identity("--etcd-tls-dir", cluster.etcd_tls_dir.as_deref())?,
    };
    let (deadline, mut announced) = (Instant::now() + cluster.etcd_wait, false);
    loop {
        match Store::connect_as_broker(config.clone(), me, copy, files_of.clone()).await {
            Ok(store) => return Ok(store),
            Err(error @ StoreError::Unavailable(_)) if Instant::now() < deadline => {
                if !std::mem::replace(&mut announced, true) {
                    tracing::warn!(%error, "waiting for etcd");
                }
                sleep(Duration::from_millis(200)).await;
            }
            Err(error @ StoreError::File { .. }) => return Err(error.into()),
            Err(error) => bail!("--etcd {}: {error}", cluster.etcd.join(",")),
        }
    }
}

fn registration(options: &Options, sockets: &Sockets) -> Result<Registration> {
    let hostname = rustix::system::uname().nodename().to_string_lossy().into_owned();
    // A host name could lead to an address on which we do not listen.
    let host_of = |given: &Option<String>, bound: SocketAddr, otherwise: &str| {
        let specific = Some(bound.ip()).filter(|ip| !ip.is_unspecified()).map(|ip| ip.to_string());
        given.clone().or(specific).unwrap_or_else(|| otherwise.to_owned())
    };
    let tcp = sockets.tcp.local_addr()?;
    let broadcast_address = host_of(&options.broadcast_address, tcp, &hostname);
    let peer_address = sockets.peer.as_ref().map(TcpSocket::local_addr).transpose()?.map(|bound| {
        let host = host_of(&options.cluster.peer_broadcast_address, bound, &broadcast_address);
        match host.parse::<IpAddr>() {
            Ok(ip) => SocketAddr::new(ip, bound.port()).to_string(),
            Err(_) => format!("{host}:{}", bound.port()),
        }
    });
    let told = |port: Option<u16>| port.filter(|port| *port != 0);
    Ok(Registration {
        broadcast_address,
        hostname,
        tcp_port: told(options.broadcast_tcp_port).unwrap_or(tcp.port()),
        http_port: told(options.broadcast_http_port).unwrap_or(port_of(&sockets.http)?),
        lookup_port: port_of(&sockets.lookup)?,
        peer_address: peer_address.unwrap_or_default(),
        zone: options.cluster.zone.clone(),
        version: VERSION.into(),
    })
}
