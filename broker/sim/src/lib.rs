//! Brokers on a simulated clock, network, disk and metadata store. A seed decides everything.
//!
//! The state machines, the log with its recovery, the data directory and the balancer's policy are
//! the ones that ship. `broker` and `replica` stand in for the tasks that join them in nsqd.

mod broker;
mod checks;
mod clients;
mod damage;
mod disk;
mod faults;
mod network;
mod oracle;
mod replica;
mod ring;
mod scenario;
mod store;
mod stories;
mod sweep;
mod tally;
mod world;

pub use scenario::run;
pub use stories::STORIES;
pub use sweep::{Failure, Outcome, attempt, sweep};
pub use tally::Tally;
