//! What is the same for every server that speaks NSQ's protocols.

use std::{
    io::{Read, Write},
    net::SocketAddr,
    ops::Range,
    sync::Arc,
};

use anyhow::{Context, Result, bail, ensure};
use nsq_e2e::{Certificates, Http, eventually, with_body};
use serde_json::Value;

use super::{Deployment, consume_all, dial};
use crate::{
    job::Usage,
    load::{self, Body},
    wire::{
        Consuming, Deflate, Frame, Link, Nsq, NsqHttp, Publishing, Snappy, TOPIC, Tls, Wire,
        channel_name,
    },
};

/// Where [`Usage::DeadLetters`] sends them.
pub const DEAD_TOPIC: &str = "dead";

pub trait Servers {
    /// The TCP and HTTP ports of the broker that clients use.
    fn front(&self) -> (SocketAddr, Http);

    /// The TCP port of a partition's leader.
    fn leader_address(&self, _partition: usize) -> Result<SocketAddr> {
        Ok(self.front().0)
    }

    /// The HTTP ports whose `/stats` add up to the state of the channel.
    fn reporters(&self) -> Vec<Http> {
        vec![self.front().1]
    }

    fn process_ids(&self) -> Vec<u32>;

    /// Waits out work that publishing has left behind, which is not the consumer's.
    fn settle(&self) -> Result<()> {
        Ok(())
    }

    /// Fails if the figures are not those of the setup that was asked for.
    fn check_undisturbed(&self) -> Result<()> {
        Ok(())
    }
}

pub struct NsqDeployment<S> {
    pub servers: S,
    pub wire: Nsq,
    /// What the channel keeps in flight, and deferred, when its consumers are done.
    pub left_behind: [u64; 2],
    certificates: Certificates,
}

impl<S: Servers> NsqDeployment<S> {
    /// `start` must pass its argument to each broker, as flags.
    pub fn start(usage: Usage, start: impl FnOnce(&[&str]) -> Result<S>) -> Result<Self> {
        let certificates = Certificates::new()?;
        let tls = certificates.broker_flags();
        let flags = if usage == Usage::Tls { &tls.each_ref().map(String::as_str)[..] } else { &[] };
        let servers = start(flags)?;
        for channel in (1..usage.channels()).map(channel_name) {
            servers.front().1.order(&format!("/channel/create?topic={TOPIC}&channel={channel}"))?;
        }
        Ok(Self { servers, wire: Nsq { usage, topic: TOPIC }, left_behind: [0, 0], certificates })
    }

    fn connect(&self) -> Result<Link> {
        self.connect_to(self.servers.front().0)
    }

    fn connect_to(&self, address: SocketAddr) -> Result<Link> {
        let mut socket = dial(address)?;
        socket.write_all(b"  V2")?;
        socket.write_all(&with_body("IDENTIFY", self.wire.settings().to_string()))?;
        let granted: Value = serde_json::from_slice(&read_reply(&mut socket)?)?;
        let require = |key: &str| {
            ensure!(granted[key] == true, "the server declined {key}");
            Ok(())
        };
        let mut link = match self.wire.usage {
            Usage::Tls => {
                require("tls_v1")?;
                let tls = Tls::handshake(&mut socket, self.certificates.client_config(None)?)?;
                Link::coded(socket, tls)?
            }
            Usage::Snappy => require("snappy").map(|()| Link::coded(socket, Snappy::new()))??,
            Usage::Deflate => {
                require("deflate").map(|()| Link::coded(socket, Deflate::new()))??
            }
            _ => return Ok(Link::plain(socket)),
        };
        ensure!(read_reply(&mut link)? == b"OK", "the upgrade was not confirmed");
        Ok(link)
    }

