//! Which cluster to talk to, and with what credentials.

mod kubernetes;
mod tls;

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use clap::Args;
use hyper::Uri;
use tokio::sync::OnceCell;

pub use self::tls::Tls;
use self::{
    kubernetes::{Kubectl, NsqCluster},
    tls::TlsFlags,
};
use crate::{
    api::{Api, Token},
    failure::{Failure, Kind, Result},
    wire::Dialer,
};

const HTTP_PORT: u16 = 4151;
const HTTPS_PORT: u16 = 4152;

#[derive(Args)]
#[command(next_help_heading = "Connection")]
pub struct Target {
    /// Any broker's HTTP port: HOST, HOST:PORT, or a URL with http or https
    #[arg(long, global = true, env = "NSQCTL_URL", default_value = "127.0.0.1:4151")]
    url: String,
    /// Where to publish and consume [default: the host of --url, at the broker's TCP port]
    #[arg(long, global = true, value_name = "HOST:PORT")]
    tcp_address: Option<String>,
    /// A file with the admin token [default: the token in $NSQCTL_TOKEN]
    #[arg(long, global = true, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// A file with the secret for the brokers' auth server [default: $NSQCTL_AUTH_SECRET]
    #[arg(long, global = true, value_name = "FILE")]
    auth_secret_file: Option<PathBuf>,
    /// How long to wait for an answer
    #[arg(long, global = true, value_name = "TIME", default_value = "30s")]
    request_timeout: humantime::Duration,
    #[command(flatten)]
    tls: TlsFlags,
    #[command(flatten)]
    kubectl: Kubectl,
    /// The NsqCluster, if the namespace has several
    #[arg(long, global = true, value_name = "NAME", help_heading = "Kubernetes")]
    pub cluster: Option<String>,
    #[arg(skip)]
    pub is_plugin: bool,
    #[arg(skip)]
    pub url_was_typed: bool,
}

/// A way to the cluster.
pub struct Session {
    pub api: Api,
    /// On Kubernetes, the name of the `NsqCluster`.
    pub cluster: Option<String>,
    host: String,
    tcp_address: Option<String>,
    tls: Option<Tls>,
    auth_secret: Option<String>,
}

impl Target {
    pub fn names_kubernetes(&self) -> bool {
        self.is_plugin || self.kubectl.is_given()
    }

    pub fn connect(self) -> Result<Session> {
        let patience = self.request_timeout.into();
        let auth_secret = secret(self.auth_secret_file.as_deref(), "NSQCTL_AUTH_SECRET")?;
        if !self.names_kubernetes() && self.cluster.is_none() {
            let (origin, host) = parse_url("--url", &self.url, HTTP_PORT)?;
            let tls = self.tls.for_origin(&origin, &host)?;
            let token = OnceCell::new_with(secret(self.token_file.as_deref(), "NSQCTL_TOKEN")?);
            let api =
                Api::new(origin, tls.as_ref(), Token { known: token, source: None }, patience);
            let tcp_address = self.tcp_address;
            return Ok(Session { api, cluster: None, host, tcp_address, tls, auth_secret });
        }
        if self.url_was_typed || self.tcp_address.is_some() {
            let why = "--url and --tcp-address do not go with Kubernetes, which gives the address";
            return Err(Kind::Usage.because(why).hint("use nsqctl with --url alone"));
        }
        // $NSQCTL_URL and $NSQCTL_TOKEN are about some other cluster.
        let known = OnceCell::new_with(self.token_file.as_deref().map(read_secret).transpose()?);
        let cluster = NsqCluster::find(self.kubectl, self.cluster)?;
        let (ports, name) = (cluster.forward(patience)?, cluster.name.clone());
        let token = Token { known, source: Some(Box::new(move || cluster.token())) };
        let api = Api::new(format!("http://{}", ports.http), None, token, patience);
        let (host, tcp_address) = (String::new(), Some(ports.tcp));
        Ok(Session { api, cluster: Some(name), host, tcp_address, tls: None, auth_secret })
    }

    /// For a server that is not one of the cluster's brokers, and so is told no secret.
    pub fn stranger(&self, flag: &str, url: &str, port: u16) -> Result<Api> {
        let (origin, host) = parse_url(flag, url, port)?;
        let tls = self.tls.for_origin(&origin, &host)?;
        Ok(Api::new(origin, tls.as_ref(), Token::default(), self.request_timeout.into()))
    }
}

impl Session {
    pub async fn dialer(&self) -> Result<Dialer> {
        let address = match &self.tcp_address {
            Some(address) => address.clone(),
            None => format!("{}:{}", self.host, self.api.get("/info").json().await?["tcp_port"]),
        };
        let patience = self.api.patience;
        Ok(Dialer { address, tls: self.tls.clone(), secret: self.auth_secret.clone(), patience })
    }
}

/// Returns `SCHEME://HOST:PORT`, and the host.
fn parse_url(flag: &str, text: &str, port: u16) -> Result<(String, String)> {
    let invalid = || {
        let why = format_args!("{flag} cannot be {text:?}");
        Kind::Usage.because(why).hint(format_args!("write HOST:{port} or https://HOST:PORT"))
    };
    let full = if text.contains("://") { text.into() } else { format!("http://{text}") };
    let uri: Uri = full.parse().map_err(|_| invalid())?;
    let (scheme, usual_port) = match uri.scheme_str() {
        Some("http") => ("http", port),
        Some("https") => ("https", HTTPS_PORT),
        _ => return Err(invalid()),
    };
    let host = uri.host().filter(|host| !host.is_empty() && uri.path() == "/");
    let (host, port) = (host.ok_or_else(invalid)?, uri.port_u16());
    // A port that is no number, or a user name, would otherwise be passed over.
    if uri.authority().is_none_or(|it| *it != *port.map_or(host.into(), |n| format!("{host}:{n}")))
    {
        return Err(invalid());
    }
    Ok((format!("{scheme}://{host}:{}", port.unwrap_or(usual_port)), host.into()))
}

/// Never from the command line, which other users of the machine can read.
fn secret(file: Option<&Path>, variable: &str) -> Result<Option<String>> {
    match file {
        Some(path) => read_secret(path).map(Some),
        None => {
            Ok(env::var(variable).ok().map(|it| it.trim().to_owned()).filter(|it| !it.is_empty()))
        }
    }
}

fn read_secret(path: &Path) -> Result<String> {
    let doing = || format!("cannot read {}", path.display());
    let text = fs::read_to_string(path).map_err(|error| Failure::io(doing(), error))?;
    match text.trim_start_matches('\u{feff}').trim() {
        "" => Err(Failure::io(doing(), "it is empty")),
        secret => Ok(secret.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_completed_or_refused() {
        let origin = |text| parse_url("--url", text, HTTP_PORT).ok().map(|(origin, _)| origin);
        assert_eq!(origin("nsq").unwrap(), "http://nsq:4151");
        assert_eq!(origin("[::1]:80").unwrap(), "http://[::1]:80");
        assert_eq!(origin("https://nsq/").unwrap(), "https://nsq:4152");
        for bad in ["", ":4151", "tcp://nsq:4150", "nsq:99999", "nsq/stats", "me:secret@nsq"] {
            assert_eq!(origin(bad), None, "{bad}");
        }
    }
}
