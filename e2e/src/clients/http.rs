use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use ureq::{
    Agent,
    http::{HeaderMap, Request},
};

use crate::{NewTopic, PATIENCE, eventually};

/// One HTTP port, and the headers to send it.
#[derive(Clone)]
pub struct Http {
    address: SocketAddr,
    headers: Vec<(&'static str, String)>,
    agent: Agent,
}

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
    request: String,
}

/// A channel's unfinished messages on one broker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Backlog {
    pub depth: u64,
    pub in_flight: u64,
    pub deferred: u64,
}

impl Http {
    pub fn new(address: SocketAddr) -> Self {
        let config = Agent::config_builder()
            .http_status_as_error(false)
            .proxy(None)
            .timeout_global(Some(PATIENCE))
            // Servers come and go, and a kept connection would fail in place of a new one.
            .max_idle_connections(0);
        Self { address, headers: Vec::new(), agent: config.build().into() }
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Asks for the bare response form, as current clients do.
    pub fn v1(self) -> Self {
        self.header("Accept", "application/vnd.nsq; version=1.0")
    }

    pub fn header(mut self, name: &'static str, value: &str) -> Self {
        self.headers.push((name, value.into()));
        self
    }

    pub fn get(&self, path: &str) -> Result<Response> {
        self.call("GET", path, ())
    }

    pub fn post(&self, path: &str, body: &[u8]) -> Result<Response> {
        self.call("POST", path, body)
    }

    pub fn put(&self, path: &str, body: &[u8]) -> Result<Response> {
        self.call("PUT", path, body)
    }

    /// A POST with no body, which must succeed.
    pub fn order(&self, path: &str) -> Result<Response> {
        self.post(path, b"")?.success()
    }

    /// The JSON of a GET, which must succeed.
    pub fn read(&self, path: &str) -> Result<Value> {
        self.clone().v1().get(path)?.success()?.json()
    }

    pub fn bearing(self, secret: &str) -> Self {
        self.header("Authorization", &format!("Bearer {secret}"))
    }

    /// The topic's entry in `/stats`, or null.
    pub fn topic_stats(&self, topic: &str) -> Result<Value> {
        let stats = self.get("/stats?format=json")?.success()?.json()?;
        Ok(entry(&stats["topics"], "topic_name", topic))
    }

    /// The channel's entry in `/stats`, or null.
    pub fn channel_stats(&self, topic: NewTopic) -> Result<Value> {
        Ok(entry(&self.topic_stats(topic.name)?["channels"], "channel_name", topic.channel))
    }

    pub fn backlog(&self, topic: NewTopic) -> Result<Backlog> {
        let stats = self.channel_stats(topic)?;
        let count = |key: &str| stats[key].as_u64().with_context(|| format!("no {key} in {stats}"));
        Ok(Backlog {
            depth: count("depth")?,
            in_flight: count("in_flight_count")?,
            deferred: count("deferred_count")?,
        })
    }

    pub fn await_backlog(&self, topic: NewTopic, wanted: Backlog) -> Result<()> {
        eventually(&format!("/stats shows {wanted:?}"), || {
            let seen = self.backlog(topic)?;
            ensure!(seen == wanted, "it shows {seen:?}");
            Ok(())
        })
    }

    fn call(&self, method: &str, path: &str, body: impl ureq::AsSendBody) -> Result<Response> {
        let url = format!("http://{}{path}", self.address);
        let mut builder = Request::builder().method(method).uri(&url);
        for (name, value) in &self.headers {
            builder = builder.header(*name, value);
        }
        let request = format!("{method} {url}");
        let response = self.agent.run(builder.body(body)?).with_context(|| request.clone())?;
        let (head, mut body) = response.into_parts();
        let body = body.read_to_string().with_context(|| request.clone())?;
        Ok(Response { status: head.status.as_u16(), headers: head.headers, body, request })
    }
}

fn entry(list: &Value, key: &str, name: &str) -> Value {
    let mut entries = list.as_array().into_iter().flatten();
    entries.find(|entry| entry[key] == name).cloned().unwrap_or_default()
}

/// Checks the fields that `wanted` has.
pub fn expect_fields(object: &Value, wanted: Value) -> Result<()> {
    for (key, value) in wanted.as_object().context("the wanted fields are no object")? {
        ensure!(object[key] == *value, "{key} is not {value} in {object}");
    }
    Ok(())
}

impl Response {
    pub fn success(self) -> Result<Self> {
        self.with_status(200)
    }

    pub fn with_status(self, wanted: u16) -> Result<Self> {
        let Self { status, body, request, .. } = &self;
        ensure!(*status == wanted, "{request} gave {status} {body}, not {wanted}");
        Ok(self)
    }

    /// Checks for an error response with this status and code.
    pub fn refused(self, status: u16, code: &str) -> Result<()> {
        let response = self.with_status(status)?;
        let Self { body, request, .. } = &response;
        ensure!(response.json()?["message"] == code, "{request} gave {body}, not {code}");
        Ok(())
    }

    pub fn json(&self) -> Result<Value> {
        serde_json::from_str(&self.body)
            .with_context(|| format!("{} gave no JSON: {:?}", self.request, self.body))
    }
}
