//! `/pub` and `/mpub`, and the fork's `/pubtrace` and `/pub_ext`.

use std::{fmt::Display, time::Duration};

use bytes::Bytes;
use nsq_cluster::TopicName;
use nsq_log::{Content, Messages};
use nsq_partition::Draft;
use nsq_protocol::{
    BatchScanner, ErrorCode, Limits,
    header::{self, HeaderError},
};
use serde_json::json;

use super::{Call, Failure, Reply};
use crate::door::{Envelope, Packer, Parcel, Publisher, Receipt, Refused};

/// The fork's clients send a publish again after 3 s, so it must have failed by then.
const FORK_PATIENCE: Duration = Duration::from_secs(2);
/// A request header that starts with this is a field of the message's header.
const FIELD_PREFIX: &str = "x-nsqext-";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    Plain,
    Traced,
    Extended,
}

pub(super) async fn one(call: &Call<'_>, form: Form) -> Result<Reply, Failure> {
    let (broker, limits) = (call.broker, &call.broker.limits);
    let body = call.body(limits.max_msg_size, "MSG_TOO_BIG").await?;
    if body.is_empty() {
        return Err(Failure::bad_request("MSG_EMPTY"));
    }
    let (topic, partition) = destination(call).await?;
    if call.text("defer") == Some("") {
        return Err(Failure::bad_request("INVALID_DEFER").because("defer is empty"));
    }
    let allowed = |millis: &u64| Duration::from_millis(*millis) <= limits.max_req_timeout;
    let delay = Duration::from_millis(call.number("defer", "INVALID_DEFER", allowed)?.unwrap_or(0));
    let header = (form == Form::Extended).then(|| message_header(call)).transpose()?;
    let trace_id = (form == Form::Traced).then(|| trace_id(call)).transpose()?;
    let (key, unique_key) = (call.text("key"), call.text("unique_key"));

    let mut packer = Packer::new(broker, topic, partition);
    let header = header.as_deref();
    let trace_id =
        packer.push(Envelope { body: &body, header, trace_id, delay, key, unique_key })?;
    drop(body);
    Ok(match trace_id.zip(send(call, packer.finish()).await?) {
        None => Reply::OK,
        Some((trace_id, receipt)) => Reply::json(json!({
            "status": "OK",
            "id": receipt.id.to_number(),
            "trace_id": trace_id.to_string(),
            "queue_offset": receipt.offset,
            "rawsize": receipt.stored_bytes,
        })),
    })
}

pub(super) async fn many(call: &Call<'_>) -> Result<Reply, Failure> {
    let limits = &call.broker.limits;
    let body = call.body(limits.max_body_size, "BODY_TOO_BIG").await?;
    let (topic, partition) = destination(call).await?;
    if call.text("unique_key").is_some() {
        let why = "a unique_key stands for one message; use /pub";
        return Err(Failure::bad_request("INVALID_KEY").because(why));
    }
    let draft = match call.switch("binary") {
        Some(true) => binary_batch(&body, limits)?,
        _ => lines(&body, limits)?,
    };
    drop(body);
    let parcels = match call.text("key") {
        _ if draft.count == 0 => return Ok(Reply::OK),
        None => vec![Parcel { topic, partition, draft }],
        key => {
            let mut packer = Packer::new(call.broker, topic, partition);
            let payload = draft.payload;
            for message in Messages::of_draft(&payload) {
                packer.push(Envelope { body: message.content.body, key, ..Envelope::default() })?;
            }
            packer.finish()
        }
    };
    send(call, parcels).await.map(|_| Reply::OK)
}

/// The topic and partition, if the caller may publish there now.
async fn destination(call: &Call<'_>) -> Result<(TopicName, Option<u32>), Failure> {
    let (topic, partition) = (call.topic_or("INVALID_TOPIC")?, call.partition()?);
    call.require_grant(|grants| grants.may_publish(&topic)).await?;
    call.broker.store.ensure_sound()?;
    let http = &call.broker.http;
    if http.refuses_writes(true)
        && http.refuses_writes(call.broker.topic(&topic).is_ok_and(|it| it.topic.config.ordered))
    {
        return Err(not_writable("/disable/write has stopped publishes to this broker"));
    }
    Ok((topic, partition))
}

async fn send(call: &Call<'_>, parcels: Vec<Parcel>) -> Result<Option<Receipt>, Failure> {
    let mut publisher = Publisher::new(call.broker.clone());
    if call.is_forks() {
        publisher.patience = FORK_PATIENCE;
    }
    publisher.send_all(parcels).await.map_err(|refused| match refused {
        Refused::Unavailable(_) if call.is_forks() => not_writable(refused),
        refused => refused.into(),
    })
}

fn not_writable(why: impl Display) -> Failure {
    Failure::bad_request("E_FAILED_ON_NOT_WRITABLE").because(why)
}

fn trace_id(call: &Call<'_>) -> Result<u64, Failure> {
    let given = call.number("trace_id", "INVALID_TRACE_ID", |_| true)?;
    given.ok_or_else(|| Failure::bad_request("INVALID_TRACE_ID").because("give trace_id"))
}

fn message_header(call: &Call<'_>) -> Result<Vec<u8>, Failure> {
    let given = call.text("ext").unwrap_or_default();
    // The fork decodes it twice, so some of its callers encode it twice.
    let decoded = given.starts_with('%').then(|| {
        serde_urlencoded::from_str::<Vec<(String, String)>>(&format!("={given}")).ok()?.pop()
    });
    let ext = decoded.flatten().map_or_else(|| given.into(), |(_, text)| text).into_bytes();
    let fields: Vec<_> = (call.head.headers.iter())
        .filter_map(|(name, value)| Some((name.as_str().strip_prefix(FIELD_PREFIX)?, value)))
        .map(|(name, value)| (name.into(), String::from_utf8_lossy(value.as_bytes()).into()))
        .collect();
    let complete = match fields.is_empty() {
        true => ext,
        false => {
            header::check(&ext).map(|_| header::edited(Some(&ext), |all| all.extend(fields)))?
        }
    };
    // Both decodings put this for any bad byte, which would make different keys equal.
    match memchr::memmem::find(&complete, "\u{fffd}".as_bytes()) {
        Some(_) => Err(HeaderError::Malformed("it is not UTF-8".into()).into()),
        None => Ok(complete),
    }
}

impl From<HeaderError> for Failure {
    fn from(error: HeaderError) -> Self {
        let code = match error {
            HeaderError::TooLarge(_) | HeaderError::Malformed(_) => "E_INVALID_JSON_HEADER",
            HeaderError::BadTraceId => "INVALID_TRACE_ID",
            HeaderError::BadKey(_) => "INVALID_KEY",
        };
        Self::bad_request(code).because(error)
    }
}

fn binary_batch(body: &Bytes, limits: &Limits) -> Result<Draft, Failure> {
    match BatchScanner::default().scan(body, limits) {
        Ok(Some(bodies)) => Ok(Draft {
            payload: body.slice_ref(bodies.framed),
            count: bodies.count,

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
    Ok(Draft { payload: payload.into(), count, ..Draft::default() })
}
