//! How long the machine itself keeps a small synced write waiting. This tells a pause that the
//! cluster caused from one that a busy disk or processor did.

use std::{
    fs::File,
    os::unix::fs::FileExt,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;

const INTERVAL: Duration = Duration::from_millis(20);

/// Stops when it is dropped.
pub struct Stalls {
    longest_micros: Arc<AtomicU64>,
}

impl Stalls {
    pub fn watch(directory: &Path) -> Result<Self> {
        let (file, longest_micros) = (File::create(directory.join("probe"))?, Arc::default());
        let shared = Arc::<AtomicU64>::downgrade(&longest_micros);
        thread::spawn(move || {
            loop {
                let due = Instant::now() + INTERVAL;
                thread::sleep(INTERVAL);
                let written = file.write_all_at(b".", 0).and_then(|()| file.sync_data());
                let (Ok(()), Some(longest)) = (written, shared.upgrade()) else { return };
                longest.fetch_max(due.elapsed().as_micros() as u64, Relaxed);
            }
        });
        Ok(Self { longest_micros })
    }

    /// The longest since the last call.
    pub fn take(&self) -> Duration {
        Duration::from_micros(self.longest_micros.swap(0, Relaxed))
    }
}
