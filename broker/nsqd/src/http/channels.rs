//! Creating and deleting channels.

use super::{Api, Call, Failure, Reply};
use crate::door::{Refused, Subscription};

/// Answers once the channel can miss no message.
pub(super) async fn create(call: Call<'_>) -> Result<Reply, Failure> {
    let (name, channel) = call.topic_and_channel()?;
    let broker = &call.broker;
    let mut topic = match call.api {
        Api::Nsqd => broker.topic(&name)?,
        Api::Lookup => broker.topic_on_first_use(&name, Vec::new()).await?,
    };
    // An ephemeral channel exists only while it has a consumer.
    if !channel.is_ephemeral() {
        if !topic.topic.channels.contains_key(&channel) {
            topic = broker.add_channel(&name, &channel).await?;
        }
        Subscription::await_channel(broker.clone(), topic, channel).await?;
    }
    Ok(Reply::Empty)
}

pub(super) async fn delete(call: Call<'_>) -> Result<Reply, Failure> {
    let (name, channel) = call.topic_and_channel()?;
    call.require_admin()?;
    if !call.broker.topic(&name)?.topic.channels.contains_key(&channel) {
        return Err(Refused::NoSuchChannel(channel).into());
    }
    call.broker.store.update_topic(&name, |topic| drop(topic.channels.remove(&channel))).await?;
    tracing::info!(topic = %name, %channel, client = %call.client, "deleted a channel");
    Ok(Reply::Empty)
}
