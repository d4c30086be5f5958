//! What a broker says about itself: its registration, and that it is live.

use tokio::{task::JoinSet, time::timeout};

use super::{
    QUICK_TIMEOUT, Store, StoreError, WRITE_TIMEOUT, backend::Transaction, brokers::validate_name,
    key::Key, lease::Lease, revision_of, within,
};
use crate::{BrokerId, Registration};

/// Keeps a broker live, across outages of the store, until it is dropped. It holds a clone of
/// the store.
#[derive(Debug)]
#[must_use = "the broker is live only while this is kept"]
pub struct Presence {
    store: Store,
    broker: BrokerId,
    keeper: JoinSet<()>,
}

impl Presence {
    /// Ends the broker's liveness, and waits a short while for the view to show that.
    pub async fn leave(mut self) {
        self.keeper.shutdown().await;
        let gone = self.store.until(|view| !view.is_live(&self.broker));
        if timeout(QUICK_TIMEOUT, gone).await.is_err() {
            tracing::warn!("could not give up the lease; it will expire by itself");
        }
    }
}

impl Store {
    pub async fn register(
        &self,
        broker: &BrokerId,
        registration: Registration,
    ) -> Result<Presence, StoreError> {
        validate_name(broker)?;
        let lease = self.announce(broker, &registration).await?;
        let mut keeper = JoinSet::new();
        keeper.spawn(self.clone().keep_live(broker.clone(), registration, lease));
        Ok(Presence { store: self.clone(), broker: broker.clone(), keeper })
    }

    async fn keep_live(self, broker: BrokerId, registration: Registration, mut lease: Lease) {
        loop {
            if lease.renew_when_due().await && self.view().is_live(&broker) {
                continue;
            }
            match self.announce(&broker, &registration).await {
                Ok(fresh) => lease = fresh,
                Err(error) => tracing::warn!(%error, "cannot register again"),
            }
        }
    }

    /// Writes both records in one step, so that a new broker is never taken for a returning one.
    async fn announce(
        &self,
        broker: &BrokerId,
        registration: &Registration,
    ) -> Result<Lease, StoreError> {
        let key = Key::Registration(broker.clone());
        within(WRITE_TIMEOUT, async {
            loop {
                let current = self.read(&key).await;
                let mut write = Transaction::default().if_at(&key, revision_of(&current));
                match current.map(|entry| entry.decode::<Registration>()) {
                    Some(Ok(stored)) if stored.value == *registration => {}
                    Some(Err(newer @ StoreError::NewerFormat { .. })) => return Err(newer),
                    // The broker is the source of this record, so it may replace a damaged one.
                    _ => write = write.put(&key, registration),
                }
                let lease = Lease::grant(self).await?;
                let write = write.put_leased(&Key::Live(broker.clone()), &true, Some(lease.id));
                if self.commit(write).await?.is_some() {
                    return Ok(lease);
                }
            }
        })
        .await
    }
}
