//! A stock producer that stays with one broker and publishes to every topic.

use std::{
    net::SocketAddr,
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use nsq_e2e::{Client, with_body};

use super::{Shared, lock};

/// Between one burst's last `OK` and the next burst.
const REST: Duration = Duration::from_millis(10);

/// What a producer has been through.
#[derive(Clone, Debug, Default)]
pub struct Experience {
    /// The longest that it waited for a burst to be acknowledged, failed attempts included.
    pub pause: Duration,
    pub failed: usize,
    pub first_error: Option<String>,
}

pub struct Producer {
    pub index: u8,
    pub broker: SocketAddr,
    pub bursts: AtomicU64,
    pub experience: Mutex<Experience>,
}

impl Producer {
    pub fn run(&self, shared: &Shared) {
        let (mut client, mut waiting_since) = (None, None);
        while shared.publishing.load(Relaxed) {
            let began = *waiting_since.get_or_insert_with(Instant::now);
            let mut unanswered = 1;
            let outcome = self.burst(shared, client.take(), &mut unanswered);
            let mut experience = lock(&self.experience);
            match outcome {
                Ok(kept) => {
                    (client, waiting_since) = (Some(kept), None);
                    experience.pause = experience.pause.max(began.elapsed());
                    self.bursts.fetch_add(1, Relaxed);
                }
                Err(error) => {
                    experience.failed += unanswered;
                    experience.first_error.get_or_insert_with(|| format!("{error:#}"));
                }
            }
            drop(experience);
            thread::sleep(REST);
        }
    }

    /// What fails is not sent again: it may be stored or not.
    fn burst(
        &self,
        shared: &Shared,
        client: Option<Client>,
        unanswered: &mut usize,
    ) -> Result<Client> {
        let mut client = client.map_or_else(|| Client::connect(self.broker), Ok)?;
        let (mut requests, mut sent) = (Vec::new(), Vec::new());
        for (flow, tally) in &shared.flows {
            for _ in 0..flow.messages_in(self.bursts.load(Relaxed)) {
                let (label, body) = lock(tally).issue(self.index);
                requests.extend(with_body(&format!("PUB {}", flow.topic.name), body));
                sent.push((tally, label));
            }
        }
        *unanswered = sent.len();
        client.send(requests)?;
        for (tally, label) in sent {
            client.expect_ok()?;
            lock(tally).acknowledged(label);
            *unanswered -= 1;
        }
        Ok(client)
    }
}
