//! Stands in for an existing nsqlookupd.

use std::{
    collections::BTreeSet,
    net::{Ipv4Addr, SocketAddr},
    sync::{Arc, Mutex, MutexGuard},
};

use anyhow::{Result, bail, ensure};
use axum::{
    Router,
    http::{StatusCode, Uri},
};
use nsq_e2e::{eventually, sized};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    runtime::{self, Runtime},
    task::AbortHandle,
};

/// What the one broker that is connected has said, and what the test wants said to it.
#[derive(Default)]
pub struct Registry {
    pub identity: Value,
    /// `topic`, or `topic channel`.
    pub names: BTreeSet<String>,
    pub connected: bool,
    /// The channels of `orders` on the old nsqds.
    pub old_channels: Vec<&'static str>,
    pub tombstoned: bool,
    pub failing: bool,
    session: Option<AbortHandle>,
}

type Shared = Arc<Mutex<Registry>>;

pub struct Lookupd {
    pub address: SocketAddr,
    registry: Shared,
    _runtime: Runtime,
}

impl Lookupd {
    pub fn start() -> Result<Self> {
        let runtime =
            runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let bind = || runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)));
        let (tcp, http, registry) = (bind()?, bind()?, Shared::default());
        let (address, http_port) = (tcp.local_addr()?, http.local_addr()?.port());
        let shared = registry.clone();
        let handle = async move |uri: Uri| answer(&lock(&shared), &uri);
        runtime.spawn(axum::serve(http, Router::new().fallback(handle)).into_future());
        let shared = registry.clone();
        runtime.spawn(async move {
            while let Ok((stream, _)) = tcp.accept().await {
                let session = tokio::spawn(converse(stream, shared.clone(), http_port));
                lock(&shared).session = Some(session.abort_handle());
                session.await.ok();
                let mut registry = lock(&shared);
                (registry.connected, registry.names) = Default::default();
            }
        });
        Ok(Self { address, registry, _runtime: runtime })
    }

    pub fn flag(&self) -> String {
        format!("--lookupd-tcp-address={}", self.address)
    }

    pub fn registry(&self) -> MutexGuard<'_, Registry> {
        lock(&self.registry)
    }

    /// As a restart would.
    pub fn hang_up(&self) {
        let mut registry = self.registry();
        registry.session.take().inspect(|session| session.abort());
        registry.names.clear();
    }

    pub fn await_names(&self, wanted: &[&str]) -> Result<()> {
        eventually(&format!("the broker has registered {wanted:?}"), || {
            let registry = self.registry();
            ensure!(registry.names.iter().eq(wanted), "it has {:?}", registry.names);
            Ok(())
        })
    }
}

fn lock(registry: &Shared) -> MutexGuard<'_, Registry> {
    registry.lock().expect("no holder panics")
}

fn answer(registry: &Registry, uri: &Uri) -> (StatusCode, String) {
    let body = match (uri.path(), uri.query()) {
        _ if registry.failing => return (StatusCode::INTERNAL_SERVER_ERROR, String::new()),
        ("/channels", Some("topic=orders")) => json!({"channels": registry.old_channels}),
        ("/channels", _) => json!({"channels": []}),
        _ => {
            let mut node = registry.identity.clone();
            (node["topics"], node["tombstones"]) =
                (json!(["orders"]), json!([registry.tombstoned]));
            json!({"producers": [node]})
        }
    };
    (StatusCode::OK, body.to_string())
}

async fn converse(stream: TcpStream, registry: Shared, http_port: u16) -> Result<()> {
    let mut stream = BufReader::new(stream);
    loop {
        let mut line = String::new();
        stream.read_line(&mut line).await?;
        let mut reply = "OK".to_owned();
        match line.trim_end().split_once(' ') {
            _ if line == "  V1IDENTIFY\n" => {
                let mut body = vec![0; stream.read_u32().await? as usize];
                stream.read_exact(&mut body).await?;
                let mut registry = lock(&registry);
                (registry.identity, registry.connected) = (serde_json::from_slice(&body)?, true);
                reply =
                    json!({"broadcast_address": "localhost", "http_port": http_port}).to_string();
            }
            _ if line == "PING\n" => {}
            Some(("REGISTER", name)) => drop(lock(&registry).names.insert(name.into())),
            Some(("UNREGISTER", name)) => drop(lock(&registry).names.remove(name)),
            _ => bail!("no such command: {line:?}"),
        }
        stream.write_all(&sized(reply)).await?;
    }
}
