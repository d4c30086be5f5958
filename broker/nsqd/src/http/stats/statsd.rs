//! Pushes upstream's metrics to statsd.

use std::{
    collections::{BTreeMap, HashMap},
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::Arc,
    time::Duration,
};

use nsq_cluster::{Topic, TopicId, View};
use tokio::{
    net::{UdpSocket, lookup_host},
    time::{MissedTickBehavior, interval, sleep},
};

use super::{
    Latency, Memory,
    gather::{self, Filter, Share},
};
use crate::broker::Broker;

/// A burst of packets would overflow the receiver's buffer.
const PACKETS_AT_ONCE: usize = 16;
const BURST_PAUSE: Duration = Duration::from_millis(1);

pub(super) async fn push(broker: &Broker) {
    let options = &broker.options.statsd;
    let Some(address) = &options.address else { return };
    let mut ticks = interval(options.interval);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut before = Round { view: broker.store.view(), totals: HashMap::new() };
    loop {
        ticks.tick().await;
        let lines;
        (lines, before) = measure(broker, &before);
        if let Err(error) = send(address, &packets(broker, &lines)).await {
            tracing::warn!(?address, %error, "cannot push to statsd");
        }
    }
}

type Totals = BTreeMap<String, u64>;

/// The counters of each led partition, by metric. They come from the log, so a broker that starts
/// to lead finds them high, and must report only what is added.
struct Round {
    view: Arc<View>,
    totals: HashMap<(TopicId, u32), Totals>,
}

impl Round {
    /// What had been counted by then. `None` if another broker was counting.
    fn totals(&self, topic: &Topic, index: u32) -> Option<&Totals> {
        static NOTHING: Totals = Totals::new();
        let then = self.view.topics.get(&topic.name).filter(|it| it.topic.id == topic.id);
        let state = then.and_then(|it| it.partitions.get(index as usize)?.actual());
        self.totals.get(&(topic.id, index)).or(state.is_none().then_some(&NOTHING))
    }
}

fn measure(broker: &Broker, before: &Round) -> (Vec<String>, Round) {
    let view = broker.store.view();
    let mut now = Round { view: view.clone(), totals: HashMap::new() };
    let mut lines = Vec::new();
    for (topic, share) in gather::shares(broker, &Vec::from_iter(view.topics.values())) {
        let mut added = BTreeMap::<_, u64>::new();
        for (index, stats) in &share.led {
            let totals = counters(topic, stats);
            let earlier = before.totals(topic, *index).unwrap_or(&totals);
            for (metric, total) in &totals {
                let earlier = earlier.get(metric).copied().unwrap_or(0);
                *added.entry(metric.clone()).or_default() += total.saturating_sub(earlier);
            }
            now.totals.insert((topic.id, *index), totals);
        }
        // A leader that is still taking office has no figures yet, and keeps its place.
        for (index, partition) in (0..).zip(&view.topics[&topic.name].partitions) {
            if partition.actual().is_some_and(|state| state.leader.broker == broker.me)
                && let Some(earlier) = before.totals(topic, index)
            {
                now.totals.entry((topic.id, index)).or_insert_with(|| earlier.clone());
            }
        }
        lines.extend(added.iter().map(|(metric, count)| format!("{metric}:{count}|c")));
        lines.extend(gauges(broker, topic, share));
    }
    lines.push(format!("mem.heap_in_use_bytes:{}|g", Memory::now().resident_bytes()));
    if broker.options.statsd.exclude_ephemeral {
        lines.retain(|line| !line.contains("#ephemeral"));
    }
    (lines, now)
}

fn counters(topic: &Topic, stats: &nsq_partition::Stats) -> Totals {
    let mut totals = BTreeMap::new();
    let mut add = |metric, total| totals.insert(format!("topic.{}.{metric}", topic.name), total);
    add("message_count".to_owned(), stats.messages);
    add("message_bytes".to_owned(), stats.body_bytes);
    for channel in &stats.channels {
        let name = &channel.name;
        add(format!("channel.{name}.message_count"), channel.messages);
        add(format!("channel.{name}.requeue_count"), channel.requeues);
        add(format!("channel.{name}.timeout_count"), channel.timeouts);
    }
    totals
}

/// Zero where this broker leads nothing: statsd repeats a gauge's last value, which would be
/// counted beside the new leader's.
fn gauges(broker: &Broker, topic: &Topic, share: Share) -> Vec<String> {
    let mut lines = Vec::new();
    let mut add = |stem: &str, figures: &[(&str, u64)], latency: Option<&Latency>| {
        lines.extend(figures.iter().map(|(name, value)| format!("{stem}.{name}:{value}|g")));
        for it in latency.and_then(|it| it.percentiles.as_ref()).into_iter().flatten() {
            let percent = it.quantile * 100.0;
            lines.push(format!("{stem}.e2e_processing_latency_{percent:.0}:{}|g", it.value));
        }
    };
    let entry = share.entry(broker, topic, &Filter::default());
    let (stem, depth) = (format!("topic.{}", topic.name), entry.as_ref().map_or(0, |it| it.depth));
    let latency = entry.as_ref().map(|it| &it.e2e_processing_latency);
    add(&stem, &[("depth", depth), ("backend_depth", depth)], latency);

    let mut channels: BTreeMap<_, _> = topic.channels.keys().map(|name| (name, None)).collect();
    channels
        .extend(entry.iter().flat_map(|it| &it.channels).map(|it| (&it.channel_name, Some(it))));
    let nothing = Default::default();
    for (name, channel) in channels {
        let counts = channel.map_or(&nothing, |it| &it.counts);
        let figures = [
            ("depth", counts.depth),
            ("backend_depth", counts.backend_depth),
            ("in_flight_count", counts.in_flight_count),
            ("deferred_count", counts.deferred_count),
            ("clients", counts.client_count as u64),
        ];
        add(
            &format!("{stem}.channel.{name}"),
            &figures,
            channel.map(|it| &it.e2e_processing_latency),
        );
    }
    lines
}

fn packets(broker: &Broker, lines: &[String]) -> Vec<String> {
    let (options, me) = (&broker.options.statsd, &broker.registration);
    let host = format!("{}:{}", me.broadcast_address, me.http_port).replace(['.', ':'], "_");
    let mut prefix = options.prefix.replace("%s", &host);
    if !prefix.is_empty() && !prefix.ends_with('.') {
        prefix.push('.');
    }
    let mut packets = Vec::<String>::new();
    for line in lines.iter().map(|line| format!("{prefix}{line}\n")) {
        match packets.last_mut() {
            Some(last) if last.len() + line.len() <= options.udp_packet_size => *last += &line,
            _ => packets.push(line),
        }
    }
    packets
}

async fn send(address: &str, packets: &[String]) -> io::Result<()> {
    // statsd listens on IPv4 unless told otherwise.
    let target = lookup_host(address).await?.min_by_key(|target| target.is_ipv6());
    let target = target.ok_or(io::ErrorKind::NotFound)?;
    let any: IpAddr =
        if target.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect(target).await?;
    for burst in packets.chunks(PACKETS_AT_ONCE) {
        for packet in burst {
            socket.send(packet.as_bytes()).await?;
        }
        sleep(BURST_PAUSE).await;
    }
    Ok(())
}
