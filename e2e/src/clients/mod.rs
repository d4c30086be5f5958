//! Blocking clients, written from the protocol's description.

mod http;
mod steady;
mod tcp;

pub use http::*;
pub use steady::*;
pub use tcp::*;
