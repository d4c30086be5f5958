//! Where leaders leave events for one subscription.
//!
//! A local leader answers while the subscriber's own task is running. Unlike a channel, this then
//! wakes nobody: a task that wakes itself would be sent to the back of the queue.

use std::sync::Arc;

use nsq_partition::ConsumerId;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::peer::FeedEvent;

pub(super) struct Letter {
    pub partition: u32,
    pub consumer: ConsumerId,
    pub event: FeedEvent,
}

#[derive(Default)]
pub(super) struct Mailbox {
    letters: Mutex<Vec<Letter>>,
    bell: Notify,
}

impl Mailbox {
    pub fn address(self: &Arc<Self>, partition: u32) -> Address {
        Address { mailbox: self.clone(), partition }
    }

    /// Swaps the letters with `empty`, so that both lists keep their memory.
    pub fn collect(&self, empty: &mut Vec<Letter>) {
        std::mem::swap(&mut *self.letters.lock(), empty);
    }

    pub async fn filled(&self) {
        while self.letters.lock().is_empty() {
            self.bell.notified().await;
        }
    }
}

#[derive(Clone)]
pub struct Address {
    mailbox: Arc<Mailbox>,
    partition: u32,
}

impl Address {
    pub fn post(&self, consumer: ConsumerId, event: FeedEvent) {
        self.mailbox.letters.lock().push(Letter { partition: self.partition, consumer, event });
        self.mailbox.bell.notify_one();
    }
}
