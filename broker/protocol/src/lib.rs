//! The NSQ wire protocol, without I/O. Integers are big-endian.

mod bodies;
mod command;
mod error;
mod filter;
pub mod frame;
pub mod header;
mod id;
pub mod identify;
mod limits;
mod name;

pub use bodies::{BatchScanner, Bodies};
pub use command::*;
pub use error::{ErrorCode, ProtocolError};
pub use filter::{Filter, FilterTooLarge, MAX_FILTER_BYTES};
pub use id::MessageId;
pub use limits::Limits;
pub use name::{ChannelName, InvalidName, TopicName};
