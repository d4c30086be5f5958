//! What all clients together may take: connections, and memory for bytes on their way.

mod memory;
mod seats;

use std::sync::Arc;

pub use self::{
    memory::{ALLOWANCE, Claim, Pool, Stalled},
    seats::{Seat, Seats},
};
use crate::options::Options;

pub struct Capacity {
    /// Commands being read, and publishes that await their answer.
    pub incoming: Arc<Pool>,
    /// Deliveries and replies that the kernel has not taken.
    pub outgoing: Arc<Pool>,
    pub seats: Seats,
}

impl Capacity {
    pub fn new(options: &Options) -> Self {
        let [incoming, outgoing] = [(); 2].map(|()| Pool::new(options.max_buffered_bytes / 2));
        Self { incoming, outgoing, seats: Seats::new(options.max_connections) }
    }
}
