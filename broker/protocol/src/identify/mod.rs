//! IDENTIFY: a client's wishes, and what the server grants.

mod request;

use std::{ops::RangeInclusive, time::Duration};

use serde::Serialize;
use serde_json::Value;

use self::request::Request;
use crate::{ErrorCode, Family, Filter, FilterTooLarge, Limits, ProtocolError, frame};

const DEFAULT_HEARTBEAT: Duration = Duration::from_secs(30);
const OFF: i64 = -1;
const MAX_TAG_BYTES: usize = 100;
/// Bounds the memory that reading a filter takes.
const MAX_BYTES_WITH_FILTER: usize = 64 << 10;
const MAX_LABEL_BYTES: usize = 1024;
const DEFAULT_DEFLATE_LEVEL: u32 = 6;

/// The order and the compact form matter: one SDK searches this for substrings.
#[derive(Serialize)]
struct Response<'a> {
    max_rdy_count: u32,
    version: &'a str,
    max_msg_timeout: u128,
    msg_timeout: u128,
    tls_v1: bool,
    deflate: bool,
    deflate_level: u32,
    max_deflate_level: u32,
    snappy: bool,
    sample_rate: u8,
    auth_required: bool,
    output_buffer_size: i64,
    output_buffer_timeout: i64,
    #[serde(skip_serializing_if = "str::is_empty")]
    desired_tag: &'a str,
}

/// How a client describes itself and what it was granted, for statistics.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClientLabels {
    pub client_id: String,
    pub hostname: String,
    pub user_agent: String,
    pub topology_region: String,
    pub topology_zone: String,
    pub desired_tag: String,
    /// The percentage of its messages that it wants. 0 for all.
    pub sample_rate: u8,
    pub snappy: bool,
    pub deflate: bool,
    pub tls: Option<TlsLabels>,
    pub auth: Option<AuthLabels>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TlsLabels {
    pub version: String,
    pub cipher_suite: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AuthLabels {
    pub identity: String,
    pub identity_url: String,
}

/// What a server has to offer.
#[derive(Clone, Copy, Debug)]
pub struct Offer<'a> {
    pub limits: &'a Limits,
    pub version: &'a str,
    pub tls: bool,
    pub auth: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    Snappy,
    Deflate { level: u32 },
}

/// What follows the response: TLS first, then compression inside it, each confirmed with `OK`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Upgrade {
    pub tls: bool,
    pub compression: Option<Compression>,
}

/// A connection's settings.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub labels: ClientLabels,
    /// `None` if the client turned heartbeats off.
    pub heartbeat: Option<Duration>,
    pub msg_timeout: Duration,
    pub family: Family,
    /// Its message frames have a place for the header.
    pub reads_headers: bool,
    /// The JSON of a valid `ext_filter`.
    pub filter: Option<String>,
}

impl Identity {
    /// The settings of a client that does not identify.
    pub fn new(limits: &Limits) -> Self {
        Self {
            labels: ClientLabels::default(),
            heartbeat: Some(DEFAULT_HEARTBEAT.min(limits.max_heartbeat_interval)),
            msg_timeout: limits.msg_timeout,
            family: Family::Stock,
            reads_headers: false,
            filter: None,
        }
    }

