use std::collections::{BTreeMap, BTreeSet};

use nsq_protocol::ChannelName;
use serde::{Deserialize, Serialize};

use super::{Assignment, BrokerId};

/// What the HTTP APIs remember about a topic. Replicas do not read it, and the planner only its
/// tombstones and pins. Times are Unix seconds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Listing {
    /// Lookups do not advertise `extend_support`, so the fork's clients use no headers.
    pub plain: bool,
    /// The fork's `multipart`, which only lookups repeat.
    pub multi_part: bool,
    /// When each broker was tombstoned. Until that is lifted, it leads only what no other can.
    pub tombstones: BTreeMap<BrokerId, u64>,
    /// The last tombstone for an address under which no broker is registered.
    pub stray_tombstone: Option<u64>,
    /// Channels that were deleted lately, and when.
    pub deleted_channels: BTreeMap<ChannelName, u64>,
    /// Calls that come one partition at a time, by route and channel.
    pub rounds: BTreeMap<String, Round>,
    /// Assignments that were chosen by hand, by partition. One counts only while it is current.
    pub pinned: BTreeMap<u32, Assignment>,
}

/// The partitions for which a call has come so far, and when the last came.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Round {
    pub partitions: BTreeSet<u32>,
    pub at: u64,
}
