//! What can be measured: a load, and the way in which it uses the server.

use crate::{
    case::{Case, Fault},
    load::Shape,
    workload::{BATCH, SMALL_BODY_BYTES, Workload},
};

/// How clients connect, what they send, and what the topic is set to do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Usage {
    Plain,
    /// The consumer asks the server not to hold messages back for a fuller write.
    Unbuffered,
    /// The consumer has room for one message.
    OneAtATime,
    /// Clients connect to a broker that does not lead.
    Forwarded,
    /// What `Forwarded` is compared with.
    Direct,
    Tls,
    Snappy,
    Deflate,
    /// Publishers use HTTP.
    Http,
    /// So many ordered partitions, each with a consumer.
    Ordered(usize),
    /// The publishers are dealt out over so many partitions.
    Partitions(usize),
    /// The same, on a disk that is slow to sync.
    SlowSync(usize),
    /// So many channels, each with a consumer.
    Channels(usize),
    /// So many consumers share the channel and its window.
    Consumers(usize),
    /// Each message has a trace id of its own.
    Traced,
    /// Each message has a header with a tag, which the consumer asks for.
    Tagged,
    /// The consumer has a pattern that each header must be matched against.
    ClientFilter,
    /// The channel has a list of tags that each header must be matched against.
    ChannelFilter,
    /// Each message has a key of its own, which picks one of several partitions.
    Keyed,
    /// Each message has a unique key, which the server must remember.
    Deduplicated,
    /// The consumer requeues each message, and the channel allows one attempt.
    DeadLetters,
    /// Each message is due in two days.
    Delayed,
    /// The topic has a backlog limit, which the run stays under.
    Limited,
}

impl Usage {
    pub fn is_ordered(self) -> bool {
        matches!(self, Self::Ordered(_))
    }

    pub fn partitions(self) -> usize {
        match self {
            Self::Ordered(count) | Self::Partitions(count) | Self::SlowSync(count) => count,
            Self::Keyed => 8,
            _ => 1,
        }
    }

    pub fn channels(self) -> usize {
        if let Self::Channels(count) = self { count } else { 1 }
    }

