//! The election that keeps the balancer single.

use tokio::task::JoinSet;

use super::{
    Store, StoreError, WRITE_TIMEOUT, backend::Transaction, key::Key, lease::Lease, within,
};
use crate::Revision;

/// One holder's time in office. Dropping it resigns.
pub(crate) struct Term {
    /// The revision of the election key. Writes are guarded by it, so timing decides nothing.
    pub revision: Revision,
    _keeper: JoinSet<()>,
}

impl Term {
    pub(super) fn guard(&self) -> Transaction {
        Transaction::default().if_at(&Key::Balancer, self.revision)
    }
}

impl Store {
    /// Whether anybody holds the election key.
    pub fn has_balancer(&self) -> bool {
        self.status().borrow().term.is_some()
    }

    /// Takes the election key if nobody holds it.
    pub(crate) async fn campaign(&self, name: &str) -> Result<Option<Term>, StoreError> {
        within(WRITE_TIMEOUT, async {
            let (key, lease) = (Key::Balancer, Lease::grant(self).await?);
            let claim =
                Transaction::default().if_absent(&key).put_leased(&key, &name, Some(lease.id));
            Ok(self.commit(claim).await?.map(|revision| {
                let mut keeper = JoinSet::new();
                keeper.spawn(async move { while lease.renew_when_due().await {} });
                Term { revision, _keeper: keeper }
            }))
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Assignment, BrokerId, PartitionId, TopicConfig, planner::Move};

    #[tokio::test]
    async fn a_move_needs_the_current_term_the_current_assignment_and_a_topic() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open_file(&dir.path().join("metadata")).await.unwrap();
        let name = "orders".parse().unwrap();
        let config = TopicConfig::replicated(1);
        let topic = store.create_topic(&name, config, vec![], None).await.unwrap().topic.id;
        let moves = [Move {
            partition: PartitionId { topic, index: 0 },
            expected: Revision::default(),
            assignment: Assignment {
                replicas: vec![BrokerId::new("a")],
                leader: BrokerId::new("a"),
            },
        }];

        let deposed = store.campaign("first").await.unwrap().unwrap();
        assert!(store.campaign("second").await.unwrap().is_none());
        store.commit(Transaction::default().delete(&Key::Balancer)).await.unwrap();
        let term = store.campaign("second").await.unwrap().unwrap();
        assert!(!store.write_moves(Some(&deposed), &moves).await.unwrap());
        assert!(store.write_moves(Some(&term), &moves).await.unwrap());
        assert!(!store.write_moves(Some(&term), &moves).await.unwrap());
        store.delete_topic(&name, topic).await.unwrap();
        assert!(!store.write_moves(Some(&term), &moves).await.unwrap());
    }
}
