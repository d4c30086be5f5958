//! Upstream's flags that have no meaning here. They are accepted, so that its settings carry over.

pub(super) struct Ignored {
    pub flag: &'static str,
    pub reason: &'static str,
}

const ON_DISK: &str = "every message is on disk before it is acknowledged";
const SYNC: &str = "a topic's durability says when it is synced";
const IDS: &str = "message ids come from the partition";
const SCAN: &str = "timeouts need no scan";
const FLUSH: &str = "output is flushed as soon as there is no more to send";
const TOPOLOGY: &str = "delivery does not depend on where a client is; --zone spreads replicas";

const ALL: [(&str, &str); 16] = [
    ("mem-queue-size", ON_DISK),
    ("max-bytes-per-file", "the broker sizes its own files"),
    ("sync-every", SYNC),
    ("sync-timeout", SYNC),
    ("node-id", IDS),
    ("worker-id", IDS),
    ("queue-scan-worker-pool-max", SCAN),
    ("queue-scan-selection-count", SCAN),
    ("output-buffer-timeout", FLUSH),
    ("min-output-buffer-timeout", FLUSH),
    ("topology-region", TOPOLOGY),
    ("topology-zone", TOPOLOGY),
    ("enable-experiment", TOPOLOGY),
    ("statsd-mem-stats", "there is no garbage collector to report on"),
    ("log-prefix", "log lines have no prefix"),
    ("verbose", "use --log-level"),
];

impl Ignored {
    pub fn all() -> impl Iterator<Item = Self> {
        ALL.into_iter().map(|(flag, reason)| Self { flag, reason })
    }

    pub fn is_switch(&self) -> bool {
        matches!(self.flag, "verbose" | "worker-id" | "statsd-mem-stats")
    }
}
