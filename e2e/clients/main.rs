//! Stock NSQ client libraries, unchanged, against real brokers. Run by `cargo xtask test clients`.

/// Makes a test for each library of a call that takes one as its first argument.
macro_rules! with_each_library {
    ($($name:ident: $test:ident($($argument:expr),*);)+) => {$(
        mod $name {
            use super::*;

            #[test]
            fn pynsq() -> Result<()> {
                $test(Library::Pynsq, $($argument),*)
            }

            #[test]
            fn gnsq() -> Result<()> {
                $test(Library::Gnsq, $($argument),*)
            }

            #[test]
            fn nsqjs() -> Result<()> {
                $test(Library::Nsqjs, $($argument),*)
            }
        }
    )+};
}

mod driver;
mod leader_change;
mod round_trip;

use anyhow::{Result, bail, ensure};
use nsq_cluster::Durability;
use nsq_e2e::{Broker, NewTopic, eventually};
use serde_json::Value;

use crate::driver::Settings;

const TOPIC: NewTopic = NewTopic {
    name: "orders",
    channel: "billing",
    partitions: 1,
    replicas: 1,
    durability: Durability::Fsync,
    ordered: false,
};

/// How a consumer finds its brokers.
#[derive(Clone, Copy)]
enum Discovery {
    Address,
    Lookup,
}

impl Discovery {
    /// Settings that name only this broker.
    fn through(self, broker: &Broker, topic: NewTopic) -> Settings {
        let mut settings = Settings { topic: topic.name, channel: topic.channel, ..<_>::default() };
        match self {
            Self::Address => settings.nsqd.push(broker.tcp_address().to_string()),
            Self::Lookup => settings.lookupd.push(broker.lookup().address().to_string()),
        }
        settings
    }
}

/// Waits until the channel has a consumer, and returns what `/stats` says of it.
fn await_consumer(brokers: &[Broker], topic: NewTopic) -> Result<Value> {
    eventually("the consumer has subscribed", || {
        for broker in brokers {
            let client = broker.http().channel_stats(topic)?["clients"][0].clone();
            if client["ready_count"].as_u64() > Some(0) {
                return Ok(client);
            }
        }
        bail!("no broker lists it")
    })
}

/// Waits until the brokers have taken every FIN.
fn await_finished<'a>(
    brokers: impl IntoIterator<Item = &'a Broker>,
    topic: NewTopic,
) -> Result<()> {
    brokers.into_iter().try_for_each(|broker| {
        eventually("the channel is empty", || {
            // A broker that leads none of the partitions may not list the channel at all.
            let stats = broker.http().channel_stats(topic)?;
            let counts = ["depth", "in_flight_count", "deferred_count"];
            ensure!(stats.is_null() || counts.iter().all(|count| stats[count] == 0), "{stats}");
            Ok(())
        })
    })
}
