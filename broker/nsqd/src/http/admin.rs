//! Who may destroy data or change settings.

use std::{fs, io, path::Path};

use axum::http::{StatusCode, header};
use subtle::ConstantTimeEq;

use super::{Call, Failure};

/// Read at every call, so that it can be rotated.
pub fn read_token(path: &Path) -> io::Result<String> {
    match fs::read_to_string(path)?.trim_start_matches('\u{feff}').trim() {
        "" => Err(io::Error::other("the file is empty")),
        token => Ok(token.to_owned()),
    }
}

impl Call<'_> {
    pub(super) fn require_admin(&self) -> Result<(), Failure> {
        let headers = &self.head.headers;
        let Some(path) = &self.broker.options.admin_token_file else {
            // Any web page can make a browser on this machine send a request, but not without `Origin`.
            let local = self.client.ip().to_canonical().is_loopback()
                && !headers.contains_key(header::ORIGIN);
            let why = "with no --admin-token-file, only programs on loopback may make this call";
            return local
                .then_some(())
                .ok_or_else(|| Failure::new(StatusCode::FORBIDDEN, "FORBIDDEN").because(why));
        };
        let token = read_token(path).map_err(|error| {
            tracing::error!(path = %path.display(), %error, "cannot read the admin token");
            Failure::new(StatusCode::INTERNAL_SERVER_ERROR, "INTERNAL_ERROR")
        })?;
        let given = headers
            .get(header::AUTHORIZATION)
            .and_then(|value| value.to_str().ok()?.split_once(' '));
        let matches = given.is_some_and(|(scheme, given)| {
            scheme.eq_ignore_ascii_case("bearer")
                && given.trim().as_bytes().ct_eq(token.as_bytes()).into()
        });
        let why = "this call needs the admin token, as `Authorization: Bearer TOKEN`";
        matches
            .then_some(())
            .ok_or_else(|| Failure::new(StatusCode::UNAUTHORIZED, "UNAUTHORIZED").because(why))
    }
}
