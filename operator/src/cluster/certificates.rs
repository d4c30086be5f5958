//! A cluster's own certificate authority, and the identities that it signs.
//!
//! All of it lives in one Secret, so that it is written in one step and always belongs together.
//! Each pod mounts only its own identity and the authority's certificate.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, IsCa, KeyPair, KeyUsagePurpose,
};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const VALID_DAYS: u32 = 3650;

pub const CA_CERT: &str = "ca.crt";
const CA_KEY: &str = "ca.key";

/// A certificate's common name, and its keys in the Secret.
pub struct Identity {
    pub name: &'static str,
    pub cert: &'static str,
    pub key: &'static str,
}

pub const ETCD: Identity = Identity { name: "etcd", cert: "etcd.crt", key: "etcd.key" };
pub const NSQD: Identity = Identity { name: "nsqd", cert: "nsqd.crt", key: "nsqd.key" };
pub const OPERATOR: Identity =
    Identity { name: "nsq-operator", cert: "operator.crt", key: "operator.key" };

/// The Secret's entries, in PEM. With no `etcd_hosts`, there is no identity for etcd.
pub fn issue(etcd_hosts: Vec<String>) -> Result<BTreeMap<String, String>, rcgen::Error> {
    let mut authority = parameters("nsq-operator CA", Vec::new())?;
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
    let mut entries = BTreeMap::from([
        (CA_CERT.into(), authority.pem()),
        (CA_KEY.into(), authority.key().serialize_pem()),
    ]);

    let etcd = (!etcd_hosts.is_empty()).then_some((ETCD, etcd_hosts));
    let others = [(NSQD, vec![nsq_cluster::PEER_TLS_NAME.into()]), (OPERATOR, Vec::new())];
    for (identity, hosts) in others.into_iter().chain(etcd) {
        let serves = !hosts.is_empty();
        let mut leaf = parameters(identity.name, hosts)?;
        leaf.is_ca = IsCa::ExplicitNoCa;
        leaf.use_authority_key_identifier_extension = true;
        leaf.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        leaf.extended_key_usages.extend(serves.then_some(ExtendedKeyUsagePurpose::ServerAuth));
        let key = KeyPair::generate()?;
        entries.insert(identity.cert.into(), leaf.signed_by(&key, &authority)?.pem());
        entries.insert(identity.key.into(), key.serialize_pem());
    }
    Ok(entries)
}

fn parameters(common_name: &str, hosts: Vec<String>) -> Result<CertificateParams, rcgen::Error> {
    let mut parameters = CertificateParams::new(hosts)?;
    parameters.distinguished_name = DistinguishedName::new();
    parameters.distinguished_name.push(DnType::CommonName, common_name);
    // A node whose clock is behind must still accept it.
    parameters.not_before = (SystemTime::now() - DAY).into();
    parameters.not_after = (SystemTime::now() + VALID_DAYS * DAY).into();
    Ok(parameters)
}
