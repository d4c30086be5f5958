//! Values as Go programs read them.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs},
    time::Duration,
};

use axum::http::Uri;
use ipnet::IpNet;
use serde_json::Value;

use super::TlsRequired;

/// Far enough from the end of any clock.
const LONGEST: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

pub(super) fn switch(text: &str) -> Result<bool, &'static str> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "t" | "1" => Ok(true),
        "false" | "f" | "0" => Ok(false),
        _ => Err("use true or false"),
    }
}

pub(super) fn tls_required(text: &str) -> Result<TlsRequired, &'static str> {
    match switch(text) {
        Ok(true) => Ok(TlsRequired::Yes),
        Ok(false) => Ok(TlsRequired::No),
        Err(_) if text.eq_ignore_ascii_case("tcp-https") => Ok(TlsRequired::ExceptHttp),
        Err(_) => Err("use true, false or tcp-https"),
    }
}

pub(super) fn duration(text: &str) -> Result<Duration, &'static str> {
    let text = text.strip_prefix('+').unwrap_or(text);
    let leading_zero = if text.starts_with('.') { "0" } else { "" };
    match humantime::parse_duration(&format!("{leading_zero}{text}")) {
        Ok(duration) if duration <= LONGEST => Ok(duration),
        Ok(_) => Err("it is longer than 100 years"),
        Err(_) => Err("use a number with a unit, such as 250ms, 1m30s or 1.5h"),
    }
}

pub(super) fn period(text: &str) -> Result<Duration, &'static str> {
    Some(duration(text)?).filter(|it| it.as_millis() > 0).ok_or("it must be at least 1ms")
}

pub(super) fn quantile(text: &str) -> Result<f64, &'static str> {
    let share = text.trim().parse().ok().filter(|share| *share > 0.0 && *share <= 1.0);
    share.ok_or("use a number above 0 and up to 1, such as 0.99")
}

pub(super) fn network(text: &str) -> Result<IpNet, &'static str> {
    let text = text.trim();
    let one_host = |_| text.parse::<IpAddr>().map(IpNet::from);
    text.parse().or_else(one_host).map_err(|_| "use a network such as 10.0.0.0/8, or one address")
}

fn split_address(text: &str) -> Result<(&str, u16), &'static str> {
    let parts = text.rsplit_once(':').and_then(|(host, port)| Some((host, port.parse().ok()?)));
    parts
        .filter(|(host, _)| !host.contains(['/', ' ']))
        .ok_or("use HOST:PORT, with a port up to 65535")
}

/// An address to dial. Its name is resolved at each use.
pub(super) fn host_and_port(text: &str) -> Result<String, &'static str> {
    let (host, port) = split_address(text.trim())?;
    Ok(format!("{}:{port}", if host.is_empty() { "127.0.0.1" } else { host }))
}

pub(super) fn listen_address(text: &str) -> Result<SocketAddr, String> {
    if text.starts_with(['/', '.']) {
        return Err("Unix sockets are not supported; use HOST:PORT".into());
    }
    if let ("", port) = split_address(text)? {
        return Ok((Ipv4Addr::UNSPECIFIED, port).into());
    }
    let found = text.to_socket_addrs().map_err(|error| error.to_string())?;
    found.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| "the host has no address".into())
}

pub(super) fn optional_listen_address(text: &str) -> Result<Option<SocketAddr>, String> {
    (!text.is_empty()).then(|| listen_address(text)).transpose()
}

pub(super) fn auth_url(text: &str) -> Result<String, &'static str> {
    let url = match text.trim() {
        url if url.contains("://") => url.to_owned(),
        address => format!("http://{address}/auth").replace("//:", "//127.0.0.1:"),
    };
    let uri = url.parse::<Uri>().ok().filter(|uri| {
        matches!(uri.scheme_str(), Some("http" | "https"))
            && uri.host().is_some_and(|host| !host.is_empty())
    });
    match uri.as_ref().and_then(Uri::authority) {
        Some(authority) if !authority.as_str().contains('@') => Ok(url),
        _ => Err("use HOST:PORT, or an http:// or https:// URL with no user name"),
    }
}

/// `kind` is what the help calls the value. Go shows a duration in nanoseconds.
pub(super) fn to_json(kind: &str, text: &str) -> Value {
    let typed = match kind {
        "DURATION" => duration(text).ok().map(|it| (it.as_nanos() as u64).into()),
        "BOOL" => switch(text).ok().map(Value::from),
        "BYTES" | "COUNT" | "PORT" | "QUANTILE" | "1-9" | "VALUE" => text.parse().ok(),
        // A query may hold a key.
        "HOST:PORT|URL" => text.split('?').next().map(Value::from),
        _ => None,
    };
    typed.unwrap_or_else(|| text.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gos_durations_are_understood() {
        let cases = [
            ("0", 0),
            ("300ms", 300),
            ("1m0s", 60_000),
            ("1h30m", 5_400_000),
            ("1.5h", 5_400_000),
            (".5s", 500),
            ("+2000µs", 2),
        ];
        for (text, millis) in cases {
            assert_eq!(duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in ["", "60", "-1s", "soon", "9999999h"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn an_address_may_have_a_name_or_no_host() {
        assert_eq!(listen_address(":4150").unwrap().to_string(), "0.0.0.0:4150");
        assert_eq!(listen_address("localhost:4150").unwrap().to_string(), "127.0.0.1:4150");
        assert_eq!(listen_address("[::1]:4150").unwrap().to_string(), "[::1]:4150");
        assert_eq!(auth_url(":4181").unwrap(), "http://127.0.0.1:4181/auth");
        for text in ["", "4150", "127.0.0.1", "127.0.0.1:70000", "/run/nsqd.sock"] {
            assert!(listen_address(text).is_err(), "{text}");
        }
        assert!(auth_url("").is_err() && auth_url("ftp://auth").is_err());
    }
}
