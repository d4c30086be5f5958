//! Memory, under the names of Go's figures. There is no garbage collector to report on.

use std::fs;

use serde::{Serialize, Serializer};

pub(super) struct Memory {
    resident_bytes: u64,
}

impl Memory {
    pub fn now() -> Self {
        let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
        let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:"));
        let kibibytes = line.and_then(|line| line.split_whitespace().next()?.parse().ok());
        Self { resident_bytes: kibibytes.unwrap_or(0u64) * 1024 }
    }

    pub fn figures(&self) -> [(&'static str, u64); 9] {
        [
            ("heap_objects", 0),
            ("heap_idle_bytes", 0),
            ("heap_in_use_bytes", self.resident_bytes),
            ("heap_released_bytes", 0),
            ("gc_pause_usec_100", 0),
            ("gc_pause_usec_99", 0),
            ("gc_pause_usec_95", 0),
            ("next_gc_bytes", 0),
            ("gc_total_runs", 0),
        ]
    }

    pub fn resident_bytes(&self) -> u64 {
        self.resident_bytes
    }
}

impl Serialize for Memory {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.figures())
    }
}
