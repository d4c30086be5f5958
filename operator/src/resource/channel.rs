use std::collections::BTreeMap;

use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::NSQ_NAME;

/// A durable channel.
#[derive(Clone, Debug, KubeSchema, Serialize, Deserialize)]
#[x_kube(
    validation = Rule::new("has(self.maxAttempts) == has(self.deadLetterTopic)")
        .message("maxAttempts and deadLetterTopic must be set together")
        .field_path(".deadLetterTopic")
)]
#[serde(rename_all = "camelCase")]
pub struct ChannelSpec {
    /// The name that consumers subscribe to. Quote it if YAML would read it as a boolean or a
    /// number, as with "on" or "no".
    #[schemars(length(max = 64), pattern(NSQ_NAME))]
    pub name: String,

    /// A message whose delivery has failed this many times is moved to deadLetterTopic. Keep it
    /// at or below the consumers' own limit, at which they discard a message: 5 in go-nsq and pynsq.
    #[schemars(range(min = 1, max = 32767))]
    pub max_attempts: Option<u32>,

    /// The topic that takes this channel's dead letters, by the name that clients use.
    #[schemars(length(max = 64), pattern(NSQ_NAME))]
    pub dead_letter_topic: Option<String>,

    /// The channel gets only the messages that meet every condition.
    pub filter: Option<FilterSpec>,

    /// Whether a consumer may retire messages unread, with a sample rate, a filter of its own or
    /// a start position further on. Without this, such a consumer is refused.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub allow_skipping: bool,
}

#[derive(Clone, Debug, Default, JsonSchema, Serialize, Deserialize)]
pub struct FilterSpec {
    /// The tags to take, such as "paid || refunded". A message's tag is its header
    /// ##client_dispatch_tag.
    #[schemars(length(min = 1, max = 1024))]
    pub tags: Option<String>,

    /// For each header, the values to take, such as region: "eu || us".
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, String>,
}
