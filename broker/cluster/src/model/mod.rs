//! The records that describe a cluster, and a consistent view of all of them.

mod broker;
mod partition;
mod topic;
mod view;

pub use broker::*;
pub use partition::*;
pub use topic::*;
pub use view::*;
