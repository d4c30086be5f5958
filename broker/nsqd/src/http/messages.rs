//! Calls about single messages and places in the log.

use nsq_cluster::TopicName;
use nsq_log::{Offset, Sequence};
use nsq_partition::Target;
use nsq_protocol::{MessageId, Start};
use serde_json::{Value, json};

use super::{Call, Failure, Reply, channels, topics};
use crate::{
    door::{self, Refused},
    peer::TraceQuery,
    tcp::target_of,
};

const MAX_POSITION_BYTES: usize = 256;
const REDRIVE_CHANNEL: &str = "redrive";

/// `id` is what stock clients see, and `msgid` the fork's decimal number.
pub(super) fn message_id(call: &Call<'_>) -> Result<Option<MessageId>, Failure> {
    let Some(hex) = call.filled("id") else {
        return Ok(call
            .number("msgid", "INVALID_MESSAGE_ID", |_| true)?
            .map(MessageId::from_number));
    };
    let id = hex.as_bytes().try_into().ok().and_then(MessageId::from_hex);
    let why = format_args!("id must be 16 hex digits, not {hex:?}");
    id.map(Some).ok_or_else(|| Failure::bad_request("INVALID_MESSAGE_ID").because(why))
}

pub(super) async fn set_offset(call: &Call<'_>) -> Result<Reply, Failure> {
    let (name, channel) = call.topic_and_channel()?;
    call.require_admin()?;
    let body = call.body(MAX_POSITION_BYTES, "INVALID_OFFSET").await?;
    let target = position(body.trim_ascii())?;
    call.broker.store.current_topic(&name).await?;
    call.broker.seek(&name, &channel, call.partition()?, target).await?;
    call.log_change();
    Ok(Reply::Empty)
}

fn position(text: &[u8]) -> Result<Target, Failure> {
    if text.is_empty() {
        return Err(Failure::bad_request("MSG_EMPTY").in_forks_words());
    }
    Start::parse(text)
        .map(target_of)
        .map_err(|error| Failure::bad_request("INVALID_OFFSET").because(error.text))
}

pub(super) async fn get(call: &Call<'_>) -> Result<Reply, Failure> {
    let name = call.topic()?;
    call.require_admin()?;
    let (partition, target) = search(call, &name).await?;
    let found = call.broker.message(&name, partition, target).await?;
    let id = MessageId::new(partition, found.sequence).to_number();
    let header = found.header.filter(|_| call.text("needext") == Some("true"));
    let mut answer = json!({
        "id": id,
        "orig_id": id,
        "trace_id": found.trace_id.unwrap_or(0),
        "body": String::from_utf8_lossy(&found.body),
        "timestamp": found.unix_nanos,
        "offset": found.offset,
        "queue_cnt_index": found.sequence,
        "ext": String::from_utf8_lossy(header.as_deref().unwrap_or_default()),
    });
    if str::from_utf8(&found.body).is_err() {
        answer["body_hex"] =
            found.body.iter().map(|byte| format!("{byte:02x}")).collect::<String>().into();
    }
    Ok(Reply::json(answer))
}

async fn search(call: &Call<'_>, name: &TopicName) -> Result<(u32, Target), Failure> {
    let by_id = |id: MessageId| Ok((id.partition(), Target::Sequence(Sequence(id.sequence()))));
    let topic = call.existing(name).await?;
    if let Some(id) = message_id(call)? {
        return by_id(id);
    }
    let invalid = |why| Failure::bad_request("INVALID_REQUEST").because(why);
    let position = call.number("search_pos", "INVALID_REQUEST", |_: &u64| true)?;
    let position = position.ok_or_else(|| invalid("give id, or search_mode and search_pos"))?;
    let target = match call.text("search_mode") {
        Some("id") => return by_id(MessageId::from_number(position)),
        Some("count") => Target::Sequence(Sequence(position)),
        Some("virtual_offset") => Target::Offset(Offset(position)),
        _ => return Err(invalid("search_mode must be id, count or virtual_offset")),
    };
    let only = (topic.partitions.len() == 1).then_some(0);
    Ok((call.partition()?.or(only).ok_or(Refused::PartitionNeeded(name.clone()))?, target))
}

pub(super) async fn finish(call: &Call<'_>) -> Result<Reply, Failure> {
    let (name, channel) = call.topic_and_channel()?;
    call.require_admin()?;
    let missing = Failure::bad_request("INVALID_MESSAGE_ID").because("give id or msgid");
    call.broker.finish_message(&name, &channel, message_id(call)?.ok_or(missing)?).await?;
    call.log_change();
    Ok(Reply::Empty)
}

pub(super) async fn set_tracing(call: &Call<'_>, traced: bool) -> Result<Reply, Failure> {
    match call.filled("channel") {
        Some(_) => channels::set(call, |switches| switches.traced = traced).await,
        None => topics::set(call, |topic| topic.traced = traced).await,
    }
}

/// What all brokers remember of a message, oldest first.
pub(super) async fn life(call: &Call<'_>) -> Result<Reply, Failure> {
    let query = TraceQuery {
        topic: call.filled("topic").map(|_| call.topic()).transpose()?,
        trace_id: call.number("trace_id", "INVALID_TRACE_ID", |_| true)?,
        message_id: message_id(call)?.map(MessageId::to_number),
    };
    // Message ids repeat across topics.
    if query.trace_id.is_none() && (query.message_id.is_none() || query.topic.is_none()) {
        let why = "give trace_id, or topic with id or msgid";
        return Err(Failure::bad_request("INVALID_REQUEST").because(why));
    }
    let events = call.broker.trace(query).await.into_iter().map(|event| {
        json!({
            "timestamp": event.unix_nanos,
            "step": event.step,
            "topic": event.topic,
            "channel": event.channel,
            "id": MessageId::from_number(event.message_id).to_string(),
            "trace_id": event.trace_id.map(|id| id.to_string()),
            "client": event.client,
            "broker": event.broker,
        })
    });
    Ok(Reply::json(json!({"events": events.collect::<Value>()})))
}

/// Sends a topic's dead letters back to where they died.
pub(super) async fn redrive(call: &Call<'_>) -> Result<Reply, Failure> {
    let name = call.topic()?;
    call.require_admin()?;
    let channel = call.filled("channel").unwrap_or(REDRIVE_CHANNEL).parse();
    let invalid =
        |why: &dyn std::fmt::Display| Failure::bad_request("INVALID_ARG_CHANNEL").because(why);
    let channel: nsq_cluster::ChannelName = channel.map_err(|why| invalid(&why))?;
    if channel.is_ephemeral() {
        return Err(invalid(&"it must remember what was sent back, so it cannot be ephemeral"));
    }
    let limit = call.number("limit", "INVALID_VALUE", |_: &u64| true)?;
    // On any other topic, a new channel could take the backlog that waits for the first consumer.
    let has_channel = call.existing(&name).await?.topic.channels.contains_key(&channel);
    let view = call.broker.store.view();
    if !has_channel && !view.topics.values().any(|it| it.topic.dead_letter_topics().contains(&name))
    {
        let why = format_args!(
            "no channel sends dead letters to {name}; to go on, create its channel {channel}"
        );
        return Err(Failure::bad_request("NOT_A_DEAD_LETTER_TOPIC").because(why));
    }
    let outcome = door::redrive(call.broker, &name, &channel, limit).await?;
    call.log_change();
    Ok(Reply::json(outcome))
}
