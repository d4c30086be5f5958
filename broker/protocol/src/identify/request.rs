//! The body of an IDENTIFY, read as Go reads JSON: keys in any case, and `null` for anything.

use std::fmt;

use serde::de::{
    DeserializeSeed, IgnoredAny, IntoDeserializer, MapAccess, Visitor, value::MapAccessDeserializer,
};
use serde::{Deserialize, Deserializer};

use crate::{ErrorCode, ProtocolError, error::excerpt};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Request {
    pub client_id: Option<String>,
    pub hostname: Option<String>,
    pub user_agent: Option<String>,
    pub feature_negotiation: Option<bool>,
    pub heartbeat_interval: Option<i64>,
    pub output_buffer_size: Option<i64>,
    pub output_buffer_timeout: Option<i64>,
    pub msg_timeout: Option<i64>,
    pub sample_rate: Option<i64>,
    pub tls_v1: Option<bool>,
    pub snappy: Option<bool>,
    pub deflate: Option<bool>,
    pub deflate_level: Option<i64>,
    pub topology_region: Option<String>,
    pub topology_zone: Option<String>,
    pub short_id: Option<String>,
    pub long_id: Option<String>,
    // Any of these keys, whatever its value, marks one of the fork's clients.
    #[serde(deserialize_with = "present")]
    pub desired_tag: Option<Option<String>>,
    #[serde(deserialize_with = "present")]
    pub extend_support: Option<Option<bool>>,
    #[serde(deserialize_with = "present")]
    pub ext_filter: Option<IgnoredAny>,
    #[serde(deserialize_with = "present")]
    pub multiplexing: Option<IgnoredAny>,
}

fn present<'a, D: Deserializer<'a>, T: Deserialize<'a>>(value: D) -> Result<Option<T>, D::Error> {
    T::deserialize(value).map(Some)
}

impl Request {
    pub fn parse(json: &str) -> Result<Self, ProtocolError> {
        let mut parser = serde_json::Deserializer::from_str(json);
        let parsed = parser.deserialize_any(Object).and_then(|it| parser.end().map(|()| it));
        parsed.map_err(|error| {
            let error = excerpt(error.to_string().as_bytes());
            ErrorCode::BadBody.because(format_args!("IDENTIFY failed to decode JSON body: {error}"))
        })
    }
}

struct Object;

impl<'a> Visitor<'a> for Object {
    type Value = Request;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_unit<E>(self) -> Result<Request, E> {
        Ok(Request::default())
    }

    fn visit_map<M: MapAccess<'a>>(self, map: M) -> Result<Request, M::Error> {
        Request::deserialize(MapAccessDeserializer::new(LowerCaseKeys(map)))
    }
}

struct LowerCaseKeys<M>(M);

impl<'a, M: MapAccess<'a>> MapAccess<'a> for LowerCaseKeys<M> {
    type Error = M::Error;

    fn next_key_seed<S: DeserializeSeed<'a>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, M::Error> {
        let key = self.0.next_key::<String>()?;
        key.map(|key| seed.deserialize(key.to_ascii_lowercase().into_deserializer())).transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<S::Value, M::Error> {
        self.0.next_value_seed(seed)
    }
}
