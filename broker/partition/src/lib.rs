//! One replica of one partition, as a state machine with no I/O, clock or randomness of its own.
//!
//! - `journal`: the log and the ledger that it adds up to, on every replica.
//! - `replica`: leading, following, elections and the in-sync set.
//! - `channel`: delivery, on the leader.
//! - `retention`: letting go of old segments.

mod channel;
mod effect;
mod journal;
mod partition;
mod replica;
mod retention;
mod sequence_map;
mod storage;
mod time;

pub use channel::{
    Budget, ChannelKey, ChannelStats, Command, ConsumerId, Departure, Pulled, Timeouts, Wishes,
};
pub use effect::{ConsumerEvent, Draft, Effect, Happening, Lane, Refusal, Step};
pub use journal::Target;
pub use partition::outline::Outline;
pub use partition::{Holdings, Metadata, Partition, Stats};
pub use replica::ReplicaMessage;
pub use retention::Pressure;
pub use sequence_map::SequenceMap;
pub use storage::{Access, Storage};
pub use time::{Instant, Now};
