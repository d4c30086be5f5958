//! How full the disk is, and what that asks of the leaders who write to it.
//!
//! A reserve is never given to publishes, so every copy can store what it is sent, FINs are
//! recorded, and consuming frees a full disk.

use std::{
    path::PathBuf,
    sync::atomic::{AtomicI64, Ordering::Relaxed},
};

use nsq_partition::Pressure;
use tokio::sync::Notify;

/// What a broker's disk asks of the leaders of its replicas.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DiskReport {
    pub pressure: Pressure,
    /// Partitions with this many unread bytes or more must refuse publishes.
    pub backlog_limit: Option<u64>,
}

impl DiskReport {
    pub const AMPLE: Self = Self { pressure: Pressure::None, backlog_limit: None };

    pub fn worst(self, other: Self) -> Self {
        Self {
            pressure: self.pressure.max(other.pressure),
            backlog_limit: self.backlog_limit.into_iter().chain(other.backlog_limit).min(),
        }
    }

    fn of(Disk { total, free }: Disk, log_bytes: u64, largest_backlog: u64) -> Self {
        let reserve = reserve(total);
        let critical = |limit| Self { pressure: Pressure::Critical, backlog_limit: Some(limit) };
        if free < reserve {
            critical(0)
        } else if free < 2 * reserve {
            critical((largest_backlog / 2).max(reserve / 4))
        } else if log_bytes > total / 2 || free < 4 * reserve {
            Self { pressure: Pressure::Some, backlog_limit: None }
        } else {
            Self::AMPLE
        }
    }
}

#[derive(Clone, Copy, Debug)]
struct Disk {
    total: u64,
    free: u64,
}

fn reserve(total: u64) -> u64 {
    (total / 20).clamp(4 << 20, 512 << 20)
}

#[derive(Debug)]
pub struct Space {
    path: PathBuf,
    /// How much may be written before the disk must be measured again.
    credit: AtomicI64,
    /// Told when a report may be out of date.
    pub changed: Notify,
}

impl Space {
    pub fn new(path: PathBuf) -> Self {
        Self { path, credit: AtomicI64::new(0), changed: Notify::new() }
    }

    pub fn spend(&self, bytes: u64) {
        let before = self.credit.fetch_sub(bytes as i64, Relaxed);
        if (0..bytes as i64).contains(&before) {
            self.changed.notify_one();
        }
    }

    fn disk(&self) -> Option<Disk> {
        let found = rustix::fs::statvfs(&self.path).ok()?;
        let [total, free] = [found.f_blocks, found.f_bavail].map(|blocks| blocks * found.f_frsize);
        Some(Disk { total, free })
    }

    /// 64 MiB on a disk of 10 GiB or more.
    pub fn ring_bytes(&self) -> u64 {
        reserve(self.disk().map_or(0, |disk| disk.total)) / 8
    }

    pub fn measure(&self, log_bytes: u64, largest_backlog: u64) -> DiskReport {
        let Some(Disk { total, free }) = self.disk() else { return DiskReport::AMPLE };
        let reserve = reserve(total);
        let credit = (free.saturating_sub(2 * reserve) / 2).max(reserve / 8);
        self.credit.store(credit as i64, Relaxed);
        DiskReport::of(Disk { total, free }, log_bytes, largest_backlog)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filling_disk_gives_up_history_then_refuses_the_largest_backlogs_then_all() {
        const MB: u64 = 1 << 20;
        for (free, logs, backlog, pressure, limit) in [
            (1900, 100, 100, Pressure::None, None),
            (900, 1100, 100, Pressure::Some, None),
            (350, 10, 10, Pressure::Some, None),
            (150, 1800, 1600, Pressure::Critical, Some(800)),
            (150, 1, 1, Pressure::Critical, Some(25)),
            (99, 1900, 1600, Pressure::Critical, Some(0)),
        ] {
            let disk = Disk { total: 2000 * MB, free: free * MB };
            let expected = DiskReport { pressure, backlog_limit: limit.map(|limit| limit * MB) };
            assert_eq!(DiskReport::of(disk, logs * MB, backlog * MB), expected, "{free} MB free");
        }
    }
}
