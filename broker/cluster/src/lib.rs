//! Cluster metadata: its records, the store that holds them, the planner and the balancer.

mod model;

pub use model::*;
pub use nsq_log::Epoch;
pub use nsq_protocol::{ChannelName, InvalidName, TopicName};
