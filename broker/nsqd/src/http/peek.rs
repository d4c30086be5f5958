//! `/message/peek` and `/message/restore`: messages out of a topic, and back in, as they are stored.

use std::{
    collections::{BTreeMap, VecDeque},
    fmt::Display,
    time::Duration,
};

use futures::future::try_join_all;
use nsq_cluster::{ChannelId, Topic};
use nsq_log::{Content, Sequence, Timestamp};
use nsq_protocol::{Limits, MessageId, header};
use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::json;

use super::{Call, Failure, Reply, messages};
use crate::{
    clock,
    door::Refused,
    peer::{Page, Peek, PeekFrom, Peeked, Portable},
};

const DEFAULT_LIMIT: usize = 20;
const MAX_LIMIT: usize = 10_000;
/// Shared by the partitions, each of which gives at least one message.
const PAGE_BYTES: usize = 2 << 20;
/// The most that JSON makes of one byte.
const ESCAPE_BYTES: usize = 6;

#[derive(Serialize)]
struct Shown {
    id: String,
    partition: u32,
    #[serde(flatten)]
    message: Peeked,
}

#[derive(Serialize)]
struct Answer {
    messages: Vec<Shown>,
    next: String,
    more: bool,
}

pub(super) async fn peek(call: &Call<'_>) -> Result<Reply, Failure> {
    let name = call.topic()?;
    call.require_admin()?;
    let found = call.existing(&name).await?;
    let limit = call.number_in("limit", "INVALID_VALUE", 1..=MAX_LIMIT)?.unwrap_or(DEFAULT_LIMIT);
    let (channel, starts) = (channel(call, &found.topic)?, starts(call, &found.topic)?);
    let bytes = PAGE_BYTES / starts.len();
    let max_body = call.number("max_body", "INVALID_VALUE", |_| true)?;
    let read = |&(index, from): &(u32, PeekFrom)| {
        let (name, wanted) = (&name, Peek { channel, from, limit, bytes, max_body });
        async move { Ok::<_, Refused>((index, call.broker.peek(name, index, wanted).await?)) }
    };
    let pages = try_join_all(starts.iter().map(read)).await?;
    let newest = starts.iter().any(|(_, from)| *from == PeekFrom::Newest);
    let mut answer = merge(pages, if newest { usize::MAX } else { limit });
    answer.messages.drain(..answer.messages.len().saturating_sub(limit));
    Ok(Reply::json(answer))
}

fn channel(call: &Call<'_>, topic: &Topic) -> Result<Option<ChannelId>, Failure> {
    if call.filled("channel").is_none() {
        return Ok(None);
    }
    let (_, name) = call.topic_and_channel()?;
    if name.is_ephemeral() {
        let why = "an ephemeral channel keeps no record to look at; leave out channel";
        return Err(Failure::bad_request("INVALID_ARG_CHANNEL").because(why));
    }
    Ok(Some(topic.channels.get(&name).ok_or(Refused::NoSuchChannel(name))?.id))
}

/// The partitions to read, at least one, and from where.
fn starts(call: &Call<'_>, topic: &Topic) -> Result<Vec<(u32, PeekFrom)>, Failure> {
    if let Some(id) = messages::message_id(call)? {
        return Ok(vec![(id.partition(), PeekFrom::Sequence(Sequence(id.sequence())))]);
    }
    let since = call.number("since", "INVALID_VALUE", |_: &u64| true)?;
    let mut cursor = Vec::new();
    let from = match (call.filled("from"), since, call.filled("cursor")) {
        (None | Some("oldest"), None, None) => PeekFrom::Sequence(Sequence(0)),
        (Some("newest"), None, None) => PeekFrom::Newest,
        (Some("end"), None, None) => PeekFrom::End,
        (None, Some(seconds), None) => {
            PeekFrom::Time(Timestamp(0).after(Duration::from_secs(seconds)))
        }
        (None, None, Some(text)) => {
            let places: Result<_, _> = text.split('.').map(str::parse).collect();
            cursor = places.map_err(|_| invalid("cursor must be `next` of an earlier answer"))?;
            // For partitions that have been added since.
            PeekFrom::Sequence(Sequence(0))
        }
        _ => return Err(invalid("give one of from (oldest, newest or end), since, id and cursor")),
    };
    let all = 0..topic.config.partitions;
    let chosen = call.partition_of(topic)?.map_or(all, |index| index..index + 1);
    let places = cursor.into_iter().map(|it| PeekFrom::Sequence(Sequence(it)));
    Ok(chosen.zip(places.chain(std::iter::repeat(from))).collect())
}

