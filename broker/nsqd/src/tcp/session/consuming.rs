//! A connection's one subscription.

use std::sync::Arc;

use nsq_partition::Timeouts;
use nsq_protocol::{ChannelName, ErrorCode, ProtocolError, TopicName, frame};
use parking_lot::Mutex;

use super::{Session, protocol_error};
use crate::door::{Client, Interest, Subscription};

/// Makes counting a channel's consumers and joining them one step.
static ADMISSION: Mutex<()> = Mutex::new(());

pub(super) struct Consumer {
    pub subscription: Subscription,
    listed: Arc<Client>,
}

impl Session {
    pub(super) fn interest(
        &mut self,
        topic: TopicName,
        channel: ChannelName,
        partition: Option<u32>,
    ) -> Result<Interest, ProtocolError> {
        if self.identity.heartbeat.is_none() {
            return Err(ErrorCode::Invalid.because("cannot SUB with heartbeats disabled"));
        }
        self.authorize("SUB", &topic, Some(&channel))?;
        let max = self.broker.limits.max_msg_timeout;
        let timeouts = Timeouts { message: self.identity.msg_timeout, max };
        Ok(Interest::new(topic, channel, partition, timeouts))
    }

    pub async fn subscribe(&mut self, interest: Interest, out: &mut Vec<u8>) {
        let listed = match self.admit(&interest) {
            Ok(listed) => listed,
            Err(error) => return self.fail(error),
        };
        match Subscription::open(self.broker.clone(), interest).await {
            Ok(subscription) => {
                self.consumer = Some(Box::new(Consumer { subscription, listed }));
                frame::put_response(out, frame::OK);
            }
            Err(refused) => self.fail(protocol_error(&refused, "SUB", ErrorCode::SubFailed)),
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

    /// Passes the client's answers on, and adds the messages that it has room for to `out`.
    pub fn exchange(&mut self, out: &mut Vec<u8>) {
        if let Some(consumer) = self.consumer.as_mut().filter(|_| self.ending.is_none()) {
            consumer.subscription.exchange(out);
            *consumer.listed.counts.lock() = consumer.subscription.counts;
        }
    }
}
