//! Existing nsqlookupds, through which consumers find this broker beside the nsqds it replaces.

mod questions;
mod registration;

use std::{collections::BTreeMap, sync::Arc};

use tokio::{sync::watch, task::JoinSet};

pub(super) use self::questions::has_tombstone;
pub use self::questions::known_channels;
use crate::{broker::Broker, options::Options};

const MAX_LOOKUPDS: usize = 64;

#[derive(Debug, Default)]
pub(super) struct Lookupds {
    /// Takes the place of the flags.
    replacement: watch::Sender<Option<Vec<String>>>,
    /// For each one that has answered, where its HTTP port may be reached.
    http_addresses: watch::Sender<BTreeMap<String, Vec<String>>>,
}

impl Lookupds {
    pub fn addresses(&self, options: &Options) -> Vec<String> {
        self.replacement.borrow().as_ref().unwrap_or(&options.lookupd_tcp_address).clone()
    }

    pub fn replace(&self, addresses: Vec<String>) -> Result<(), String> {
        if addresses.len() > MAX_LOOKUPDS {
            return Err(format!("give at most {MAX_LOOKUPDS} addresses"));
        }
        for address in &addresses {
            let parts = address.rsplit_once(':');
            if !parts.is_some_and(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok()) {
                return Err(format!("{address:?} is not HOST:PORT"));
            }
        }
        self.replacement.send_replace(Some(addresses));
        Ok(())
    }
}

/// Keeps a registration with each nsqlookupd on the list, until it is dropped.
pub(super) async fn stay_registered(broker: &Arc<Broker>) {
    let lookupds = &broker.http.lookupds;
    let mut changes = lookupds.replacement.subscribe();
    let mut tasks = BTreeMap::new();
    loop {
        let addresses = lookupds.addresses(&broker.options);
        tasks.retain(|address, _| addresses.contains(address));
        for address in addresses {
            tasks.entry(address).or_insert_with_key(|address| {
                JoinSet::from_iter([registration::keep(broker.clone(), address.clone())])
            });
        }
        changes.changed().await.expect("the broker holds the sender");
    }
}
