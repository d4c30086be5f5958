//! `/topic/config` and `/channel/config`: what an `NsqTopic` can declare and neither NSQ has.
//!
//! A POST changes what it names, and an empty value takes a setting away. Both methods answer with
//! the settings, under the names of the parameters.

use std::{fmt::Display, str::FromStr, sync::Arc};

use axum::http::Method;
use humantime::{format_duration, parse_duration};
use nsq_cluster::{
    ChannelPolicy, DEFAULT_DEDUPLICATION_WINDOW, DeadLetters, Topic, TopicConfig, WhenFull,
};
use serde_json::json;

use super::{Call, Failure, Reply, channels::record, topics::refuse_if_declared};
use crate::door::Refused;

const HEADER_PREFIX: &str = "filter_header.";

pub(super) async fn topic(call: &Call<'_>) -> Result<Reply, Failure> {
    let found = settle(call, |topic| change_topic(call, &mut topic.config)).await?;
    let config = &found.config;
    Ok(Reply::json(json!({
        "max_backlog_messages": config.max_backlog.messages,
        "max_backlog_bytes": config.max_backlog.bytes,
        "when_full": when_full(config),
        "deduplication_window": format_duration(config.deduplication_window).to_string(),
    })))
}

pub(super) fn when_full(config: &TopicConfig) -> &'static str {
    match config.max_backlog.when_full {
        WhenFull::Refuse => "refuse",
        WhenFull::DropOldest => "drop_oldest",
    }
}

pub(super) async fn channel(call: &Call<'_>) -> Result<Reply, Failure> {
    let (_, name) = call.topic_and_channel()?;
    let found = settle(call, |topic| change_channel(call, &mut record(topic, &name)?.policy));
    let found = found.await?;
    let policy = &found.channels.get(&name).ok_or(Refused::NoSuchChannel(name))?.policy;
    let mut settings = json!({
        "max_attempts": policy.dead_letters.as_ref().map(|it| it.max_attempts),
        "dead_letter_topic": policy.dead_letters.as_ref().map(|it| &it.topic),
        "filter_tags": policy.filter.tags,
        "allow_skipping": !policy.refuse_skipping,
    });
    for (header, values) in &policy.filter.headers {
        settings[format!("{HEADER_PREFIX}{header}")] = json!(values);
    }
    Ok(Reply::json(settings))
}

/// The topic's record, after `change` if the call is a POST.
async fn settle(
    call: &Call<'_>,
    change: impl Fn(&mut Topic) -> Result<(), Failure>,
) -> Result<Arc<Topic>, Failure> {
    let name = call.topic()?;
    if call.head.method == Method::GET {
        return Ok(call.existing(&name).await?.topic.clone());
    }
    call.require_admin()?;
    call.change(&name, |topic| refuse_if_declared(topic).and_then(|()| change(topic))).await
}

fn change_topic(call: &Call<'_>, config: &mut TopicConfig) -> Result<(), Failure> {
    for (key, text) in call.parameters() {
        match (key, text) {
            ("topic", _) => {}
            ("max_backlog_messages", _) => config.max_backlog.messages = optional(key, text)?,
            ("max_backlog_bytes", _) => config.max_backlog.bytes = optional(key, text)?,
            ("when_full", "refuse" | "") => config.max_backlog.when_full = WhenFull::Refuse,
            ("when_full", "drop_oldest") => config.max_backlog.when_full = WhenFull::DropOldest,
            ("when_full", _) => return Err(invalid(key, text, "use refuse or drop_oldest")),
            ("deduplication_window", "") => {
                config.deduplication_window = DEFAULT_DEDUPLICATION_WINDOW
            }
            ("deduplication_window", _) => {
                let window = parse_duration(text).map_err(|error| invalid(key, text, error))?;
                config.deduplication_window = window;
            }
            _ => return Err(unknown(key)),
        }
    }
    Ok(())
}

fn change_channel(call: &Call<'_>, policy: &mut ChannelPolicy) -> Result<(), Failure> {
    let old = policy.dead_letters.take().map(|it| (it.max_attempts, it.topic));
    let (mut max_attempts, mut target) = old.unzip();
    for (key, text) in call.parameters() {
        match (key, key.strip_prefix(HEADER_PREFIX)) {
            ("topic" | "channel", _) => {}
            ("max_attempts", _) => max_attempts = optional(key, text)?,
            ("dead_letter_topic", _) => target = optional(key, text)?,
            ("filter_tags", _) => policy.filter.tags = optional(key, text)?,
            ("allow_skipping", _) => policy.refuse_skipping = optional(key, text)? == Some(false),
            (_, Some(header)) if text.is_empty() => drop(policy.filter.headers.remove(header)),
            (_, Some(header)) => drop(policy.filter.headers.insert(header.into(), text.into())),
            _ => return Err(unknown(key)),
        }
    }
    policy.dead_letters = match (max_attempts, target) {
        (Some(max_attempts), Some(topic)) => Some(DeadLetters { max_attempts, topic }),
        (None, None) => None,
        _ => {
            let why = "max_attempts and dead_letter_topic are set, and taken away, together";
            return Err(Failure::bad_request("INVALID_VALUE").because(why));
        }
    };
    Ok(())
}

fn optional<T: FromStr<Err: Display>>(key: &str, text: &str) -> Result<Option<T>, Failure> {
    let parsed = (!text.is_empty()).then(|| text.parse());
    parsed.transpose().map_err(|error| invalid(key, text, error))
}

fn invalid(key: &str, text: &str, why: impl Display) -> Failure {
    Failure::bad_request("INVALID_VALUE").because(format_args!("{key} cannot be {text:?}: {why}"))
}

fn unknown(key: &str) -> Failure {
    Failure::bad_request("INVALID_OPTION").because(format_args!("there is no setting {key:?}"))
}
