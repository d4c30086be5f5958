//! Calls to the HTTP API, and its refusals as advice.

use std::{error::Error, iter, time::Duration};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::{Method, Request, StatusCode, header};
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::{sync::OnceCell, time::timeout};
use tokio_rustls::rustls::RootCertStore;

use crate::{
    failure::{Failure, Kind, Result},
    session::Tls,
};

/// Well below the time after which a broker closes an idle connection.
const KEEP_IDLE: Duration = Duration::from_secs(5);
const WRONG_PORT: &str = "--url must be the HTTP port (4151) of a broker of this version";

#[derive(Default)]
pub struct Token {
    pub known: OnceCell<String>,
    /// Asked only when a call turns out to need the token, as not everybody may read it.
    pub source: Option<Box<dyn Fn() -> Result<String>>>,
}

pub struct Api {
    origin: String,
    client: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    token: Token,
    pub patience: Duration,
}

#[derive(Clone)]
pub struct Call<'a> {
    api: &'a Api,
    method: Method,
    path: String,
    query: Vec<(String, String)>,
    body: Bytes,
    patience: Duration,
}

impl Api {
    pub fn new(origin: String, tls: Option<&Tls>, token: Token, patience: Duration) -> Self {
        let unused = || Tls::trusting(RootCertStore::empty()).with_no_client_auth();
        let config = tls.map_or_else(unused, |tls| (*tls.config).clone());
        let mut builder = HttpsConnectorBuilder::new().with_tls_config(config).https_or_http();
        if let Some(Tls { name, .. }) = tls {
            builder = builder.with_server_name_resolver(FixedServerNameResolver::new(name.clone()));
        }
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(patience));
        let client = (Client::builder(TokioExecutor::new()).pool_idle_timeout(KEEP_IDLE))
            .build(builder.enable_http1().wrap_connector(tcp));
        Self { origin, client, token, patience }
    }

    pub fn get(&self, path: &str) -> Call<'_> {
        let (query, body, patience) = (Vec::new(), Bytes::new(), self.patience);
        Call { api: self, method: Method::GET, path: path.into(), query, body, patience }
    }

    /// For work that must not begin unless it can be finished.
    pub async fn require_admin(&self) -> Result<()> {
        self.get("/config/log_level").send().await.map(drop)
    }

    pub fn post(&self, path: &str) -> Call<'_> {
        self.get(path).into_post()
    }
}

