//! Who is behind, for administrators.

use nsq_cluster::BrokerId;
use nsq_log::Position;

use super::{Partition, Role};
use crate::{ChannelKey, Storage};

#[derive(Debug)]
pub struct Arrears {
    /// For each channel, up to two places. One is that of the message that has waited longest.
    pub oldest: Vec<(ChannelKey, Position)>,
    /// The bytes that each follower has yet to store.
    pub lags: Vec<(BrokerId, u64)>,
}

impl<S: Storage, W> Partition<S, W> {
    /// `None` unless this replica leads.
    pub fn arrears(&self) -> Option<Arrears> {
        let (Role::Leader(leader), journal) = (&self.role, &self.replica.journal) else {
            return None;
        };
        Some(Arrears {
            oldest: leader.channels.oldest(&journal.ledger),
            lags: leader.lags(journal.start()..journal.end()),
        })
    }
}
