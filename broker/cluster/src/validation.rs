//! What the store accepts.

use std::{collections::BTreeSet, time::Duration};

use crate::{
    ChannelFilter, ChannelPolicy, MAX_CHANNELS, MAX_PARTITIONS, MAX_REPLICATION_FACTOR, MAX_TOPICS,
    Topic, TopicConfig, TopicName, View,
};

const MAX_NAME_BYTES: usize = 253;
/// Some clients read a message's attempts as a signed 16-bit number.
const MAX_ATTEMPTS: u32 = i16::MAX as u32;
const MAX_DEDUPLICATION_WINDOW: Duration = Duration::from_secs(24 * 60 * 60);
const MAX_FILTER_HEADERS: usize = 16;
const MAX_FILTER_BYTES: usize = 1024;

/// A value that can never be accepted, however often it is tried.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field} {problem}")]
pub struct InvalidConfig {
    /// In camelCase, as users write it.
    pub field: &'static str,
    pub problem: String,
}

impl InvalidConfig {
    pub(crate) fn new(field: &'static str, problem: impl Into<String>) -> Self {
        Self { field, problem: problem.into() }
    }
}

impl TopicConfig {
    pub fn validate(&self) -> Result<(), InvalidConfig> {
        let bounds = [
            ("partitions", self.partitions, MAX_PARTITIONS),
            ("replicationFactor", self.replication_factor, MAX_REPLICATION_FACTOR),
            ("minInSync", self.min_in_sync, self.replication_factor),
        ];
        bounds.into_iter().try_for_each(|(field, value, most)| from_one_to(field, value, most))?;
        if self.deduplication_window > MAX_DEDUPLICATION_WINDOW {
            return Err(InvalidConfig::new("deduplicationWindow", "must be at most 24h"));
        }
        not_zero("maxBacklog.messages", self.max_backlog.messages)?;
        not_zero("maxBacklog.bytes", self.max_backlog.bytes)
    }
}

impl ChannelPolicy {
    pub fn validate(&self) -> Result<(), InvalidConfig> {
        if let Some(dead_letters) = &self.dead_letters {
            from_one_to("maxAttempts", dead_letters.max_attempts, MAX_ATTEMPTS)?;
            if dead_letters.topic.is_ephemeral() {
                return Err(InvalidConfig::new("deadLetterTopic", "cannot be ephemeral"));
            }
        }
        self.filter.validate()
    }
}

impl ChannelFilter {
    /// A condition that nothing can meet would discard every message.
    fn validate(&self) -> Result<(), InvalidConfig> {
        if self.headers.len() > MAX_FILTER_HEADERS {
            let problem = format!("can name at most {MAX_FILTER_HEADERS} headers");
            return Err(InvalidConfig::new("filter.headers", problem));
        }
        if self.headers.keys().any(|name| !(1..=MAX_NAME_BYTES).contains(&name.len())) {
            let problem = format!("must have names of 1 to {MAX_NAME_BYTES} bytes");
            return Err(InvalidConfig::new("filter.headers", problem));
        }
        let tags = self.tags.iter().map(|values| ("filter.tags", values));
        for (field, values) in tags.chain(self.headers.values().map(|it| ("filter.headers", it))) {
            if values.len() > MAX_FILTER_BYTES {
                let problem = format!("must be at most {MAX_FILTER_BYTES} bytes");
                return Err(InvalidConfig::new(field, problem));
            }
            if values.split("||").any(|value| value.trim().is_empty()) {
                let problem = format!("must be values such as `a || b`, or `*`, not {values:?}");
                return Err(InvalidConfig::new(field, problem));
            }
        }
        Ok(())
    }
}

impl Topic {
    pub(crate) fn validate_change_from(&self, old: &Topic) -> Result<(), InvalidConfig> {
        if self.id != old.id {
            return Err(InvalidConfig::new("id", "cannot change"));
        }
        if self.name != old.name {
            return Err(InvalidConfig::new("name", "cannot change"));
        }
        if self.last_channel < old.last_channel {
            return Err(InvalidConfig::new("lastChannel", "cannot go back"));
        }
        let (from, to) = (old.config.partitions, self.config.partitions);
        if to < from {
            let problem = format!("cannot shrink from {from} to {to}");
            return Err(InvalidConfig::new("partitions", problem));
        }
        self.validate()
    }

    pub(crate) fn validate(&self) -> Result<(), InvalidConfig> {
        self.config.validate()?;
        if self.channels.len() > MAX_CHANNELS {
            let problem = format!("of topic {} can be at most {MAX_CHANNELS}", self.name);
            return Err(InvalidConfig::new("channels", problem));
        }
        self.channels.iter().try_for_each(|(name, channel)| {
            let rate = not_zero("bytesPerSecond", channel.switches.bytes_per_second);
            rate.and(channel.policy.validate()).map_err(|InvalidConfig { field, problem }| {
                InvalidConfig::new(field, format!("of channel {name} {problem}"))
            })
        })
    }

    pub fn dead_letter_topics(&self) -> BTreeSet<&TopicName> {
        let policies = self.channels.values().map(|channel| &channel.policy);
        policies.filter_map(|policy| Some(&policy.dead_letters.as_ref()?.topic)).collect()
    }

    /// Refuses dead letters that could come back to this topic through those of `view`.
    pub(crate) fn validate_dead_letters(&self, view: &View) -> Result<(), InvalidConfig> {
        let mut seen = BTreeSet::new();
        let mut paths = vec![(self, self.name.to_string())];
        while let Some((topic, path)) = paths.pop() {
            for next in topic.dead_letter_topics() {
                let path = format!("{path} -> {next}");
                if *next == self.name {
                    let problem = format!("would send dead letters in a circle: {path}");
                    return Err(InvalidConfig::new("deadLetterTopic", problem));
                }
                let unseen = view.topics.get(next).filter(|_| seen.insert(next));
                paths.extend(unseen.map(|found| (&*found.topic, path)));
            }
        }
        Ok(())
    }
}

impl View {
    /// Topics that are made at the same moment may pass the limit by a few.
    pub(crate) fn validate_room_for(&self, name: &TopicName) -> Result<(), InvalidConfig> {
        match self.topics.len() < MAX_TOPICS || self.topics.contains_key(name) {
            true => Ok(()),
            false => Err(InvalidConfig::new("topics", format!("can be at most {MAX_TOPICS}"))),
        }
    }
}

fn from_one_to(field: &'static str, value: u32, most: u32) -> Result<(), InvalidConfig> {
    match (1..=most).contains(&value) {
        true => Ok(()),
        false => Err(InvalidConfig::new(field, format!("must be from 1 to {most}, not {value}"))),
    }
}

fn not_zero(field: &'static str, limit: Option<u64>) -> Result<(), InvalidConfig> {
    match limit {
        Some(0) => Err(InvalidConfig::new(field, "must be above 0")),
        _ => Ok(()),
    }
}

/// Checks a name that becomes one segment of a key.
pub(crate) fn validate_segment(field: &'static str, name: &str) -> Result<(), InvalidConfig> {
    let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-:".contains(&byte);
    if (1..=MAX_NAME_BYTES).contains(&name.len()) && name.bytes().all(legal) {
        return Ok(());
    }
    let problem =
        format!("must be 1 to {MAX_NAME_BYTES} characters of a-z A-Z 0-9 . _ - :, not {name:?}");
    Err(InvalidConfig::new(field, problem))
}
