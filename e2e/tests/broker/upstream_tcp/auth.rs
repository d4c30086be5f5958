//! AUTH against an auth server.

use std::sync::{Arc, Mutex};

use anyhow::{Result, bail};
use nsq_e2e::{
    AuthServer, Broker, Certificates, Client, Event, Host, PATIENCE, batch, eventually, numbered,
    with_body, with_header,
};
use serde_json::{Value, json};

use super::{broker_with_tls, expect_last_words};

const SECRET: &str = "p&ss word=é";

fn grants(ttl: i64, topic: &str) -> Value {
    json!({"ttl": ttl, "identity": "alice", "identity_url": "http://id/alice", "authorizations": [
        {"topic": topic, "channels": [".*"], "permissions": ["publish"]},
        {"topic": topic, "channels": ["^billing$"], "permissions": ["subscribe"]},
    ]})
}

fn flag(server: &AuthServer) -> String {
    format!("--auth-http-address={}", server.address())
}

fn authenticated(broker: &Broker) -> Result<Client> {
    let mut client = broker.connect()?;
    client.send(with_body("AUTH", SECRET))?;
    client.response()?;
    Ok(client)
}

#[test]
fn the_auth_server_is_asked_once_and_told_who_is_asking() -> Result<()> {
    let (server, certificates) =
        (AuthServer::start(|_| (200, grants(3600, "^orders$")))?, Certificates::new()?);
    let broker = broker_with_tls(
        &certificates,
        &[&flag(&server), "--tls-client-auth-policy=require-verify"],
    )?;
    let mut client = broker.connect()?;
    let granted = client
        .negotiate(json!({"snappy": true}), Some(certificates.client_config(Some("svc one"))?))?;
    assert_eq!(granted["auth_required"], true);

    client.send(with_body("AUTH", SECRET))?;
    assert_eq!(
        client.response()?,
        r#"{"identity":"alice","identity_url":"http://id/alice","permission_count":2}"#
    );
    client.publish_each("orders", &numbered("m", 10))?;
    client.subscribe("orders", "billing", 10)?;
    client.take(10)?;

    let [request] = &server.requests()[..] else { bail!("{:?}", server.requests()) };
    assert_eq!((&*request.method, &*request.path), ("GET", "/auth"));
    let wanted = json!({"secret": SECRET, "tls": "true", "common_name": "svc one", "remote_ip": "127.0.0.1"});
    assert_eq!(json!(request.query), wanted);
    Ok(())
}

#[test]
fn a_whole_url_can_be_asked_by_post_and_a_dead_server_is_passed_over() -> Result<()> {
    let (server, nobody) = (AuthServer::start(|_| (200, grants(3600, "")))?, Host::claim()?);
    let broker = Broker::lone(&[
        &format!("--auth-http-address={}", nobody.port(14181)),
        &format!("--auth-http-address=http://{}/v2/check", server.address()),
        "--auth-http-request-method=post",
    ])?;
    // Each AUTH starts at a random server.
    (0..12).try_for_each(|_| authenticated(&broker)?.publish("orders", "x"))?;

    let request = &server.requests()[0];
    assert_eq!((&*request.method, &*request.path), ("POST", "/v2/check"));
    let wanted = json!({"secret": [SECRET], "tls": ["false"], "common_name": [""], "remote_ip": ["127.0.0.1"]});
    assert_eq!(serde_json::from_str::<Value>(&request.body)?, wanted);
    Ok(())
}

