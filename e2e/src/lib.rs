//! What the black-box tests and the benchmark stand on: real server processes, and clients that
//! share no code with the broker, so that a bug in its codec cannot hide.

mod clients;
mod servers;
mod wait;

pub use clients::*;
pub use servers::*;
pub use wait::*;
