//! NSQ's TCP protocol: one task for each connection.

mod compression;
mod connection;
mod input;
mod linger;
mod producer;
mod session;
mod socket;
mod stream;

use std::{sync::Arc, time::Duration};

use nsq_protocol::{ErrorCode, frame};
use tokio::{net::TcpListener, time::sleep};

pub use self::{producer::Producer, session::target_of};
use crate::broker::Broker;

/// Accepts clients until the broker stops.
pub async fn serve(broker: Arc<Broker>, listener: TcpListener) {
    let seats = &broker.capacity.seats;
    while let Some(accepted) = broker.stopping.run_until_cancelled(listener.accept()).await {
        match accepted {
            Ok((stream, address)) => match seats.for_tcp() {
                Some(seat) => {
                    broker.connections.spawn(connection::run(
                        broker.clone(),
                        stream,
                        address,
                        seat,
                    ));
                }
                None => {
                    let mut reply = Vec::new();
                    frame::put_error(
                        &mut reply,
                        &ErrorCode::TooManyConnections.because(seats.why_not()),
                    );
                    seats.turn_away(stream, reply);
                }
            },
            Err(error) => {
                // Mostly a lack of file descriptors, which passes as connections close.
                tracing::warn!(%error, "cannot accept a client");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
}