#[test]
fn every_verb_that_names_a_topic_needs_auth_and_a_grant() -> Result<()> {
    let server = AuthServer::start(|_| (200, grants(3600, "^orders$")))?;
    let broker = Broker::lone(&[&flag(&server)])?;
    let commands = [
        (with_body("PUB other", "x"), "PUB", r#""other" """#),
        (with_body("MPUB other", batch(&["x"])), "MPUB", r#""other" """#),
        (with_body("DPUB other 5", "x"), "DPUB", r#""other" """#),
        (with_body("PUB_EXT other", with_header("{}", "x")), "PUB_EXT", r#""other" """#),
        (b"INTERNAL_CREATE_TOPIC other 0\n".into(), "INTERNAL_CREATE_TOPIC", r#""other" """#),
        (b"SUB other billing\n".into(), "SUB", r#""other" "billing""#),
        (b"SUB_ORDERED orders audit 0\n".into(), "SUB_ORDERED", r#""orders" "audit""#),
    ];
    for (command, verb, names) in commands {
        let mut anonymous = broker.connect()?;
        anonymous.send(&command)?;
        expect_last_words(&mut anonymous, &format!("E_AUTH_FIRST AUTH required before {verb}"))?;

        let mut client = authenticated(&broker)?;
        client.send([with_body("PUB orders", "allowed"), command].concat())?;
        client.expect_ok()?;
        expect_last_words(
            &mut client,
            &format!("E_UNAUTHORIZED AUTH failed for {verb} on {names}"),
        )?;
    }
    assert_eq!(broker.lookup().read("/topics")?["topics"], json!(["orders"]));

    let mut client = authenticated(&broker)?;
    client.send(with_body("AUTH", SECRET))?;
    expect_last_words(&mut client, "E_INVALID AUTH already set")
}

#[test]
fn a_refusal_or_a_faulty_answer_lets_nobody_in_and_no_secret_is_logged() -> Result<()> {
    let server = AuthServer::start(|request| match &*request.query["secret"] {
        "s3cret-refused" => (403, grants(3600, "")),
        "s3cret-no-ttl" => (200, grants(0, "")),
        "s3cret-bad-pattern" => (200, grants(3600, "(")),
        "s3cret-bad-permission" => (
            200,
            json!({"ttl": 5, "authorizations": [{"topic": "", "channels": [""], "permissions": ["all"]}]}),
        ),
        "s3cret-not-an-object" => (200, json!("yes")),
        _ => (200, json!({"ttl": 5, "authorizations": null})),
    })?;
    let mut broker = Broker::lone(&[&flag(&server), "--log-level=debug"])?;
    for fault in ["refused", "no-ttl", "bad-pattern", "bad-permission", "not-an-object", "nothing"]
    {
        let mut client = broker.connect()?;
        client.send(
            [with_body("AUTH", format!("s3cret-{fault}")), with_body("PUB orders", "x")].concat(),
        )?;
        let error = match fault {
            "nothing" => "E_UNAUTHORIZED AUTH no authorizations found",
            _ => "E_AUTH_FAILED AUTH failed",
        };
        expect_last_words(&mut client, error)?;
    }
    let log = broker.process().log()?;
    assert!(log.contains("403") && !log.contains("s3cret"), "{log}");
    Ok(())
}

#[test]
fn grants_are_fetched_again_after_their_ttl_and_subscriptions_stay() -> Result<()> {
    let answer = Arc::new(Mutex::new((200, grants(1, "^orders$"))));
    let current = answer.clone();
    let server = AuthServer::start(move |_| current.lock().unwrap().clone())?;
    let broker = Broker::lone(&[&flag(&server)])?;
    let (mut consumer, mut producer) = (authenticated(&broker)?, authenticated(&broker)?);
    consumer.subscribe("orders", "billing", 0)?;
    let asked_before = server.requests().len();
    let mut publish = || -> Result<Event> {
        producer.send(with_body("PUB orders", "x"))?;
        producer.next(PATIENCE)
    };
    let ok = Event::Response("OK".into());

    eventually("the grants are renewed", || {
        assert_eq!(publish()?, ok);
        anyhow::ensure!(server.requests().len() > asked_before);
        Ok(())
    })?;
    *answer.lock().unwrap() = (200, grants(1, "^other$"));
    let refusal = eventually("the grant is withdrawn", || match publish()? {
        Event::Error(error) => Ok(error),
        event => bail!("{event:?}"),
    })?;
    assert!(refusal.starts_with("E_UNAUTHORIZED "), "{refusal}");

    consumer.ready(1)?;
    assert_eq!(consumer.message()?.text(), "x");
    *answer.lock().unwrap() = (500, json!({}));
    consumer.send(with_body("PUB other", "x"))?;
    expect_last_words(&mut consumer, "E_AUTH_FAILED AUTH failed")
}
