//! Writing assignments and states. Neither is ever written for a deleted topic.

use super::{
    QUICK_TIMEOUT, Store, StoreError, Term, WRITE_TIMEOUT, backend::Transaction, key::Key, within,
};
use crate::{PartitionId, PartitionState, Revision, Versioned, planner::Move};

/// A move takes two guards, and etcd allows 128 in a transaction by default.
pub(super) const MOVES_PER_TRANSACTION: usize = 60;

impl Store {
    /// Replaces the state if it is still at `expected`, in one attempt and one round trip.
    ///
    /// Returns the record as it now is, won or lost, or `None` if the topic is deleted. The view
    /// may not show it yet. After an error the swap may still land.
    pub async fn swap_state(
        &self,
        partition: PartitionId,
        expected: Revision,
        state: &PartitionState,
    ) -> Result<Option<Versioned<PartitionState>>, StoreError> {
        let (key, deletion) = (Key::State(partition), Key::Deletion(partition.topic));
        let swap = Transaction::default()
            .if_at(&key, expected)
            .if_absent(&deletion)
            .put(&key, state)
            .read(&key)
            .read(&deletion);
        match &within(QUICK_TIMEOUT, self.backend.transact(swap)).await?.reads[..] {
            [Some(current), _] => current.decode().map(Some),
            [None, Some(_deletion)] => Ok(None),
            _ => Err(StoreError::StateLost(partition)),
        }
    }

    /// Writes assignments, a batch at a time. Stops and returns false if one of them has changed
    /// since it was planned, or `term` has ended.
    pub(crate) async fn write_moves(
        &self,
        term: Option<&Term>,
        moves: &[Move],
    ) -> Result<bool, StoreError> {
        for batch in moves.chunks(MOVES_PER_TRANSACTION) {
            let write = with_moves(term.map(Term::guard).unwrap_or_default(), batch);
            if within(WRITE_TIMEOUT, self.commit(write)).await?.is_none() {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

pub(super) fn with_moves(transaction: Transaction, moves: &[Move]) -> Transaction {
    moves.iter().fold(transaction, |transaction, step| {
        let key = Key::Assignment(step.partition);
        transaction
            .if_at(&key, step.expected)
            .if_absent(&Key::Deletion(step.partition.topic))
            .put(&key, &step.assignment)
    })
}
