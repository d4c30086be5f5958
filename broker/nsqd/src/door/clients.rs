//! The clients that are connected to this broker, for statistics.

use std::{
    net::SocketAddr,
    sync::{Arc, Weak},
};

use nsq_cluster::{ChannelName, TopicName};
use nsq_protocol::identify::ClientLabels;
use parking_lot::Mutex;

#[derive(Clone, Copy, Debug, Default)]
pub struct ClientCounts {
    pub ready: u32,
    pub in_flight: u32,
    pub messages: u64,
    pub finishes: u64,
    pub requeues: u64,
    pub closing: bool,
}

#[derive(Debug)]
pub struct Client {
    pub topic: TopicName,
    pub channel: ChannelName,
    pub partition: Option<u32>,
    pub labels: ClientLabels,
    pub address: SocketAddr,
    pub connected_at: u64,
    pub counts: Mutex<ClientCounts>,
}

#[derive(Debug)]
pub struct Clients<T = Client>(Mutex<Vec<Weak<T>>>);

impl<T> Default for Clients<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Clients<T> {
    /// Lists the client until the result is dropped.
    pub fn add(&self, client: T) -> Arc<T> {
        let (client, mut all) = (Arc::new(client), self.0.lock());
        if all.len() == all.capacity() {
            all.retain(|other| other.strong_count() > 0);
            let living = all.len();
            all.reserve(living);
        }
        all.push(Arc::downgrade(&client));
        client
    }

    pub fn all(&self) -> Vec<Arc<T>> {
        self.0.lock().iter().filter_map(Weak::upgrade).collect()
    }
}
