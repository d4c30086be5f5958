//! Places in a log. All of them are equal on every replica.

use std::{
    fmt,
    ops::{Add, Sub},
    time::Duration,
};

use serde::{Deserialize, Serialize};

macro_rules! counter {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize, prost::Message)]
        pub struct $name(#[prost(uint64, tag = "1")] pub u64);

        impl Add<u64> for $name {
            type Output = Self;

            #[inline]
            fn add(self, steps: u64) -> Self {
                Self(self.0 + steps)
            }
        }

        /// How far `self` is ahead; zero if it is behind.
        impl Sub for $name {
            type Output = u64;

            #[inline]
            fn sub(self, earlier: Self) -> u64 {
                self.0.saturating_sub(earlier.0)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

counter! {
    /// One leader's term of office, from 1. At most one process ever writes in an epoch.
    Epoch
}

counter! {
    /// A byte position, counted from the partition's creation. Trimming does not change it.
    Offset
}

counter! {
    /// A message's number within its partition, from 1.
    Sequence
}

counter! {
    /// Wall-clock nanoseconds since 1970.
    Timestamp
}

impl Timestamp {
    pub fn after(self, delay: Duration) -> Self {
        Self(self.0.saturating_add(delay.as_nanos().try_into().unwrap_or(u64::MAX)))
    }

    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self - earlier)
    }
}

/// A message, and a batch at or before the one that holds it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, prost::Message)]
pub struct Position {
    #[prost(message, required, tag = "1")]
    pub sequence: Sequence,
    #[prost(message, required, tag = "2")]
    pub offset: Offset,
}