    /// Applies an IDENTIFY body. Returns the payload of the response, and what must follow it.
    pub fn negotiate(
        &mut self,
        body: &[u8],
        offer: Offer<'_>,
    ) -> Result<(Vec<u8>, Upgrade), ProtocolError> {
        let json = String::from_utf8_lossy(body);
        let (request, limits) = (Request::parse(&json)?, offer.limits);
        let millis = |limit: Duration| limit.as_millis() as i64;
        let duration = |millis: i64| Duration::from_millis(millis as u64);

        if request.heartbeat_interval == Some(OFF) {
            self.heartbeat = None;
        } else {
            let range = 1000..=millis(limits.max_heartbeat_interval);
            let interval = within("heartbeat interval", request.heartbeat_interval, range)?;
            self.heartbeat = interval.map(duration).or(self.heartbeat);
        }
        let (output_buffer_size, output_buffer_timeout) = request.output_buffer(limits)?;
        self.labels.sample_rate =
            within("sample rate", request.sample_rate, 0..=99)?.unwrap_or(0) as u8;
        let timeout =
            within("msg timeout", request.msg_timeout, 1000..=millis(limits.max_msg_timeout))?;
        self.msg_timeout = timeout.map_or(self.msg_timeout, duration);
        request.describe(&mut self.labels);
        self.apply_fork_keys(&request, &json)?;

        if request.feature_negotiation != Some(true) {
            return Ok((frame::OK.to_vec(), Upgrade::default()));
        }
        let upgrade = self.upgrade(&request, offer)?;
        let deflate_level = match upgrade.compression {
            Some(Compression::Deflate { level }) => Some(level),
            _ => None,
        };
        let response = Response {
            max_rdy_count: limits.max_rdy_count,
            version: offer.version,
            max_msg_timeout: limits.max_msg_timeout.as_millis(),
            msg_timeout: self.msg_timeout.as_millis(),
            tls_v1: upgrade.tls,
            deflate: deflate_level.is_some(),
            deflate_level: deflate_level
                .unwrap_or(DEFAULT_DEFLATE_LEVEL.min(limits.max_deflate_level)),
            max_deflate_level: limits.max_deflate_level,
            snappy: upgrade.compression == Some(Compression::Snappy),
            sample_rate: self.labels.sample_rate,
            auth_required: offer.auth,
            output_buffer_size,
            output_buffer_timeout,
            desired_tag: &self.labels.desired_tag,
        };
        Ok((serde_json::to_vec(&response).expect("plain fields serialize"), upgrade))
    }

    fn apply_fork_keys(&mut self, request: &Request, json: &str) -> Result<(), ProtocolError> {
        let Request { desired_tag, extend_support, ext_filter, multiplexing, .. } = request;
        if desired_tag.is_some()
            || extend_support.is_some()
            || ext_filter.or(*multiplexing).is_some()
        {
            self.family = Family::Fork;
        }
        self.reads_headers |= *extend_support == Some(Some(true));
        if let Some(Some(tag)) = desired_tag {
            if tag.len() > MAX_TAG_BYTES {
                return Err(ErrorCode::BadBody
                    .because(format_args!("IDENTIFY desired_tag is over {MAX_TAG_BYTES} bytes")));
            }
            self.labels.desired_tag = tag.clone();
        }
        if ext_filter.is_some() {
            self.filter = valid_filter(json)
                .map_err(|error| ErrorCode::BadBody.because(format_args!("IDENTIFY {error}")))?;
        }
        Ok(())
    }

    fn upgrade(&mut self, request: &Request, offer: Offer<'_>) -> Result<Upgrade, ProtocolError> {
        let (limits, labels) = (offer.limits, &mut self.labels);
        let tls = offer.tls && request.tls_v1 == Some(true);
        let snappy = limits.snappy && request.snappy == Some(true);
        let deflate = limits.deflate && request.deflate == Some(true);
        let refuse = |why| Err(ErrorCode::IdentifyFailed.because(why));
        if snappy && deflate {
            return refuse("cannot enable both deflate and snappy compression");
        }
        if (tls && labels.tls.is_some())
            || ((tls || snappy || deflate) && (labels.snappy || labels.deflate))
        {
            return refuse("IDENTIFY failed: the connection has been upgraded already");
        }
        labels.snappy |= snappy;
        labels.deflate |= deflate;
        let asked = request.deflate_level.filter(|level| *level > 0);
        let level = asked.unwrap_or(DEFAULT_DEFLATE_LEVEL.into());
        let level = level.min(limits.max_deflate_level.into()) as u32;
        let deflate = deflate.then_some(Compression::Deflate { level });
        Ok(Upgrade { tls, compression: snappy.then_some(Compression::Snappy).or(deflate) })
    }
}

