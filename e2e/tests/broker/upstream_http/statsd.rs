//! What a broker pushes to statsd.

use std::{
    collections::BTreeMap,
    net::{Ipv4Addr, UdpSocket},
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use nsq_e2e::{Broker, NewTopic, PATIENCE, numbered};

use crate::LONE;

const PACKET_BYTES: usize = 200;

/// Adds up counters, and keeps each gauge's last value.
struct Statsd {
    socket: UdpSocket,
    values: BTreeMap<String, u64>,
}

impl Statsd {
    fn with_broker(flags: &[&str]) -> Result<(Self, Broker)> {
        let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
        socket.set_read_timeout(Some(PATIENCE))?;
        let address = format!("--statsd-address={}", socket.local_addr()?);
        let size = format!("--statsd-udp-packet-size={PACKET_BYTES}");
        let broker = Broker::lone(&[&[&address, &size, "--statsd-interval=1s"], flags].concat())?;
        Ok((Self { socket, values: BTreeMap::new() }, broker))
    }

    fn await_value(&mut self, metric: &str, wanted: u64) -> Result<()> {
        let (started, mut packet) = (Instant::now(), [0; 2048]);
        while self.values.get(metric) != Some(&wanted) {
            ensure!(started.elapsed() < PATIENCE, "{metric} is not {wanted}: {:?}", self.values);
            let size = self.socket.recv(&mut packet)?;
            ensure!(size <= PACKET_BYTES, "a packet has {size} bytes");
            for line in str::from_utf8(&packet[..size])?.lines() {
                let (name, rest) = line.split_once(':').context("no value")?;
                let (number, kind) = rest.split_once('|').context("no kind")?;
                let value = self.values.entry(name.into()).or_default();
                *value = number.parse::<u64>()? + if kind == "c" { *value } else { 0 };
            }
        }
        Ok(())
    }
}

#[test]
fn each_message_is_counted_once_even_over_a_restart() -> Result<()> {
    let (mut statsd, mut broker) = Statsd::with_broker(&[])?;
    let host = broker.http().address().to_string().replace(['.', ':'], "_");
    let metric = |name: &str| format!("nsq.{host}.topic.orders.{name}");
    broker.create_topic(LONE)?;
    broker.connect()?.publish_each("orders", &numbered("m", 10))?;
    statsd.await_value(&metric("message_count"), 10)?;
    statsd.await_value(&metric("channel.billing.message_count"), 10)?;
    statsd.await_value(&metric("channel.billing.depth"), 10)?;

    broker.crash_and_restart()?;
    let mut consumer = broker.consumer(LONE, 4)?;
    consumer.take(4)?;
    statsd.await_value(&metric("channel.billing.in_flight_count"), 4)?;
    statsd.await_value(&metric("channel.billing.clients"), 1)?;
    broker.connect()?.publish("orders", "one more")?;
    statsd.await_value(&metric("message_count"), 11)
}

#[test]
fn ephemeral_channels_can_be_left_out_and_the_prefix_chosen() -> Result<()> {
    let flags = ["--statsd-prefix=shop", "--statsd-exclude-ephemeral=true"];
    let (mut statsd, broker) = Statsd::with_broker(&flags)?;
    let _tail = broker.consumer(NewTopic { channel: "a#ephemeral", ..LONE }, 0)?;
    let _worker = broker.consumer(LONE, 0)?;
    statsd.await_value("shop.topic.orders.channel.billing.clients", 1)?;
    assert!(statsd.values.keys().all(|name| !name.contains('#')), "{:?}", statsd.values);
    Ok(())
}
