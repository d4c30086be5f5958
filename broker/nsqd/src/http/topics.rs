//! Creating, changing and deleting topics.

use axum::http::StatusCode;
use nsq_cluster::{Durability, MAX_PARTITIONS, MAX_REPLICATION_FACTOR, Topic, TopicConfig};

use super::{Api, Call, Failure, Reply};
use crate::clock;

/// nsqadmin repeats a deletion on every broker, and reports any that finds nothing to delete.
const REPEAT_SECONDS: u64 = 60;

/// The settings that a call names. The others stay as they are.
struct Wishes {
    partitions: Option<u32>,
    replicas: Option<u32>,
    durability: Option<Durability>,
    ordered: Option<bool>,
}

impl Wishes {
    fn read(call: &Call<'_>) -> Result<Self, Failure> {
        let view = call.broker.store.view();
        let brokers = view.brokers.values().filter(|broker| broker.registration.is_some()).count();
        let most_replicas = view
            .default_topic_config()
            .replication_factor
            .max(brokers as u32)
            .min(MAX_REPLICATION_FACTOR);
        let up_to = |most| move |count: &u32| (1..=most).contains(count);
        let between_syncs =
            call.number("syncdisk", "INVALID_ARG_TOPIC_SYNC_DISK", |_: &u64| true)?;
        Ok(Self {
            partitions: call.number(
                "partition_num",
                "INVALID_ARG_TOPIC_PARTITION_NUM",
                up_to(MAX_PARTITIONS),
            )?,
            replicas: call.number(
                "replicator",
                "INVALID_ARG_TOPIC_REPLICATOR",
                up_to(most_replicas),
            )?,
            durability: between_syncs
                .map(|count| if count > 1 { Durability::Buffered } else { Durability::Fsync }),
            ordered: call.text("orderedmulti").map(|text| text == "true"),
        })
    }

    fn applied_to(&self, config: &TopicConfig) -> TopicConfig {
        let replicas = self.replicas.filter(|replicas| *replicas != config.replication_factor);
        let replicated = replicas.map_or(config.clone(), TopicConfig::replicated);
        TopicConfig {
            partitions: self.partitions.unwrap_or(config.partitions),
            durability: self.durability.unwrap_or(config.durability),
            ordered: self.ordered.unwrap_or(config.ordered),
            replication_factor: replicated.replication_factor,
            min_in_sync: replicated.min_in_sync,
            ..config.clone()
        }
    }
}

/// Answers once every partition takes publishes.
pub(super) async fn create(call: Call<'_>) -> Result<Reply, Failure> {
    let (name, wishes) = (call.topic_or("INVALID_TOPIC")?, Wishes::read(&call)?);
    let store = &call.broker.store;
    let found = match call.broker.topic(&name) {
        Ok(found) => found,
        Err(_) => {
            let config = wishes.applied_to(&store.view().default_topic_config());
            store.create_topic(&name, config, Vec::new(), None).await?
        }
    };
    let (old, new) = (&found.topic.config, wishes.applied_to(&found.topic.config));
    if new != *old {
        call.require_admin()?;
        refuse_if_declared(&found.topic)?;
        if old.ordered && new.partitions != old.partitions {
            let why = "more partitions would break the order of this topic's keys";
            return Err(Failure::bad_request("INVALID_ARG_TOPIC_PARTITION_NUM").because(why));
        }
        store.update_topic(&name, |topic| topic.config = wishes.applied_to(&topic.config)).await?;
    }
    call.broker.await_writable(&name).await?;
    Ok(Reply::Empty)
}

pub(super) async fn delete(call: Call<'_>) -> Result<Reply, Failure> {
    let name = call.topic_or("INVALID_TOPIC")?;
    match call.text("partition") {
        // Upstream's nsqlookupd only forgets the name.
        None if call.api == Api::Lookup => return Ok(Reply::Empty),
        None | Some("**") => call.require_admin()?,
        Some(_) => return Err(Failure::bad_request("REMOVE_SINGLE_PARTITION_NOT_ALLOWED")),
    }
    let view = call.broker.store.view();
    let since = clock::unix_seconds().saturating_sub(REPEAT_SECONDS);
    match call.broker.topic(&name) {
        Ok(found) => {
            refuse_if_declared(&found.topic)?;
            call.broker.store.delete_topic(&name, found.topic.id).await?;
            tracing::info!(topic = %name, client = %call.client, "deleted a topic");
        }
        Err(_) if view.deleted.values().any(|it| it.name == name && it.unix_seconds >= since) => {}
        Err(missing) => return Err(missing.into()),
    }
    Ok(Reply::Empty)
}

fn refuse_if_declared(topic: &Topic) -> Result<(), Failure> {
    let Some(owner) = &topic.owner else { return Ok(()) };
    let why =
        format_args!("the NsqTopic {owner} declares this topic; change or delete that instead");
    Err(Failure::new(StatusCode::CONFLICT, "TOPIC_IS_DECLARED").because(why))
}
