//! Moving messages that are out of attempts to their dead-letter topic, and sending them back.
//!
//! Either way a message is retired only after its new publish is acknowledged. That publish has a
//! unique key, so repeating it after a failover stores no second copy.

use std::{sync::Arc, time::Duration};

use nsq_cluster::{ChannelId, ChannelName, TopicName};
use nsq_log::{Content, Messages, Timestamp};
use nsq_partition::{Departure, Target, Timeouts};
use nsq_protocol::{
    Answer, MessageId,
    frame::{self, Outgoing},
    header::{self, KEY, ONLY_FOR},
};
use serde_json::{Map, Value};
use tokio::time::{sleep, timeout};

use super::{Backoff, Interest, Packer, Publisher, Refused, Subscription};
use crate::{
    broker::Broker,
    replicas::{DeadBatch, Host},
};

const TOPIC: &str = "##dead_topic";
const CHANNEL: &str = "##dead_channel";
const ATTEMPTS: &str = "##dead_attempts";
const ID: &str = "##dead_id";

const RETRY: Duration = Duration::from_secs(1);
const REDRIVE_BATCH: u32 = 256;
/// Sending back ends when no dead letter has come for this long.
const REDRIVE_LULL: Duration = Duration::from_secs(2);

/// Runs until the channel has no dead letters, or the host no longer leads.
pub async fn undertake(broker: Arc<Broker>, host: Arc<Host>, channel: ChannelId) {
    let (mut publisher, mut backoff) = (Publisher::new(broker.clone()), Backoff::default());
    while let Some(batch) = host.dead_letters(channel) {
        if batch.attempts.is_empty() {
            sleep(backoff.next()).await;
            continue;
        }
        backoff = Backoff::default();
        match publisher.send_all(pack_dead(&broker, &host, channel, &batch).finish()).await {
            Ok(_) => host.bury(channel, &batch),
            Err(error) => {
                let (topic, channel) = (&batch.origin, &batch.channel);
                tracing::warn!(%topic, %channel, %error, "cannot store dead letters; they are kept");
                sleep(RETRY).await;
            }
        }
    }
}

fn pack_dead(broker: &Broker, host: &Host, channel: ChannelId, batch: &DeadBatch) -> Packer {
    let mut packer = Packer::new(broker, batch.policy.topic.clone(), None);
    for (message, attempts) in Messages::of_draft(&batch.messages).zip(&batch.attempts) {
        let id = MessageId::new(host.id.index, message.sequence.0);
        let origin = [
            (TOPIC, batch.origin.to_string()),
            (CHANNEL, batch.channel.to_string()),
            (ATTEMPTS, attempts.to_string()),
            (ID, id.to_string()),
        ];
        let header = rewritten(message.content.header, |fields| {
            fields.remove(ONLY_FOR);
            fields
                .extend(origin.iter().map(|(name, value)| ((*name).into(), value.as_str().into())));
        });
        let content = Content { delay: Duration::ZERO, header: Some(&header), ..message.content };
        let unique_key = format!("dead {} {} {id}", host.id.topic, channel.0);
        packer.add(content, header::field(&header, KEY).as_deref(), Some(&unique_key));
    }
    packer
}

/// Numbers can grow when they are written again. The body matters more than such a header.
fn rewritten(header: Option<&[u8]>, edit: impl Fn(&mut Map<String, Value>)) -> Vec<u8> {
    Some(header::edited(header, &edit))
        .filter(|it| u16::try_from(it.len()).is_ok())
        .unwrap_or_else(|| header::edited(None, edit))
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Redriven {
    pub sent_back: u64,
    /// They name no origin, or one that no longer exists, and stay where they are.
    pub left: u64,
}

/// Sends the dead letters that `channel` of `topic` has yet to finish back to the channels that
/// they died in, `limit` of them at most. A `channel` that is new starts with the oldest retained.
pub async fn redrive(
    broker: &Arc<Broker>,
    topic: &TopicName,
    channel: &ChannelName,
    limit: Option<u64>,
) -> Result<Redriven, Refused> {
    let found = broker.topic(topic)?;
    if !found.topic.channels.contains_key(channel) {
        broker.add_channel(topic, channel).await?;
        if !found.topic.channels.is_empty() {
            broker.seek(topic, channel, None, Target::Time(Timestamp(0))).await?;
        }
    }
    let timeouts =
        Timeouts { message: broker.limits.max_msg_timeout, max: broker.limits.max_msg_timeout };
    let interest = Interest {
        style: frame::COMPLETE,
        ..Interest::new(topic.clone(), channel.clone(), None, timeouts)
    };
    let mut subscription = Subscription::open(broker.clone(), interest).await?;
    subscription.departure = Departure::CutOff;

    // Only what is there now, or a message that dies again would go round for ever.
    let stats = broker.partition_stats(topic).await?;
    let depths = stats.iter().flat_map(|it| &it.channels).filter(|it| it.name == *channel);
    let mut unseen = depths.map(|it| it.depth).sum::<u64>();
    let (mut publisher, mut outcome, mut frames) =
        (Publisher::new(broker.clone()), Redriven::default(), Vec::new());
    loop {
        let wanted = unseen.min(limit.map_or(u64::MAX, |limit| limit - outcome.sent_back));
        subscription.counts.ready =
            subscription.counts.in_flight + wanted.min(REDRIVE_BATCH.into()) as u32;
        frames.clear();
        subscription.exchange(&mut frames);
        if wanted == 0
            || (frames.is_empty()
                && timeout(REDRIVE_LULL, subscription.changed())
                    .await
                    .map_or(Ok(true), |it| it.map(|()| false))?)
        {
            // Or a look at the topic just after this would still show what was sent back.
            broker.record_progress(topic, None).await.ok();
            return Ok(outcome);
        }
        let (mut rest, mut parcels, mut sent) = (&frames[..], Vec::new(), Vec::new());
        while let Some(message) = frame::take_message(&mut rest) {
            unseen = unseen.saturating_sub(1);
            match pack_return(broker, &found.topic.id.to_string(), &message) {
                Some(packer) => {
                    parcels.extend(packer.finish());
                    sent.push(message.id);
                }
                None => outcome.left += 1,
            }
        }
        publisher.send_all(parcels).await?;
        outcome.sent_back += sent.len() as u64;
        sent.into_iter().for_each(|id| _ = subscription.answer(id, Answer::Finish));
    }
}

fn pack_return(broker: &Broker, dead_topic_id: &str, message: &Outgoing<'_>) -> Option<Packer> {
    let field = |name| header::field(message.header?, name);
    let origin = broker.topic(&field(TOPIC)?.parse().ok()?).ok()?.topic.clone();
    let channel = origin.channels.get(&*field(CHANNEL)?)?.id;
    let partition = MessageId::from_hex(field(ID)?.as_bytes().try_into().ok()?)?.partition();
    let header = rewritten(message.header, |fields| {
        fields.retain(|name, _| ![TOPIC, CHANNEL, ATTEMPTS, ID].contains(&name.as_str()));
        fields.insert(ONLY_FOR.into(), format!("{}/{}", origin.id, channel.0).into());
    });
    let trace_id = Some(message.trace_id).filter(|id| *id != 0);
    let content =
        Content { trace_id, header: Some(&header), body: message.body, ..Content::default() };
    let mut packer =
        Packer::new(broker, origin.name.clone(), Some(partition % origin.config.partitions));
    packer.add(
        content,
        field(KEY).as_deref(),
        Some(&format!("back {dead_topic_id} {}", message.id)),
    );
    Some(packer)
}
