//! Deduplication: a message whose unique key is in the window is acknowledged and not stored.

use std::collections::HashSet;

use foldhash::fast::FixedState;
use nsq_log::{Messages, Position};

use crate::{Draft, journal::Ledger};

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
