//! A resource as the API server holds it, before its spec is understood.

use std::{borrow::Cow, fmt::Display, marker::PhantomData};

use kube::{
    Resource,
    core::{
        ObjectMeta,
        object::{HasSpec, HasStatus},
    },
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

/// What is wrong with a resource, and where.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {problem}")]
pub struct InvalidField {
    pub field: String,
    pub problem: String,
}

impl InvalidField {
    pub fn new(field: impl Into<String>, problem: impl Display) -> Self {
        Self { field: field.into(), problem: problem.to_string() }
    }
}

/// A `K` whose spec and status may be anything. Watching `K` itself would fail the whole list on
/// one object that was stored under an older or newer schema.
#[derive(Clone, Debug, Deserialize)]
pub struct Declared<K> {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: Value,
    #[serde(default)]
    status: Value,
    #[serde(skip)]
    kind: PhantomData<K>,
}

impl<K: HasSpec + HasStatus> Declared<K> {
    pub fn spec(&self) -> Result<K::Spec, InvalidField>
    where
        K::Spec: DeserializeOwned,
    {
        serde_path_to_error::deserialize(&self.spec).map_err(|error| {
            let field = match error.path().iter().len() {
                0 => "spec".to_owned(),
                _ => format!("spec.{}", error.path()),
            };
            InvalidField::new(field, error.inner())
        })
    }

    /// One text field of the spec, whatever state the rest is in.
    pub fn spec_text(&self, field: &str) -> Option<&str> {
        self.spec[field].as_str()
    }

    /// An unreadable status counts as empty, and so gets written anew.
    pub fn status(&self) -> K::Status
    where
        K::Status: DeserializeOwned + Default,
    {
        K::Status::deserialize(&self.status).unwrap_or_default()
    }
}

impl<K: Resource<DynamicType = ()>> Resource for Declared<K> {
    type DynamicType = ();
    type Scope = K::Scope;

    fn kind(dynamic: &()) -> Cow<'_, str> {
        K::kind(dynamic)
    }

    fn group(dynamic: &()) -> Cow<'_, str> {
        K::group(dynamic)
    }

    fn version(dynamic: &()) -> Cow<'_, str> {
        K::version(dynamic)
    }

    fn plural(dynamic: &()) -> Cow<'_, str> {
        K::plural(dynamic)
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

#[cfg(test)]
impl<K> Declared<K> {
    pub fn example(name: &str, spec: Value) -> Self {
        let metadata = serde_json::json!({"name": name, "namespace": "shop", "uid": "uid-1"});
        serde_json::from_value(serde_json::json!({"metadata": metadata, "spec": spec})).unwrap()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::resource::NsqTopic;

    #[test]
    fn a_malformed_spec_is_read_and_its_field_is_named() {
        for (spec, field) in [
            (json!({"cluster": "demo", "partitions": "ten"}), "spec.partitions"),
            (json!({"cluster": "demo", "partitions": -1}), "spec.partitions"),
            (json!({"cluster": "demo", "channels": [{"name": true}]}), "spec.channels[0].name"),
            (json!({"cluster": "demo", "retention": "soon"}), "spec.retention"),
            (json!({"cluster": "demo", "durability": "Maybe"}), "spec.durability"),
            (json!(null), "spec"),
        ] {
            let topic = Declared::<NsqTopic>::example("orders", spec);
            assert_eq!(topic.spec().unwrap_err().field, field);
        }
    }
}
