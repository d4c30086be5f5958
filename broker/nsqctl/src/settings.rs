//! A topic's settings as `/topic/settings` gives them, and the calls that put them in force.

use std::collections::BTreeMap;

use nsq_protocol::{ChannelName, TopicName};
use serde::{Deserialize, Serialize};

use crate::{
    api::{Api, Call},
    failure::{Kind, Result},
};

/// What is `None` is left as it is, or to the cluster's default.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TopicSettings {
    pub name: String,
    pub owner: Option<String>,
    pub partitions: Option<u32>,
    pub replication_factor: Option<u32>,
    pub min_in_sync: Option<u32>,
    pub durability: Option<Durability>,
    pub ordered: Option<bool>,
    pub retention: Option<String>,
    pub deduplication_window: Option<String>,
    pub max_backlog_messages: Option<u64>,
    pub max_backlog_bytes: Option<u64>,
    pub when_full: Option<String>,
    pub auto_create_channels: Option<bool>,
    pub extend: Option<bool>,
    pub paused: bool,
    pub traced: bool,
    pub channels: Vec<ChannelSettings>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
pub enum Durability {
    Fsync,
    Buffered,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ChannelSettings {
    pub name: String,
    pub max_attempts: Option<u32>,
    pub dead_letter_topic: Option<String>,
    pub filter_tags: Option<String>,
    pub filter_headers: BTreeMap<String, String>,
    pub allow_skipping: Option<bool>,
    pub paused: bool,
    pub skipped: bool,
    pub ordered: bool,
    pub traced: bool,
    pub bytes_per_second: Option<u64>,
}

#[derive(Deserialize)]
struct Answer {
    topics: Vec<TopicSettings>,
}

impl TopicSettings {
    pub async fn of_all(api: &Api) -> Result<Vec<Self>> {
        Ok(api.get("/topic/settings").read::<Answer>().await?.topics)
    }

    pub async fn of(api: &Api, name: &TopicName) -> Result<Self> {
        let found = api.get("/topic/settings").with("topic", name).read::<Answer>().await?;
        found.topics.into_iter().next().ok_or_else(|| Kind::NotFound.because("no such topic"))
    }

    pub async fn if_any(api: &Api, name: &TopicName) -> Result<Option<Self>> {
        match Self::of(api, name).await {
            Err(failure) if failure.kind == Kind::NotFound => Ok(None),
            found => found.map(Some),
        }
    }

    pub fn channel(&self, name: &ChannelName) -> Option<&ChannelSettings> {
        self.channels.iter().find(|channel| channel.name == name.as_str())
    }

    /// Creates the topic, or changes one that exists. It sets no limits, and adds no channels.
    pub async fn create(&self, api: &Api) -> Result<()> {
        let between_syncs = |durability| if durability == Durability::Fsync { 1 } else { 1000 };
        let call = (api.post("/topic/create").with("topic", &self.name))
            .maybe("partition_num", self.partitions)
            .maybe("replicator", self.replication_factor)
            .maybe("min_in_sync", self.min_in_sync)
            .maybe("syncdisk", self.durability.map(between_syncs))
            .maybe("orderedmulti", self.ordered)
            .maybe("retention", self.retention.as_ref())
            .maybe("extend", self.extend)
            .maybe("disable_channel_auto_create", self.auto_create_channels.map(|on| !on));
        call.send().await.map(drop)
    }

    pub async fn set_limits(&self, api: &Api) -> Result<()> {
        let limits = [
            ("deduplication_window", self.deduplication_window.clone()),
            ("max_backlog_messages", self.max_backlog_messages.map(|it| it.to_string())),
            ("max_backlog_bytes", self.max_backlog_bytes.map(|it| it.to_string())),
            ("when_full", self.when_full.clone()),
        ];
        configure(api.post("/topic/config").with("topic", &self.name), limits).await
    }
}

impl ChannelSettings {
    pub fn call<'a>(&self, api: &'a Api, path: &str, topic: &str) -> Call<'a> {
        api.post(path).with("topic", topic).with("channel", &self.name)
    }

    pub async fn set_policy(&self, api: &Api, topic: &str) -> Result<()> {
        let plain = [
            ("max_attempts", self.max_attempts.map(|it| it.to_string())),
            ("dead_letter_topic", self.dead_letter_topic.clone()),
            ("filter_tags", self.filter_tags.clone()),
            ("allow_skipping", self.allow_skipping.map(|it| it.to_string())),
        ];
        let headers = (self.filter_headers.iter())
            .map(|(name, values)| (format!("filter_header.{name}"), Some(values.clone())));
        let policy = plain.map(|(key, value)| (key.to_owned(), value)).into_iter().chain(headers);
        configure(self.call(api, "/channel/config", topic), policy).await
    }
}

/// With nothing to set it makes no call, which would need the admin token.
async fn configure(
    call: Call<'_>,
    settings: impl IntoIterator<Item = (impl AsRef<str>, Option<String>)>,
) -> Result<()> {
    let given: Vec<_> = settings.into_iter().filter(|(_, value)| value.is_some()).collect();
    if !given.is_empty() {
        let call = given.into_iter().fold(call, |it, (key, value)| it.maybe(key.as_ref(), value));
        call.send().await?;
    }
    Ok(())
}
