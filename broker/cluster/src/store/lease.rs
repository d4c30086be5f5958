//! A lease: the keys written under it vanish when its holder does.

use std::{sync::Arc, time::Duration};

use tokio::{runtime::Handle, time::sleep};

use super::{
    QUICK_TIMEOUT, Store, StoreError,
    backend::{Backend, LeaseId},
    within,
};

pub(crate) const LEASE_TTL: Duration = Duration::from_secs(5);
const RENEW_INTERVAL: Duration = Duration::from_secs(1);

/// Dropping it revokes it in the background.
pub(super) struct Lease {
    pub id: LeaseId,
    backend: Arc<dyn Backend>,
}

impl Lease {
    pub async fn grant(store: &Store) -> Result<Self, StoreError> {
        Ok(Self { id: store.backend.grant(LEASE_TTL).await?, backend: store.backend.clone() })
    }

    /// Waits until a renewal is due and tries it. False only if the lease is known to be gone.
    pub async fn renew_when_due(&self) -> bool {
        sleep(RENEW_INTERVAL).await;
        within(QUICK_TIMEOUT, self.backend.renew(self.id)).await.unwrap_or(true)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let (backend, id) = (self.backend.clone(), self.id);
        // If this fails, or there is no runtime left, the lease expires by itself.
        if let Ok(runtime) = Handle::try_current() {
            runtime.spawn(async move { within(QUICK_TIMEOUT, backend.revoke(id)).await });
        }
    }
}
