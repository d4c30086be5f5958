//! How a record is written: `{"format":1,"value":...}`.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{StoreError, backend::Entry};
use crate::{Versioned, View};

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    format: u32,
    value: T,
}

#[derive(Deserialize)]
struct FormatOnly {
    format: u32,
}

#[derive(Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct ClusterRecord {
    pub uid: String,
    #[serde(default)]
    pub recoveries: u32,
    #[serde(default)]
    pub absorbed: BTreeSet<String>,
}

impl ClusterRecord {
    pub fn of(view: &View) -> Option<Self> {
        let (recoveries, absorbed) = (view.recovery.count, view.recovery.absorbed.clone());
        Some(Self { uid: view.cluster_uid.clone()?, recoveries, absorbed })
    }
}

pub(super) fn encode(value: &impl Serialize) -> String {
    serde_json::to_string(&Envelope { format: FORMAT, value }).expect("records have string keys")
}

impl Entry {
    pub(super) fn decode<T: DeserializeOwned>(&self) -> Result<Versioned<T>, StoreError> {
        let damaged = |error: serde_json::Error| self.damaged(error);
        // Read on its own, because a newer format's value may have any shape.
        let FormatOnly { format } = serde_json::from_str(&self.value).map_err(damaged)?;
        if format > FORMAT {
            return Err(StoreError::NewerFormat { what: self.description(), format });
        }
        let Envelope { value, .. } = serde_json::from_str(&self.value).map_err(damaged)?;
        Ok(Versioned { value, revision: self.revision })
    }

    pub(super) fn damaged(&self, problem: impl ToString) -> StoreError {
        StoreError::Damaged { what: self.description(), problem: problem.to_string() }
    }

    fn description(&self) -> String {
        format!("metadata record {}", self.key)
    }
}
