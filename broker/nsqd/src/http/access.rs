//! Who may destroy data, change settings, read bodies and publish.

use std::{fs, io, path::Path};

use axum::http::{StatusCode, header};
use subtle::ConstantTimeEq;

use super::{Call, Failure};
use crate::{
    auth::{Caller, Grants},
    options::TlsRequired,
};

const PROXY_HEADERS: [&str; 4] = ["forwarded", "via", "x-forwarded-for", "x-real-ip"];

/// Read at every call, so that it can be rotated.
pub fn read_token(path: &Path) -> io::Result<String> {
    match fs::read_to_string(path)?.trim_start_matches('\u{feff}').trim() {
        "" => Err(io::Error::other("the file is empty")),
        token => Ok(token.to_owned()),
    }
}

impl Call<'_> {
    pub(super) fn require_admin(&self) -> Result<(), Failure> {
        if self.is_trusted_by_address() {
            return Ok(());
        }
        if self.broker.options.admin_token_file.is_none() {
            let why = "with no --admin-token-file, only programs on loopback or in an \
                       --admin-trusted-network may make this call";
            return Err(Failure::forbidden("FORBIDDEN").because(why));
        }
        let why = "this call needs the admin token, as `Authorization: Bearer TOKEN`";
        self.bears_token()?.then_some(()).ok_or_else(|| unauthorized("UNAUTHORIZED").because(why))
    }

    /// A request from loopback under another name has come through a proxy, or from a web page
    /// that pointed its own name at loopback.
    fn is_trusted_by_address(&self) -> bool {
        let ip = self.client.ip();
        let is_forwarded = PROXY_HEADERS.iter().any(|name| self.head.headers.contains_key(*name));
        self.broker.options.trusts(ip)
            && self.has_no_other_origin()
            && (!ip.to_canonical().is_loopback() || (self.names_us(&[]) && !is_forwarded))
    }

    fn bears_token(&self) -> Result<bool, Failure> {
        let Some(path) = &self.broker.options.admin_token_file else { return Ok(false) };
        let token = read_token(path).map_err(|error| {
            tracing::error!(path = %path.display(), %error, "cannot read the admin token");
            Failure::new(StatusCode::INTERNAL_SERVER_ERROR, "INTERNAL_ERROR")
        })?;
        Ok(self.bearer().is_some_and(|given| given.ct_eq(token.as_bytes()).into()))
    }

    /// The lookup port has no TLS, and must be no way around a broker's demand for it.
    fn require_tls_or_admin(&self) -> Result<(), Failure> {
        match self.tls.is_none() && self.broker.options.tls.required == TlsRequired::Yes {
            true => self.require_admin(),
            false => Ok(()),
        }
    }

    /// With an auth server, the caller's secret must be `granted` what it would need over TCP.
    pub(super) async fn require_grant(
        &self,
        granted: impl Fn(&Grants) -> bool,
    ) -> Result<(), Failure> {
        let Some(auth) = &self.broker.auth else { return Ok(()) };
        let why = "this broker has an auth server: send `Authorization: Bearer SECRET`";
        let secret = self.bearer().ok_or_else(|| unauthorized("AUTH_REQUIRED").because(why))?;
        if self.bears_token()? {
            let why = "the admin token is not passed on to the auth server: send a secret of its";
            return Err(unauthorized("AUTH_FAILED").because(why));
        }
        let caller = Caller {
            ip: self.client.ip(),
            tls: self.tls.is_some(),
            common_name: self.tls.unwrap_or_default().into(),
            secret: secret.into(),
        };
        let grants = auth.recall(caller).await.map_err(|_| unauthorized("AUTH_FAILED"))?;
        let why = "the auth server does not grant this to the secret";
        granted(&grants).then_some(()).ok_or_else(|| Failure::forbidden("FORBIDDEN").because(why))
    }

    /// For creating what a client could also create by using it.
    pub(super) async fn require_admin_or_grant(
        &self,
        granted: impl Fn(&Grants) -> bool,
    ) -> Result<(), Failure> {
        self.require_tls_or_admin()?;
        match self.broker.auth.is_none() || self.require_admin().is_ok() {
            true => Ok(()),
            false => self.require_grant(granted).await,
        }
    }

    fn bearer(&self) -> Option<&[u8]> {
        let value = self.head.headers.get(header::AUTHORIZATION)?.as_bytes();
        let (scheme, given) = value.split_at_checked("bearer ".len())?;
        scheme.eq_ignore_ascii_case(b"bearer ").then(|| given.trim_ascii())
    }
}

fn unauthorized(code: &'static str) -> Failure {
    Failure::new(StatusCode::UNAUTHORIZED, code)
}
