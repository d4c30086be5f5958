//! Kinds of value that several fields share, each with the schema that guards it.

use std::{borrow::Cow, time::Duration};

use k8s_openapi::apimachinery::pkg::{api::resource::Quantity, util::intstr::IntOrString};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// A length of time such as `90s` or `1d12h`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Period(pub Duration);

impl TryFrom<String> for Period {
    type Error = humantime::DurationError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        humantime::parse_duration(&text).map(Self)
    }
}

impl From<Period> for String {
    fn from(period: Period) -> Self {
        format!("{}ms", period.0.as_millis())
    }
}

impl JsonSchema for Period {
    fn schema_name() -> Cow<'static, str> {
        "Period".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "maxLength": 32, "pattern": "^([0-9]{1,9}(ms|s|m|h|d))+$"})
    }
}

/// A number of bytes such as `4096`, `500Mi` or `20G`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "IntOrString", into = "String")]
pub struct ByteSize(pub u64);

impl TryFrom<IntOrString> for ByteSize {
    type Error = String;

    fn try_from(given: IntOrString) -> Result<Self, String> {
        let text = match given {
            IntOrString::Int(number) => number.to_string(),
            IntOrString::String(text) => text,
        };
        let (digits, unit) =
            text.split_at(text.find(|it: char| !it.is_ascii_digit()).unwrap_or(text.len()));
        let (prefix, base) = unit.strip_suffix('i').map_or((unit, 1000), |prefix| (prefix, 1024));
        let power = ["", "K", "M", "G", "T"].iter().position(|it| it.eq_ignore_ascii_case(prefix));
        let bytes = || digits.parse::<u64>().ok()?.checked_mul(u64::pow(base, power? as u32));
        bytes().map(Self).ok_or_else(|| format!("{text:?} is not a size such as 500Mi"))
    }
}

impl From<ByteSize> for String {
    fn from(size: ByteSize) -> Self {
        size.0.to_string()
    }
}

impl JsonSchema for ByteSize {
    fn schema_name() -> Cow<'static, str> {
        "ByteSize".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "minimum": 1,
            "maximum": i32::MAX,
            "maxLength": 20,
            "pattern": r"^[1-9][0-9]*([kMGT]|[KMGT]i)?$",
        })
    }
}

/// An amount of CPU or memory. Kubernetes' own schema for it accepts any text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Amount(pub Quantity);

impl JsonSchema for Amount {
    fn schema_name() -> Cow<'static, str> {
        "Amount".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "minimum": 0,
            "maxLength": 32,
            "pattern": r"^[0-9]+(\.[0-9]+)?([mkMGT]|[KMGT]i)?$",
        })
    }
}
