//! The admin token, TLS and the auth server.

use std::fs;

use anyhow::Result;
use nsq_e2e::{AuthServer, Broker, Certificates, Sandbox, TLS_SERVER_NAME};
use serde_json::json;

use crate::Nsqctl;

#[test]
fn admin_commands_need_the_token_from_a_file_or_the_environment() -> Result<()> {
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, "sesame")?;
    let broker = Broker::lone(&[&format!("--admin-token-file={}", file.path().display())])?;
    let mut nsqctl = Nsqctl::of(&broker)?;
    for open in ["topic create orders -c billing", "pub orders a", "status", "export --cluster x"] {
        nsqctl.ok(open)?;
    }
    for admin in ["peek orders", "topic delete orders -y", "backup orders saved", "bench"] {
        nsqctl.fails(admin, 5, "NSQCTL_TOKEN")?;
    }
    assert_eq!(nsqctl.json("topic list")?.as_array().map(Vec::len), Some(1));
    assert!(!nsqctl.path("saved").exists());

    fs::write(nsqctl.path("token"), "\u{feff}sesame\r\n")?;
    nsqctl.environment.push(("NSQCTL_TOKEN", "wrong".into()));
    nsqctl.fails("peek orders", 5, "not this cluster's")?;
    assert_eq!(nsqctl.ok("peek orders --raw --token-file token")?, "a\n");
    nsqctl.environment.push(("NSQCTL_TOKEN", "sesame".into()));
    assert_eq!(nsqctl.ok("peek orders --raw")?, "a\n");
    Ok(())
}

#[test]
fn it_publishes_and_consumes_with_mutual_tls_and_auth() -> Result<()> {
    let auth = AuthServer::start(|request| match request.query["secret"].as_str() {
        "sesame" => (
            200,
            json!({"ttl": 60, "authorizations": [
                {"topic": ".*", "channels": [".*"], "permissions": ["publish", "subscribe"]},
            ]}),
        ),
        _ => (403, json!({})),
    })?;
    let (certificates, auth_flag) =
        (Certificates::new()?, format!("--auth-http-address={}", auth.address()));
    let flags = ["--tls-required=true", "--tls-client-auth-policy=require-verify", &auth_flag];
    let mut broker = Broker::new(&Sandbox::for_test()?, "nsqd", &flags)?;
    let (https, lookup) = (format!("{}:14152", broker.ip()), broker.lookup());
    broker.process().command().args(certificates.broker_flags()).args(["--https-address", &https]);
    broker.process().spawn()?;
    broker.process().await_ready(|| lookup.get("/ping")?.success().map(drop))?;

    let mut nsqctl = Nsqctl::of(&broker)?;
    nsqctl.fails("status", 5, "--url https://HOST:14152")?;
    nsqctl.fails("status --tls-ca ca", 2, "https://HOST:PORT")?;
    nsqctl.environment.push(("NSQCTL_URL", format!("https://{https}")));
    let client = certificates.client("ops")?;
    fs::copy(certificates.ca(), nsqctl.path("ca"))?;
    fs::copy(client.certificate, nsqctl.path("cert"))?;
    fs::copy(client.key, nsqctl.path("key"))?;
    let identity = format!("--tls-cert cert --tls-key key --tls-server-name {TLS_SERVER_NAME}");
    nsqctl.fails(&format!("status {identity}"), 3, "--tls-ca")?;

    let tls = format!("--tls-ca ca {identity}");
    nsqctl.fails(&format!("pub orders a {tls}"), 5, "NSQCTL_AUTH_SECRET")?;
    nsqctl.environment.push(("NSQCTL_AUTH_SECRET", "wrong".into()));
    nsqctl.fails(&format!("pub orders a {tls}"), 5, "E_AUTH_FAILED")?;
    nsqctl.environment.push(("NSQCTL_AUTH_SECRET", "sesame".into()));
    let lines = "a line\n".repeat(20_000);
    nsqctl.feed(&format!("pub orders {tls}"), &lines)?.with_code(0)?;
    assert!(nsqctl.ok(&format!("tail orders -c billing --count 20000 {tls}"))? == lines);
    Ok(())
}
