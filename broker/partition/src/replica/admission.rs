//! Which publishes a leader stores. One that repeats a unique key is acknowledged and not stored.

use std::collections::{HashSet, VecDeque};

use foldhash::fast::FixedState;
use nsq_log::{Messages, Position};

use super::Replica;
use crate::{Draft, Refusal, Storage, channel::Channels, journal::Ledger};

/// Over all channels of a partition. Each takes memory on every replica until it is finished.
const MAX_PENDING: usize = 4_000_000;
/// A pipeline is given up when its refusal arrives, so only the latest need be remembered.
const REFUSED_PIPELINES: usize = 1024;

#[derive(Debug, Default)]
pub(super) struct Admission {
    refused: VecDeque<(u64, Refusal)>,
}

impl Admission {
    pub fn check<S: Storage, W>(
        &mut self,
        draft: &Draft,
        replica: &Replica<S, W>,
        channels: &Channels,
    ) -> Result<(), Refusal> {
        if let Some((_, refusal)) = self.refused.iter().find(|(it, _)| Some(*it) == draft.pipeline)
        {
            return Err(*refusal);
        }
        let ledger = &replica.journal.ledger;
        let refusal = if draft.count == 0 {
            return Ok(());
        } else if replica.disk_limit.is_some_and(|limit| ledger.backlog_bytes() >= limit) {
            Refusal::DiskFull
        } else if channels.is_full(replica.topic.config.max_backlog, ledger)
            || (draft.has_delays && ledger.pending_count() >= MAX_PENDING)
        {
            Refusal::BacklogFull
        } else if draft.has_unique_keys && ledger.keys.is_full() {
            Refusal::TooManyKeys
        } else {
            return Ok(());
        };
        if self.refused.len() == REFUSED_PIPELINES {
            self.refused.pop_front();
        }
        self.refused.extend(draft.pipeline.map(|pipeline| (pipeline, refusal)));
        Err(refusal)
    }
}

/// What is new in `draft`, and the earlier message that its first one repeats, if it does.
pub(super) fn without_repeats(draft: Draft, ledger: &Ledger) -> (Option<Position>, Draft) {
    if !draft.has_unique_keys {
        return (None, draft);
    }
    let messages = || Messages::of_draft(&draft.payload).map(|message| message.content);
    let repeated = messages().next().and_then(|first| ledger.keys.find(first.unique_key?));
    let mut seen = HashSet::with_capacity_and_hasher(draft.count as usize, FixedState::default());
    let (mut payload, mut count) = (Vec::with_capacity(draft.payload.len()), 0);
    for content in messages() {
        if content.unique_key.is_none_or(|key| ledger.keys.find(key).is_none() && seen.insert(key))
        {
            content.put(&mut payload);
            count += 1;
        }
    }
    (repeated, Draft { payload: payload.into(), count, ..draft })
}
