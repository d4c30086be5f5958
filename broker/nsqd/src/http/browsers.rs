//! Keeps other sites' pages from using a visitor's browser to reach a broker.
//!
//! Such a page can send a request across sites, which shows in `Origin` or `Sec-Fetch-Site`. Or it
//! can point a name of its own at the broker's address, which shows in `Host`. Programs are not
//! held to a `Host`, as they come through Services and proxies under any name.

use std::net::IpAddr;

use axum::http::{Method, header, uri::Authority};
use nsq_cluster::Registration;

use super::{Api, Call, Failure};

const FETCH_SITE: &str = "sec-fetch-site";
const FETCH_MODE: &str = "sec-fetch-mode";

/// Reads a value of `--admin-host`.
pub fn host_name(text: &str) -> Result<String, &'static str> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
    (!text.is_empty() && text.bytes().all(is_plain))
        .then(|| text.to_owned())
        .ok_or("give a DNS name alone, such as nsq.example.com, with no scheme, port or wildcard")
}

impl Call<'_> {
    pub(super) fn refuse_other_sites(&self) -> Result<(), Failure> {
        if !self.is_from_a_browser() {
            return Ok(());
        }
        if self.is_cross_site() {
            let why = "a page of another site may not call this broker";
            return Err(Failure::forbidden("CROSS_SITE").because(why));
        }
        // Over TLS the browser has checked the name against our certificate.
        if self.tls.is_none() && !self.names_us(&self.broker.options.admin_host) {
            let why = "open this broker by its IP address or as localhost, or give it this name \
                       with --admin-host";
            return Err(Failure::forbidden("UNKNOWN_HOST").because(why));
        }
        Ok(())
    }

    /// Over plain HTTP a browser may send neither of the first two. A script can change the others
    /// in some browsers, but not take `Accept-Language` away. Node.js sends that too, with a
    /// `Sec-Fetch-Mode` that no browser sends alone.
    fn is_from_a_browser(&self) -> bool {
        let headers = &self.head.headers;
        let is_gecko = |agent: &[u8]| memchr::memmem::find(agent, b"Gecko").is_some();
        headers.contains_key(header::ORIGIN)
            || headers.contains_key(FETCH_SITE)
            || (headers.contains_key(header::ACCEPT_LANGUAGE) && !headers.contains_key(FETCH_MODE))
            || headers.get(header::USER_AGENT).is_some_and(|agent| is_gecko(agent.as_bytes()))
    }

    fn is_cross_site(&self) -> bool {
        let (method, path) = (&self.head.method, self.head.uri.path());
        match self.head.headers.get(FETCH_SITE).map(|site| site.as_bytes()) {
            // Any site may link to the admin page.
            _ if method == Method::GET && self.api == Api::Nsqd && path == "/" => false,
            // The one GET that changes something. An image can make it, with no sign of its site.
            _ if path == "/lookup" && self.text("access") == Some("w") => true,
            Some(site) => !matches!(site, b"same-origin" | b"none"),
            None => !self.has_no_other_origin(),
        }
    }

    /// Whether `Origin`, if there is one, is the host and port that were called.
    pub(super) fn has_no_other_origin(&self) -> bool {
        let headers = &self.head.headers;
        headers.get(header::ORIGIN).is_none_or(|origin| {
            let origin = origin.to_str().ok().and_then(|it| it.split_once("://"));
            let host = headers.get(header::HOST).and_then(|it| it.to_str().ok());
            origin.zip(host).is_some_and(|((_, origin), host)| origin.eq_ignore_ascii_case(host))
        })
    }

    /// Whether `Host` is an IP address, one of the broker's own names, or one of `aliases`.
    pub(super) fn names_us(&self, aliases: &[String]) -> bool {
        let Registration { hostname, broadcast_address, .. } = &self.broker.registration;
        let is_ours = |host: Authority| {
            let mut names = ["localhost", hostname, broadcast_address]
                .into_iter()
                .chain(aliases.iter().map(String::as_str));
            host.host().trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
                || names.any(|name| name.eq_ignore_ascii_case(host.host()))
        };
        let host = self.head.headers.get(header::HOST);
        host.is_none_or(|it| it.as_bytes().try_into().is_ok_and(is_ours))
    }
}
