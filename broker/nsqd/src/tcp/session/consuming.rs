//! A connection's one subscription.

use std::{sync::Arc, time::Duration};

use nsq_log::{Offset, Sequence, Timestamp};
use nsq_partition::{Target, Timeouts};
use nsq_protocol::{
    ErrorCode, Family, ProtocolError, Start, Subscribe, SubscribeVerb,
    frame::{self, Style},
};
use parking_lot::Mutex;

use super::{Session, errors::subscribe_fault};
use crate::door::{Client, Interest, Refused, Subscription};

/// Makes counting a channel's consumers and joining them one step.
static ADMISSION: Mutex<()> = Mutex::new(());

pub(super) struct Consumer {
    pub subscription: Subscription,
    listed: Arc<Client>,
    /// It is ordered and named no partition, which only works while the topic has one.
    needs_one_partition: bool,
}

impl Session {
    pub(super) fn interest(&mut self, subscribe: Subscribe) -> Result<Interest, ProtocolError> {
        let Subscribe { verb, family, topic, channel, partition, start } = subscribe;
        if self.identity.heartbeat.is_none() {
            return Err(ErrorCode::Invalid.because("cannot SUB with heartbeats disabled"));
        }
        self.authorize(verb.as_str(), &topic, Some(&channel))?;

        let (identity, found) = (&self.identity, self.broker.topic(&topic).ok());
        let (labels, ordered) = (&identity.labels, verb == SubscribeVerb::Ordered);
        if ordered && labels.sample_rate > 0 {
            return Err(ErrorCode::Invalid.because("cannot SUB_ORDERED with a sample rate"));
        }
        if family == Family::Fork
            && !ordered
            && found.as_ref().is_some_and(|it| it.topic.config.ordered)
        {
            return Err(ErrorCode::OrderIsMust
                .because(format_args!("topic {topic} is ordered, so it needs SUB_ORDERED")));
        }
        // SDKs neither send nor read headers on a plain topic, so a filter would discard everything.
        let has_headers = identity.reads_headers || found.is_none_or(|it| !it.topic.listing.plain);
        let max = self.broker.limits.max_msg_timeout;
        Ok(Interest {
            topic,
            channel,
            partition,
            timeouts: Timeouts { message: identity.msg_timeout, max },
            style: Style {
                binary_ids: family == Family::Fork,
                header: identity.reads_headers,
                position: verb != SubscribeVerb::Sub,
            },
            sample_rate: labels.sample_rate,
            tag: Some(labels.desired_tag.clone()).filter(|tag| has_headers && !tag.is_empty()),
            filter: identity.filter.clone().filter(|_| has_headers),
            ordered,
            start: start.map(target_of),
            label: format!("{}@{}", labels.client_id, self.address),
        })
    }

    pub async fn subscribe(&mut self, interest: Interest, family: Family, out: &mut Vec<u8>) {
        if let Err(error) = self.broker.store.ensure_sound() {
            return self.fail(subscribe_fault(&error.into(), family));
        }
        let listed = match self.admit(&interest) {
            Ok(listed) => listed,
            Err(error) => return self.fail(error),
        };
        let needs_one_partition = interest.ordered && interest.partition.is_none();
        let opened = match needs_one_partition && self.has_several_partitions(&listed) {
            true => Err(Refused::PartitionNeeded(interest.topic)),
            false => Subscription::open(self.broker.clone(), interest).await,
        };
        match opened {
            Ok(subscription) => {
                self.consumer = Some(Consumer { subscription, listed, needs_one_partition }.into());
                frame::put_response(out, frame::OK);
            }
            Err(refused) => self.fail(subscribe_fault(&refused, family)),
        }
    }

    pub fn has_answered(&self) -> bool {
        let counts = self.consumer.as_ref().map(|it| it.subscription.counts).unwrap_or_default();
        counts.finishes + counts.requeues > 0
    }

    fn has_several_partitions(&self, client: &Client) -> bool {
        self.broker.topic(&client.topic).is_ok_and(|it| it.partitions.len() > 1)
    }

    /// Ends the connection if its subscription cannot go on.
    pub(super) fn review_subscription(&mut self, outcome: Result<(), Refused>) {
        let Some(Consumer { listed, needs_one_partition, .. }) = self.consumer.as_deref() else {
            return;
        };
        match outcome {
            Ok(()) => self.over |= *needs_one_partition && self.has_several_partitions(listed),
            Err(moved @ Refused::NotLeader(..)) => self.fail(subscribe_fault(&moved, Family::Fork)),
            // The channel was deleted or moved. Both NSQs then close without a word.
            Err(_) => self.over = true,
        }
    }

    fn admit(&self, interest: &Interest) -> Result<Arc<Client>, ProtocolError> {
        let Interest { topic, channel, .. } = interest;
        let (clients, limit) = (&self.broker.clients, self.broker.limits.max_channel_consumers);
        let is_rival = |other: &&Arc<Client>| other.topic == *topic && other.channel == *channel;
        let _alone = ADMISSION.lock();
        if limit > 0 && clients.all().iter().filter(is_rival).count() >= limit as usize {
            return Err(ErrorCode::SubFailed.because(format_args!(
                "SUB failed consumers for {topic}:{channel} exceeds limit of {limit}"
            )));
        }
        Ok(clients.add(Client {
            topic: topic.clone(),
            channel: channel.clone(),
            partition: interest.partition,
            labels: self.identity.labels.clone(),
            address: self.address,
            connected_at: self.connected_at,
            counts: Default::default(),
        }))
    }

    /// Passes the client's answers on, and adds the messages that it has room for to `out`, which
    /// with the pulls under way stays within `limit`. Returns how much those may bring, and the
    /// size of a message that the limit keeps back.
    pub fn exchange(&mut self, out: &mut Vec<u8>, limit: Option<usize>) -> (usize, Option<usize>) {
        let consumer = self.consumer.as_deref_mut().filter(|_| self.fault.is_none() && !self.over);
        let Some(Consumer { subscription, listed, .. }) = consumer else { return (0, None) };
        subscription.memory.limit = limit;
        subscription.exchange(out);
        *listed.counts.lock() = subscription.counts;
        (subscription.memory.promised, subscription.kept_back())
    }
}

pub fn target_of(start: Start) -> Target {
    match start {
        Start::UnixSeconds(seconds) => {
            Target::Time(Timestamp(0).after(Duration::from_secs(seconds)))
        }
        Start::Offset(offset) => Target::Offset(Offset(offset)),
        Start::Message(number) => Target::Sequence(Sequence(number)),
        Start::End => Target::End,
    }
}
