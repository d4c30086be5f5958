//! How far behind the followers are.

use std::ops::Range;

use nsq_cluster::BrokerId;
use nsq_log::Offset;

use super::Leader;

impl<W> Leader<W> {
    /// The bytes of `log` that each has yet to store, if it has answered in this epoch.
    pub fn lags(&self, log: Range<Offset>) -> Vec<(BrokerId, u64)> {
        let lags = self.membership.peers.iter().filter_map(|peer| {
            let stored = peer.stored_by(peer.member()?.copy)?;
            Some((peer.broker.clone(), log.end - stored.max(log.start).min(log.end)))
        });
        lags.collect()
    }
}
