use std::{fmt, fs, io, path::Path};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EtcdConfig {
    /// URLs of members of one etcd cluster. Their names need not resolve yet.
    pub endpoints: Vec<String>,
    /// All keys are under `/nsq/<cluster_id>/`.
    pub cluster_id: String,
    pub tls: Option<TlsIdentity>,
}

/// One end of a mutual TLS connection: whom it trusts, and who it is.
#[derive(Clone, PartialEq, Eq)]
pub struct TlsIdentity {
    pub ca_pem: Vec<u8>,
    pub cert_pem: Vec<u8>,
    pub key_pem: Vec<u8>,
}

impl TlsIdentity {
    /// Reads `ca.crt`, `tls.crt` and `tls.key`, the files of a Kubernetes TLS Secret.
    pub fn from_dir(dir: &Path) -> io::Result<Self> {
        let read = |name| {
            let path = dir.join(name);
            fs::read(&path).map_err(|error| {
                io::Error::new(error.kind(), format!("{}: {error}", path.display()))
            })
        };
        Ok(Self { ca_pem: read("ca.crt")?, cert_pem: read("tls.crt")?, key_pem: read("tls.key")? })
    }
}

/// Keeps the key out of logs.
impl fmt::Debug for TlsIdentity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TlsIdentity").finish_non_exhaustive()
    }
}
