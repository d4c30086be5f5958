//! One request, and the reading of its parameters and body.

use std::{
    borrow::Cow, fmt::Display, net::SocketAddr, ops::RangeInclusive, str::FromStr, sync::Arc,
};

use axum::{
    body::Body,
    http::{Method, StatusCode, request::Parts},
};
use bytes::Bytes;
use nsq_cluster::{ChannelName, TopicName};
use parking_lot::Mutex;

use super::{Api, Failure, body, listener::Connection};
use crate::broker::Broker;

/// Only the fork's clients and tools send these.
const FORKS_PARAMETERS: [&str; 5] =
    ["access", "metainfo", "partition", "leaderOnly", "needClients"];
const FORKS_PUBLISHES: [&str; 2] = ["/pubtrace", "/pub_ext"];

pub(super) struct Call<'a> {
    pub broker: &'a Arc<Broker>,
    pub api: Api,
    pub client: SocketAddr,
    /// Over TLS, the common name in the client's certificate, or nothing.
    pub tls: Option<&'a str>,
    pub head: &'a Parts,
    query: Vec<(Cow<'a, str>, Cow<'a, str>)>,
    /// The lock only lets a call be shared across awaits.
    body: Mutex<Body>,
}

impl<'a> Call<'a> {
    pub fn new(connection: &'a Connection, head: &'a Parts, body: Body) -> Result<Self, Failure> {
        let query = head.uri.query().unwrap_or_default();
        // The decoder would let it pass, and a key would then depend on how its caller escapes.
        let is_escape =
            |rest: &str| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
        if !query.split('%').skip(1).all(is_escape) {
            return Err(Failure::bad_request("INVALID_REQUEST").because("write % as %25"));
        }
        let query: Vec<(Cow<'a, str>, Cow<'a, str>)> = serde_urlencoded::from_str(query)
            .map_err(|error| Failure::bad_request("INVALID_REQUEST").because(error))?;
        // The decoder puts this for any bad byte, which would make different keys equal.
        if query.iter().any(|(_, value)| value.contains(char::REPLACEMENT_CHARACTER)) {
            return Err(Failure::bad_request("INVALID_REQUEST").because("parameters must be UTF-8"));
        }
        let Connection { broker, api, client, tls } = connection;
        let (tls, body) = (tls.as_deref(), Mutex::new(body));
        Ok(Self { broker, api: *api, client: *client, tls, head, query, body })
    }

    pub fn require_method(&self, allowed: &[Method]) -> Result<(), Failure> {
        let other = || Failure::new(StatusCode::METHOD_NOT_ALLOWED, "METHOD_NOT_ALLOWED");
        allowed.contains(&self.head.method).then_some(()).ok_or_else(other)
    }

    pub fn is_forks(&self) -> bool {
        self.parameters().any(|(key, _)| FORKS_PARAMETERS.contains(&key))
            || FORKS_PUBLISHES.contains(&self.head.uri.path())
    }

    /// Records who changed what.
    pub fn log_change(&self) {
        let call = self.head.uri.path_and_query().map_or("", |it| it.as_str());
        tracing::info!(client = %self.client, call, "carried out an admin call");
    }

    pub fn parameters(&self) -> impl Iterator<Item = (&str, &str)> {
        self.query.iter().map(|(key, value)| (&**key, &**value))
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.parameters().find(|(found, _)| *found == key).map(|(_, value)| value)
    }

    /// `None` if it is absent or empty.
    pub fn filled(&self, key: &str) -> Option<&str> {
        self.text(key).filter(|text| !text.is_empty())
    }

    /// `None` if it is absent or empty. Fails with `code` unless it parses and is `valid`.
    pub fn number<T: FromStr>(
        &self,
        key: &str,
        code: &'static str,
        valid: impl Fn(&T) -> bool,
    ) -> Result<Option<T>, Failure> {
        let parse = |text: &str| {
            let invalid =
                || Failure::bad_request(code).because(format_args!("{key} cannot be {text:?}"));
            text.parse().ok().filter(valid).ok_or_else(invalid)
        };
        self.filled(key).map(parse).transpose()
    }

    pub fn number_in<T: FromStr + PartialOrd + Display>(
        &self,
        key: &str,
        code: &'static str,
        range: RangeInclusive<T>,
    ) -> Result<Option<T>, Failure> {
        self.number(key, code, |number| range.contains(number)).map_err(|failure| {
            let (least, most, text) = (range.start(), range.end(), self.text(key).unwrap_or(""));
            failure.because(format_args!("{key} must be from {least} to {most}, not {text:?}"))
        })
    }

    /// The fork's clients also write -1 for none.
    pub fn partition(&self) -> Result<Option<u32>, Failure> {
        let named = self.number::<i32>("partition", "E_BAD_PARTITION", |index| *index >= -1)?;
        Ok(named.and_then(|index| index.try_into().ok()))
    }

    /// Anything but `false` and `0` switches it on.
    pub fn switch(&self, key: &str) -> Option<bool> {
        self.text(key).map(|text| !matches!(text, "false" | "0"))
    }

    pub fn required(&self, key: &str, missing: &'static str) -> Result<&str, Failure> {
        self.text(key).ok_or_else(|| Failure::bad_request(missing))
    }

    pub fn topic(&self) -> Result<TopicName, Failure> {
        self.topic_or("INVALID_ARG_TOPIC")
    }

    /// For the calls on which upstream does not check the name, and then finds no such topic.
    pub fn topic_or_not_found(&self) -> Result<TopicName, Failure> {
        let name = self.required("topic", "MISSING_ARG_TOPIC")?.parse();
        name.map_err(|error| Failure::topic_not_found().because(error))
    }

    pub fn topic_or(&self, invalid: &'static str) -> Result<TopicName, Failure> {
        let name = self.required("topic", "MISSING_ARG_TOPIC")?.parse();
        name.map_err(|error| Failure::bad_request(invalid).because(error))
    }

    pub fn topic_and_channel(&self) -> Result<(TopicName, ChannelName), Failure> {
        let topic = self.topic()?;
        let channel = self.required("channel", "MISSING_ARG_CHANNEL")?.parse();
        Ok((
            topic,
            channel.map_err(|error| Failure::bad_request("INVALID_ARG_CHANNEL").because(error))?,
        ))
    }

    /// Fails with `too_big` as soon as the body is known to be over `limit`.
    pub async fn body(&self, limit: usize, too_big: &'static str) -> Result<Bytes, Failure> {
        let body = std::mem::take(&mut *self.body.lock());
        body::read(body, limit, too_big).await
    }
}
