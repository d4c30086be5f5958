//! Every way to publish and to answer a message, over each kind of connection.

use std::{slice, time::Duration};

use anyhow::Result;
use nsq_e2e::{AuthServer, Broker, Certificates, Cluster, KeyFiles, NewTopic, Sandbox};
use serde_json::json;

use self::Feature::{Auth, Deflate, Snappy, Tls};
use crate::{
    Discovery, TOPIC, await_consumer, await_finished,
    driver::{self, Driver, Library, Settings},
};

const SECRET: &str = "open sesame & more";

#[derive(Clone, Copy, PartialEq)]
enum Feature {
    /// With a client certificate.
    Tls,
    Snappy,
    Deflate,
    Auth,
}

with_each_library! {
    lone: on_a_lone_broker(&[]);
    lone_tls: on_a_lone_broker(&[Tls]);
    lone_snappy: on_a_lone_broker(&[Snappy]);
    lone_deflate: on_a_lone_broker(&[Deflate]);
    lone_auth: on_a_lone_broker(&[Auth]);
    three: on_three_brokers(&[]);
    three_tls_snappy_auth: on_three_brokers(&[Tls, Snappy, Auth]);
    three_tls_deflate_auth: on_three_brokers(&[Tls, Deflate, Auth]);
    wrong_secret: a_wrong_secret_is_refused();
}

fn on_a_lone_broker(library: Library, features: &'static [Feature]) -> Result<()> {
    let security = Security::new(features)?;
    let broker = Broker::lone(&security.flags())?;
    broker.create_topic(TOPIC)?;
    round_trip(library, slice::from_ref(&broker), TOPIC, &security)
}

fn on_three_brokers(library: Library, features: &'static [Feature]) -> Result<()> {
    let security = Security::new(features)?;
    let cluster = Cluster::start_in(&Sandbox::for_test()?, 3, &security.flags())?;
    let topic = NewTopic { partitions: 3, replicas: 3, ..TOPIC };
    cluster.create_topic(topic)?;
    round_trip(library, cluster.brokers(), topic, &security)
}

fn a_wrong_secret_is_refused(library: Library) -> Result<()> {
    let security = Security::new(&[Auth])?;
    let broker = Broker::lone(&security.flags())?;
    broker.create_topic(TOPIC)?;
    let settings = Discovery::Address.through(&broker, TOPIC);
    let said = library.consumer(&Settings { secret: Some("a guess"), ..settings })?.line()?;
    assert!(said.starts_with("ERROR") && said.contains("AUTH failed"), "{said}");
    Ok(())
}

fn round_trip(
    library: Library,
    brokers: &[Broker],
    topic: NewTopic,
    security: &Security,
) -> Result<()> {
    // The second channel is made by its consumer.
    let channels =
        [(Discovery::Address, topic), (Discovery::Lookup, NewTopic { channel: "audit", ..topic })];
    let mut consumers = Vec::new();
    for (discovery, topic) in channels {
        let settings = security.apply(discovery.through(&brokers[0], topic))?;
        consumers.push(library.consumer(&settings)?);
    }
    for (_, topic) in channels {
        // A library carries on in the clear if the broker declines a feature.
        let seen = await_consumer(brokers, topic)?;
        for (feature, key) in
            [(Tls, "tls"), (Snappy, "snappy"), (Deflate, "deflate"), (Auth, "authed")]
        {
            assert_eq!(seen[key] == true, security.has(feature), "{key} in {seen}");
        }
    }

    let mut expected = Vec::new();
    for (number, broker) in brokers.iter().enumerate() {
        let settings = security.apply(Discovery::Address.through(broker, topic))?;
        expected.extend(publish_every_way(&mut library.producer(&settings)?, number as u8)?);
    }
    expected.sort();

    for (mut consumer, (_, topic)) in consumers.into_iter().zip(channels) {
        let mut received = Vec::new();
        for _ in &expected {
            let delivery = consumer.delivery()?;
            received.push((delivery.body, delivery.attempts));
        }
        received.sort();
        let difference = received.iter().zip(&expected).position(|(got, wanted)| got != wanted);
        assert_eq!(difference, None, "on channel {}", topic.channel);
        await_finished(brokers, topic)?;
    }
    Ok(())
}

/// Returns the deliveries that each channel should see, as bodies and attempts.
fn publish_every_way(producer: &mut Driver, number: u8) -> Result<Vec<(Vec<u8>, u16)>> {
    let marked = |body: &[u8]| [body, &[number]].concat();
    let every_byte = marked(&(0..=u8::MAX).collect::<Vec<_>>());
    // Larger than a TLS record and a snappy chunk, even when compressed.
    let mut large = vec![0; 100_000];
    rand::fill(&mut large[1..]);
    let (retry, deferred) = (marked(b"retry"), marked(b"deferred"));
    // Enough that ids hold every value in their last byte.
    let batch: Vec<_> = (0..300).map(|n| marked(format!("batch {n}").as_bytes())).collect();

    for body in [&every_byte, &large, &retry] {
        producer.publish(body)?;
    }
    producer.publish_batch(&batch)?;
    producer.publish_deferred(&deferred, Duration::from_millis(50))?;
    let first_attempts = [every_byte, large, retry.clone(), deferred].into_iter().chain(batch);
    Ok(first_attempts.map(|body| (body, 1)).chain([(retry, 2)]).collect())
}

/// What brokers and clients need for a set of features.
struct Security {
    features: &'static [Feature],
    certificates: Certificates,
    flags: Vec<String>,
    _auth_server: AuthServer,
}

impl Security {
    fn new(features: &'static [Feature]) -> Result<Self> {
        let certificates = Certificates::new()?;
        let auth_server = AuthServer::start(|request| {
            if request.query["secret"] != SECRET {
                return (403, json!({"message": "NOT_AUTHORIZED"}));
            }
            let grant = json!({
                "topic": TOPIC.name, "channels": [".*"], "permissions": ["publish", "subscribe"],
            });
            (200, json!({"ttl": 3600, "identity": "shop", "authorizations": [grant]}))
        })?;
        let mut flags = Vec::new();
        if features.contains(&Tls) {
            flags.extend(certificates.broker_flags());
            flags.push("--tls-required=tcp-https".into());
            flags.push("--tls-client-auth-policy=require-verify".into());
        }
        if features.contains(&Auth) {
            flags.push(format!("--auth-http-address={}", auth_server.address()));
        }
        Ok(Self { features, certificates, flags, _auth_server: auth_server })
    }

    fn has(&self, feature: Feature) -> bool {
        self.features.contains(&feature)
    }

    fn flags(&self) -> Vec<&str> {
        self.flags.iter().map(String::as_str).collect()
    }

    fn apply(&self, settings: Settings) -> Result<Settings> {
        let KeyFiles { certificate, key } = self.certificates.client("shop")?;
        Ok(Settings {
            tls: self.has(Tls).then(|| driver::Tls {
                ca: self.certificates.ca(),
                certificate,
                key,
            }),
            snappy: self.has(Snappy),
            deflate: self.has(Deflate),
            secret: self.has(Auth).then_some(SECRET),
            ..settings
        })
    }
}
