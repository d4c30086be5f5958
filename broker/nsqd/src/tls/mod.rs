//! TLS for clients, on the TCP port and for HTTPS.

mod any_certificate;
mod key_pair;

use std::{io, path::Path, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use nsq_protocol::identify::TlsLabels;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    time::timeout,
};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        ClientConfig, RootCertStore, ServerConfig, ServerConnection, SupportedProtocolVersion,
        crypto::{CryptoProvider, ring},
        pki_types::{CertificateDer, pem::PemObject},
        server::WebPkiClientVerifier,
        version::{TLS12, TLS13},
    },
    server::TlsStream,
};

use self::{any_certificate::AnyCertificate, key_pair::KeyPair};
use crate::options::{ClientAuthPolicy, TlsOptions, TlsVersion};

const HANDSHAKE_LIMIT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Tls(Arc<ServerConfig>);

impl Tls {
    /// `None` if there is no certificate.
    pub fn load(options: &TlsOptions) -> Result<Option<Self>> {
        let (Some(cert), Some(key)) = (&options.cert, &options.key) else { return Ok(None) };
        let provider = provider();
        let verifier = match options.client_auth_policy {
            None => WebPkiClientVerifier::no_client_auth(),
            Some(ClientAuthPolicy::Require) => {
                Arc::new(AnyCertificate(provider.signature_verification_algorithms))
            }
            Some(ClientAuthPolicy::RequireVerify) => {
                let roots = Arc::new(authorities(options)?);
                WebPkiClientVerifier::builder_with_provider(roots, provider.clone()).build()?
            }
        };
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(versions(options))?
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(Arc::new(KeyPair::load(cert, key)?));
        // Connections are long, so resuming one saves nothing.
        config.send_tls13_tickets = 0;
        Ok(Some(Self(Arc::new(config))))
    }

    pub fn config(&self) -> Arc<ServerConfig> {
        self.0.clone()
    }

    pub async fn accept<S>(&self, stream: S) -> io::Result<TlsStream<S>>
    where
        S: AsyncRead + AsyncWrite + Unpin,
    {
        timeout(HANDSHAKE_LIMIT, TlsAcceptor::from(self.config()).accept(stream)).await?
    }
}

/// For calls that the broker makes.
pub fn client_config(options: &TlsOptions) -> Result<ClientConfig> {
    Ok(ClientConfig::builder_with_provider(provider())
        .with_protocol_versions(versions(options))?
        .with_root_certificates(authorities(options)?)
        .with_no_client_auth())
}

/// The name in the client's certificate. Empty if it has none.
pub fn common_name(connection: &ServerConnection) -> String {
    let name = || {
        let der = connection.peer_certificates()?.first()?;
        let (_, certificate) = x509_parser::parse_x509_certificate(der).ok()?;
        Some(certificate.subject().iter_common_name().last()?.as_str().ok()?.to_owned())
    };
    name().unwrap_or_default()
}

/// Spelt as upstream's statistics spell them.
pub fn labels(connection: &ServerConnection) -> TlsLabels {
    let version = connection.protocol_version().and_then(|it| it.as_str()).unwrap_or_default();
    let suite = connection.negotiated_cipher_suite().and_then(|it| it.suite().as_str());
    TlsLabels {
        version: version.replace('v', "").replace('_', "."),
        cipher_suite: suite.unwrap_or_default().replace("TLS13_", "TLS_"),
    }
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds everywhere")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

fn versions(options: &TlsOptions) -> &'static [&'static SupportedProtocolVersion] {
    static NEWEST_FIRST: [&SupportedProtocolVersion; 2] = [&TLS13, &TLS12];
    &NEWEST_FIRST[..if options.min_version == TlsVersion::Tls13 { 1 } else { 2 }]
}

fn authorities(options: &TlsOptions) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    match &options.root_ca_file {
        Some(path) => certificates(path)
            .and_then(|all| all.into_iter().try_for_each(|it| Ok(roots.add(it)?)))
            .with_context(|| format!("--tls-root-ca-file {}", path.display()))?,
        None => {
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        }
    }
    Ok(roots)
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let all = CertificateDer::pem_slice_iter(&pem(path)?).collect::<Result<Vec<_>, _>>()?;
    ensure!(!all.is_empty(), "it holds no certificate in PEM form");
    Ok(all)
}

fn pem(path: &Path) -> io::Result<Vec<u8>> {
    let bytes = std::fs::read(path)?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}
