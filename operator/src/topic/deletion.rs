//! What happens to a topic when its resource is deleted. When in doubt, the data stays.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::{
    Resource, ResourceExt,
    api::{Patch, PatchParams},
    core::FinalizerExt,
    runtime::controller::Action,
};
use nsq_cluster::Topic;
use serde_json::json;

use super::{Backlog, Desired, Error, backlog, cluster_of, store_of};
use crate::{
    context::{Context, RETRY},
    report::{Verdict, unless_outdated},
    resource::{Declared, DeletionPolicy, NsqTopic},
};

const FINALIZER: &str = "nsq-operator.dev/topic";
const PATIENCE: SignedDuration = SignedDuration::from_secs(60);

/// Returns whether it was missing.
pub async fn add_finalizer(object: &Declared<NsqTopic>, context: &Context) -> kube::Result<bool> {
    edit_finalizers(object, context, |object| object.add_finalizer(FINALIZER)).await
}

pub async fn finalize(object: &Declared<NsqTopic>, context: &Context) -> Result<Action, Error> {
    if !object.has_finalizer(FINALIZER) {
        return Ok(Action::await_change());
    }
    let waited = object
        .meta()
        .deletion_timestamp
        .as_ref()
        .map(|since| Timestamp::now().duration_since(since.0));
    let last_try = waited.is_some_and(|waited| waited >= PATIENCE) && !context.is_starting();
    let has_no_cluster =
        || !context.is_starting() && context.clusters.get(&cluster_of(object)).is_none();
    let news = match let_go(object, last_try, context).await {
        Ok(news) => news,
        Err(obstacle) if last_try || has_no_cluster() => Some(kept(obstacle)),
        Err(_) => return Ok(Action::requeue(RETRY)),
    };
    if let Some(news) = news {
        context.announce(object, news).await;
    }
    edit_finalizers(object, context, |object| object.remove_finalizer(FINALIZER)).await?;
    Ok(Action::await_change())
}

/// Deletes or releases the topic and says which, or else says what is in the way.
async fn let_go(
    object: &Declared<NsqTopic>,
    last_try: bool,
    context: &Context,
) -> Result<Option<Verdict>, String> {
    let desired = match Desired::validate(object) {
        Ok(desired) => desired,
        Err(invalid) => return Ok(Some(kept(invalid))),
    };
    let store = store_of(object, context).map_err(|verdict| verdict.message)?;
    let view = store.view();
    let Some(topic) = desired.own_topic(&view) else { return Ok(None) };

    let news = match decide(desired.spec.deletion_policy, backlog::measure(&view, topic), last_try)
        .await
    {
        Fate::Undecided(why) => return Err(why),
        Fate::Delete => {
            store.delete_topic(&desired.name, topic.topic.id).await.map_err(|error| {
                format!("its deletion was not confirmed, and may yet take effect: {error}")
            })?;
            Verdict::met("TopicDeleted", format!("topic {} was deleted", desired.name))
        }
        Fate::Keep(news) => {
            let release =
                |topic: &mut Topic| drop(topic.owner.take_if(|owner| *owner == desired.owner));
            store.update_topic(&desired.name, release).await.map_err(|error| error.to_string())?;
            news
        }
    };
    Ok(Some(news))
}

#[derive(Debug)]
enum Fate {
    Delete,
    Keep(Verdict),
    Undecided(String),
}

/// `backlog` is awaited only if the policy depends on it.
async fn decide(
    policy: DeletionPolicy,
    backlog: impl Future<Output = Backlog>,
    last_try: bool,
) -> Fate {
    match policy {
        DeletionPolicy::Delete => Fate::Delete,
        DeletionPolicy::Retain => Fate::Keep(Verdict::met(
            "TopicRetained",
            "the topic was kept, as its deletionPolicy asks",
        )),
        DeletionPolicy::DeleteIfDrained => match backlog.await {
            Backlog::Drained => Fate::Delete,
            Backlog::Unknown(why) if !last_try => Fate::Undecided(why),
            backlog => Fate::Keep(kept(backlog)),
        },
    }
}

fn kept(why: impl std::fmt::Display) -> Verdict {
    Verdict::problem("TopicKept", format!("the topic and its messages were kept: {why}"))
}

/// `edit` says whether it changed anything, and so does this.
async fn edit_finalizers(
    object: &Declared<NsqTopic>,
    context: &Context,
    edit: impl FnOnce(&mut Declared<NsqTopic>) -> bool,
) -> kube::Result<bool> {
    let mut edited = object.clone();
    if !edit(&mut edited) {
        return Ok(false);
    }
    let metadata =
        json!({"resourceVersion": object.resource_version(), "finalizers": edited.finalizers()});
    let api = context.api_beside::<Declared<NsqTopic>>(object);
    let patch = Patch::Merge(json!({"metadata": metadata}));
    unless_outdated(api.patch(&object.name_any(), &PatchParams::default(), &patch).await)?;
    Ok(true)
}

#[cfg(test)]
mod tests {
    use DeletionPolicy::*;

    use super::*;

    #[tokio::test]
    async fn messages_are_deleted_only_when_the_policy_says_so() {
        let unknown = || Backlog::Unknown("no answer".into());
        for (policy, backlog, last_try, expected) in [
            (DeleteIfDrained, Backlog::Drained, false, "delete"),
            (DeleteIfDrained, Backlog::Unconsumed, false, "TopicKept"),
            (DeleteIfDrained, unknown(), false, "try again"),
            (DeleteIfDrained, unknown(), true, "TopicKept"),
            (Delete, Backlog::Unconsumed, false, "delete"),
            (Retain, Backlog::Drained, false, "TopicRetained"),
        ] {
            let fate = match decide(policy, async { backlog }, last_try).await {
                Fate::Delete => "delete",
                Fate::Keep(news) => news.reason,
                Fate::Undecided(_) => "try again",
            };
            assert_eq!(fate, expected, "{policy:?}");
        }
    }
}
