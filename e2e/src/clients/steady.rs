use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};

use crate::{Broker, NewTopic, eventually};

/// Publishes sent before any reply is read, so that a fault finds several under way.
const BURST: usize = 4;
/// Leaves the machine to the servers.
const PAUSE: Duration = Duration::from_millis(5);

/// A stock producer that publishes from a thread of its own. Like those, it never retries.
pub struct SteadyPublisher {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<Result<()>>>,
    label: String,
}

#[derive(Default)]
struct Shared {
    acknowledged: AtomicUsize,
    stop: AtomicBool,
}

/// `prefix-0`, `prefix-1` and so on.
pub fn numbered(prefix: &str, count: usize) -> Vec<String> {
    (0..count).map(|number| nth(prefix, number)).collect()
}

fn nth(prefix: &str, number: usize) -> String {
    format!("{prefix}-{number}")
}

impl SteadyPublisher {
    /// Returns once messages are flowing. Their bodies are [`numbered`] after `label`.
    pub fn start(broker: &Broker, topic: NewTopic, label: &str) -> Result<Self> {
        let mut client = broker.connect()?;
        let shared = Arc::new(Shared::default());
        let (state, prefix) = (shared.clone(), label.to_owned());
        let thread = thread::spawn(move || {
            let line = format!("PUB {}", topic.name);
            while !state.stop.load(Relaxed) {
                let first = state.acknowledged.load(Relaxed);
                for number in first..first + BURST {
                    client.send(crate::with_body(&line, nth(&prefix, number)))?;
                }
                for _ in 0..BURST {
                    client.expect_ok()?;
                    state.acknowledged.fetch_add(1, Relaxed);
                }
                thread::sleep(PAUSE);
            }
            Ok(())
        });
        let mut publisher = Self { shared, thread: Some(thread), label: label.into() };
        publisher.await_progress()?;
        Ok(publisher)
    }

    /// Waits until publishes that are sent after this call have been acknowledged.
    pub fn await_progress(&mut self) -> Result<()> {
        let goal = self.shared.acknowledged.load(Relaxed) + 5 * BURST;
        let ended = || self.thread.as_ref().is_none_or(JoinHandle::is_finished);
        eventually(&format!("more publishes of {} are acknowledged", self.label), || {
            ensure!(ended() || self.shared.acknowledged.load(Relaxed) >= goal, "they are held");
            Ok(())
        })?;
        if ended() { self.join() } else { Ok(()) }
    }

    /// Stops, having checked that it still works and no publish failed. Returns what was sent.
    pub fn finish(mut self) -> Result<Vec<String>> {
        self.await_progress()?;
        self.join()?;
        Ok(self.acknowledged())
    }

    /// Stops a publisher whose broker was lost. Returns what was acknowledged.
    pub fn abandon(mut self) -> Vec<String> {
        let _ = self.join();
        self.acknowledged()
    }

    fn acknowledged(&self) -> Vec<String> {
        numbered(&self.label, self.shared.acknowledged.load(Relaxed))
    }

    fn join(&mut self) -> Result<()> {
        self.shared.stop.store(true, Relaxed);
        let thread = self.thread.take().context("the publisher had already failed")?;
        let outcome = thread.join().map_err(|_| anyhow!("the publisher panicked"))?;
        let next = self.shared.acknowledged.load(Relaxed);
        outcome.with_context(|| format!("the publish of {} failed", nth(&self.label, next)))
    }
}

impl Drop for SteadyPublisher {
    fn drop(&mut self) {
        self.shared.stop.store(true, Relaxed);
    }
}