    pub fn consumers(self) -> usize {
        match self {
            Self::Ordered(count) | Self::Channels(count) | Self::Consumers(count) => count,
            _ => 1,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Job {
    pub name: &'static str,
    pub workload: Workload,
    pub usage: Usage,
}

const fn job(name: &'static str, workload: Workload, usage: Usage) -> Job {
    Job { name, workload, usage }
}

const fn case(name: &'static str, case: Case) -> Job {
    job(name, Workload::Case(case), Usage::Plain)
}

const fn failover(name: &'static str, fault: Fault, partitions: usize) -> Job {
    job(name, Workload::Case(Case::Failover(fault)), Usage::Partitions(partitions))
}

const fn publish(connections: usize, outstanding: usize, body_bytes: usize) -> Workload {
    Workload::Publish(Shape { connections, outstanding, batch: 1 }, body_bytes)
}

const MANY: Workload = publish(64, 1, SMALL_BODY_BYTES);
const PIPELINED: Workload = publish(1, 256, SMALL_BODY_BYTES);
const BATCHED: Workload = Workload::Publish(BATCH, SMALL_BODY_BYTES);
const DRAIN: Workload = Workload::Drain { backlog: 200_000 };
/// For consumers that pay a round trip for each message.
const SHORT_DRAIN: Workload = Workload::Drain { backlog: 2000 };

const BUSY: Workload = publish(64, 32, SMALL_BODY_BYTES);
const FLOW: Workload = Workload::Flow { deliveries: 400_000 };

/// `docs/performance.md` describes each.
const GROUPS: [(&str, &[Job]); 9] = [
    ("core", CORE),
    ("transports", TRANSPORTS),
    ("features", FEATURES),
    ("shapes", SHAPES),
    ("fan", FAN),
    ("partitions", PARTITIONS),
    ("idle", IDLE),
    ("backlogs", BACKLOGS),
    ("cluster", CLUSTER),
];

const CORE: &[Job] = &[
    job("single", publish(1, 1, SMALL_BODY_BYTES), Usage::Plain),
    job("many", MANY, Usage::Plain),
    job("pipelined", PIPELINED, Usage::Plain),
    job("batch", BATCHED, Usage::Plain),
    job("large", publish(8, 8, 16 << 10), Usage::Plain),
    job("drain", DRAIN, Usage::Plain),
    job("latency", Workload::Latency, Usage::Unbuffered),
];

const TRANSPORTS: &[Job] = &[
    job("tls-publish", PIPELINED, Usage::Tls),
    job("tls-drain", DRAIN, Usage::Tls),
    job("snappy-publish", PIPELINED, Usage::Snappy),
    job("snappy-drain", DRAIN, Usage::Snappy),
    job("deflate-publish", PIPELINED, Usage::Deflate),
    job("deflate-drain", DRAIN, Usage::Deflate),
    job("http-pub", MANY, Usage::Http),
    job("http-mpub", BATCHED, Usage::Http),
];

const FEATURES: &[Job] = &[
    job("ordered", SHORT_DRAIN, Usage::Ordered(1)),
    job("ordered-10", Workload::Drain { backlog: 8000 }, Usage::Ordered(10)),
    job("seek", Workload::Seek, Usage::Plain),
    job("tracing", PIPELINED, Usage::Traced),
    job("headers", PIPELINED, Usage::Tagged),
    job("tags", DRAIN, Usage::Tagged),
    job("client-filter", DRAIN, Usage::ClientFilter),
    job("channel-filter", DRAIN, Usage::ChannelFilter),
    job("keys", PIPELINED, Usage::Keyed),
    job("deduplication", PIPELINED, Usage::Deduplicated),
    job("dead-letters", Workload::Drain { backlog: 20_000 }, Usage::DeadLetters),
    job("delays", PIPELINED, Usage::Delayed),
    job("backlog-limit", BATCHED, Usage::Limited),
];

const SHAPES: &[Job] = &[
    job("10b", publish(1, 256, 10), Usage::Plain),
    job("1kib", publish(1, 256, 1 << 10), Usage::Plain),
    job("1mib", publish(2, 2, 1 << 20), Usage::Plain),
    job("rdy-1", SHORT_DRAIN, Usage::OneAtATime),
    job("direct-batch", BATCHED, Usage::Direct),
    job("forwarded-batch", BATCHED, Usage::Forwarded),
    job("direct-drain", DRAIN, Usage::Direct),
    job("forwarded-drain", DRAIN, Usage::Forwarded),
];

const FAN: &[Job] = &[
    job("channels-1", FLOW, Usage::Channels(1)),
    job("channels-10", FLOW, Usage::Channels(10)),
    job("channels-100", FLOW, Usage::Channels(100)),
    job("consumers-10", DRAIN, Usage::Consumers(10)),
    job("consumers-100", DRAIN, Usage::Consumers(100)),
];

const PARTITIONS: &[Job] = &[
    job("partitions-1", BUSY, Usage::Partitions(1)),
    job("partitions-6", BUSY, Usage::Partitions(6)),
    job("partitions-64", BUSY, Usage::Partitions(64)),
    job("slow-sync-1", BUSY, Usage::SlowSync(1)),
    job("slow-sync-6", BUSY, Usage::SlowSync(6)),
    job("slow-sync-64", BUSY, Usage::SlowSync(64)),
];

const IDLE: &[Job] = &[
    case("topics-1k", Case::IdleTopics(1000)),
    case("topics-10k", Case::IdleTopics(10_000)),
    case("connections-1k", Case::IdleConnections(1000)),
    case("connections-10k", Case::IdleConnections(10_000)),
];

const BACKLOGS: &[Job] = &[
    case("backlog-1gb", Case::Backlog { bytes: 1_000_000_000 }),
    case("backlog-10gb", Case::Backlog { bytes: 10_000_000_000 }),
    case("deferred-100k", Case::Deferred(100_000)),
    case("deferred-1m", Case::Deferred(1_000_000)),
    case("held-1m", Case::Held { passing: 1_000_000 }),
    case("held-10m", Case::Held { passing: 10_000_000 }),
];

const CLUSTER: &[Job] = &[
    failover("kill-3", Fault::Kill, 3),
    failover("kill-30", Fault::Kill, 30),
    failover("terminate-3", Fault::Terminate, 3),
    failover("terminate-30", Fault::Terminate, 30),
    failover("freeze-3", Fault::Freeze, 3),
    failover("freeze-30", Fault::Freeze, 30),
    case("move-200mb", Case::Move { bytes: 200_000_000 }),
    case("move-2gb", Case::Move { bytes: 2_000_000_000 }),
    job("steady-3", Workload::Case(Case::Steady), Usage::Partitions(3)),
    job("steady-30", Workload::Case(Case::Steady), Usage::Partitions(30)),
    case("planner-20", Case::Planner { brokers: 20 }),
    case("planner-200", Case::Planner { brokers: 200 }),
];

/// The jobs that are named, or whose group is.
pub fn select(names: &[String]) -> Vec<Job> {
    let named = |name: &str| names.iter().any(|chosen| chosen == name);
    let jobs = GROUPS.iter().flat_map(|(group, jobs)| jobs.iter().map(move |job| (group, job)));
    jobs.filter(|(group, job)| named(group) || named(job.name)).map(|(_, job)| *job).collect()
}

/// Each group's name, followed by those of its jobs.
pub fn names() -> impl Iterator<Item = &'static str> {
    GROUPS.iter().flat_map(|(group, jobs)| [*group].into_iter().chain(jobs.iter().map(|j| j.name)))
}
