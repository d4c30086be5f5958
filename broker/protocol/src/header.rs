//! A message's header: a JSON object, stored and delivered as it was published.

use std::{borrow::Cow, fmt};

use serde::de::{
    Deserialize, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor,
};
use serde_json::{Map, Value};

/// The length is sent in 16 bits, and a dead letter's header must have room to grow.
pub const MAX_HEADER_BYTES: usize = 64_000;
pub const MAX_KEY_BYTES: usize = 1024;

pub const TAG: &str = "##client_dispatch_tag";
pub const TRACE_ID: &str = "##trace_id";
pub const KEY: &str = "##key";
pub const UNIQUE_KEY: &str = "##unique_key";
/// `<topic id>/<channel id>` on a dead letter that is sent back. The topic's other channels pass over it.
pub const ONLY_FOR: &str = "##only_for";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum HeaderError {
    #[error("the header has {0} bytes, and the limit is {MAX_HEADER_BYTES}")]
    TooLarge(usize),
    #[error("the header is not a JSON object: {0}")]
    Malformed(String),
    #[error("{TRACE_ID} must be a decimal 64-bit number in a string")]
    BadTraceId,
    #[error("{0} must be a string or a whole number, of 1 to {MAX_KEY_BYTES} bytes")]
    BadKey(&'static str),
}

/// What a header asks of the broker that takes the publish.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Reserved<'a> {
    pub trace_id: Option<u64>,
    pub key: Option<Cow<'a, str>>,
    pub unique_key: Option<Cow<'a, str>>,
}

/// Checks a header that a client has sent.
pub fn check(header: &[u8]) -> Result<Reserved<'_>, HeaderError> {
    if header.len() > MAX_HEADER_BYTES {
        return Err(HeaderError::TooLarge(header.len()));
    }
    let mut found = [TRACE_ID, KEY, UNIQUE_KEY].map(|name| (name, None));
    walk(header, Fields(&mut found)).map_err(|error| HeaderError::Malformed(error.to_string()))?;
    let [(_, trace_id), key, unique_key] = found;
    let trace_id = match trace_id {
        Some(Scalar::Text(text)) => Some(text.parse().map_err(|_| HeaderError::BadTraceId)?),
        Some(_) => return Err(HeaderError::BadTraceId),
        None => None,
    };
    let [key, unique_key] = [key, unique_key].map(|(name, value)| {
        value.map(|value| check_key(name, value.into_plain().unwrap_or_default())).transpose()
    });
    Ok(Reserved { trace_id, key: key?, unique_key: unique_key? })
}

pub fn check_key<'a>(name: &'static str, key: Cow<'a, str>) -> Result<Cow<'a, str>, HeaderError> {
    (1..=MAX_KEY_BYTES).contains(&key.len()).then_some(key).ok_or(HeaderError::BadKey(name))
}

/// Picks the partition, and stands for a unique key in the log. It must never change.
pub fn digest(key: &str) -> u128 {
    xxhash_rust::xxh3::xxh3_128(key.as_bytes())
}

/// A top-level string, whole number or boolean, as text.
pub fn field<'a>(header: &'a [u8], name: &str) -> Option<Cow<'a, str>> {
    let mut found = [(name, None)];
    walk(header, Fields(&mut found)).ok()?;
    found[0].1.take()?.into_plain()
}

/// The string at a path of keys.
pub fn string_at<'a>(header: &'a [u8], path: &[String]) -> Option<Cow<'a, str>> {
    match walk(header, At(path)).ok()? {
        Scalar::Text(text) => Some(text),
        _ => None,
    }
}

/// A header with other fields. `header` must have passed [`check`].
pub fn edited(header: Option<&[u8]>, edit: impl FnOnce(&mut Map<String, Value>)) -> Vec<u8> {
    let mut fields = header.and_then(|it| serde_json::from_slice(it).ok()).unwrap_or_default();
    edit(&mut fields);
    serde_json::to_vec(&fields).expect("JSON serializes")
}

fn walk<'a, S: DeserializeSeed<'a>>(header: &'a [u8], seed: S) -> serde_json::Result<S::Value> {
    let mut parser = serde_json::Deserializer::from_slice(header);
    let value = seed.deserialize(&mut parser)?;
    parser.end().map(|()| value)
}

enum Scalar<'a> {
    Text(Cow<'a, str>),
    /// A whole number or a boolean.
    Literal(String),
    Other,
}

impl<'a> Scalar<'a> {
    fn into_plain(self) -> Option<Cow<'a, str>> {
        match self {
            Self::Text(text) => Some(text),
            Self::Literal(text) => Some(text.into()),
            Self::Other => None,
        }
    }
}

impl<'a> Deserialize<'a> for Scalar<'a> {
    fn deserialize<D: Deserializer<'a>>(parser: D) -> Result<Self, D::Error> {
        At(&[]).deserialize(parser)
    }
}

