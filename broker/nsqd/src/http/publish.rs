//! `/pub` and `/mpub`.

use std::time::Duration;

use nsq_cluster::TopicName;
use nsq_log::Content;
use nsq_partition::Draft;
use nsq_protocol::{BatchScanner, ErrorCode, Limits};

use super::{Call, Failure, Reply};
use crate::door::{Parcel, Publisher};

pub(super) async fn one(call: Call<'_>) -> Result<Reply, Failure> {
    let limits = &call.broker.limits;
    let body = call.body(limits.max_msg_size, "MSG_TOO_BIG").await?;
    if body.is_empty() {
        return Err(Failure::bad_request("MSG_EMPTY"));
    }
    let topic = call.topic_or("INVALID_TOPIC")?;
    let allowed = |millis: &u64| Duration::from_millis(*millis) <= limits.max_req_timeout;
    let delay = Duration::from_millis(call.number("defer", "INVALID_DEFER", allowed)?.unwrap_or(0));
    let mut payload = Vec::with_capacity(body.len() + 12);
    Content { delay, body: &body, ..Content::default() }.put(&mut payload);
    publish(
        &call,
        topic,
        Draft {
            payload: payload.into(),
            count: 1,
            has_delays: !delay.is_zero(),
            ..Draft::default()
        },
    )
    .await
}

pub(super) async fn many(call: Call<'_>) -> Result<Reply, Failure> {
    let limits = &call.broker.limits;
    let body = call.body(limits.max_body_size, "BODY_TOO_BIG").await?;
    let topic = call.topic_or("INVALID_TOPIC")?;
    let draft = match call.switch("binary") {
        Some(true) => binary_batch(&body, limits)?,
        _ => lines(&body, limits)?,
    };
    match draft.count {
        0 => Ok(Reply::OK),
        _ => publish(&call, topic, draft).await,
    }
}

fn binary_batch(body: &bytes::Bytes, limits: &Limits) -> Result<Draft, Failure> {
    match BatchScanner::default().scan(body, limits) {
        Ok(Some(bodies)) => Ok(Draft {
            payload: body.slice_ref(bodies.framed),
            count: bodies.count,
            has_delays: false,
            ..Draft::default()
        }),
        Ok(None) if body.len() < 4 => {
            Err(Failure::too_large("BAD_BODY").because("the count is missing"))
        }
        Ok(None) => {
            Err(Failure::too_large("BAD_MESSAGE").because("the body ends within a message"))
        }
        Err(error) if error.code == ErrorCode::BadBody => {
            Err(Failure::too_large("BAD_BODY").because(error.text))
        }
        Err(error) => Err(Failure::too_large("BAD_MESSAGE").because(error.text)),
    }
}

fn lines(body: &[u8], limits: &Limits) -> Result<Draft, Failure> {
    let (mut payload, mut count, mut start) =
        (Vec::with_capacity(body.len() + body.len() / 8), 0, 0);
    for end in memchr::memchr_iter(b'\n', body).chain([body.len()]) {
        let line = &body[std::mem::replace(&mut start, end + 1)..end];
        if line.len() > limits.max_msg_size {
            let why = format_args!("message {} is over {} bytes", count + 1, limits.max_msg_size);
            return Err(Failure::too_large("MSG_TOO_BIG").because(why));
        }
        if !line.is_empty() {
            Content { body: line, ..Content::default() }.put(&mut payload);
            count += 1;
        }
    }
    Ok(Draft { payload: payload.into(), count, has_delays: false, ..Draft::default() })
}

async fn publish(call: &Call<'_>, topic: TopicName, draft: Draft) -> Result<Reply, Failure> {
    let partition = call.number::<i32>("partition", "E_BAD_PARTITION", |index| *index >= -1)?;
    let partition = partition.and_then(|index| index.try_into().ok());
    let mut publisher = Publisher::new(call.broker.clone());
    publisher.push(Parcel { topic, partition, draft }, ());
    publisher.next().await.1?;
    Ok(Reply::OK)
}
