//! A channel with messages in every state, for tests of what must survive a change of process.

use std::time::Duration;

use anyhow::Result;
use nsq_e2e::{Backlog, Broker, Client, Message, NewTopic, numbered};

use crate::receive_exactly;

pub struct UnfinishedWork {
    topic: NewTopic,
    /// In flight, with finished messages after it.
    held: Message,
    /// Requeued after its third attempt.
    retried: Message,
    unread: Vec<String>,
    _consumer: Client,
}

impl UnfinishedWork {
    pub fn leave_on(leader: &Broker, topic: NewTopic) -> Result<Self> {
        let mut consumer = leader.consumer(topic, 60)?;
        leader.connect()?.publish_each(topic.name, &numbered("read", 60))?;
        let mut taken = consumer.take(60)?;
        let [deferred, retried, held] = [40, 20, 0].map(|index| taken.remove(index));
        taken.iter().try_for_each(|message| consumer.finish(message))?;
        consumer.requeue(&deferred, Duration::from_secs(3600))?;
        for attempts in 2..=3 {
            consumer.requeue(&retried, Duration::ZERO)?;
            assert_eq!(consumer.message()?.attempts, attempts);
        }
        consumer.ready(0)?;
        let unread = numbered("unread", 40);
        consumer.publish_each(topic.name, &unread)?;
        consumer.requeue(&retried, Duration::ZERO)?;
        leader.http().await_backlog(topic, Backlog { depth: 41, in_flight: 1, deferred: 1 })?;
        Ok(Self { topic, held, retried, unread, _consumer: consumer })
    }

    /// Nothing finished or deferred comes, and the rest comes with the attempts that it had.
    pub fn assert_resumed_on(self, broker: &Broker) -> Result<()> {
        let wanted = [&[self.held.text(), self.retried.text()], &self.unread[..]].concat();
        for message in receive_exactly(&mut broker.consumer(self.topic, 100)?, &wanted)? {
            let attempts = match &message.id {
                id if *id == self.retried.id => 4..=4,
                // A delivery that the broker's own end cut short need not count.
                id if *id == self.held.id => 1..=2,
                _ => 1..=1,
            };
            assert!(attempts.contains(&message.attempts), "{message:?}");
        }
        Ok(())
    }
}
