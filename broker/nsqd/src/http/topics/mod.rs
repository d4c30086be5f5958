//! Creating, changing and deleting topics.

mod settings;
mod wishes;

use nsq_cluster::{StoreError, Topic, TopicName};

pub(super) use self::settings::settings;
use self::wishes::Wishes;
use super::{Api, Call, Failure, Reply, known_channels, tombstones};
use crate::clock;

/// nsqadmin repeats a deletion on every broker, and reports any that finds nothing to delete.
pub(super) fn is_recent(deleted_at: u64) -> bool {
    clock::unix_seconds().saturating_sub(deleted_at) <= 60
}

/// Answers once every partition takes publishes.
pub(super) async fn create(call: &Call<'_>) -> Result<Reply, Failure> {
    let invalid = if call.api == Api::Nsqd { "INVALID_TOPIC" } else { "INVALID_ARG_TOPIC" };
    let (name, wishes) = (call.topic_or(invalid)?, Wishes::to_create(call)?);
    call.require_admin_or_grant(|grants| grants.may_publish(&name)).await?;
    let (broker, store) = (call.broker, &call.broker.store);
    let found = match broker.topic(&name) {
        Ok(found) => found,
        Err(_) => {
            if !broker.options.auto_create_topics {
                call.require_admin()?;
            }
            let channels = known_channels(broker, &name).await?;
            let prepare = |topic: &mut Topic| {
                // The fork's form of this call makes a topic without headers unless it says `extend`.
                topic.listing.plain = call.api == Api::Lookup && wishes.partitions.is_some();
                topic.add_channels(channels);
                wishes.apply(topic);
            };
            store.create_topic_with(&name, broker.default_config(&name), prepare).await?
        }
    };
    if alters(&wishes, &found.topic) {
        grant(call, &name, &wishes).await?;
    }
    broker.await_writable(&name).await?;
    Ok(Reply::Empty)
}

pub(super) async fn update(call: &Call<'_>) -> Result<Reply, Failure> {
    grant(call, &call.topic()?, &Wishes::to_update(call)?).await?;
    Ok(Reply::Empty)
}

pub(super) async fn expand(call: &Call<'_>) -> Result<Reply, Failure> {
    let (name, wishes) = (call.topic()?, Wishes::to_expand(call)?);
    wishes.partitions.ok_or(Failure::bad_request("MISSING_ARG_TOPIC_PARTITION_NUM"))?;
    grant(call, &name, &wishes).await?;
    call.broker.await_writable(&name).await?;
    Ok(Reply::Empty)
}

fn alters(wishes: &Wishes, topic: &Topic) -> bool {
    let mut changed = topic.clone();
    wishes.apply(&mut changed);
    changed != *topic
}

async fn grant(call: &Call<'_>, name: &TopicName, wishes: &Wishes) -> Result<(), Failure> {
    call.require_admin()?;
    let store = &call.broker.store;
    let found = store.current_topic(name).await?;
    if !alters(wishes, &found.topic) {
        return Ok(());
    }
    refuse_if_declared(&found.topic)?;
    let config = &found.topic.config;
    if config.ordered && wishes.partitions.is_some_and(|count| count > config.partitions) {
        require_drained(call, name).await?;
    }
    call.broker.change_topic(name, |topic| wishes.apply(topic)).await?;
    call.log_change();
    Ok(())
}

/// More partitions send keys elsewhere, where they would overtake their earlier messages.
async fn require_drained(call: &Call<'_>, name: &TopicName) -> Result<(), Failure> {
    let partitions = call.broker.partition_stats(name).await?;
    let held: u64 = partitions.iter().map(|stats| stats.backlog).sum();
    let channels = partitions.iter().flat_map(|stats| &stats.channels);
    match held + channels.map(|it| it.depth + it.in_flight + it.deferred).sum::<u64>() {
        0 => Ok(()),
        left => Err(Failure::conflict("TOPIC_NOT_DRAINED").because(format_args!(
            "an ordered topic grows only when it is drained, and {left} messages are unfinished"
        ))),
    }
}

pub(super) async fn empty(call: &Call<'_>) -> Result<Reply, Failure> {
    let name = call.topic_or("INVALID_TOPIC")?;
    call.require_admin()?;
    call.existing(&name).await?;
    call.broker.empty_topic(&name, call.partition()?).await?;
    call.log_change();
    Ok(Reply::Empty)
}

/// Sets a switch that no `NsqTopic` declares.
pub(super) async fn set(call: &Call<'_>, change: impl Fn(&mut Topic)) -> Result<Reply, Failure> {
    let name = call.topic_or_not_found()?;
    call.require_admin()?;
    call.broker.change_topic(&name, change).await?;
    call.log_change();
    Ok(Reply::Empty)
}

pub(super) async fn delete(call: &Call<'_>) -> Result<Reply, Failure> {
    let (name, store) = (call.topic_or_not_found()?, &call.broker.store);
    match call.text("partition") {
        // Upstream's nsqlookupd only forgets what it was told about the name.
        None if call.api == Api::Lookup => {
            if call.require_admin().is_ok() {
                tombstones::lift_all(call, &name).await?;
            }
            return Ok(Reply::Empty);
        }
        None | Some("**") => call.require_admin()?,
        Some(_) => return Err(Failure::bad_request("REMOVE_SINGLE_PARTITION_NOT_ALLOWED")),
    }
    let found = match store.current_topic(&name).await {
        Ok(found) => found,
        Err(missing @ StoreError::NoSuchTopic(_)) => {
            let view = store.view();
            // A view that still has the topic has yet to show its deletion.
            let repeated = view.topics.contains_key(&name)
                || view.deleted.values().any(|it| it.name == name && is_recent(it.unix_seconds));
            return if repeated { Ok(Reply::Empty) } else { Err(missing.into()) };
        }
        Err(error) => return Err(error.into()),
    };
    if call.api == Api::Nsqd && tombstones::guards(call.broker, &found).await? {
        return tombstones::step_down(call, &found).await;
    }
    refuse_if_declared(&found.topic)?;
    store.delete_topic(&name, found.topic.id).await?;
    call.log_change();
    Ok(Reply::Empty)
}

pub(super) fn refuse_if_declared(topic: &Topic) -> Result<(), Failure> {
    let Some(owner) = &topic.owner else { return Ok(()) };
    let why =
        format_args!("the NsqTopic {owner} declares this topic; change or delete that instead");
    Err(Failure::conflict("TOPIC_IS_DECLARED").because(why))
}
