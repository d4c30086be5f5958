//! What others say about a broker.

use serde::de::IgnoredAny;
use tokio::time::sleep;

use super::{
    RETRY_PAUSE, Store, StoreError, WRITE_TIMEOUT,
    backend::Transaction,
    key::{ALL_PARTITIONS, Key},
    revision_of, within,
};
use crate::{BrokerId, Marks, Revision, validation::validate_segment};

impl Store {
    pub async fn set_marks(&self, broker: &BrokerId, marks: Marks) -> Result<(), StoreError> {
        validate_name(broker)?;
        within(WRITE_TIMEOUT, self.set(&Key::Marks(broker.clone()), &marks)).await
    }

    /// Removes all records of a broker, unless an assignment or a state names it. A broker that
    /// is still running registers again, without its marks.
    pub async fn forget_broker(&self, broker: &BrokerId) -> Result<(), StoreError> {
        validate_name(broker)?;
        within(WRITE_TIMEOUT, async {
            loop {
                let unused_at = self.check_unused(broker)?;
                let mut forget = Transaction::default().if_none_after(ALL_PARTITIONS, unused_at);
                for key in Key::all_of(broker) {
                    let current = self.read(&key).await;
                    forget = forget.if_at(&key, revision_of(&current));
                    if let Some(entry) = current {
                        entry.decode::<IgnoredAny>()?;
                        forget = forget.delete(&key);
                    }
                }
                if forget.writes.is_empty() {
                    self.until(|view| !view.brokers.contains_key(broker)).await;
                    return Ok(());
                }
                if self.commit(forget).await?.is_some() {
                    return Ok(());
                }
                sleep(RETRY_PAUSE).await;
            }
        })
        .await
    }

    /// Returns a revision at which no partition named the broker.
    fn check_unused(&self, broker: &BrokerId) -> Result<Revision, StoreError> {
        let view = self.view();
        if let Some(partition) = self.mirror.status.borrow().unreadable.first() {
            return Err(StoreError::Damaged {
                what: format!("a record of partition {partition}"),
                problem: format!("it may name broker {broker}"),
            });
        }
        for (name, topic) in &view.topics {
            if topic.partitions.iter().any(|partition| partition.holders().any(|b| b == broker)) {
                let (broker, topic) = (broker.clone(), name.clone());
                return Err(StoreError::BrokerInUse { broker, topic });
            }
        }
        Ok(view.revision)
    }
}

pub(super) fn validate_name(broker: &BrokerId) -> Result<(), StoreError> {
    Ok(validate_segment("nodeName", broker.as_str())?)
}
