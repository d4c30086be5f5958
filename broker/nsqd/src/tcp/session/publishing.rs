//! Publishes: those that arrive together become one batch, and each gets its own reply.

use std::time::Duration;

use nsq_log::Content;
use nsq_partition::Draft;
use nsq_protocol::{Family, Item, ProtocolError, Publish, PublishVerb, TopicName, frame, header};

use super::{
    Session,
    errors::{Fault, publish_fault, writes_disabled},
};
use crate::{
    broker::Broker,
    door::{Envelope, Packer, Parcel, Receipt, Refused},
    tcp::Producer,
};

/// No more publishes join a batch of this size.
const BATCH_BYTES: usize = 256 << 10;
/// The fork's SDKs send a publish again after 3 s, which would repeat and reorder messages.
const FORK_PATIENCE: Duration = Duration::from_secs(2);

/// What the publishes in a batch have in common, beside their topic.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Kind {
    verb: PublishVerb,
    family: Family,
    partition: Option<u32>,
    has_delays: bool,
    has_keys: bool,
    wants_receipts: bool,
}

/// Comes back with a parcel's outcome. The last parcel of each batch carries its replies.
pub struct Tag {
    bytes: usize,
    replies: Option<Replies>,
}

/// What a batch owes the client.
struct Replies {
    kind: Kind,
    topic: TopicName,
    commands: u32,
    messages: u32,
    /// One for each command, if they want receipts.
    shares: Vec<Share>,
}

/// One command's part of a batch.
struct Share {
    trace_id: u64,
    messages: u32,
    bytes: u32,
}

enum Load {
    /// Bodies are stored as they came.
    Plain(Vec<u8>),
    Packed(Box<Packer>),
}

/// Consecutive publishes of one kind.
pub(super) struct Batch {
    load: Load,
    replies: Replies,
}

impl Kind {
    /// Checks all that could fail later, so that a publish is added whole or not at all.
    #[inline]
    fn of(publish: &Publish<'_>) -> Result<Self, ProtocolError> {
        let &Publish { verb, family, partition, delay, .. } = publish;
        let wants_receipts = matches!(verb, PublishVerb::PubTrace | PublishVerb::MpubTrace);
        let has_delays = !delay.is_zero();
        let mut kind =
            Self { verb, family, partition, has_delays, has_keys: false, wants_receipts };
        if verb.has_prefix() {
            for item in publish.items() {
                let reserved = item?.header.map(header::check).transpose()?.unwrap_or_default();
                kind.has_keys |= reserved.key.is_some() || reserved.unique_key.is_some();
                kind.wants_receipts |= verb == PublishVerb::PubExt && reserved.trace_id.is_some();
            }
        }
        Ok(kind)
    }
}

impl Batch {
    /// `input_bytes` is how much input there is, from this command on.
    fn new(broker: &Broker, kind: Kind, publish: &Publish<'_>, input_bytes: usize) -> Self {
        let topic = publish.topic.clone();
        let load = match kind.verb.has_prefix() {
            true => Load::Packed(Packer::new(broker, topic.clone(), kind.partition).into()),
            false => {
                let most_bytes = BATCH_BYTES + publish.bodies.framed.len();
                Load::Plain(Vec::with_capacity(input_bytes.min(most_bytes)))
            }
        };
        Self {
            load,
            replies: Replies { kind, topic, commands: 0, messages: 0, shares: Vec::new() },
        }
    }

    #[inline]
    fn bytes(&self) -> usize {
        match &self.load {
            Load::Plain(payload) => payload.len(),
            Load::Packed(packer) => packer.bytes(),
        }
    }

    /// Keys scatter or drop messages, and a receipt could then not be worked out from its batch's.
    #[inline]
    fn takes(&self, kind: Kind, topic: &TopicName) -> bool {
        self.replies.kind == kind
            && self.replies.topic == *topic
            && !(kind.has_keys && kind.wants_receipts)
            && self.bytes() < BATCH_BYTES
    }

