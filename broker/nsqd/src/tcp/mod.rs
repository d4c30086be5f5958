//! NSQ's TCP protocol: one task for each connection.

mod compression;
mod connection;
mod linger;
mod producer;
mod session;
mod socket;
mod stream;

use std::{sync::Arc, time::Duration};

use tokio::{net::TcpListener, time::sleep};

pub use self::{producer::Producer, session::target_of};
use crate::broker::Broker;

/// Accepts clients until the broker stops.
pub async fn serve(broker: Arc<Broker>, listener: TcpListener) {
    while let Some(accepted) = broker.stopping.run_until_cancelled(listener.accept()).await {
        match accepted {
            Ok((stream, address)) => {
                broker.connections.spawn(connection::run(broker.clone(), stream, address));
            }
            Err(error) => {
                // Mostly a lack of file descriptors, which passes as connections close.
                tracing::warn!(%error, "cannot accept a client");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
}
