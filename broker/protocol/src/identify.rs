//! IDENTIFY: a client's wishes, and what the server grants.

use std::{ops::RangeInclusive, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{ErrorCode, Limits, ProtocolError, frame};

const DEFAULT_HEARTBEAT: Duration = Duration::from_secs(30);
const MAX_LABEL_BYTES: usize = 1024;
pub const MAX_OUTPUT_BUFFER_SIZE: i64 = 64 * 1024;
pub const MAX_OUTPUT_BUFFER_TIMEOUT: Duration = Duration::from_secs(30);
pub const MAX_DEFLATE_LEVEL: i64 = 6;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Request {
    client_id: Option<String>,
    hostname: Option<String>,
    user_agent: Option<String>,
    feature_negotiation: Option<bool>,
    heartbeat_interval: Option<i64>,
    output_buffer_size: Option<i64>,
    output_buffer_timeout: Option<i64>,
    msg_timeout: Option<i64>,
    sample_rate: Option<i64>,
    snappy: Option<bool>,
    deflate: Option<bool>,
}

/// The order and the compact form matter: one SDK searches this for substrings.
#[derive(Serialize)]
struct Response<'a> {
    max_rdy_count: u32,
    version: &'a str,
    max_msg_timeout: u128,
    msg_timeout: u128,
    tls_v1: bool,
    deflate: bool,
    deflate_level: i64,
    max_deflate_level: i64,
    snappy: bool,
    sample_rate: i64,
    auth_required: bool,
    output_buffer_size: i64,
    output_buffer_timeout: i64,
}

/// How a client describes itself, for statistics.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClientLabels {
    pub client_id: String,
    pub hostname: String,
    pub user_agent: String,
}

/// A connection's settings.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub labels: ClientLabels,
    /// `None` if the client turned heartbeats off.
    pub heartbeat: Option<Duration>,
    pub msg_timeout: Duration,
}

impl Identity {
    /// The settings of a client that does not identify.
    pub fn new(limits: &Limits) -> Self {
        Self {
            labels: ClientLabels::default(),
            heartbeat: Some(DEFAULT_HEARTBEAT.min(limits.max_heartbeat_interval)),
            msg_timeout: limits.msg_timeout,
        }
    }

    /// Applies an IDENTIFY body and returns the payload of the response.
    pub fn negotiate(
        &mut self,
        body: &[u8],
        limits: &Limits,
        version: &str,
    ) -> Result<Vec<u8>, ProtocolError> {
        let request: Request = serde_json::from_slice(body).map_err(|error| {
            ErrorCode::BadBody.because(format_args!("IDENTIFY failed to decode JSON body: {error}"))
        })?;
        let millis = |limit: Duration| limit.as_millis() as i64;
        let duration = |millis: i64| Duration::from_millis(millis as u64);

        if request.heartbeat_interval == Some(-1) {
            self.heartbeat = None;
        } else {
            let range = 1000..=millis(limits.max_heartbeat_interval);
            let interval = within("heartbeat_interval", request.heartbeat_interval, range)?;
            self.heartbeat = interval.map(duration).or(self.heartbeat);
        }
        let timeout =
            within("msg_timeout", request.msg_timeout, 1000..=millis(limits.max_msg_timeout))?;
        self.msg_timeout = timeout.map_or(self.msg_timeout, duration);
        within("sample_rate", request.sample_rate, 0..=99)?;

        // Output is flushed whenever there is no more to send, which honours any buffer setting.
        let unless_off = |setting: Option<i64>| setting.filter(|&value| value != -1);
        let size =
            within("output_buffer_size", unless_off(request.output_buffer_size), 64..=i64::MAX)?;
        let range = 1..=millis(MAX_OUTPUT_BUFFER_TIMEOUT);
        let delay =
            within("output_buffer_timeout", unless_off(request.output_buffer_timeout), range)?;

        let label = |text: Option<String>| {
            let text = text.unwrap_or_default();
            text[..text.floor_char_boundary(MAX_LABEL_BYTES)].to_owned()
        };
        self.labels = ClientLabels {
            client_id: label(request.client_id),
            hostname: label(request.hostname),
            user_agent: label(request.user_agent),
        };

        if request.feature_negotiation != Some(true) {
            return Ok(frame::OK.to_vec());
        }
        if request.snappy == Some(true) && request.deflate == Some(true) {
            return Err(ErrorCode::IdentifyFailed
                .because("cannot enable both deflate and snappy compression"));
        }
        let response = Response {
            max_rdy_count: limits.max_rdy_count,
            version,
            max_msg_timeout: limits.max_msg_timeout.as_millis(),
            msg_timeout: self.msg_timeout.as_millis(),
            tls_v1: false,
            deflate: false,
            deflate_level: MAX_DEFLATE_LEVEL,
            max_deflate_level: MAX_DEFLATE_LEVEL,
            snappy: false,
            sample_rate: 0,
            auth_required: false,
            output_buffer_size: size.unwrap_or(16 * 1024).min(MAX_OUTPUT_BUFFER_SIZE),
            output_buffer_timeout: delay.unwrap_or(250),
        };
        Ok(serde_json::to_vec(&response).expect("plain fields serialize"))
    }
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

    #[test]
    fn nulls_and_unknown_keys_are_ignored_and_missing_features_are_declined() {
        let mut identity = Identity::new(&SMALL);
        let body = br#"{"feature_negotiation":true,"tls_v1":true,"msg_timeout":2000,"hostname":null,"x":[]}"#;
        let reply = String::from_utf8(identity.negotiate(body, &SMALL, "1.0.0").unwrap()).unwrap();
        assert!(reply.contains(r#""msg_timeout":2000,"tls_v1":false,"#), "{reply}");
        assert_eq!(identity.msg_timeout, Duration::from_secs(2));
        assert_eq!(identity.negotiate(br#"{"heartbeat_interval":-1}"#, &SMALL, "").unwrap(), b"OK");
        assert_eq!(identity.heartbeat, None);
    }

    #[test]
    fn a_value_out_of_range_is_named() {
        for key in ["heartbeat_interval", "msg_timeout", "sample_rate", "output_buffer_timeout"] {
            let body = format!(r#"{{"{key}":9000000}}"#);
            let error = Identity::new(&SMALL).negotiate(body.as_bytes(), &SMALL, "").unwrap_err();
            assert_eq!(error.code, ErrorCode::BadBody);
            assert!(error.text.contains(key));
        }
    }
}
