//! The NSQ wire protocol, without I/O. Integers are big-endian.

mod bodies;
mod command;
mod error;
pub mod frame;
mod id;
pub mod identify;
mod limits;
mod name;

pub use bodies::{BatchScanner, Bodies};
pub use command::{Answer, Command, Decoded, Decoder, Publish, PublishVerb};
pub use error::{ErrorCode, ProtocolError};
pub use id::MessageId;
pub use limits::Limits;
pub use name::{ChannelName, InvalidName, TopicName};
