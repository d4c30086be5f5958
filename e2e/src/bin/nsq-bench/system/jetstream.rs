//! NATS JetStream: a stream in files, and a durable push consumer with explicit acknowledgements.

use std::{
    fs,
    io::Write,
    net::{SocketAddr, TcpStream},
    path::Path,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use nsq_e2e::{Host, Process, Sandbox, eventually};
use serde_json::{Value, json};

use super::{Deployment, Setup, dial};
use crate::job::Usage;
use crate::wire::{
    CHANNEL, CONSUMER_WINDOW, Consuming, Frame, Inbox, Link, Nats, NatsGroup, Publishing, Received,
    TOPIC,
};

const CLIENT_PORT: u16 = 14222;
const ROUTE_PORT: u16 = 16222;
/// A cluster that has no leader yet ignores requests, so they are soon sent again.
const API_TIMEOUT: Duration = Duration::from_millis(500);

pub struct JetStream {
    servers: Vec<(Process, Host)>,
    leader: usize,
    usage: Usage,
    has_consumer: bool,
}

impl JetStream {
    pub fn start(
        sandbox: &Arc<Sandbox>,
        setup: Setup,
        usage: Usage,
        program: &Path,
    ) -> Result<Self> {
        let replicas = setup.replicas();
        let hosts = (0..replicas).map(|_| Host::claim()).collect::<Result<Vec<_>>>()?;
        let route = |host: &Host| format!("nats://{}", host.port(ROUTE_PORT));
        let routes = hosts.iter().map(route).collect::<Vec<_>>().join(",");
        // By default it drops a consumer that is 64 MiB behind, which a window of large bodies is.
        let config = sandbox.path().join("nats.conf");
        fs::write(&config, "max_pending: 2GB\n")?;
        let mut servers = Vec::new();
        for (index, host) in hosts.into_iter().enumerate() {
            let name = format!("nats-{index}");
            let mut process = Process::new(sandbox, &name, program);
            let command = process.command();
            command.args(["--addr", &host.ip().to_string(), "--port", &CLIENT_PORT.to_string()]);
            command.arg("--config").arg(&config);
            command.args(["--name", &name, "--jetstream", "--store_dir"]);
            command.arg(sandbox.path().join(&name));
            if replicas > 1 {
                command.args(["--cluster_name", "bench", "--cluster", &route(&host)]);
                command.args(["--routes", &routes]);
            }
            process.spawn()?;
            process.await_ready(|| dial(host.port(CLIENT_PORT)).map(drop))?;
            servers.push((process, host));
        }
        let mut jetstream = Self { servers, leader: 0, usage, has_consumer: false };
        let config = json!({
            "name": TOPIC, "subjects": [TOPIC], "storage": "file", "num_replicas": replicas,
        });
        jetstream.leader = eventually("the stream has all its replicas", || {
            jetstream.api(&format!("STREAM.CREATE.{TOPIC}"), &config.to_string())?;
            jetstream.leader_of(&jetstream.api(&format!("STREAM.INFO.{TOPIC}"), "")?)
        })?;
        Ok(jetstream)
    }

    /// The leader of a stream or consumer, if its followers are up to date.
    fn leader_of(&self, info: &Value) -> Result<usize> {
        if self.servers.len() == 1 {
            return Ok(0);
        }
        let group = &info["cluster"];
        let followers = group["replicas"].as_array().into_iter().flatten();
        let current = followers.filter(|follower| follower["current"] == true).count();
        ensure!(current + 1 == self.servers.len(), "a follower is behind: {group}");
        let leader = self.servers.iter().position(|(server, _)| group["leader"] == server.name());
        leader.with_context(|| format!("no leader: {group}"))
    }

    /// The consumer is made only when it is needed, so that publishing does not pay for it.
    fn create_consumer(&self) -> Result<()> {
        let config = json!({"stream_name": TOPIC, "config": {
            "durable_name": CHANNEL,
            "deliver_subject": Nats::DELIVERY_SUBJECT,
            "ack_policy": "explicit",
            "max_ack_pending": if self.usage == Usage::OneAtATime { 1 } else { CONSUMER_WINDOW },
            "deliver_group": if self.usage.consumers() > 1 { NatsGroup::NAME } else { "" },
        }});
        eventually("the consumer is led by the stream's leader", || {
            self.api(&format!("CONSUMER.DURABLE.CREATE.{TOPIC}.{CHANNEL}"), &config.to_string())?;
            let leader = self.leader_of(&self.consumer_info()?)?;
            if leader != self.leader {
                // It is placed at random, and anywhere else it would cost every message a hop.
                self.api(&format!("CONSUMER.DELETE.{TOPIC}.{CHANNEL}"), "")?;
            }
            ensure!(leader == self.leader, "it is led by server {leader}");
            Ok(())
        })
    }

    fn consumer_info(&self) -> Result<Value> {
        self.api(&format!("CONSUMER.INFO.{TOPIC}.{CHANNEL}"), "")
    }

    fn api(&self, call: &str, payload: &str) -> Result<Value> {
        let reply_to = format!("api.{}", rand::random::<u64>());
        let mut socket = connect(self.address(), &reply_to)?;
        socket.set_read_timeout(Some(API_TIMEOUT))?;
        socket.write_all(&Nats::publish(
            &format!("$JS.API.{call}"),
            &reply_to,
            payload.as_ref(),
        ))?;
        let reply = await_reply(&mut socket).with_context(|| call.to_owned())?;
        let reply: Value = serde_json::from_slice(&reply)?;
        ensure!(reply["error"].is_null(), "{call}: {}", reply["error"]);
        Ok(reply)
    }

    fn address(&self) -> SocketAddr {
        self.servers[self.leader].1.port(CLIENT_PORT)
    }
}

/// Returns once the server has taken the subscription to `reply_to`.
fn connect(address: SocketAddr, reply_to: &str) -> Result<TcpStream> {
    let mut socket = dial(address)?;
    let options = json!({"verbose": false, "pedantic": false});
    socket.write_all(format!("CONNECT {options}\r\nSUB {reply_to} 1\r\nPING\r\n").as_bytes())?;
    await_reply(&mut socket)?;
    Ok(socket)
}

fn await_reply(socket: &mut TcpStream) -> Result<Vec<u8>> {
    let (mut inbox, mut reply) = (Inbox::new(32 * 1024), None);
    loop {
        let received = inbox.receive(&Nats, socket, |frame| {
            if let Frame::Reply(bytes) = frame {
                reply = Some(bytes.to_vec());
            }
            Ok(())
        })?;
        ensure!(received != Received::Nothing, "no reply");
        if let Some(reply) = reply.take() {
            return Ok(reply);
        }
    }
}

impl Deployment for JetStream {
    fn publishing(&self) -> Arc<dyn Publishing> {
        Arc::new(Nats)
    }

    fn consuming(&self) -> Arc<dyn Consuming> {
        if self.usage.consumers() > 1 { Arc::new(NatsGroup) } else { Arc::new(Nats) }
    }

    fn process_ids(&self) -> Vec<u32> {
        self.servers.iter().filter_map(|(server, _)| server.id()).collect()
    }

    fn connect_publisher(&self, number: usize) -> Result<Link> {
        connect(self.address(), &Nats::reply_subject(number)).map(Link::plain)
    }

    fn connect_consumers(&mut self) -> Result<Vec<Link>> {
        // Followers may trail a commit, and their catching up is not the consumer's work.
        eventually("the stream's followers are up to date", || {
            self.leader_of(&self.api(&format!("STREAM.INFO.{TOPIC}"), "")?)
        })?;
        if !std::mem::replace(&mut self.has_consumer, true) {
            self.create_consumer()?;
        }
        (0..self.usage.consumers())
            .map(|_| connect(self.address(), "consumer").map(Link::plain))
            .collect()
    }

    fn release_consumers(&mut self, links: Vec<Link>) -> Result<()> {
        eventually("the consumer has nothing pending", || {
            let info = self.consumer_info()?;
            ensure!(info["num_pending"] == 0 && info["num_ack_pending"] == 0, "{info}");
            Ok(())
        })?;
        drop(links);
        // Until then the next backlog would be pushed into the closed connection.
        eventually("the server has seen the consumer leave", || {
            ensure!(self.consumer_info()?["push_bound"] != true);
            Ok(())
        })
    }
}
