//! What the store accepts.

use crate::{MAX_PARTITIONS, MAX_REPLICATION_FACTOR, Topic, TopicConfig};

const MAX_NAME_BYTES: usize = 253;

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
        for (field, value, most) in bounds {
            if !(1..=most).contains(&value) {
                let problem = format!("must be from 1 to {most}, not {value}");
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
        self.config.validate()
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
