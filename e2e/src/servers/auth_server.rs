use std::{
    collections::BTreeMap,
    net::{Ipv4Addr, SocketAddr},
    sync::{Arc, Mutex},
};

use anyhow::Result;
use axum::{
    Router,
    http::{Method, StatusCode, Uri},
};
use serde_json::Value;
use tokio::{
    net::TcpListener,
    runtime::{self, Runtime},
};

/// Stands in for the server that a broker's `--auth-http-address` names. Dropping it stops it.
pub struct AuthServer {
    address: SocketAddr,
    requests: Arc<Mutex<Vec<AuthRequest>>>,
    _runtime: Runtime,
}

#[derive(Clone, Debug)]
pub struct AuthRequest {
    pub method: String,
    pub path: String,
    pub query: BTreeMap<String, String>,
    pub body: String,
}

impl AuthServer {
    /// `answer` gives the status and the body for each request.
    pub fn start(
        answer: impl Fn(&AuthRequest) -> (u16, Value) + Send + Sync + 'static,
    ) -> Result<Self> {
        let runtime =
            runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let listener = runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))?;
        let address = listener.local_addr()?;
        let requests = Arc::new(Mutex::new(Vec::new()));
        let (answer, seen) = (Arc::new(answer), requests.clone());
        let handle = move |method: Method, uri: Uri, body: String| async move {
            let query = serde_urlencoded::from_str(uri.query().unwrap_or_default());
            let query = query.expect("any query string is a map of text");
            let request =
                AuthRequest { method: method.to_string(), path: uri.path().into(), query, body };
            let (status, reply) = answer(&request);
            seen.lock().expect("no holder panics").push(request);
            (StatusCode::from_u16(status).expect("the test gave a status"), reply.to_string())
        };
        runtime.spawn(axum::serve(listener, Router::new().fallback(handle)).into_future());
        Ok(Self { address, requests, _runtime: runtime })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Those that it has answered.
    pub fn requests(&self) -> Vec<AuthRequest> {
        self.requests.lock().expect("no holder panics").clone()
    }
}
