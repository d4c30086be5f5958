//! HTTPS, and the auth server's say in HTTP publishing.

use std::{
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
};

use anyhow::Result;
use nsq_e2e::{AuthServer, Broker, Certificates, PATIENCE, Sandbox, TLS_SERVER_NAME};
use serde_json::json;
use tokio_rustls::rustls::{ClientConnection, StreamOwned};

use crate::{LONE, receive_exactly};

const HTTPS_PORT: u16 = 14152;

struct Secured {
    broker: Broker,
    certificates: Certificates,
}

impl Secured {
    fn start(flags: &[&str]) -> Result<Self> {
        let certificates = Certificates::new()?;
        let mut broker = Broker::new(&Sandbox::for_test()?, "nsqd", flags)?;
        let address = format!("--https-address={}:{HTTPS_PORT}", broker.ip());
        broker.process().command().args(certificates.broker_flags()).arg(address);
        broker.process().spawn()?;
        let lookup = broker.lookup();
        broker.process().await_ready(|| lookup.get("/ping")?.success().map(drop))?;
        lookup.order("/channel/create?topic=orders&channel=billing")?;
        Ok(Self { broker, certificates })
    }

    /// The whole response to a publish of `x`.
    fn publish(&self, common_name: Option<&str>, header: &str) -> Result<String> {
        let socket = TcpStream::connect(SocketAddr::from((self.broker.ip(), HTTPS_PORT)))?;
        socket.set_read_timeout(Some(PATIENCE))?;
        let config = self.certificates.client_config(common_name)?;
        let connection = ClientConnection::new(config, TLS_SERVER_NAME.try_into()?)?;
        let mut stream = StreamOwned::new(connection, socket);
        let head = format!("Host: nsqd\r\nConnection: close\r\nContent-Length: 1\r\n{header}");
        stream.write_all(format!("POST /pub?topic=orders HTTP/1.1\r\n{head}\r\nx").as_bytes())?;
        let mut response = String::new();
        stream.read_to_string(&mut response)?;
        Ok(response)
    }

    fn message_count(&self) -> Result<serde_json::Value> {
        Ok(self.broker.http().topic_stats("orders")?["message_count"].clone())
    }
}

/// Lets the secret `shop` publish to `orders`, and `reader` subscribe to it.
fn auth_server() -> Result<AuthServer> {
    AuthServer::start(|request| {
        let permission = match request.query["secret"].as_str() {
            "shop" => "publish",
            "reader" => "subscribe",
            _ => return (403, json!({"message": "NOT_AUTHORIZED"})),
        };
        let grant = json!({"topic": "^orders$", "channels": [".*"], "permissions": [permission]});
        (200, json!({"ttl": 3600, "identity": "someone", "authorizations": [grant]}))
    })
}

#[test]
fn when_tls_is_required_plain_http_is_told_the_https_port() -> Result<()> {
    let secured = Secured::start(&["--tls-required=true"])?;
    let refusal =
        secured.broker.http().v1().post("/pub?topic=orders", b"plain")?.with_status(403)?;
    assert_eq!(refusal.json()?, json!({"message": "TLS_REQUIRED", "https_port": HTTPS_PORT}));
    assert!(secured.publish(None, "")?.ends_with("\r\n\r\nOK"));
    Ok(())
}

#[test]
fn tcp_https_leaves_plain_http_open() -> Result<()> {
    let secured = Secured::start(&["--tls-required=tcp-https"])?;
    secured.broker.http().post("/pub?topic=orders", b"plain")?.success()?;
    secured.publish(None, "")?;
    assert_eq!(secured.message_count()?, 2);
    Ok(())
}

#[test]
fn https_checks_the_clients_certificate_and_names_it_to_the_auth_server() -> Result<()> {
    let auth = auth_server()?;
    let flag = format!("--auth-http-address={}", auth.address());
    let policy = "--tls-client-auth-policy=require-verify";
    let secured = Secured::start(&[&flag, policy, "--tls-required=tcp-https"])?;
    let secret = "Authorization: Bearer shop\r\n";
    assert!(secured.publish(None, secret).is_err());
    assert!(secured.publish(Some("till-7"), secret)?.ends_with("\r\n\r\nOK"));

    assert_eq!(secured.message_count()?, 1);
    let query = &auth.requests()[0].query;
    assert_eq!((&*query["common_name"], &*query["tls"]), ("till-7", "true"));
    Ok(())
}

#[test]
fn http_publishing_is_no_way_around_the_auth_server() -> Result<()> {
    let auth = auth_server()?;
    let broker = Broker::lone(&[&format!("--auth-http-address={}", auth.address())])?;
    let as_holder = |secret| broker.http().bearing(secret);
    for route in ["/pub?", "/mpub?"] {
        let (orders, other) = (format!("{route}topic=orders"), format!("{route}topic=other"));
        broker.http().post(&orders, b"no")?.refused(401, "AUTH_REQUIRED")?;
        as_holder("guess").post(&orders, b"no")?.refused(401, "AUTH_FAILED")?;
        as_holder("reader").post(&orders, b"no")?.refused(403, "FORBIDDEN")?;
        as_holder("shop").post(&other, b"no")?.refused(403, "FORBIDDEN")?;
    }
    assert_eq!(broker.lookup().read("/topics")?["topics"], json!([]));
    as_holder("shop").post("/pub?topic=orders", b"yes")?.success()?;

    let asked = auth.requests().iter().filter(|it| it.query["secret"] == "shop").count();
    assert_eq!(asked, 1, "the answer is good for its TTL");
    let mut consumer = broker.connect()?;
    consumer.identify(json!({}))?;
    consumer.send(nsq_e2e::with_body("AUTH", "reader"))?;
    consumer.response()?;
    consumer.subscribe(LONE.name, LONE.channel, 10)?;
    receive_exactly(&mut consumer, &["yes".into()]).map(drop)
}

#[test]
fn with_an_auth_server_strangers_create_nothing() -> Result<()> {
    let auth = auth_server()?;
    let broker = Broker::lone(&[&format!("--auth-http-address={}", auth.address())])?;
    // With this header a caller on loopback is no admin.
    let stranger = broker.lookup().header("Host", "stranger.example");
    let (topic, channel) = ("/topic/create?topic=orders", "/channel/create?topic=orders&channel=c");
    stranger.post(topic, b"")?.refused(401, "AUTH_REQUIRED")?;
    stranger.clone().bearing("shop").post(channel, b"")?.refused(403, "FORBIDDEN")?;
    stranger.get("/lookup?topic=orders&access=w")?.refused(404, "TOPIC_NOT_FOUND")?;

    stranger.clone().bearing("shop").order(topic)?;
    stranger.bearing("reader").order(channel).map(drop)
}
