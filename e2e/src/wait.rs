//! Waiting on conditions.

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;

/// How long anything may take on a busy machine. It is half the default message timeout, so a
/// message that is only rescued by timing out fails its test.
pub const PATIENCE: Duration = Duration::from_secs(30);

const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Repeats `attempt` until it succeeds. After [`PATIENCE`], its last error says what was seen.
pub fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match attempt() {
            Ok(value) => return Ok(value),
            Err(error) if Instant::now() >= deadline => {
                return Err(error.context(format!("waited {PATIENCE:?} until {what}")));
            }
            Err(_) => thread::sleep(POLL_INTERVAL),
        }
    }
}
