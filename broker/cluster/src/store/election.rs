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
