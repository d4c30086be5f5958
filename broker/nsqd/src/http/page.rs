//! The admin page: the files of `page/`, which the build script lists.

use axum::http::StatusCode;
use bytes::Bytes;

use super::{Failure, Reply};

const FILES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/page.rs"));

pub(super) fn file(name: &str) -> Result<Reply, Failure> {
    let found = FILES.iter().find(|(known, _)| *known == name);
    let (_, bytes) = found.ok_or(Failure::new(StatusCode::NOT_FOUND, "NOT_FOUND"))?;
    let content_type = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Ok(Reply::Document(content_type, Bytes::from_static(bytes)))
}