/// Finds the first value of each of some top-level keys, without building the rest.
struct Fields<'s, 'n, 'a>(&'s mut [(&'n str, Option<Scalar<'a>>)]);

impl<'a> DeserializeSeed<'a> for Fields<'_, '_, 'a> {
    type Value = ();

    fn deserialize<D: Deserializer<'a>>(self, parser: D) -> Result<(), D::Error> {
        parser.deserialize_map(self)
    }
}

impl<'a> Visitor<'a> for Fields<'_, '_, 'a> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<(), M::Error> {
        while let Some(Scalar::Text(key)) = map.next_key()? {
            // Every value is parsed, so that what passes here can also be edited.
            let value = map.next_value()?;
            if let Some((_, slot @ None)) = self.0.iter_mut().find(|(name, _)| *name == key) {
                *slot = Some(value);
            }
        }
        Ok(())
    }
}

/// Finds the value at a path.
struct At<'p>(&'p [String]);

impl<'a> DeserializeSeed<'a> for At<'_> {
    type Value = Scalar<'a>;

    fn deserialize<D: Deserializer<'a>>(self, parser: D) -> Result<Scalar<'a>, D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'a> At<'_> {
    fn here<E>(self, value: impl FnOnce() -> Scalar<'a>) -> Result<Scalar<'a>, E> {
        Ok(if self.0.is_empty() { value() } else { Scalar::Other })
    }
}

impl<'a> Visitor<'a> for At<'_> {
    type Value = Scalar<'a>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_borrowed_str<E>(self, text: &'a str) -> Result<Scalar<'a>, E> {
        self.here(|| Scalar::Text(text.into()))
    }

    fn visit_str<E>(self, text: &str) -> Result<Scalar<'a>, E> {
        self.here(|| Scalar::Text(text.to_owned().into()))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Scalar<'a>, E> {
        self.here(|| Scalar::Literal(value.to_string()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Scalar<'a>, E> {
        self.here(|| Scalar::Literal(value.to_string()))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Scalar<'a>, E> {
        self.here(|| Scalar::Literal(value.to_string()))
    }

    fn visit_f64<E>(self, _: f64) -> Result<Scalar<'a>, E> {
        Ok(Scalar::Other)
    }

    fn visit_unit<E>(self) -> Result<Scalar<'a>, E> {
        Ok(Scalar::Other)
    }

    fn visit_seq<S: SeqAccess<'a>>(self, mut items: S) -> Result<Scalar<'a>, S::Error> {
        while items.next_element::<Scalar<'a>>()?.is_some() {}
        Ok(Scalar::Other)
    }

    fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<Scalar<'a>, M::Error> {
        let mut found = None;
        while let Some(Scalar::Text(key)) = map.next_key()? {
            match self.0.split_first() {
                Some((first, rest)) if *first == key && found.is_none() => {
                    found = Some(map.next_value_seed(At(rest))?)
                }
                Some(_) => drop(map.next_value::<IgnoredAny>()?),
                None => drop(map.next_value::<Scalar<'a>>()?),
            }
        }
        Ok(found.unwrap_or(Scalar::Other))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reserved_keys_are_found_however_they_are_written() {
        let header = br###" {"a":{"##key":"inner"}, "#\u0023key":"k\n", "##unique_key":42, "##trace_id":"7"} "###;
        let expected =
            Reserved { trace_id: Some(7), key: Some("k\n".into()), unique_key: Some("42".into()) };
        assert_eq!(check(header), Ok(expected));
        assert_eq!(check(b"{}"), Ok(Reserved::default()));
    }

    #[test]
    fn a_bad_header_names_its_fault() {
        let deep = format!("{{\"a\":{}{}}}", "[".repeat(200), "]".repeat(200));
        for header in ["", "[]", "\"a\"", "{", "{}{}", "{\"a\":}", &deep] {
            assert!(matches!(check(header.as_bytes()), Err(HeaderError::Malformed(_))), "{header}");
        }
        assert_eq!(check(br###"{"##trace_id":7}"###), Err(HeaderError::BadTraceId));
        assert_eq!(check(br###"{"##trace_id":"-1"}"###), Err(HeaderError::BadTraceId));
        assert_eq!(check(br###"{"##key":""}"###), Err(HeaderError::BadKey(KEY)));
        assert_eq!(check(br###"{"##unique_key":null}"###), Err(HeaderError::BadKey(UNIQUE_KEY)));
        assert_eq!(check(&[b' '; 64_001]), Err(HeaderError::TooLarge(64_001)));
    }

    #[test]
    fn a_keys_digest_is_the_same_in_every_version() {
        // XXH3-128 of the empty string, from its specification.
        assert_eq!(digest(""), 0x99aa06d3014798d86001c324468d497f);
    }
}