    /// Waits until the topic's channels have no message ready, and so many in flight and deferred.
    fn await_idle(&self, topic: &str, [in_flight, deferred]: [u64; 2]) -> Result<()> {
        eventually("the server reports the expected backlog", || {
            let mut channels = Vec::new();
            for http in self.servers.reporters() {
                let stats = http.v1().topic_stats(topic)?;
                channels.extend(stats["channels"].as_array().into_iter().flatten().cloned());
            }
            ensure!(!channels.is_empty(), "no broker lists the channel");
            let totals: [Option<u64>; 3] = ["depth", "in_flight_count", "deferred_count"]
                .map(|key| channels.iter().map(|channel| channel[key].as_u64()).sum());
            ensure!(
                totals == [0, in_flight, deferred].map(Some),
                "depth, in flight, deferred: {totals:?}"
            );
            Ok(())
        })?;
        self.servers.check_undisturbed()
    }
}

/// Reads no further than the reply, since what follows may be encrypted or compressed.
fn read_reply(link: &mut impl Read) -> Result<Vec<u8>> {
    let mut size = [0; 4];
    link.read_exact(&mut size).context("no reply")?;
    let mut bytes = size.to_vec();
    link.take(u32::from_be_bytes(size).into()).read_to_end(&mut bytes)?;
    match Nsq::PLAIN.parse(&bytes)? {
        Some((Frame::Reply(reply), _)) => Ok(reply.into()),
        other => bail!("expected a reply, got {other:?}"),
    }
}

impl<S: Servers> Deployment for NsqDeployment<S> {
    fn publishing(&self) -> Arc<dyn Publishing> {
        if self.wire.usage == Usage::Http { Arc::new(NsqHttp) } else { Arc::new(self.wire) }
    }

    fn consuming(&self) -> Arc<dyn Consuming> {
        Arc::new(self.wire)
    }

    fn connect_publisher(&self, _number: usize) -> Result<Link> {
        match self.wire.usage {
            Usage::Http => Ok(Link::plain(dial(self.servers.front().1.address())?)),
            _ => self.connect(),
        }
    }

    fn connect_consumers(&mut self) -> Result<Vec<Link>> {
        self.servers.settle()?;
        let connect = |number| match self.wire.usage {
            Usage::Ordered(_) => self.connect_to(self.servers.leader_address(number)?),
            _ => self.connect(),
        };
        (0..self.wire.usage.consumers()).map(connect).collect()
    }

    fn drain(&mut self, links: &mut [Link], body: &Body, serials: Range<u64>) -> Result<()> {
        let channels = self.wire.usage.channels();
        load::consume_together(&self.wire, links, channels, body, serials.clone())?;
        if self.wire.usage == Usage::DeadLetters {
            let (wire, mut link) = (Nsq { topic: DEAD_TOPIC, ..Nsq::PLAIN }, self.connect()?);
            load::consume(&wire, &mut link, body, serials, |_| {})?;
            self.await_idle(DEAD_TOPIC, [0, 0])?;
        }
        Ok(())
    }

    fn release_consumers(&mut self, links: Vec<Link>) -> Result<()> {
        self.await_idle(TOPIC, self.left_behind)?;
        drop(links);
        // A message that went to a consumer on its way out would be late, or use up an attempt.
        eventually("the consumers have gone", || {
            for http in self.servers.reporters() {
                let stats = http.v1().topic_stats(TOPIC)?;
                let channels = stats["channels"].as_array().into_iter().flatten();
                let clients = channels.filter_map(|it| it["clients"].as_array()).flatten().count();
                ensure!(clients as u64 <= self.left_behind[0], "{clients} are connected");
            }
            Ok(())
        })
    }

    fn verify(&mut self, body: &Body, serials: Range<u64>) -> Result<()> {
        if self.wire.usage != Usage::Delayed {
            return consume_all(self, body, serials);
        }
        // A broker may leave messages in its log, unclassified, until a consumer wants some.
        let mut link = self.connect()?;
        link.write_all(&self.wire.subscribe(0))?;
        self.await_idle(TOPIC, [0, serials.end - serials.start])
    }

    fn process_ids(&self) -> Vec<u32> {
        self.servers.process_ids()
    }

    fn nsq_ports(&self) -> Option<(SocketAddr, Http)> {
        Some(self.servers.front())
    }
}
