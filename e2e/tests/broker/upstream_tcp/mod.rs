//! The rest of upstream's TCP protocol and settings.

mod auth;
mod compression;
mod limits;
mod settings;
mod tls;

use anyhow::Result;
use nsq_e2e::{Broker, Certificates, Client, Event, PATIENCE, Sandbox};
use serde_json::Value;

fn broker_with_tls(certificates: &Certificates, flags: &[&str]) -> Result<Broker> {
    let tls = certificates.broker_flags();
    let flags = [&tls.each_ref().map(String::as_str)[..], flags].concat();
    let mut broker = Broker::new(&Sandbox::for_test()?, "nsqd", &flags)?;
    // The other HTTP port may insist on TLS.
    let lookup = broker.lookup();
    broker.process().spawn()?;
    broker.process().await_ready(|| lookup.get("/ping")?.success().map(drop))?;
    Ok(broker)
}

fn negotiated(broker: &Broker, settings: Value) -> Result<Client> {
    let mut client = broker.connect()?;
    client.negotiate(settings, None)?;
    Ok(client)
}

/// Expects this very error, and then the end of the connection.
fn expect_last_words(client: &mut Client, error: &str) -> Result<()> {
    client.expect(Event::Error(error.into()), PATIENCE)?;
    client.expect(Event::Closed, PATIENCE)
}
