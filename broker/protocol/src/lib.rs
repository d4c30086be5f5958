//! The NSQ wire protocol, without I/O.

mod name;

pub use name::{ChannelName, InvalidName, TopicName};
