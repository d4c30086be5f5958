//! The log of one partition.

mod position;

pub use position::{Epoch, Offset, Position, Sequence, Timestamp};
