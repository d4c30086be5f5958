//! The records that describe a cluster, and a consistent view of all of them.

mod broker;
mod channel;
mod listing;
mod partition;
mod recovery;
mod topic;
mod view;

pub use broker::*;
pub use channel::*;
pub use listing::*;
pub use partition::*;
pub use recovery::*;
pub use topic::*;
pub use view::*;
