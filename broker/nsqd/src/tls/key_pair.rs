//! The broker's certificate, which can be renewed without a restart.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use anyhow::{Context, Result, bail};
use parking_lot::Mutex;
use tokio_rustls::rustls::{
    Error, InconsistentKeys,
    crypto::ring::sign::any_supported_type,
    pki_types::{PrivateKeyDer, pem::PemObject},
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};

use super::{certificates, pem};

type Stamps = [Option<SystemTime>; 2];

#[derive(Debug)]
pub(super) struct KeyPair {
    paths: [PathBuf; 2],
    current: Mutex<(Stamps, Arc<CertifiedKey>)>,
}

impl KeyPair {
    pub fn load(cert: &Path, key: &Path) -> Result<Self> {
        let paths = [cert.to_owned(), key.to_owned()];
        Ok(Self { current: Mutex::new((stamps(&paths), read(&paths)?)), paths })
    }
}

impl ResolvesServerCert for KeyPair {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let now = stamps(&self.paths);
        let (seen, pair) = &mut *self.current.lock();
        if std::mem::replace(seen, now) != now {
            match read(&self.paths) {
                Ok(renewed) => *pair = renewed,
                Err(error) => tracing::warn!("keeping the previous certificate: {error:#}"),
            }
        }
        Some(pair.clone())
    }
}

fn stamps(paths: &[PathBuf; 2]) -> Stamps {
    paths.each_ref().map(|path| path.metadata().and_then(|it| it.modified()).ok())
}

fn read([cert, key]: &[PathBuf; 2]) -> Result<Arc<CertifiedKey>> {
    let chain = certificates(cert).with_context(|| format!("--tls-cert {}", cert.display()))?;
    let signer = || -> Result<_> {
        let der = PrivateKeyDer::from_pem_slice(&pem(key)?);
        Ok(any_supported_type(&der.context("it holds no unencrypted key in PEM form")?)?)
    };
    let signer = signer().with_context(|| format!("--tls-key {}", key.display()))?;
    let pair = CertifiedKey::new(chain, signer);
    // Other errors mean a form that rustls cannot check, such as X.509 v1, and clients may accept.
    if pair.keys_match() == Err(Error::InconsistentKeys(InconsistentKeys::KeyMismatch)) {
        bail!("--tls-key {} is not the key of --tls-cert {}", key.display(), cert.display());
    }
    Ok(Arc::new(pair))
}
