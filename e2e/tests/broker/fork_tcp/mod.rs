//! The fork's dialect on the TCP port.

mod choosing;
mod failover;
mod publishing;
mod subscribing;

use anyhow::Result;
use nsq_e2e::{Broker, Client, NewTopic, with_header};
use serde_json::{Value, json};

use crate::LONE;

const ORDERED: NewTopic = NewTopic { partitions: 2, ordered: true, ..LONE };

/// A consumer that reads headers.
fn consumer(broker: &Broker, mut settings: Value, line: &str) -> Result<Client> {
    let mut client = broker.connect()?;
    settings["extend_support"] = true.into();
    client.identify(settings)?;
    client.subscribe_with(line, 100)?;
    Ok(client)
}

fn tagged(tag: &str, body: &str) -> Vec<u8> {
    with_header(json!({"##client_dispatch_tag": tag}), body)
}

fn strings<const N: usize>(texts: [&str; N]) -> Vec<String> {
    texts.map(String::from).into()
}
