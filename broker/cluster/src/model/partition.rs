use std::fmt;

use nsq_log::Epoch;
use serde::{Deserialize, Serialize};

use super::{BrokerId, TopicId};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, prost::Message)]
pub struct PartitionId {
    #[prost(message, required, tag = "1")]
    pub topic: TopicId,
    #[prost(uint32, tag = "2")]
    pub index: u32,
}

impl fmt::Display for PartitionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic, self.index)
    }
}

/// Where a partition should be. The balancer writes the goal in one step, and the brokers get
/// there safely: a copy that is no longer wanted stays in sync until all wanted ones are.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assignment {
    pub replicas: Vec<BrokerId>,
    /// One of `replicas`. It is handed leadership whenever it is in sync.
    pub leader: BrokerId,
}

/// Tells a replica's files from any earlier or later ones on the same broker.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, prost::Message)]
pub struct CopyId {
    /// Drawn at random when the directory is made.
    #[prost(fixed64, tag = "1")]
    pub directory: u64,
    /// Rises whenever the files may have lost something.
    #[prost(uint32, tag = "2")]
    pub generation: u32,
}

/// One broker's copy of a partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub broker: BrokerId,
    pub copy: CopyId,
}

/// Who leads a partition and who is in sync. Only brokers write it, by compare-and-swap.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionState {
    pub leader: Member,
    pub epoch: Epoch,
    /// Includes the leader. Every one of these copies holds all that is committed.
    pub in_sync: Vec<Member>,
    /// `in_sync` never shrinks below this.
    pub floor: u32,
    /// Rises with every swap.
    pub counter: u64,
}

impl PartitionState {
    pub fn member(&self, broker: &BrokerId) -> Option<&Member> {
        self.in_sync.iter().find(|member| member.broker == *broker)
    }

    /// False only for a new partition that is still gathering copies and has committed nothing.
    pub fn is_established(&self) -> bool {
        self.in_sync.len() >= self.floor as usize
    }

    /// Whether the partition is where it should be, and nowhere else.
    pub fn matches(&self, assignment: &Assignment) -> bool {
        self.covers(assignment)
            && self.in_sync.len() == assignment.replicas.len()
            && self.leader.broker == assignment.leader
    }

    /// Whether every wanted replica is in sync.
    pub fn covers(&self, assignment: &Assignment) -> bool {
        assignment.replicas.iter().all(|broker| self.member(broker).is_some())
    }
}
