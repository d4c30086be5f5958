//! Consumers and producers, as `/stats` shows them.

use std::net::SocketAddr;

use nsq_cluster::TopicName;
use nsq_protocol::identify::ClientLabels;
use serde::Serialize;

use crate::{broker::Broker, door::Client, tcp::Producer};

const SUBSCRIBED: u8 = 3;
const CLOSING: u8 = 4;

#[derive(Serialize)]
pub(super) struct ClientStats {
    client_id: String,
    /// The fork's word for `client_id`.
    name: String,
    pub hostname: String,
    pub user_agent: String,
    pub version: &'static str,
    pub remote_address: SocketAddr,
    pub connect_ts: u64,
    #[serde(flatten)]
    pub counts: Counts,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pub_counts: Vec<PubCount>,
    sample_rate: u8,
    deflate: bool,
    snappy: bool,
    desired_tag: String,
    topology_region: String,
    topology_zone: String,
    tls: bool,
    tls_cipher_suite: String,
    tls_version: String,
    tls_negotiated_protocol: &'static str,
    tls_negotiated_protocol_is_mutual: bool,
    #[serde(flatten)]
    auth: Option<Auth>,
}

#[derive(Default, Serialize)]
pub(super) struct Counts {
    pub state: u8,
    pub ready_count: u32,
    pub in_flight_count: u32,
    pub message_count: u64,
    pub finish_count: u64,
    pub requeue_count: u64,
}

#[derive(Serialize)]
pub(super) struct PubCount {
    pub topic: TopicName,
    pub count: u64,
}

#[derive(Serialize)]
struct Auth {
    authed: bool,
    auth_identity: String,
    auth_identity_url: String,
}

/// The fork lists producers under their topic.
#[derive(Serialize)]
pub(super) struct PubStats {
    remote_address: SocketAddr,
    user_agent: String,
    protocol: &'static str,
    pub_count: u64,
}

impl PubStats {
    pub fn of(producer: &Producer, pub_count: u64) -> Self {
        let user_agent = producer.labels.user_agent.clone();
        Self { remote_address: producer.address, user_agent, protocol: "tcp", pub_count }
    }
}

impl ClientStats {
    fn new(labels: &ClientLabels, remote_address: SocketAddr, connect_ts: u64) -> Self {
        let labels = labels.clone();
        let tls = labels.tls.is_some();
        let (tls_version, tls_cipher_suite) =
            labels.tls.map(|tls| (tls.version, tls.cipher_suite)).unwrap_or_default();
        Self {
            name: labels.client_id.clone(),
            client_id: labels.client_id,
            hostname: labels.hostname,
            user_agent: labels.user_agent,
            version: "V2",
            remote_address,
            connect_ts,
            counts: Counts::default(),
            pub_counts: Vec::new(),
            sample_rate: labels.sample_rate,
            deflate: labels.deflate,
            snappy: labels.snappy,
            desired_tag: labels.desired_tag,
            topology_region: labels.topology_region,
            topology_zone: labels.topology_zone,
            tls,
            tls_cipher_suite,
            tls_version,
            tls_negotiated_protocol: "",
            tls_negotiated_protocol_is_mutual: tls,
            auth: labels.auth.map(|auth| Auth {
                authed: true,
                auth_identity: auth.identity,
                auth_identity_url: auth.identity_url,
            }),
        }
    }

    pub fn of_consumer(client: &Client) -> Self {
        let seen = *client.counts.lock();
        let counts = Counts {
            state: if seen.closing { CLOSING } else { SUBSCRIBED },
            ready_count: seen.ready,
            in_flight_count: seen.in_flight,
            message_count: seen.messages,
            finish_count: seen.finishes,
            requeue_count: seen.requeues,
        };
        Self { counts, ..Self::new(&client.labels, client.address, client.connected_at) }
    }
}

/// The connections that have published to `topic`, or to any.
pub(super) fn producers(broker: &Broker, topic: Option<&str>) -> Vec<ClientStats> {
    let describe = |producer: &Producer| {
        let pub_counts: Vec<_> = (producer.pub_counts.lock().iter())
            .filter(|(name, _)| topic.is_none_or(|wanted| name.as_str() == wanted))
            .map(|(name, count)| PubCount { topic: name.clone(), count: *count })
            .collect();
        (!pub_counts.is_empty()).then(|| ClientStats {
            pub_counts,
            ..ClientStats::new(&producer.labels, producer.address, producer.connected_at)
        })
    };
    let mut all: Vec<_> = broker.producers.all().iter().filter_map(|it| describe(it)).collect();
    all.sort_by_key(|producer| (producer.connect_ts, producer.remote_address));
    all
}