    #[inline]
    fn add(&mut self, publish: &Publish<'_>) {
        let &Publish { verb, delay, bodies, .. } = publish;
        match &mut self.load {
            Load::Plain(payload) if delay.is_zero() => payload.extend_from_slice(bodies.framed),
            Load::Plain(payload) => {
                Content { delay, body: &bodies.framed[4..], ..Content::default() }.put(payload)
            }
            Load::Packed(packer) => {
                let bytes_before = self.replies.kind.wants_receipts.then(|| packer.bytes());
                let mut traced = None;
                for item in publish.items() {
                    let Item { trace_id, header, body } = item.expect("its kind is known");
                    let envelope = Envelope { body, header, trace_id, ..Envelope::default() };
                    traced = packer.push(envelope).expect("its kind is known");
                }
                self.replies.shares.extend(bytes_before.map(|before| Share {
                    trace_id: traced.filter(|_| !verb.is_batch()).unwrap_or(0),
                    messages: bodies.count,
                    bytes: (packer.bytes() - before) as u32,
                }));
            }
        }
        self.replies.messages += bodies.count;
        self.replies.commands += 1;
    }
}

impl Session {
    #[inline]
    pub(super) fn add_to_batch(
        &mut self,
        publish: Publish<'_>,
        input_bytes: usize,
    ) -> Result<(), Fault> {
        let kind = Kind::of(&publish).map_err(Fault::passing)?;
        if let Some(batch) = self.batch.as_mut().filter(|it| it.takes(kind, publish.topic)) {
            batch.add(&publish);
            return Ok(());
        }
        self.send_batch();
        if let Err(error) = self.broker.store.ensure_sound() {
            return Err(publish_fault(&error.into(), kind.verb, kind.family));
        }
        if self.refuses_writes(publish.topic) {
            return Err(writes_disabled(publish.topic, kind.verb, kind.family));
        }
        self.batch.insert(Batch::new(&self.broker, kind, &publish, input_bytes)).add(&publish);
        Ok(())
    }

    fn refuses_writes(&self, topic: &TopicName) -> bool {
        match [false, true].map(|ordered| self.broker.http.refuses_writes(ordered)) {
            [false, false] => false,
            by_order => {
                by_order
                    [usize::from(self.broker.topic(topic).is_ok_and(|it| it.topic.config.ordered))]
            }
        }
    }

    pub(super) fn send_batch(&mut self) {
        let Some(Batch { load, replies }) = self.batch.take() else { return };
        let Kind { family, partition, has_delays, .. } = replies.kind;
        if family == Family::Fork {
            self.publisher.patience = FORK_PATIENCE;
        }
        let last = match load {
            Load::Plain(mut payload) => {
                if payload.len() < payload.capacity() / 2 {
                    payload.shrink_to_fit();
                }
                let (topic, count) = (replies.topic.clone(), replies.messages);
                let draft =
                    Draft { payload: payload.into(), count, has_delays, ..Draft::default() };
                Parcel { topic, partition, draft }
            }
            Load::Packed(packer) => {
                let mut parcels = packer.finish();
                let last = parcels.pop().expect("a batch has a message");
                parcels.into_iter().for_each(|parcel| self.send(parcel, None));
                last
            }
        };
        self.send(last, Some(replies));
    }

    fn send(&mut self, parcel: Parcel, replies: Option<Replies>) {
        let bytes = parcel.draft.payload.len();
        self.unanswered_bytes += bytes;
        self.publisher.push(parcel, Tag { bytes, replies });
    }

    pub(super) fn reply(
        &mut self,
        Tag { bytes, replies }: Tag,
        outcome: Result<Receipt, Refused>,
        out: &mut Vec<u8>,
    ) {
        self.unanswered_bytes -= bytes;
        let outcome = self.refusal.take().map_or(outcome, |earlier| Err(*earlier));
        let Some(Replies { kind, topic, commands, messages, shares }) = replies else {
            self.refusal = outcome.err().map(Box::new);
            return;
        };
        match outcome {
            Ok(first) if kind.wants_receipts => put_receipts(out, first, &shares),
            Ok(_) => (0..commands).for_each(|_| frame::put_response(out, frame::OK)),
            Err(refused) => {
                return self.report(publish_fault(&refused, kind.verb, kind.family), commands, out);
            }
        }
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

/// A batch's messages have consecutive ids and lie side by side.
fn put_receipts(out: &mut Vec<u8>, first: Receipt, shares: &[Share]) {
    let (mut id, mut offset) = (first.id.to_number(), first.offset);
    for share in shares {
        let mut receipt = [0; 30];
        receipt[..2].copy_from_slice(frame::OK);
        receipt[2..10].copy_from_slice(&id.to_be_bytes());
        receipt[10..18].copy_from_slice(&share.trace_id.to_be_bytes());
        receipt[18..26].copy_from_slice(&offset.to_be_bytes());
        receipt[26..].copy_from_slice(&share.bytes.to_be_bytes());
        frame::put_response(out, &receipt);
        id += u64::from(share.messages);
        offset += u64::from(share.bytes);
    }
}
