//! Tells the user: conditions in a resource's status, and events.

use std::fmt::Display;

use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
    jiff::Timestamp,
};
use kube::{
    Resource, ResourceExt,
    api::{Patch, PatchParams},
    core::NamespaceResourceScope,
    runtime::events::{Event, EventType},
};
use serde::Serialize;
use serde_json::json;
use tracing::{info, warn};

use crate::{
    OPERATOR,
    context::Context,
    resource::{Declared, InvalidField},
};

pub const READY: &str = "Ready";
pub const BALANCED: &str = "Balanced";

/// Kubernetes refuses an event with a longer note.
const MAX_MESSAGE_BYTES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Met,
    /// Not met, but on its way.
    Pending,
    /// Not met, and somebody should look.
    Problem,
}

/// How something stands and why: the makings of a condition or an event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub outcome: Outcome,
    pub reason: &'static str,
    pub message: String,
}

impl Verdict {
    pub fn met(reason: &'static str, message: impl Display) -> Self {
        Self::new(Outcome::Met, reason, message)
    }

    pub fn pending(reason: &'static str, message: impl Display) -> Self {
        Self::new(Outcome::Pending, reason, message)
    }

    pub fn problem(reason: &'static str, message: impl Display) -> Self {
        Self::new(Outcome::Problem, reason, message)
    }

    fn new(outcome: Outcome, reason: &'static str, message: impl Display) -> Self {
        let mut message = message.to_string();
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        Self { outcome, reason, message }
    }
}

impl From<InvalidField> for Verdict {
    fn from(invalid: InvalidField) -> Self {
        Self::problem("InvalidSpec", invalid)
    }
}

/// A resource's conditions, and the verdicts among them that deserve an event.
pub struct Conditions {
    pub list: Vec<Condition>,
    news: Vec<Verdict>,
}

impl Conditions {
    pub fn new(
        previous: &[Condition],
        generation: Option<i64>,
        verdicts: impl IntoIterator<Item = (&'static str, Verdict)>,
    ) -> Self {
        let mut conditions = Self { list: Vec::new(), news: Vec::new() };
        for (type_, verdict) in verdicts {
            let status = if verdict.outcome == Outcome::Met { "True" } else { "False" };
            let unchanged = previous.iter().find(|old| old.type_ == type_ && old.status == status);
            conditions.list.push(Condition {
                type_: type_.into(),
                status: status.into(),
                reason: verdict.reason.into(),
                message: verdict.message.clone(),
                observed_generation: generation,
                last_transition_time: unchanged
                    .map_or_else(|| Time(Timestamp::now()), |old| old.last_transition_time.clone()),
            });
            if unchanged.is_none_or(|old| old.reason != verdict.reason)
                && !conditions.news.contains(&verdict)
            {
                conditions.news.push(verdict);
            }
        }
        conditions
    }
}

impl Context {
    /// Writes the status, then an event for each condition whose reason is new.
    pub async fn write_status<K>(
        &self,
        object: &Declared<K>,
        status: &impl Serialize,
        conditions: Conditions,
    ) -> kube::Result<()>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + std::fmt::Debug,
    {
        let patch = Patch::Apply(json!({
            "apiVersion": K::api_version(&()),
            "kind": K::kind(&()),
            "metadata": {"resourceVersion": object.resource_version()},
            "status": status,
        }));
        let api = self.api_beside::<Declared<K>>(object);
        let written = api
            .patch_status(&object.name_any(), &PatchParams::apply(OPERATOR).force(), &patch)
            .await;
        if unless_outdated(written)?.is_some() {
            for verdict in conditions.news {
                self.announce(object, verdict).await;
            }
        }
        Ok(())
    }

    /// Logs and publishes an event. Events are a courtesy, so a failure stops nothing.
    pub async fn announce(&self, object: &impl Resource<DynamicType = ()>, verdict: Verdict) {
        let Verdict { outcome, reason, message } = verdict;
        let reference = object.object_ref(&());
        info!(
            kind = reference.kind,
            namespace = reference.namespace,
            name = reference.name,
            reason,
            "{message}"
        );
        let event = Event {
            type_: if outcome == Outcome::Problem { EventType::Warning } else { EventType::Normal },
            reason: reason.into(),
            // The recorder folds events with the same reason and action into the first one's note.
            action: message[..message.floor_char_boundary(128)].into(),
            note: Some(message),
            secondary: None,
        };
        if let Err(error) = self.recorder.publish(&event, &reference).await {
            warn!(%error, "cannot publish an event");
        }
    }
}

/// `None` if the object has changed or gone since it was read. Its watch then brings a reconcile.
pub fn unless_outdated<T>(result: kube::Result<T>) -> kube::Result<Option<T>> {
    match result {
        Err(kube::Error::Api(status)) if status.is_conflict() || status.is_not_found() => Ok(None),
        other => other.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_condition_keeps_its_time_until_its_status_flips_and_is_news_when_its_reason_does() {
        let long_ago = Time(Timestamp::UNIX_EPOCH);
        let mut previous =
            Conditions::new(&[], Some(1), [(READY, Verdict::pending("Starting", "0 of 3"))]).list;
        previous[0].last_transition_time = long_ago.clone();
        for (verdict, keeps_time, is_news) in [
            (Verdict::pending("Starting", "1 of 3"), true, false),
            (Verdict::problem("Broken", "no image"), true, true),
            (Verdict::met("Running", "3 of 3"), false, true),
        ] {
            let next = Conditions::new(&previous, Some(2), [(READY, verdict.clone())]);
            assert_eq!(next.list[0].last_transition_time == long_ago, keeps_time, "{verdict:?}");
            assert_eq!(next.news.contains(&verdict), is_news, "{verdict:?}");
            assert_eq!(next.list[0].observed_generation, Some(2));
        }
    }

    #[test]
    fn a_long_message_is_cut_between_characters() {
        assert_eq!(Verdict::problem("Long", "€".repeat(1000)).message, "€".repeat(341));
    }
}
