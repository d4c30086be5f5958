//! Where each channel's oldest messages are.

use nsq_log::Position;

use super::{ChannelKey, Channels};
use crate::journal::Ledger;

impl Channels {
    pub fn oldest(&self, ledger: &Ledger) -> Vec<(ChannelKey, Position)> {
        let end = ledger.passed_on().sequence;
        let mut found = Vec::new();
        for (key, channel) in &self.channels {
            found.extend(
                channel.queue.oldest(end).into_iter().flatten().map(|at| (key.clone(), at)),
            );
        }
        found
    }
}
