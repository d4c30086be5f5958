//! etcd processes, and a proxy that can cut a client off from one.

use std::{
    env,
    net::{Ipv4Addr, SocketAddr},
    path::Path,
    process::{Child, Command, Stdio},
};

use etcd_client::{Client, GetOptions};
use nsq_cluster::{EtcdConfig, Store, StoreError};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
};

use crate::fixtures::eventually;

/// A loopback address of its own lets a server restart on its port without a race for it.
pub fn spare_address() -> SocketAddr {
    let [b, c, d] = [(); 3].map(|()| rand::random_range(1..255));
    (Ipv4Addr::new(127, b, c, d), 23790).into()
}

pub fn config(endpoints: &[String]) -> EtcdConfig {
    EtcdConfig { endpoints: endpoints.to_vec(), cluster_id: "test".into(), tls: None }
}

pub async fn connect(config: EtcdConfig) -> Store {
    eventually("etcd answers", async || match Store::connect(config.clone()).await {
        Err(StoreError::Unavailable(_)) => None,
        result => Some(result.unwrap()),
    })
    .await
}

pub struct Etcd {
    pub address: SocketAddr,
    pub url: String,
    command: Command,
    process: Child,
    data: TempDir,
}

impl Etcd {
    pub fn start() -> Self {
        Self::cluster(1).remove(0)
    }

    pub fn cluster(members: usize) -> Vec<Self> {
        let addresses: Vec<_> = (0..members).map(|_| spare_address()).collect();
        addresses.iter().map(|&address| Self::member(address, &addresses, None)).collect()
    }

    /// Serves with the certificate in `tls`, and demands one from the same authority.
    pub fn with_tls(address: SocketAddr, tls: &Path) -> Self {
        Self::member(address, &[address], Some(tls))
    }

    fn member(address: SocketAddr, all: &[SocketAddr], tls: Option<&Path>) -> Self {
        let peer_url = |address: &SocketAddr| format!("http://{}:23800", address.ip());
        let peers: Vec<_> = all.iter().map(|a| format!("{}={}", a.ip(), peer_url(a))).collect();
        let url = format!("{}://{address}", if tls.is_some() { "https" } else { "http" });
        let data = tempfile::tempdir().unwrap();
        let mut command = Command::new(env::var_os("ETCD").unwrap_or("etcd".into()));
        command
            .args(["--name", &address.ip().to_string(), "--initial-cluster", &peers.join(",")])
            .args(["--listen-client-urls", &url, "--advertise-client-urls", &url])
            .args(["--listen-peer-urls", &peer_url(&address)])
            .args(["--initial-advertise-peer-urls", &peer_url(&address), "--data-dir"])
            .arg(data.path().join("etcd"))
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        if let Some(tls) = tls {
            command.arg("--client-cert-auth").arg("--trusted-ca-file").arg(tls.join("ca.crt"));
            command.arg("--cert-file").arg(tls.join("tls.crt"));
            command.arg("--key-file").arg(tls.join("tls.key"));
        }
        let process = command.spawn().expect("these tests need etcd: set ETCD or put it on PATH");
        Self { address, url, command, process, data }
    }

    pub fn config(&self) -> EtcdConfig {
        config(std::slice::from_ref(&self.url))
    }

    pub async fn store(&self) -> Store {
        connect(self.config()).await
    }

    pub async fn client(&self) -> Client {
        Client::connect([&self.url], None).await.unwrap()
    }

    pub async fn get(&self, key: &str) -> Option<String> {
        let found = self.client().await.get(format!("/nsq/test/{key}"), None).await.unwrap();
        found.kvs().first().map(|kv| kv.value_str().unwrap().to_owned())
    }

    pub async fn put(&self, key: &str, value: impl Into<Vec<u8>>) {
        self.client().await.put(format!("/nsq/test/{key}"), value, None).await.unwrap();
    }

    pub async fn count(&self, prefix: &str) -> i64 {
        let options = Some(GetOptions::new().with_prefix().with_count_only());
        self.client().await.get(format!("/nsq/test/{prefix}"), options).await.unwrap().count()
    }

    pub fn kill(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }

    pub fn wipe(&self) {
        std::fs::remove_dir_all(self.data.path().join("etcd")).unwrap();
    }

    pub fn restart(&mut self) {
        self.process = self.command.spawn().unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process), signal).unwrap();
    }
}

impl Drop for Etcd {
    fn drop(&mut self) {
        self.kill();
    }
}

pub struct Proxy {
    pub url: String,
    open: watch::Sender<bool>,
    _server: JoinSet<()>,
}

impl Proxy {
    pub async fn to(etcd: &Etcd) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (open, is_open) = watch::channel(true);
        let (target, mut server) = (etcd.address, JoinSet::new());
        server.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(client, target, is_open.clone()));
            }
        });
        Self { url, open, _server: server }
    }

    pub async fn store(&self) -> Store {
        connect(config(std::slice::from_ref(&self.url))).await
    }

    pub fn set_open(&self, open: bool) {
        self.open.send_replace(open);
    }
}

/// Once cut, a connection stays open and silent for good, like one to a pod that has vanished.
async fn relay(mut client: TcpStream, target: SocketAddr, mut open: watch::Receiver<bool>) {
    let Ok(mut server) = TcpStream::connect(target).await else { return };
    tokio::select! {
        biased;
        _ = open.wait_for(|open| !open) => {}
        _ = copy_bidirectional(&mut client, &mut server) => return,
    }
    std::future::pending().await
}
