//! What an auth server allows a client.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nsq_protocol::{ChannelName, TopicName};
use regex::bytes::{Regex, RegexBuilder};
use serde::Deserialize;
use tokio::time::Instant;

const LONGEST_TTL: Duration = Duration::from_secs(365 * 24 * 3600);

/// Go writes an empty list as `null`.
#[derive(Deserialize)]
struct Answer {
    ttl: i64,
    identity: Option<String>,
    identity_url: Option<String>,
    authorizations: Option<Vec<Authorization>>,
}

#[derive(Deserialize)]
struct Authorization {
    topic: Option<String>,
    channels: Option<Vec<String>>,
    permissions: Option<Vec<Permission>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Permission {
    Publish,
    Subscribe,
}

#[derive(Debug)]
struct Grant {
    topic: Regex,
    channels: Vec<Regex>,
    permissions: Vec<Permission>,
}

#[derive(Debug)]
pub struct Grants {
    pub identity: String,
    pub identity_url: String,
    grants: Vec<Grant>,
    expires: Instant,
}

impl Grants {
    pub(super) fn parse(json: &[u8]) -> Result<Self> {
        let answer: Answer = serde_json::from_slice(json)?;
        ensure!(answer.ttl > 0, "ttl is {}, and must be positive", answer.ttl);
        let grants = answer.authorizations.into_iter().flatten().map(|it| {
            Ok(Grant {
                topic: pattern(it.topic.unwrap_or_default())?,
                channels: it.channels.into_iter().flatten().map(pattern).collect::<Result<_>>()?,
                permissions: it.permissions.unwrap_or_default(),
            })
        });
        Ok(Self {
            identity: answer.identity.unwrap_or_default(),
            identity_url: answer.identity_url.unwrap_or_default(),
            grants: grants.collect::<Result<_>>()?,
            expires: Instant::now() + Duration::from_secs(answer.ttl as u64).min(LONGEST_TTL),
        })
    }

    pub fn count(&self) -> usize {
        self.grants.len()
    }

    pub fn is_expired(&self) -> bool {
        Instant::now() >= self.expires
    }

    /// As upstream has it, one of the grant's channel patterns must match the empty name.
    pub fn may_publish(&self, topic: &TopicName) -> bool {
        self.allow(Permission::Publish, topic, "")
    }

    pub fn may_subscribe(&self, topic: &TopicName, channel: &ChannelName) -> bool {
        self.allow(Permission::Subscribe, topic, channel.as_str())
    }

    fn allow(&self, permission: Permission, topic: &TopicName, channel: &str) -> bool {
        self.grants.iter().any(|grant| {
            grant.permissions.contains(&permission)
                && grant.topic.is_match(topic.as_str().as_bytes())
                && grant.channels.iter().any(|it| it.is_match(channel.as_bytes()))
        })
    }
}

/// Names are ASCII, and Unicode classes would make each pattern far larger.
fn pattern(text: String) -> Result<Regex> {
    let ascii = RegexBuilder::new(&text).unicode(false).build();
    ascii.or_else(|_| Regex::new(&text)).with_context(|| format!("bad pattern {text:?}"))
}
