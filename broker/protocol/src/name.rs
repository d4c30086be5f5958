//! Topic and channel names. `.` and `..` are legal, so a name must never become a path.

use std::{borrow::Borrow, fmt, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::error::excerpt;

const MAX_NAME_BYTES: usize = 64;
const EPHEMERAL_SUFFIX: &str = "#ephemeral";

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error(
    "{kind} name {name:?} is not valid: use 1 to {MAX_NAME_BYTES} characters of . a-z A-Z 0-9 _ -"
)]
pub struct InvalidName {
    kind: &'static str,
    name: String,
}

fn validate<'a>(kind: &'static str, name: &'a [u8]) -> Result<&'a [u8], InvalidName> {
    let stem = name.strip_suffix(EPHEMERAL_SUFFIX.as_bytes()).unwrap_or(name);
    let legal = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'_' | b'-');
    if name.len() <= MAX_NAME_BYTES && !stem.is_empty() && stem.iter().all(legal) {
        Ok(name)
    } else {
        Err(InvalidName { kind, name: excerpt(name) })
    }
}

macro_rules! name {
    ($name:ident, $kind:literal) => {
        #[doc = concat!("A valid ", $kind, " name. Cloning is cheap.")]
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(Arc<str>);

        impl $name {
            pub fn from_bytes(name: &[u8]) -> Result<Self, InvalidName> {
                validate($kind, name).map(|name| Self(String::from_utf8_lossy(name).into()))
            }

            pub fn as_str(&self) -> &str {
                &self.0
            }

            pub fn is_ephemeral(&self) -> bool {
                self.0.ends_with(EPHEMERAL_SUFFIX)
            }
        }

        impl FromStr for $name {
            type Err = InvalidName;

            fn from_str(name: &str) -> Result<Self, InvalidName> {
                Self::from_bytes(name.as_bytes())
            }
        }

        impl TryFrom<String> for $name {
            type Error = InvalidName;

            fn try_from(name: String) -> Result<Self, InvalidName> {
                name.parse()
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

name!(TopicName, "topic");
name!(ChannelName, "channel");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_follow_nsqs_rules() {
        let longest = "a".repeat(64);
        for name in [".", "..", "Order_Events-1.x", "tail#ephemeral", &longest] {
            assert_eq!(name.parse::<TopicName>().unwrap().as_str(), name);
        }
        let too_long = format!("{}#ephemeral", "a".repeat(55));
        for name in ["", "a/b", "a b", "é", "#ephemeral", "a#b", "a#ephemeral#ephemeral", &too_long]
        {
            assert!(name.parse::<ChannelName>().is_err(), "{name:?}");
        }
    }
}
