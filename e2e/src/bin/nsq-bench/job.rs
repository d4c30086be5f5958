//! What can be measured: a load, and the way in which it uses the server.

use crate::{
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
    Tls,
    Snappy,
    Deflate,
    /// Publishers use HTTP.
    Http,
    Ordered,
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

#[derive(Clone, Copy)]
pub struct Job {
    pub name: &'static str,
    pub workload: Workload,
    pub usage: Usage,
}

const fn job(name: &'static str, workload: Workload, usage: Usage) -> Job {
    Job { name, workload, usage }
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

/// `docs/performance.md` describes each.
pub const GROUPS: [(&str, &[Job]); 4] =
    [("core", CORE), ("transports", TRANSPORTS), ("features", FEATURES), ("shapes", SHAPES)];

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
    job("ordered", SHORT_DRAIN, Usage::Ordered),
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
    job("forwarded-batch", BATCHED, Usage::Forwarded),
    job("forwarded-drain", DRAIN, Usage::Forwarded),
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
