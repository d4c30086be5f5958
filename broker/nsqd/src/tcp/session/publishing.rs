//! Publishes: those that arrive together become one batch, and each gets its own reply.

use nsq_log::Content;
use nsq_partition::Draft;
use nsq_protocol::{Publish, PublishVerb, TopicName, frame};

use super::{Session, protocol_error};
use crate::{
    door::{Parcel, Receipt, Refused},
    tcp::Producer,
};

/// No more publishes join a batch of this size.
const BATCH_BYTES: usize = 256 << 10;

/// The commands in one batch.
pub struct Replies {
    verb: PublishVerb,
    topic: TopicName,
    commands: u32,
    messages: u32,
}

/// Consecutive publishes with one verb and one destination.
pub(super) struct Batch {
    partition: Option<u32>,
    payload: Vec<u8>,
    has_delays: bool,
    replies: Replies,
}

impl Session {
    /// `input_bytes` is how much input there is, from this command on.
    #[inline]
    pub(super) fn add_to_batch(&mut self, publish: Publish<'_>, input_bytes: usize) {
        let Publish { verb, topic, partition, delay, bodies } = publish;
        let takes = |batch: &Batch| {
            (batch.replies.verb, batch.partition, batch.has_delays)
                == (verb, partition, !delay.is_zero())
                && batch.replies.topic == *topic
                && batch.payload.len() < BATCH_BYTES
        };
        if !self.batch.as_ref().is_some_and(takes) {
            self.send_batch();
        }
        let batch = self.batch.get_or_insert_with(|| Batch {
            partition,
            payload: Vec::with_capacity(input_bytes.min(BATCH_BYTES + bodies.framed.len())),
            has_delays: !delay.is_zero(),
            replies: Replies { verb, topic: topic.clone(), commands: 0, messages: 0 },
        });
        match batch.has_delays {
            true => Content { delay, body: &bodies.framed[4..], ..Content::default() }
                .put(&mut batch.payload),
            false => batch.payload.extend_from_slice(bodies.framed),
        }
        batch.replies.messages += bodies.count;
        batch.replies.commands += 1;
    }

    pub(super) fn send_batch(&mut self) {
        if let Some(Batch { partition, mut payload, has_delays, replies }) = self.batch.take() {
            if payload.len() < payload.capacity() / 2 {
                payload.shrink_to_fit();
            }
            let (topic, count) = (replies.topic.clone(), replies.messages);
            let draft = Draft { payload: payload.into(), count, has_delays, ..Draft::default() };
            self.publisher.push(Parcel { topic, partition, draft }, replies);
        }
    }

    pub(super) fn reply(
        &mut self,
        Replies { verb, topic, commands, messages }: Replies,
        outcome: Result<Receipt, Refused>,
        out: &mut Vec<u8>,
    ) {
        if let Err(refused) = outcome {
            return self
                .end_with(&protocol_error(&refused, verb.as_str(), verb.failure_code()), out);
        }
        (0..commands).for_each(|_| frame::put_response(out, frame::OK));
        let producer = self.producer.get_or_insert_with(|| {
            self.broker.producers.add(Producer {
                labels: self.identity.labels.clone(),
                address: self.address,
                connected_at: self.connected_at,
                pub_counts: Default::default(),
            })
        });
        *producer.pub_counts.lock().entry(topic).or_default() += u64::from(messages);
    }
}
