//! TLS, for HTTP and TCP alike. An `https` address switches it on.

use std::{
    fmt::Display,
    path::{Path, PathBuf},
    sync::Arc,
};

use clap::Args;
use tokio_rustls::rustls::{
    ClientConfig, ConfigBuilder, RootCertStore,
    client::WantsClientCert,
    crypto::ring,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
};

use crate::failure::{Failure, Kind, Result};

#[derive(Args)]
pub struct TlsFlags {
    /// The authority that signed the brokers' certificates [default: the system's]
    #[arg(long, global = true, value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// A client certificate
    #[arg(long, global = true, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The client certificate's key
    #[arg(long, global = true, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The name in the brokers' certificates [default: the host of --url]
    #[arg(long, global = true, value_name = "NAME")]
    tls_server_name: Option<String>,
}

#[derive(Clone)]
pub struct Tls {
    pub config: Arc<ClientConfig>,
    pub name: ServerName<'static>,
}

impl TlsFlags {
    pub fn for_origin(&self, origin: &str, host: &str) -> Result<Option<Tls>> {
        if !origin.starts_with("https:") {
            let unused =
                self.tls_ca.is_some() || self.tls_cert.is_some() || self.tls_server_name.is_some();
            let why = format_args!("the --tls flags would not protect {origin}");
            return match unused {
                true => {
                    Err(Kind::Usage.because(why).hint("write the address as https://HOST:PORT"))
                }
                false => Ok(None),
            };
        }
        let name = self.tls_server_name.as_deref().unwrap_or(host.trim_matches(['[', ']']));
        let name = ServerName::try_from(name.to_owned())
            .map_err(|_| Kind::Usage.because(format_args!("{name:?} is not a server's name")))?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &self.tls_ca {
            Some(path) => certificates(path)?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        let builder = Tls::trusting(roots);
        let config = match self.tls_cert.as_ref().zip(self.tls_key.as_ref()) {
            None => builder.with_no_client_auth(),
            Some((cert, key)) => {
                let private = PrivateKeyDer::from_pem_file(key).map_err(unusable(key))?;
                builder
                    .with_client_auth_cert(certificates(cert)?, private)
                    .map_err(unusable(key))?
            }
        };
        Ok(Some(Tls { config: config.into(), name }))
    }
}

impl Tls {
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds everywhere")]
    pub fn trusting(roots: RootCertStore) -> ConfigBuilder<ClientConfig, WantsClientCert> {
        ClientConfig::builder_with_provider(ring::default_provider().into())
            .with_safe_default_protocol_versions()
            .expect("ring has the default versions")
            .with_root_certificates(roots)
    }
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found =
        CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    Some(found.map_err(unusable(path))?)
        .filter(|found| !found.is_empty())
        .ok_or_else(|| unusable(path)("it holds no certificate in PEM"))
}

fn unusable<E: Display>(path: &Path) -> impl Fn(E) -> Failure {
    move |error| Failure::io(format_args!("cannot use {}", path.display()), error)
}
