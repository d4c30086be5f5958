//! The registration protocol. A broker announces the topics of which it leads a partition, as its
//! own lookups do. Closing the connection withdraws them all.

use std::{collections::BTreeSet, convert::Infallible, io, sync::Arc, time::Duration};

use nsq_cluster::{ChannelName, TopicName};
use serde::Deserialize;
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
    time::{interval, sleep, timeout},
};

use crate::broker::{Broker, VERSION};

/// The fork's nsqlookupd hangs up after 15 s of silence.
const PING_INTERVAL: Duration = Duration::from_secs(5);
const ANSWER_TIME_LIMIT: Duration = Duration::from_secs(5);
const RECONNECT_PAUSE: Duration = Duration::from_secs(1);
/// Lets a burst of changes to the metadata gather into one round.
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const MAX_ANSWER_BYTES: u32 = 64 << 10;

type Names = BTreeSet<(TopicName, Option<ChannelName>)>;

#[derive(Deserialize)]
struct Identity {
    broadcast_address: String,
    http_port: u16,
}

pub(super) async fn keep(broker: Arc<Broker>, address: String) {
    let mut warned = false;
    loop {
        let error = match Session::open(&broker, &address).await {
            Ok(session) => {
                tracing::info!(?address, "registering with nsqlookupd");
                warned = false;
                let Err(error) = session.follow(&broker).await;
                error
            }
            Err(error) => error,
        };
        if !std::mem::replace(&mut warned, true) {
            tracing::warn!(?address, %error, "cannot reach nsqlookupd; trying on");
        }
        sleep(RECONNECT_PAUSE).await;
    }
}

struct Session(BufReader<TcpStream>);

impl Session {
    async fn open(broker: &Broker, address: &str) -> io::Result<Self> {
        let stream = timeout(ANSWER_TIME_LIMIT, TcpStream::connect(address)).await??;
        stream.set_nodelay(true)?;
        let mut reached = stream.peer_addr()?;
        let mut session = Self(BufReader::new(stream));
        let me = &broker.registration;
        let body = json!({
            "broadcast_address": me.broadcast_address,
            "hostname": me.hostname,
            "tcp_port": me.tcp_port,
            "http_port": me.http_port,
            // From a version with `HA` in it, the fork's nsqlookupd expects partitions.
            "version": VERSION.split('-').next(),
        })
        .to_string();
        let size = (body.len() as u32).to_be_bytes();
        let request = [b"  V1IDENTIFY\n", &size[..], body.as_bytes()].concat();
        let answer = session.exchange(&request).await?;
        let Identity { broadcast_address: host, http_port: port } =
            serde_json::from_slice(&answer).map_err(|_| unexpected(&answer))?;

        // Its broadcast address is by default a host name that may mean nothing here.
        reached.set_port(port);
        let announced = match host.contains(':') {
            true => format!("[{host}]:{port}"),
            false => format!("{host}:{port}"),
        };
        let mut candidates = vec![reached.to_string(), announced];
        candidates.dedup();
        let known = &broker.http.lookupds.http_addresses;
        known.send_modify(|known| drop(known.insert(address.into(), candidates)));
        Ok(session)
    }

    async fn follow(mut self, broker: &Broker) -> io::Result<Infallible> {
        let (mut views, mut pings) = (broker.store.watch(), interval(PING_INTERVAL));
        let mut registered = Names::new();
        views.mark_changed();
        loop {
            tokio::select! {
                _ = views.changed() => {
                    let wanted = led_names(broker);
                    // Backwards, so that a topic's channels go before it does.
                    for name in registered.iter().rev().filter(|name| !wanted.contains(name)) {
                        self.command(&line("UNREGISTER", name)).await?;
                    }
                    for name in wanted.difference(&registered) {
                        self.command(&line("REGISTER", name)).await?;
                    }
                    registered = wanted;
                    sleep(SHORTEST_PAUSE).await;
                }
                _ = pings.tick() => self.command("PING\n").await?,
                unasked = self.0.read_u8() => return Err(unexpected(&[unasked?])),
            }
        }
    }

    async fn command(&mut self, line: &str) -> io::Result<()> {
        match &self.exchange(line.as_bytes()).await?[..] {
            b"OK" => Ok(()),
            other => Err(unexpected(other)),
        }
    }

    async fn exchange(&mut self, request: &[u8]) -> io::Result<Vec<u8>> {
        let exchange = async {
            self.0.write_all(request).await?;
            let size = self.0.read_u32().await?;
            if size > MAX_ANSWER_BYTES {
                return Err(io::Error::other("this is not an nsqlookupd's TCP port"));
            }
            let mut answer = vec![0; size as usize];
            self.0.read_exact(&mut answer).await?;
            Ok(answer)
        };
        timeout(ANSWER_TIME_LIMIT, exchange).await?
    }
}

fn led_names(broker: &Broker) -> Names {
    let mut names = Names::new();
    for (name, topic) in &broker.store.view().topics {
        let mut states = topic.partitions.iter().filter_map(|partition| partition.actual());
        if states.any(|state| state.leader.broker == broker.me) {
            let channels = topic.topic.channels.keys().cloned().map(Some);
            names.extend(channels.chain([None]).map(|channel| (name.clone(), channel)));
        }
    }
    names
}

fn line(verb: &str, (topic, channel): &(TopicName, Option<ChannelName>)) -> String {
    match channel {
        Some(channel) => format!("{verb} {topic} {channel}\n"),
        None => format!("{verb} {topic}\n"),
    }
}

fn unexpected(answer: &[u8]) -> io::Error {
    io::Error::other(format!("it said \"{}\"", answer[..answer.len().min(200)].escape_ascii()))
}