impl Request {
    /// The size and the timeout to report. Output is flushed whenever there is no more to send,
    /// which honours any setting.
    fn output_buffer(&self, limits: &Limits) -> Result<(i64, i64), ProtocolError> {
        let range = 1..=limits.max_output_buffer_timeout.as_millis() as i64;
        let timeout = match self.output_buffer_timeout {
            Some(OFF) => 0,
            asked => within("output buffer timeout", asked, range)?.unwrap_or(250),
        };
        if self.output_buffer_size == Some(OFF) {
            return Ok((1, 0));
        }
        let size = within("output buffer size", self.output_buffer_size, 64..=i64::MAX)?;
        Ok((size.unwrap_or(16 << 10).min(limits.max_output_buffer_size.into()), timeout))
    }

    fn describe(&self, labels: &mut ClientLabels) {
        let label = |text: &Option<String>| {
            let text = text.as_deref().unwrap_or_default();
            text[..text.floor_char_boundary(MAX_LABEL_BYTES)].to_owned()
        };
        labels.client_id =
            label(if self.client_id.is_some() { &self.client_id } else { &self.short_id });
        labels.hostname =
            label(if self.hostname.is_some() { &self.hostname } else { &self.long_id });
        labels.user_agent = label(&self.user_agent);
        labels.topology_region = label(&self.topology_region);
        labels.topology_zone = label(&self.topology_zone);
    }
}

fn valid_filter(request: &str) -> Result<Option<String>, FilterTooLarge> {
    if request.len() > MAX_BYTES_WITH_FILTER {
        return Err(FilterTooLarge);
    }
    let json = serde_json::from_str::<Value>(request).unwrap_or_default()["ext_filter"].to_string();
    Ok(Filter::of_consumer(&json)?.map(|_| json))
}

/// `None` for a setting that is absent or zero, which both mean "the default".
fn within(
    key: &str,
    value: Option<i64>,
    range: RangeInclusive<i64>,
) -> Result<Option<i64>, ProtocolError> {
    match value {
        None | Some(0) => Ok(None),
        Some(value) if range.contains(&value) => Ok(Some(value)),
        Some(value) => {
            Err(ErrorCode::BadBody.because(format_args!("IDENTIFY {key} ({value}) is invalid")))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::limits::SMALL;

    const OFFER: Offer = Offer { limits: &SMALL, version: "1.0.0", tls: false, auth: false };

    #[test]
    fn nulls_and_unknown_keys_are_ignored_and_missing_features_are_declined() {
        let mut identity = Identity::new(&SMALL);
        let body = br#"{"feature_negotiation":true,"tls_v1":true,"msg_timeout":2000,"hostname":null,"x":[]}"#;
        let reply = String::from_utf8(identity.negotiate(body, OFFER).unwrap().0).unwrap();
        assert!(reply.contains(r#""msg_timeout":2000,"tls_v1":false,"#), "{reply}");
        assert_eq!(identity.msg_timeout, Duration::from_secs(2));
        assert_eq!(identity.negotiate(br#"{"heartbeat_interval":-1}"#, OFFER).unwrap().0, b"OK");
        assert_eq!(identity.heartbeat, None);
        identity.negotiate(br#"{"HostName":"any case"}"#, OFFER).unwrap();
        assert_eq!(identity.labels.hostname, "any case");
    }

    #[test]
    fn a_value_out_of_range_is_named() {
        for key in ["heartbeat_interval", "msg_timeout", "sample_rate", "output_buffer_timeout"] {
            let body = format!(r#"{{"{key}":9000000}}"#);
            let error = Identity::new(&SMALL).negotiate(body.as_bytes(), OFFER).unwrap_err();
            assert_eq!(error.code, ErrorCode::BadBody);
            assert!(error.text.contains(&key.replace('_', " ")));
        }
    }
}
