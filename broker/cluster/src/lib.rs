//! Cluster metadata: its records, the store that holds them, the planner and the balancer.

mod balancer;
mod model;
mod planner;
mod progress;
mod queries;
mod store;
mod validation;

pub use balancer::{BalancerConfig, BalancingPolicy, PlanningRound, run_balancer};
pub use model::*;
pub use nsq_log::Epoch;
pub use nsq_protocol::{ChannelName, InvalidName, TopicName};
pub use planner::Move;
pub use progress::{Progress, is_moving, planned_assignments, progress};
pub use store::{
    Action, EtcdConfig, Hearsay, Loss, Presence, RecoveryReport, Store, StoreError, TlsIdentity,
    TopicChange,
};
pub use validation::InvalidConfig;
