//! TLS on the TCP port, and client certificates.

use std::{fs, sync::Arc};

use anyhow::Result;
use nsq_e2e::{Broker, Certificates, Client, Sandbox, with_body};
use serde_json::json;
use tokio_rustls::rustls::ClientConfig;

use super::{broker_with_tls, expect_last_words};
use crate::{LONE, QUIET, startup::complaint};

fn secured(broker: &Broker, config: Arc<ClientConfig>) -> Result<Client> {
    let mut client = broker.connect()?;
    assert_eq!(client.negotiate(json!({}), Some(config))?["tls_v1"], true);
    Ok(client)
}

/// Trusts `ours`, and shows a certificate that another authority has signed.
fn stranger(ours: &Certificates) -> Result<Arc<ClientConfig>> {
    let mut config = Arc::unwrap_or_clone(ours.client_config(None)?);
    let foreign = Certificates::new()?.client_config(Some("stranger"))?;
    config.client_auth_cert_resolver = foreign.client_auth_cert_resolver.clone();
    Ok(config.into())
}

#[test]
fn when_tls_is_required_nothing_but_identify_runs_before_it() -> Result<()> {
    let certificates = Certificates::new()?;
    for flag in ["--tls-required", "--tls-required=tcp-https"] {
        let broker = broker_with_tls(&certificates, &[flag])?;
        let commands = [
            ("PUB", with_body("PUB orders", "x")),
            ("AUTH", with_body("AUTH", "secret")),
            ("SUB", b"SUB orders billing\n".into()),
            ("NOP", b"NOP\n".into()),
        ];
        for (verb, command) in commands {
            let mut client = broker.connect()?;
            client.identify(json!({"tls_v1": true}))?;
            client.send(command)?;
            let error = format!("E_INVALID cannot {verb} in current state (TLS required)");
            expect_last_words(&mut client, &error)?;
        }
        let mut client = secured(&broker, certificates.client_config(None)?)?;
        client.subscribe("orders", "billing", 1)?;
        client.expect_silence(QUIET)?;
    }
    Ok(())
}

#[test]
fn a_command_sent_in_the_clear_never_runs_inside_tls() -> Result<()> {
    let broker = broker_with_tls(&Certificates::new()?, &["--tls-required=tcp-https"])?;
    broker.create_topic(LONE)?;
    let mut client = broker.connect()?;
    let identify = with_body("IDENTIFY", r#"{"feature_negotiation":true,"tls_v1":true}"#);
    client.send([identify, with_body("PUB orders", "early")].concat())?;
    client.expect_fatal("E_IDENTIFY_FAILED")?;
    assert_eq!(broker.http().topic_stats("orders")?["message_count"], 0);
    Ok(())
}

#[test]
fn each_policy_admits_the_certificates_that_it_should() -> Result<()> {
    let certificates = Certificates::new()?;
    for (policy, admits_strangers) in [("require", true), ("require-verify", false)] {
        let broker = broker_with_tls(
            &certificates,
            &[&format!("--tls-client-auth-policy={policy}"), "--tls-required=tcp-https"],
        )?;
        secured(&broker, certificates.client_config(Some("alice"))?)?.publish("orders", "x")?;
        assert!(secured(&broker, certificates.client_config(None)?).is_err(), "{policy}");
        assert_eq!(
            secured(&broker, stranger(&certificates)?).is_ok(),
            admits_strangers,
            "{policy}"
        );
    }
    Ok(())
}

#[test]
fn a_policy_alone_makes_tls_required() -> Result<()> {
    let broker = broker_with_tls(&Certificates::new()?, &["--tls-client-auth-policy=require"])?;
    let mut client = broker.connect()?;
    client.send(with_body("PUB orders", "x"))?;
    expect_last_words(&mut client, "E_INVALID cannot PUB in current state (TLS required)")
}

#[test]
fn a_renewed_certificate_is_used_without_a_restart() -> Result<()> {
    let (old, new) = (Certificates::new()?, Certificates::new()?);
    let broker = broker_with_tls(&old, &[])?;
    let mut early = secured(&broker, old.client_config(None)?)?;

    // Half of a renewal changes nothing.
    fs::copy(new.server().certificate, old.server().certificate)?;
    secured(&broker, old.client_config(None)?)?;
    fs::copy(new.server().key, old.server().key)?;
    secured(&broker, new.client_config(None)?)?.publish("orders", "new")?;
    early.publish("orders", "old")
}

#[test]
fn settings_that_cannot_give_tls_are_errors_that_name_the_flag() -> Result<()> {
    let certificates = Certificates::new()?;
    let [cert, key, _] = certificates.broker_flags();
    let other_key = format!("--tls-key={}", certificates.client("other")?.key.display());
    let key_as_cert = key.replace("--tls-key", "--tls-cert");
    let cases: [(&[&str], &str); 7] = [
        (&["--tls-required"], "--tls-cert"),
        (&["--tls-client-auth-policy=require"], "--tls-cert"),
        (&[&cert], "--tls-key"),
        (&[&cert, &other_key], "is not the key of"),
        (&[&key_as_cert, &key], "holds no certificate"),
        (&[&cert, &key, "--tls-client-auth-policy=require-verify"], "--tls-root-ca-file"),
        (&[&cert, &key, "--tls-client-auth-policy=verify"], "--tls-client-auth-policy"),
    ];
    for (flags, named) in cases {
        let log = complaint(Broker::new(&Sandbox::for_test()?, "nsqd", flags)?)?;
        assert!(log.contains(named), "for {flags:?}: {log}");
    }
    Ok(())
}
