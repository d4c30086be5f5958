//! A stock consumer of one channel. It moves on to the next broker only if its connection ends, so
//! one that a broker forgets stays without messages, and the run fails.

use std::{net::SocketAddr, sync::atomic::Ordering::Relaxed, thread, time::Duration};

use anyhow::{Result, bail};
use nsq_e2e::{Client, Event};

use super::{CHANNELS, LIVE, Shared, lock, tally::Place};

const READY: u32 = 500;
const GLANCE: Duration = Duration::from_millis(100);

pub struct Consumer {
    pub flow: usize,
    pub channel: usize,
    /// In the order in which they are tried.
    pub brokers: Vec<SocketAddr>,
}

impl Consumer {
    pub fn run(&self, shared: &Shared) {
        for broker in self.brokers.iter().cycle().take_while(|_| shared.consuming.load(Relaxed)) {
            if self.read_from(*broker, shared).is_err() {
                thread::sleep(GLANCE);
            }
        }
    }

    fn read_from(&self, broker: SocketAddr, shared: &Shared) -> Result<()> {
        let (flow, tally) = &shared.flows[self.flow];
        let mut client = Client::connect(broker)?;
        client.subscribe(flow.topic.name, CHANNELS[self.channel], 0)?;
        let (mut is_ready, mut previous) = (false, None);
        while shared.consuming.load(Relaxed) {
            if is_ready != (self.channel == LIVE || shared.reading_late.load(Relaxed)) {
                is_ready = !is_ready;
                client.ready(if is_ready { READY } else { 0 })?;
            }
            match client.next(GLANCE)? {
                Event::Message(message) => {
                    let at =
                        Place { partition: message.partition()?, sequence: message.sequence()? };
                    lock(tally).delivered(self.channel, at, &message.body, previous.replace(at));
                    client.finish(&message)?;
                }
                Event::Silence => {}
                Event::Closed => bail!("the connection has ended"),
                other => eprintln!("a consumer of {} got {other:?}", flow.topic.name),
            }
        }
        Ok(())
    }
}
