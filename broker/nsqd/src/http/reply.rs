//! Answers, in the forms that old and new clients read.

use std::{borrow::Cow, fmt::Display};

use axum::{
    body::Body,
    http::{HeaderMap, HeaderValue, StatusCode, header},
    response::Response,
};
use bytes::Bytes;
use nsq_cluster::StoreError;
use serde::Serialize;
use serde_json::{Value, json};

use crate::door::Refused;

pub(super) const V1: &str = "application/vnd.nsq; version=1.0";
const JSON: &str = "application/json; charset=utf-8";

/// The admin page loads and calls only this broker, sits in no frame, and cannot turn text into
/// markup.
const DOCUMENT_HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
         connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'; trusted-types 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-cache"),
];

pub(super) enum Reply {
    Empty,
    Text(Cow<'static, str>),
    /// The text of an object that has at least one field.
    Json(String),
    /// JSON that no caller expects in the old wrapper.
    Bare(Value),
    /// With its content type.
    Document(&'static str, Bytes),
}

impl Reply {
    pub const OK: Self = Self::Text(Cow::Borrowed("OK"));

    pub fn text(text: impl Into<Cow<'static, str>>) -> Self {
        Self::Text(text.into())
    }

    pub fn json(object: impl Serialize) -> Self {
        Self::Json(serde_json::to_string(&object).expect("plain fields serialize"))
    }
}

pub(super) struct Failure {
    status: StatusCode,
    /// What programs compare.
    code: &'static str,
    /// What people read.
    detail: Option<String>,
    /// Where Go's tools try again.
    https_port: Option<u16>,
}

impl Failure {
    pub fn new(status: StatusCode, code: &'static str) -> Self {
        Self { status, code, detail: None, https_port: None }
    }

    pub fn bad_request(code: &'static str) -> Self {
        Self::new(StatusCode::BAD_REQUEST, code)
    }

    pub fn forbidden(code: &'static str) -> Self {
        Self::new(StatusCode::FORBIDDEN, code)
    }

    pub fn conflict(code: &'static str) -> Self {
        Self::new(StatusCode::CONFLICT, code)
    }

    pub fn topic_not_found() -> Self {
        Self::new(StatusCode::NOT_FOUND, "TOPIC_NOT_FOUND")
    }

    pub fn tls_required(https_port: Option<u16>) -> Self {
        Self { https_port, ..Self::forbidden("TLS_REQUIRED") }
    }

    /// Where the fork's nsqd has another word for it.
    pub fn in_forks_words(self) -> Self {
        match self.code {
            "TOPIC_NOT_FOUND" => Self { code: "E_TOPIC_NOT_EXIST", ..self },
            "MSG_EMPTY" => Self { status: StatusCode::NOT_ACCEPTABLE, ..self },
            _ => self,
        }
    }

    pub fn too_large(code: &'static str) -> Self {
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, code)
    }

    pub fn because(self, detail: impl Display) -> Self {
        Self { detail: Some(detail.to_string()), ..self }
    }
}

impl From<Refused> for Failure {
    fn from(refused: Refused) -> Self {
        let (status, code) = match &refused {
            Refused::NoSuchTopic(_) => return Self::topic_not_found(),
            Refused::NoSuchChannel(_) => {
                return Self::new(StatusCode::NOT_FOUND, "CHANNEL_NOT_FOUND");
            }
            Refused::NoSuchPartition(..) => (StatusCode::NOT_FOUND, "E_TOPIC_NOT_EXIST"),
            Refused::PartitionNeeded(_) => (StatusCode::BAD_REQUEST, "E_BAD_PARTITION"),
            Refused::DelayOnOrdered(_) => (StatusCode::BAD_REQUEST, "INVALID_DEFER"),
            Refused::DiskFull(_) => (StatusCode::SERVICE_UNAVAILABLE, "DISK_FULL"),
            Refused::BacklogFull(_) => (StatusCode::TOO_MANY_REQUESTS, "BACKLOG_FULL"),
            Refused::TooManyKeys(_) => (StatusCode::TOO_MANY_REQUESTS, "TOO_MANY_KEYS"),
            Refused::SkippingRefused(_) => (StatusCode::CONFLICT, "SKIPPING_REFUSED"),
            Refused::NotLeader(..) => (StatusCode::BAD_REQUEST, "E_FAILED_ON_NOT_LEADER"),
            Refused::NoSuchMessage => (StatusCode::NOT_FOUND, "MESSAGE_NOT_FOUND"),
            Refused::Store(StoreError::Invalid(_)) => (StatusCode::BAD_REQUEST, "INVALID_REQUEST"),
            Refused::Unavailable(_) | Refused::Store(StoreError::Unavailable(_)) => {
                (StatusCode::SERVICE_UNAVAILABLE, "UNAVAILABLE")
            }
            Refused::Store(_) => (StatusCode::INTERNAL_SERVER_ERROR, "INTERNAL_ERROR"),
        };
        Self::new(status, code).because(refused)
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        Refused::from(error).into()
    }
}

/// A caller that does not ask for version 1 gets the bare fields and the old wrapper in one
/// object, because some such clients read only the one and some only the other.
pub(super) fn respond(outcome: Result<Reply, Failure>, request: &HeaderMap) -> Response {
    let bare = request.get(header::ACCEPT).is_some_and(|accept| accept == V1);
    let json = |object: String, status: StatusCode, text: &str, data: &str| {
        let body = match bare {
            true => object,
            false => {
                let (fields, status) = (&object[..object.len() - 1], status.as_u16());
                format!(r#"{fields},"status_code":{status},"status_txt":"{text}","data":{data}}}"#)
            }
        };
        (status, JSON, Body::from(body))
    };
    let plain = |body| (StatusCode::OK, "text/plain; charset=utf-8", body);
    let is_document = matches!(outcome, Ok(Reply::Document(..)));
    let (status, content_type, body) = match outcome {
        Ok(Reply::Document(content_type, bytes)) => (StatusCode::OK, content_type, bytes.into()),
        Ok(Reply::Empty) => plain(Body::empty()),
        Ok(Reply::Text(text)) => plain(Body::from(text)),
        Ok(Reply::Json(object)) => json(object.clone(), StatusCode::OK, "OK", &object),
        Ok(Reply::Bare(value)) => (StatusCode::OK, JSON, Body::from(value.to_string())),
        Err(Failure { status, code, detail, https_port }) => {
            let mut object = json!({"message": code});
            detail.into_iter().for_each(|detail| object["detail"] = Value::String(detail));
            https_port.into_iter().for_each(|port| object["https_port"] = port.into());
            json(object.to_string(), status, code, "null")
        }
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    headers.insert("x-nsq-content-type", HeaderValue::from_static("nsq; version=1.0"));
    for (name, value) in DOCUMENT_HEADERS.into_iter().filter(|_| is_document) {
        headers.insert(name, HeaderValue::from_static(value));
    }
    if status == StatusCode::UNAUTHORIZED {
        headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response
}
