use serde::{Deserialize, Serialize};

/// What the HTTP APIs remember about a topic. Replicas do not read it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Listing {}
