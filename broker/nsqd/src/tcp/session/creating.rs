//! INTERNAL_CREATE_TOPIC, which the tests of the fork's Go client depend on.

use anyhow::{Result, ensure};
use nsq_cluster::{Topic, TopicConfig};
use nsq_protocol::{ErrorCode, TopicName, frame};

use super::{Session, errors::Fault};
use crate::{broker::Broker, http};

impl Session {
    pub async fn create_topic(
        &mut self,
        name: &TopicName,
        partition: u32,
        headers: bool,
        out: &mut Vec<u8>,
    ) {
        let is_admin = self.broker.options.trusts(self.address.ip());
        match provide(&self.broker, name, partition.saturating_add(1), headers, is_admin).await {
            Ok(()) => frame::put_response(out, frame::OK),
            Err(error) => self.fail(Fault::passing(ErrorCode::CreateTopicFailed.because(error))),
        }
    }
}

/// Makes sure that the topic has at least this many partitions.
async fn provide(
    broker: &Broker,
    name: &TopicName,
    partitions: u32,
    headers: bool,
    is_admin: bool,
) -> Result<()> {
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
    Ok(broker.await_writable(name).await?)
}
