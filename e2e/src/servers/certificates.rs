use std::{fs, path::PathBuf, sync::Arc};

use anyhow::Result;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, KeyUsagePurpose,
};
use tempfile::TempDir;
use tokio_rustls::rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

/// The name in the server's certificate. Brokers have random addresses, so it lists none.
pub const TLS_SERVER_NAME: &str = "localhost";

/// A new certificate authority and what it has signed, as PEM files.
pub struct Certificates {
    authority: CertifiedIssuer<'static, KeyPair>,
    directory: TempDir,
}

pub struct KeyFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

impl Certificates {
    pub fn new() -> Result<Self> {
        let mut params = named("test authority")?;
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let authority = CertifiedIssuer::self_signed(params, KeyPair::generate()?)?;
        let certificates = Self { authority, directory: TempDir::with_prefix("nsq-e2e-tls-")? };
        fs::write(certificates.ca(), certificates.authority.pem())?;
        certificates.issue(TLS_SERVER_NAME, certificates.server())?;
        Ok(certificates)
    }

    pub fn ca(&self) -> PathBuf {
        self.directory.path().join("ca.pem")
    }

    pub fn server(&self) -> KeyFiles {
        self.files("server")
    }

    /// Signs a new certificate.
    pub fn client(&self, common_name: &str) -> Result<KeyFiles> {
        self.issue(common_name, self.files(&format!("client-{}", rand::random::<u64>())))
    }

    /// What makes a broker offer TLS, and know this authority's clients.
    pub fn broker_flags(&self) -> [String; 3] {
        let KeyFiles { certificate, key } = self.server();
        [("cert", certificate), ("key", key), ("root-ca-file", self.ca())]
            .map(|(flag, path)| format!("--tls-{flag}={}", path.display()))
    }

    /// For a client that trusts this authority, and shows a certificate if it is given a name.
    #[expect(deprecated, reason = "ring has no post-quantum algorithms, and tests need none")]
    pub fn client_config(&self, common_name: Option<&str>) -> Result<Arc<ClientConfig>> {
        let mut roots = RootCertStore::empty();
        roots.add(self.authority.der().clone())?;
        let builder = ClientConfig::builder().with_root_certificates(roots);
        let Some(name) = common_name else { return Ok(builder.with_no_client_auth().into()) };
        let KeyFiles { certificate, key } = self.client(name)?;
        let chain = vec![CertificateDer::from_pem_file(certificate)?];
        Ok(builder.with_client_auth_cert(chain, PrivateKeyDer::from_pem_file(key)?)?.into())
    }

    fn files(&self, stem: &str) -> KeyFiles {
        let path = |extension| self.directory.path().join(stem).with_extension(extension);
        KeyFiles { certificate: path("pem"), key: path("key") }
    }

    fn issue(&self, common_name: &str, files: KeyFiles) -> Result<KeyFiles> {
        let key = KeyPair::generate()?;
        let mut params = named(common_name)?;
        params.use_authority_key_identifier_extension = true;
        fs::write(&files.certificate, params.signed_by(&key, &self.authority)?.pem())?;
        fs::write(&files.key, key.serialize_pem())?;
        Ok(files)
    }
}

fn named(common_name: &str) -> Result<CertificateParams> {
    let mut params = CertificateParams::new([TLS_SERVER_NAME.to_owned()])?;
    params.distinguished_name.push(DnType::CommonName, common_name);
    Ok(params)
}
