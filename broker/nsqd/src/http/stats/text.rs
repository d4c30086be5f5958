//! `/stats` for people, and for the scripts that read upstream's columns.

use std::{
    fmt::{self, Display, Formatter},
    time::{Duration, UNIX_EPOCH},
};

use super::{ChannelStats, ClientStats, Latency, Report, TopicStats};
use crate::clock;

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let started = humantime::format_rfc3339(UNIX_EPOCH + Duration::from_secs(self.start_time));
        writeln!(f, "nsqd v{}\nstart_time {started}", self.version)?;
        writeln!(f, "uptime {}\n\nHealth: {}", Since(self.start_time), self.health)?;
        if let Some(memory) = &self.memory {
            writeln!(f, "\nMemory:")?;
            for (name, value) in memory.figures() {
                writeln!(f, "   {name:25}\t{value}")?;
            }
        }
        write!(f, "\nTopics:{}", if self.topics.is_empty() { " None\n" } else { "" })?;
        self.topics.iter().try_for_each(|topic| write!(f, "\n{topic}"))?;
        writeln!(f, "\nProducers:{}", if self.producers.is_empty() { " None" } else { "" })?;
        self.producers.iter().try_for_each(|producer| writeln!(f, "   {producer}"))
    }
}

fn pause_mark(paused: bool) -> &'static str {
    if paused { "*P " } else { "   " }
}

impl Display for TopicStats {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { topic_name, depth, backend_depth, message_count, .. } = self;
        write!(f, "{}[{topic_name:15}] ", pause_mark(self.paused))?;
        write!(f, "depth: {depth:<5} be-depth: {backend_depth:<5} msgs: {message_count:<8} ")?;
        writeln!(f, "e2e%: {}", self.e2e_processing_latency)?;
        self.channels.iter().try_for_each(|channel| write!(f, "{channel}"))
    }
}

impl Display for ChannelStats {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let it = &self.counts;
        write!(f, "   {}[{:25}] ", pause_mark(it.paused), self.channel_name)?;
        write!(f, "depth: {:<5} be-depth: {:<5} ", it.depth, it.backend_depth)?;
        write!(f, "inflt: {:<4} def: {:<4} ", it.in_flight_count, it.deferred_count)?;
        write!(f, "re-q: {:<5} timeout: {:<5} ", it.requeue_count, it.timeout_count)?;
        writeln!(f, "msgs: {:<8} e2e%: {}", it.message_count, self.e2e_processing_latency)?;
        self.clients.iter().try_for_each(|client| writeln!(f, "        {client}"))
    }
}

impl Display for ClientStats {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (host, agent) = (self.hostname.escape_debug(), self.user_agent.escape_debug());
        let who = format!("{host}:{} {agent}", self.remote_address.port());
        write!(f, "[{} {who:21}] ", self.version)?;
        if self.pub_counts.is_empty() {
            let it = &self.counts;
            write!(f, "state: {} inflt: {:<4} ", it.state, it.in_flight_count)?;
            write!(f, "rdy: {:<4} fin: {:<8} ", it.ready_count, it.finish_count)?;
            write!(f, "re-q: {:<8} msgs: {:<8} ", it.requeue_count, it.message_count)?;
        } else {
            let total: u64 = self.pub_counts.iter().map(|it| it.count).sum();
            let each = self.pub_counts.iter().map(|it| format!("{}={}", it.topic, it.count));
            write!(f, "msgs: {total:<8} topics: {} ", each.collect::<Vec<_>>().join(","))?;
        }
        write!(f, "connected: {}", Since(self.connect_ts))
    }
}

impl Display for Latency {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for (place, percentile) in self.percentiles.iter().flatten().enumerate() {
            let nanos = percentile.value as f64;
            let unit = [(1e9, "s"), (1e6, "ms"), (1e3, "us")].into_iter().find(|it| nanos > it.0);
            let (size, unit) = unit.unwrap_or((1.0, "ns"));
            write!(f, "{}{:.1}{unit}", if place == 0 { "" } else { ", " }, nanos / size)?;
        }
        Ok(())
    }
}

/// The time since these Unix seconds, as Go writes a duration.
struct Since(u64);

impl Display for Since {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let all = clock::unix_seconds().saturating_sub(self.0);
        match (all / 3600, all / 60 % 60, all % 60) {
            (0, 0, seconds) => write!(f, "{seconds}s"),
            (0, minutes, seconds) => write!(f, "{minutes}m{seconds}s"),
            (hours, minutes, seconds) => write!(f, "{hours}h{minutes}m{seconds}s"),
        }
    }
}
