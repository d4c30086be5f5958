//! Turns messages with headers, trace ids and keys into parcels.

use std::{collections::BTreeMap, time::Duration};

use nsq_cluster::TopicName;
use nsq_log::Content;
use nsq_partition::Draft;
use nsq_protocol::header::{self, HeaderError, KEY, Reserved, UNIQUE_KEY};

use super::Parcel;
use crate::broker::Broker;

/// A message as a client gives it. The fields here take the place of those in its header.
#[derive(Clone, Copy, Debug, Default)]
pub struct Envelope<'a> {
    pub body: &'a [u8],
    pub header: Option<&'a [u8]>,
    pub trace_id: Option<u64>,
    pub delay: Duration,
    pub key: Option<&'a str>,
    pub unique_key: Option<&'a str>,
}

/// Makes one parcel for each partition that the messages' keys pick.
pub struct Packer {
    topic: TopicName,
    named: Option<u32>,
    /// `None` if the topic is unknown here.
    partitions: Option<u64>,
    ordered: bool,
    /// By where they go.
    drafts: BTreeMap<Option<u64>, (Vec<u8>, Draft)>,
}

impl Packer {
    pub fn new(broker: &Broker, topic: TopicName, partition: Option<u32>) -> Self {
        let found = broker.topic(&topic).ok();
        let config = found.as_ref().map(|found| &found.topic.config);
        Self {
            partitions: config.map(|config| config.partitions.into()),
            ordered: config.is_some_and(|config| config.ordered),
            topic,
            named: partition,
            drafts: BTreeMap::new(),
        }
    }

    /// Returns the message's trace id. After an error nothing has been added.
    pub fn push(&mut self, envelope: Envelope<'_>) -> Result<Option<u64>, HeaderError> {
        let Envelope { body, delay, key, unique_key, .. } = envelope;
        let given = [(KEY, key), (UNIQUE_KEY, unique_key)].map(|(name, key)| Some((name, key?)));
        let completed = match given {
            [None, None] => None,
            _ => {
                envelope.header.map(header::check).transpose()?;
                Some(header::edited(envelope.header, |fields| {
                    fields.extend(
                        given.into_iter().flatten().map(|(name, key)| (name.into(), key.into())),
                    );
                }))
            }
        };
        let header = completed.as_deref().or(envelope.header);
        let Reserved { trace_id, key, unique_key } =
            header.map(header::check).transpose()?.unwrap_or_default();
        let trace_id = envelope.trace_id.or(trace_id);
        let content = Content {
            delay,
            trace_id: trace_id.filter(|id| *id != 0),
            unique_key: None,
            header,
            body,
        };
        self.add(content, key.as_deref(), unique_key.as_deref());
        Ok(trace_id)
    }

    /// A key wins over a named partition, as the fork's clients name one whether they mean it or
    /// not. So does a unique key, unless the partition carries an order.
    pub(super) fn add(
        &mut self,
        content: Content<'_>,
        key: Option<&str>,
        unique_key: Option<&str>,
    ) {
        let unique = unique_key.map(header::digest);
        let by_unique = unique.filter(|_| !(self.ordered && self.named.is_some()));
        let key_digest = key.map(header::digest).or(by_unique).map(|digest| digest as u64);
        let place = key_digest.map(|digest| self.partitions.map_or(digest, |count| digest % count));
        // All that go to one partition share a draft, which keeps their order.
        let place =
            place.or(self.named.map(u64::from)).or((self.partitions == Some(1)).then_some(0));
        let (payload, draft) = self
            .drafts
            .entry(place)
            .or_insert_with(|| (Vec::new(), Draft { key_digest, ..Draft::default() }));
        Content { unique_key: unique.map(u128::to_be_bytes).as_ref(), ..content }.put(payload);
        draft.count += 1;
        draft.has_delays |= !content.delay.is_zero();
        draft.has_unique_keys |= unique.is_some();
        draft.has_trace_ids |= content.trace_id.is_some();
    }

    /// How much has been added.
    pub fn bytes(&self) -> usize {
        self.drafts.values().map(|(payload, _)| payload.len()).sum()
    }

    /// Each parcel is stored whole or not at all, but one may be stored and another not.
    pub fn finish(self) -> Vec<Parcel> {
        let parcel = |(payload, draft): (Vec<u8>, Draft)| Parcel {
            topic: self.topic.clone(),
            partition: self.named,
            draft: Draft { payload: payload.into(), ..draft },
        };
        self.drafts.into_values().map(parcel).collect()
    }
}