impl Call<'_> {
    pub fn into_post(self) -> Self {
        Self { method: Method::POST, ..self }
    }

    pub fn with(mut self, key: &str, value: impl ToString) -> Self {
        self.query.push((key.into(), value.to_string()));
        self
    }

    pub fn maybe(self, key: &str, value: Option<impl ToString>) -> Self {
        value.into_iter().fold(self, |call, value| call.with(key, value))
    }

    pub fn body(self, body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..self }
    }

    /// For a call that takes as long as its work does.
    pub fn unhurried(self) -> Self {
        Self { patience: Duration::MAX, ..self }
    }

    pub async fn json(self) -> Result<Value> {
        self.read().await
    }

    pub async fn read<T: DeserializeOwned>(self) -> Result<T> {
        serde_json::from_slice(&self.send().await?).map_err(|error| {
            let Self { api, path, .. } = self;
            Failure::io(format_args!("cannot read {}{path}", api.origin), error).hint(WRONG_PORT)
        })
    }

    pub async fn send(&self) -> Result<Bytes> {
        let (mut status, mut body) = self.attempt().await?;
        if let Token { known, source: Some(source) } = &self.api.token
            && status == StatusCode::UNAUTHORIZED
        {
            known.get_or_try_init(async || source()).await?;
            (status, body) = self.attempt().await?;
        }
        if status.is_success() { Ok(body) } else { Err(self.refusal(status, &body)) }
    }

    async fn attempt(&self) -> Result<(StatusCode, Bytes)> {
        let Api { origin, client, token, .. } = self.api;
        let query = serde_urlencoded::to_string(&self.query).expect("pairs of strings");
        let mut request = Request::builder()
            .method(&self.method)
            .uri(format!("{origin}{}?{query}", self.path))
            .header(header::ACCEPT, "application/vnd.nsq; version=1.0")
            .header(header::USER_AGENT, crate::wire::USER_AGENT);
        if let Some(token) = token.known.get() {
            request = request.header(header::AUTHORIZATION, format!("Bearer {token}"));
        }
        let request = request.body(Full::new(self.body.clone())).map_err(|error| {
            Kind::Usage
                .because(format_args!("cannot make the request: {error}"))
                .hint("a token is one line of printable characters")
        })?;
        let exchange = async {
            let (head, body) = client.request(request).await?.into_parts();
            Ok::<_, Box<dyn Error>>((head.status, body.collect().await?.to_bytes()))
        };
        let cause = match timeout(self.patience, exchange).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(error)) => root_cause(&*error),
            Err(_) => format!("none within {}", humantime::format_duration(self.patience)),
        };
        let hint = match cause.contains("certificate") {
            true => "check --tls-ca, --tls-server-name and --tls-cert",
            false => "is a broker running there? Name one with --url, or a namespace with -n",
        };
        Err(Kind::Unreachable.because(format_args!("no answer from {origin}: {cause}")).hint(hint))
    }

    fn parameter(&self, key: &str) -> &str {
        self.query.iter().find(|(found, _)| found == key).map_or("", |(_, value)| value)
    }

    fn refusal(&self, status: StatusCode, body: &[u8]) -> Failure {
        let answer: Value = serde_json::from_slice(body).unwrap_or_default();
        let code = answer["message"].as_str().unwrap_or("NOT_FOUND");
        let (topic, channel) = (self.parameter("topic"), self.parameter("channel"));
        let message = match (code, answer["detail"].as_str()) {
            (_, Some(detail)) => detail.into(),
            ("TOPIC_NOT_FOUND" | "E_TOPIC_NOT_EXIST", _) => format!("there is no topic {topic}"),
            ("CHANNEL_NOT_FOUND", _) => format!("topic {topic} has no channel {channel}"),
            ("TLS_REQUIRED", _) => "this broker takes calls only over TLS".into(),
            ("NOT_FOUND", _) => format!("{}{} answered {status}", self.api.origin, self.path),
            (code, None) => format!("the broker refused with {code}"),
        };
        let kind = match status.as_u16() {
            401 | 403 => Kind::NotAllowed,
            404 if code != "NOT_FOUND" => Kind::NotFound,
            502..=504 => Kind::Unreachable,
            _ => Kind::Failed,
        };
        let mut failure = kind.because(message);
        failure.code = code.into();
        let hint = match code {
            "TOPIC_NOT_FOUND" | "E_TOPIC_NOT_EXIST" => {
                "`nsqctl topic list` shows the topics".into()
            }
            "CHANNEL_NOT_FOUND" => format!("`nsqctl channel list {topic}` shows its channels"),
            "NODE_NOT_FOUND" => "`nsqctl status` shows the brokers".into(),
            "UNAUTHORIZED" if self.api.token.known.initialized() => {
                "the token that was sent is not this cluster's".into()
            }
            "UNAUTHORIZED" | "AUTH_REQUIRED" => "give --token-file, or set NSQCTL_TOKEN".into(),
            "FORBIDDEN" => "run this on the broker's machine, or give the brokers a token".into(),
            "TLS_REQUIRED" => format!("use --url https://HOST:{}", answer["https_port"]),
            "NODE_IS_MANAGED" => "use `kubectl scale nsqcluster`, or drain the pod's node".into(),
            "TOO_FEW_NODES" => "add a broker first".into(),
            "UNAVAILABLE" => "`nsqctl status` shows what is down".into(),
            "NOT_FOUND" => WRONG_PORT.into(),
            _ => return failure,
        };
        failure.hint(hint)
    }
}

fn root_cause(error: &(dyn Error + 'static)) -> String {
    iter::successors(Some(error), |it| (*it).source()).last().unwrap_or(error).to_string()
}

/// The elements of a list in an answer.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn number(figure: &Value) -> u64 {
    figure.as_u64().unwrap_or(0)
}
