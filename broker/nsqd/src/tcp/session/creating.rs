//! INTERNAL_CREATE_TOPIC, which the tests of the fork's Go client depend on.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nsq_cluster::{Assignment, Topic, TopicConfig};
use nsq_protocol::{ErrorCode, TopicName, frame};
use tokio::time::timeout;

use super::{Session, errors::Fault};
use crate::{broker::Broker, http};

const HANDOVER_LIMIT: Duration = Duration::from_secs(10);

impl Session {
    pub async fn create_topic(
        &mut self,
        name: &TopicName,
        partition: u32,
        headers: bool,
        out: &mut Vec<u8>,
    ) {
        let is_admin = self.broker.options.trusts(self.address.ip());
        match provide(&self.broker, name, partition, headers, is_admin).await {
            Ok(()) => frame::put_response(out, frame::OK),
            Err(error) => self.fail(Fault::passing(ErrorCode::CreateTopicFailed.because(error))),
        }
    }
}

/// Makes sure that the topic has this partition.
async fn provide(
    broker: &Broker,
    name: &TopicName,
    partition: u32,
    headers: bool,
    is_admin: bool,
) -> Result<()> {
    let partitions = partition.saturating_add(1);
    let found = match broker.topic(name) {
        Ok(found) => found,
        Err(_) => {
            ensure!(
                broker.options.auto_create_topics,
                "this broker does not let clients create topics"
            );
            let config = TopicConfig { partitions, ..broker.store.view().default_topic_config() };
            let channels = http::known_channels(broker, name).await?;
            let prepare = |topic: &mut Topic| {
                topic.listing.plain = !headers;
                topic.add_channels(channels);
            };
            broker.store.create_topic_with(name, config, prepare).await?
        }
    };
    if found.topic.config.partitions < partitions {
        ensure!(
            is_admin,
            "only a host that may make admin calls without the token can add partitions"
        );
        let grow = |topic: &mut Topic| {
            ensure!(topic.owner.is_none(), "an NsqTopic declares {name}; change that instead");
            ensure!(
                !topic.config.ordered,
                "more partitions would break the order of {name}'s keys"
            );
            topic.config.partitions = topic.config.partitions.max(partitions);
            Ok(())
        };
        broker.store.try_update_topic(name, grow).await?;
    }
    broker.await_writable(name).await?;
    if is_admin && found.topic.owner.is_none() && !broker.options.cluster.etcd.is_empty() {
        lead_here(broker, name, partition).await?;
    }
    Ok(())
}

/// The verb means "on this broker": its caller goes on to subscribe here, with no lookup.
async fn lead_here(broker: &Broker, name: &TopicName, partition: u32) -> Result<()> {
    let me = &broker.me;
    let take_over = |assignment: &mut Assignment| {
        let former = std::mem::replace(&mut assignment.leader, me.clone());
        if !assignment.replicas.contains(me) {
            assignment.replicas.retain(|other| *other != former);
            assignment.replicas.push(me.clone());
        }
        Ok(())
    };
    broker.store.pin_partition(name, partition, take_over).await?;
    let mut views = broker.store.watch();
    let led_here = views.wait_for(|view| {
        let found = view.topics.get(name).and_then(|it| it.partitions.get(partition as usize));
        found.and_then(|it| it.state.as_ref()).is_some_and(|it| it.value.leader.broker == *me)
    });
    timeout(HANDOVER_LIMIT, led_here)
        .await
        .context("another broker still leads the partition")??;
    Ok(())
}
