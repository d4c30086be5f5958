//! A cluster's Secrets. Each is created when it is missing, and never changed.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Secret;
use kube::{Api, ResourceExt, api::PostParams};

use super::{
    Component, Desired, Error, Observed,
    build::{self, TLS_FILES, TOKEN_KEY},
    certificates::{self, CA_CERT, ETCD, NSQD, OPERATOR},
    observe::check_owner,
};
use crate::{
    context::Context,
    resource::{Declared, InvalidField, NsqCluster},
};

/// Returns the CA, certificate and key with which the operator reaches etcd, if it uses TLS.
pub async fn ensure(
    object: &Declared<NsqCluster>,
    desired: &Desired,
    observed: &Observed,
    context: &Context,
) -> Result<Option<[Vec<u8>; 3]>, Error> {
    let api = context.api_beside(object);
    let names = &desired.names;
    let new_token = || {
        let token = format!("{:032x}{:032x}", rand::random::<u128>(), rand::random::<u128>());
        Ok([(TOKEN_KEY.into(), token)].into())
    };
    let new_certificates = || {
        // etcd checks a peer's address against these names, by reverse and then forward lookup.
        let mut hosts: Vec<_> = desired.etcd_hosts(observed.etcd_members).collect();
        hosts.extend((!hosts.is_empty()).then(|| names.host(Component::Etcd, "*")));
        certificates::issue(hosts)
    };
    let (admin, tls) = tokio::try_join!(
        get_or_create(&api, desired, names.admin_secret(), new_token),
        get_or_create(&api, desired, names.tls_secret(), new_certificates),
    )?;
    entries(&admin, [TOKEN_KEY])?;
    entries(&tls, [CA_CERT, NSQD.cert, NSQD.key])?;

    let Some(external) = &desired.spec.etcd.external else {
        entries(&tls, [ETCD.cert, ETCD.key])?;
        return entries(&tls, [CA_CERT, OPERATOR.cert, OPERATOR.key]).map(Some);
    };
    let Some(name) = &external.tls_secret_name else { return Ok(None) };
    let invalid = |problem| InvalidField::new("spec.etcd.external.tlsSecretName", problem);
    let secret =
        api.get_opt(name).await?.ok_or_else(|| invalid(format!("there is no Secret {name}")))?;
    Ok(Some(entries(&secret, TLS_FILES).map_err(|error| invalid(error.to_string()))?))
}

async fn get_or_create(
    api: &Api<Secret>,
    desired: &Desired,
    name: String,
    content: impl FnOnce() -> Result<BTreeMap<String, String>, rcgen::Error>,
) -> Result<Secret, Error> {
    if let Some(secret) = api.get_opt(&name).await? {
        // One that the user made is used as it is.
        if !secret.owner_references().is_empty() {
            check_owner(&secret, desired)?;
        }
        return Ok(secret);
    }
    let secret = Secret {
        metadata: build::metadata(desired, name, desired.names.cluster_labels()),
        string_data: Some(content()?),
        ..Default::default()
    };
    Ok(api.create(&PostParams::default(), &secret).await?)
}

fn entries<const N: usize>(
    secret: &Secret,
    keys: [&'static str; N],
) -> Result<[Vec<u8>; N], Error> {
    let values = keys.map(|key| {
        secret
            .data
            .as_ref()
            .and_then(|data| data.get(key))
            .map(|value| value.0.clone())
            .unwrap_or_default()
    });
    match values.iter().position(Vec::is_empty) {
        Some(missing) => {
            Err(Error::IncompleteSecret { secret: secret.name_any(), key: keys[missing] })
        }
        None => Ok(values),
    }
}
