//! Keeps a broker from building on metadata that it knows to be behind.

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
use tokio::{sync::watch, time::sleep};

use super::Loss;
use crate::store::{
    RETRY_PAUSE,
    backend::{Backend, LeaseId, Outcome, Reply, Transaction},
};

pub(super) struct Fenced {
    pub backend: Arc<dyn Backend>,
    pub loss: watch::Receiver<Option<Loss>>,
}

impl Backend for Fenced {
    fn transact(&self, transaction: Transaction) -> Reply<'_, Outcome> {
        let loss = self.loss.borrow().clone();
        match loss.filter(|_| !transaction.writes.is_empty()) {
            // Some callers try again at once.
            Some(loss) => sleep(RETRY_PAUSE).map(|()| Err(loss.into())).boxed(),
            None => self.backend.transact(transaction),
        }
    }

    fn grant(&self, ttl: Duration) -> Reply<'_, LeaseId> {
        self.backend.grant(ttl)
    }

    fn renew(&self, lease: LeaseId) -> Reply<'_, bool> {
        self.backend.renew(lease)
    }

    fn revoke(&self, lease: LeaseId) -> Reply<'_, ()> {
        self.backend.revoke(lease)
    }
}
