//! One request, and the reading of its parameters and body.

use std::{borrow::Cow, net::SocketAddr, str::FromStr, sync::Arc, time::Duration};

use axum::{
    body::{Body, HttpBody, to_bytes},
    http::{StatusCode, request::Parts},
};
use bytes::Bytes;
use nsq_cluster::{ChannelName, TopicName};
use parking_lot::Mutex;
use tokio::time::timeout;

use super::{Api, Failure};
use crate::broker::Broker;

const BODY_TIME_LIMIT: Duration = Duration::from_secs(60);

pub(super) struct Call<'a> {
    pub broker: Arc<Broker>,
    pub api: Api,
    pub client: SocketAddr,
    pub head: &'a Parts,
    query: Vec<(Cow<'a, str>, Cow<'a, str>)>,
    /// The lock only lets a call be shared across awaits.
    body: Mutex<Body>,
}

impl<'a> Call<'a> {
    pub fn new(
        broker: Arc<Broker>,
        api: Api,
        client: SocketAddr,
        head: &'a Parts,
        body: Body,
    ) -> Result<Self, Failure> {
        let query = serde_urlencoded::from_str(head.uri.query().unwrap_or_default())
            .map_err(|error| Failure::bad_request("INVALID_REQUEST").because(error))?;
        Ok(Self { broker, api, client, head, query, body: Mutex::new(body) })
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.query.iter().find(|(found, _)| found == key).map(|(_, value)| &**value)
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
        self.text(key).filter(|text| !text.is_empty()).map(parse).transpose()
    }

    /// Anything but `false` and `0` switches it on.
    pub fn switch(&self, key: &str) -> Option<bool> {
        self.text(key).map(|text| !matches!(text, "false" | "0"))
    }

    pub fn required(&self, key: &str, missing: &'static str) -> Result<&str, Failure> {
        self.text(key).ok_or_else(|| Failure::bad_request(missing))
    }

    pub fn topic_or(&self, invalid: &'static str) -> Result<TopicName, Failure> {
        let name = self.required("topic", "MISSING_ARG_TOPIC")?.parse();
        name.map_err(|error| Failure::bad_request(invalid).because(error))
    }

    pub fn topic_and_channel(&self) -> Result<(TopicName, ChannelName), Failure> {
        let topic = self.topic_or("INVALID_ARG_TOPIC")?;
        let channel = self.required("channel", "MISSING_ARG_CHANNEL")?.parse();
        Ok((
            topic,
            channel.map_err(|error| Failure::bad_request("INVALID_ARG_CHANNEL").because(error))?,
        ))
    }

    /// Fails with `too_big` as soon as the body is known to be over `limit`.
    pub async fn body(&self, limit: usize, too_big: &'static str) -> Result<Bytes, Failure> {
        let body = std::mem::take(&mut *self.body.lock());
        let too_big =
            || Failure::too_large(too_big).because(format_args!("the limit is {limit} bytes"));
        if body.size_hint().lower() > limit as u64 {
            return Err(too_big());
        }
        match timeout(BODY_TIME_LIMIT, to_bytes(body, limit)).await {
            Ok(Ok(bytes)) => Ok(bytes),
            Ok(Err(error))
                if std::error::Error::source(&error)
                    .is_some_and(|it| it.is::<http_body_util::LengthLimitError>()) =>
            {
                Err(too_big())
            }
            Ok(Err(error)) => Err(Failure::bad_request("INVALID_REQUEST").because(error)),
            Err(_) => Err(Failure::new(StatusCode::REQUEST_TIMEOUT, "REQUEST_TIMEOUT")),
        }
    }
}
