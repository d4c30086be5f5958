//! Asking an auth server what a client may do. TCP and HTTP both come here.

mod grants;

use std::{collections::HashMap, net::IpAddr, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use axum::{
    body::{Body, to_bytes},
    http::{Request, StatusCode, header},
};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use parking_lot::Mutex;
use tokio::time::timeout;

pub use self::grants::Grants;
use crate::{
    options::{AuthMethod, Options},
    tls,
};

const MAX_ANSWER_BYTES: usize = 4 << 20;
const MAX_SECRET_BYTES: usize = 16 << 10;
const MAX_REMEMBERED: usize = 4096;

/// What the auth server is told about a client.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Caller {
    pub ip: IpAddr,
    pub tls: bool,
    pub common_name: String,
    pub secret: Vec<u8>,
}

/// The cause is logged, and kept from the client.
#[derive(Debug, thiserror::Error)]
#[error("AUTH failed")]
pub struct AuthFailed;

pub struct Auth {
    urls: Vec<String>,
    method: AuthMethod,
    limit: Duration,
    client: Client<HttpsConnector<HttpConnector>, Body>,
    remembered: Mutex<HashMap<Caller, Arc<Grants>>>,
}

impl Auth {
    /// `None` if there is no auth server.
    pub fn new(options: &Options) -> Result<Option<Self>> {
        if options.auth_http_address.is_empty() {
            return Ok(None);
        }
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(options.http_client_connect_timeout));
        let connector = HttpsConnectorBuilder::new()
            .with_tls_config(tls::client_config(&options.tls)?)
            .https_or_http()
            .enable_http1()
            .wrap_connector(tcp);
        // Calls are rare, and a kept connection that has just been closed would refuse a client.
        let client =
            Client::builder(TokioExecutor::new()).pool_max_idle_per_host(0).build(connector);
        Ok(Some(Self {
            urls: options.auth_http_address.clone(),
            method: options.auth_http_request_method,
            limit: options.http_client_request_timeout,
            client,
            remembered: Mutex::default(),
        }))
    }

    /// Tries each server, from a random one on.
    pub async fn ask(&self, caller: &Caller) -> Result<Grants, AuthFailed> {
        let first = rand::random_range(0..self.urls.len());
        for url in self.urls.iter().cycle().skip(first).take(self.urls.len()) {
            let answer = timeout(self.limit, self.call(url, caller)).await;
            match answer.context("no answer in time").flatten() {
                Ok(grants) => return Ok(grants),
                Err(error) => {
                    let server = url.split('?').next();
                    tracing::warn!(client = %caller.ip, server, error = ?format!("{error:#}"), "AUTH failed");
                }
            }
        }
        Err(AuthFailed)
    }

    /// For clients with no connection to keep an answer in: it is remembered for its TTL.
    pub async fn recall(&self, caller: Caller) -> Result<Arc<Grants>, AuthFailed> {
        if let Some(grants) = self.remembered.lock().get(&caller).filter(|it| !it.is_expired()) {
            return Ok(grants.clone());
        }
        let grants = Arc::new(Box::pin(self.ask(&caller)).await?);
        let mut remembered = self.remembered.lock();
        if remembered.len() >= MAX_REMEMBERED {
            remembered.retain(|_, it| !it.is_expired() && rand::random());
        }
        remembered.insert(caller, grants.clone());
        Ok(grants)
    }

    async fn call(&self, url: &str, caller: &Caller) -> Result<Grants> {
        ensure!(
            caller.secret.len() <= MAX_SECRET_BYTES,
            "the secret is over {MAX_SECRET_BYTES} bytes"
        );
        let (ip, tls) = (caller.ip.to_canonical().to_string(), caller.tls.to_string());
        let facts = [
            ("common_name", caller.common_name.as_bytes()),
            ("remote_ip", ip.as_bytes()),
            ("secret", &caller.secret),
            ("tls", tls.as_bytes()),
        ];
        let (request, body) = match self.method {
            AuthMethod::Get => {
                let query = facts.map(|(key, value)| format!("{key}={}", escape(value))).join("&");
                let joint = if url.contains('?') { '&' } else { '?' };
                (Request::get(format!("{url}{joint}{query}")), Body::empty())
            }
            AuthMethod::Post => {
                let lists = facts.map(|(key, value)| (key, [String::from_utf8_lossy(value)]));
                let json = serde_json::to_vec(&HashMap::from(lists))?;
                (Request::post(url).header(header::CONTENT_TYPE, "application/json"), json.into())
            }
        };
        let request = request.header(header::ACCEPT, "application/vnd.nsq; version=1.0");
        let response = self.client.request(request.body(body)?).await?;
        ensure!(response.status() == StatusCode::OK, "it answered {}", response.status());
        Grants::parse(&to_bytes(Body::new(response.into_body()), MAX_ANSWER_BYTES).await?)
    }
}

/// A secret need not be UTF-8, which the form encoders want.
fn escape(bytes: &[u8]) -> String {
    let escaped =
        bytes.iter().map(|&byte| match byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) {
            true => char::from(byte).to_string(),
            false => format!("%{byte:02X}"),
        });
    escaped.collect()
}