/// Takes the oldest messages, each partition's in their order. It stops where a page has run out
/// and its partition has not, as the next message may be there.
fn merge(pages: Vec<(u32, Page)>, limit: usize) -> Answer {
    let queued =
        |(index, page): (u32, Page)| (index, VecDeque::from(page.messages), page.next.0, page.more);
    let (mut pages, mut messages): (Vec<_>, _) = (pages.into_iter().map(queued).collect(), vec![]);
    while messages.len() < limit
        && !pages.iter().any(|(_, left, _, more)| *more && left.is_empty())
        && let Some((partition, left, ..)) = (pages.iter_mut())
            .filter(|(_, left, ..)| !left.is_empty())
            .min_by_key(|(_, left, ..)| left[0].timestamp)
        && let Some(message) = left.pop_front()
    {
        let id = MessageId::new(*partition, message.sequence).to_string();
        messages.push(Shown { id, partition: *partition, message });
    }
    let places =
        pages.iter().map(|(_, left, next, _)| left.front().map_or(*next, |it| it.sequence));
    Answer {
        messages,
        next: places.map(|place| place.to_string()).collect::<Vec<_>>().join("."),
        more: pages.iter().any(|(_, left, _, more)| *more || !left.is_empty()),
    }
}

#[derive(Deserialize)]
struct Restored {
    messages: Vec<Portable>,
}

/// Unlike a publish it heeds no key, so each message is stored once and in the partition named.
pub(super) async fn restore(call: &Call<'_>) -> Result<Reply, Failure> {
    let (name, limits) = (call.topic()?, &call.broker.limits);
    call.require_admin()?;
    let found = call.existing(&name).await?;
    let partition = call.partition_of(&found.topic)?;
    let partition = partition.ok_or(Failure::bad_request("MISSING_ARG_TOPIC_PARTITION"))?;
    let most = PAGE_BYTES + ESCAPE_BYTES * (limits.max_msg_size + header::MAX_HEADER_BYTES);
    let body = call.body(most, "BODY_TOO_BIG").await?;
    let Restored { messages } = serde_json::from_slice(&body).map_err(invalid)?;

    let bodies: Result<Vec<_>, _> = messages.iter().map(Portable::body).collect();
    let bodies = bodies.map_err(|error| invalid(format_args!("body_base64: {error}")))?;
    // An ordered topic defers nothing.
    let now = if found.topic.config.ordered { Timestamp(u64::MAX) } else { clock::now().wall };
    let checked = messages.iter().zip(&bodies).zip(1..).map(|((message, body), number)| {
        content(message, body, now, limits)
            .map_err(|why| invalid(format_args!("message {number}: {why}")))
    });
    let contents = checked.collect::<Result<Vec<_>, _>>()?;
    let first = call.broker.restore(name, partition, contents).await?;
    Ok(Reply::json(json!({"first_sequence": first.map(MessageId::sequence)})))
}

fn content<'a>(
    message: &'a Portable,
    body: &'a [u8],
    now: Timestamp,
    Limits { max_msg_size, .. }: &Limits,
) -> Result<Content<'a>, String> {
    if !(1..=*max_msg_size).contains(&body.len()) {
        return Err(format!("a body has 1 to {max_msg_size} bytes (--max-msg-size)"));
    }
    // A dead letter's header may have grown past what a client may send.
    let header = message.header.as_ref().map(String::as_bytes);
    let is_object = |it| serde_json::from_slice::<BTreeMap<String, IgnoredAny>>(it).is_ok();
    if header.is_some_and(|it| u16::try_from(it.len()).is_err() || !is_object(it)) {
        return Err("a header is a JSON object of less than 64 KiB".into());
    }
    let trace_id = message.trace_id.as_deref().map(str::parse).transpose();
    let trace_id = trace_id.map_err(|_| "trace_id must be a decimal number")?;
    let delay = message.due.map_or(Duration::ZERO, |due| Timestamp(due).since(now));
    Ok(Content { delay, trace_id, unique_key: None, header, body })
}

fn invalid(why: impl Display) -> Failure {
    Failure::bad_request("INVALID_VALUE").because(why)
}
