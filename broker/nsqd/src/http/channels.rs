//! Creating, deleting and switching channels. A switch holds for all partitions.

use nsq_cluster::{Channel, ChannelName, ChannelSwitches, Round, Topic};

use super::{Api, Call, Failure, Reply, topics::is_recent};
use crate::{
    clock,
    door::{Refused, Subscription},
};

/// Answers once the channel can miss no message.
pub(super) async fn create(call: &Call<'_>) -> Result<Reply, Failure> {
    let (name, channel) = call.topic_and_channel()?;
    call.require_admin_or_grant(|grants| grants.may_subscribe(&name, &channel)).await?;
    let broker = call.broker;
    let mut topic = match call.api {
        Api::Nsqd => call.existing(&name).await?,
        Api::Lookup => {
            if !broker.options.auto_create_channels && broker.topic(&name).is_err() {
                call.require_admin()?;
            }
            let durable = Some(channel.clone()).filter(|it| !it.is_ephemeral());
            broker.topic_on_first_use(&name, durable.into_iter().collect()).await?
        }
    };
    // An ephemeral channel exists only while it has a consumer.
    if channel.is_ephemeral() {
        return Ok(Reply::Empty);
    }
    if !topic.topic.channels.contains_key(&channel) {
        if !(topic.topic.config.auto_create_channels && broker.options.auto_create_channels) {
            call.require_admin()?;
        }
        topic = broker.add_channel(&name, &channel).await?;
    }
    Subscription::await_channel(broker.clone(), topic, channel).await?;
    Ok(Reply::Empty)
}

pub(super) async fn delete(call: &Call<'_>) -> Result<Reply, Failure> {
    let (name, channel) = call.topic_and_channel()?;
    call.require_admin()?;
    if !names_every_partition(call).await? {
        return empty_meanwhile(call).await;
    }
    let was_ephemeral = channel.is_ephemeral()
        && match call.broker.delete_ephemeral(&name, &channel).await {
            Err(Refused::NoSuchChannel(_)) => false,
            outcome => outcome.map(|()| true)?,
        };
    let now = clock::unix_seconds();
    let remove = |topic: &mut Topic| {
        let deleted = &mut topic.listing.deleted_channels;
        deleted.retain(|_, at| is_recent(*at));
        if topic.channels.remove(&channel).is_some() || was_ephemeral {
            deleted.insert(channel.clone(), now);
        }
        let missing = || Refused::NoSuchChannel(channel.clone()).into();
        deleted.contains_key(&channel).then_some(()).ok_or_else(missing)
    };
    call.change(&name, remove).await?;
    Ok(Reply::Empty)
}

pub(super) async fn empty(call: &Call<'_>) -> Result<Reply, Failure> {
    let (name, channel) = call.topic_and_channel()?;
    call.require_admin()?;
    call.existing(&name).await?;
    call.broker.empty_channel(&name, &channel, call.partition()?).await?;
    call.log_change();
    Ok(Reply::Empty)
}

pub(super) async fn pause(call: &Call<'_>, paused: bool) -> Result<Reply, Failure> {
    let (name, channel) = call.topic_and_channel()?;
    if !channel.is_ephemeral() {
        return set(call, |switches| switches.paused = paused).await;
    }
    call.require_admin()?;
    call.broker.pause_ephemeral(&name, &channel, paused).await?;
    call.log_change();
    Ok(Reply::Empty)
}

/// Discards what the channel has, and then all that comes.
pub(super) async fn skip(call: &Call<'_>) -> Result<Reply, Failure> {
    call.require_admin()?;
    if !names_every_partition(call).await? {
        return empty_meanwhile(call).await;
    }
    set(call, |switches| switches.skipped = true).await?;
    empty(call).await
}

/// Also forgets the partitions named so far, or skipping the rest later would take theirs too.
pub(super) async fn unskip(call: &Call<'_>) -> Result<Reply, Failure> {
    let (name, channel) = call.topic_and_channel()?;
    set(call, |switches| switches.skipped = false).await?;
    let key = format!("/channel/skip {channel}");
    call.broker.store.update_topic(&name, |topic| drop(topic.listing.rounds.remove(&key))).await?;
    Ok(Reply::Empty)
}

/// A channel is deleted or skipped in all partitions or in none, and the fork's tools call once for
/// each. A call for one alone must not destroy the others' messages, so the last call decides.
async fn names_every_partition(call: &Call<'_>) -> Result<bool, Failure> {
    let Some(index) = call.partition()? else { return Ok(true) };
    let ((name, channel), now) = (call.topic_and_channel()?, clock::unix_seconds());
    let key = format!("{} {channel}", call.head.uri.path());
    let count = |topic: &mut Topic| -> Result<(), Failure> {
        call.partition_of(topic)?;
        let rounds = &mut topic.listing.rounds;
        rounds.retain(|_, round| is_recent(round.at));
        let mut partitions = rounds.remove(&key).unwrap_or_default().partitions;
        partitions.insert(index);
        let incomplete = partitions.len() < topic.config.partitions as usize;
        if incomplete && topic.channels.contains_key(&channel) {
            rounds.insert(key.clone(), Round { partitions, at: now });
        }
        Ok(())
    };
    let counted = call.broker.store.try_update_topic(&name, count).await?;
    Ok(!counted.topic.listing.rounds.contains_key(&key))
}

async fn empty_meanwhile(call: &Call<'_>) -> Result<Reply, Failure> {
    empty(call).await?;
    Ok(Reply::text("emptied this partition; the rest waits until every partition has been named\n"))
}

pub(super) async fn set_order(call: &Call<'_>) -> Result<Reply, Failure> {
    let ordered = call.number("order", "INVALID_OPTION", |_: &bool| true)?;
    let ordered = ordered.ok_or(Failure::bad_request("INVALID_OPTION").because("give order"))?;
    set(call, |switches| switches.ordered = ordered).await
}

pub(super) async fn limit_rate(call: &Call<'_>) -> Result<Reply, Failure> {
    let missing = Failure::bad_request("INVALID_OPTION").because("give ratekilobytes, or 0");
    let kilobytes = call.number_in("ratekilobytes", "INVALID_OPTION", 0..=u32::MAX)?;
    let rate = u64::from(kilobytes.ok_or(missing)?) * 1024;
    set(call, |switches| switches.bytes_per_second = (rate > 0).then_some(rate)).await
}

pub(super) async fn set(
    call: &Call<'_>,
    change: impl Fn(&mut ChannelSwitches),
) -> Result<Reply, Failure> {
    let (name, channel) = call.topic_and_channel()?;
    call.require_admin()?;
    let switch = |topic: &mut Topic| -> Result<(), Failure> {
        call.partition_of(topic)?;
        change(&mut record(topic, &channel)?.switches);
        Ok(())
    };
    call.change(&name, switch).await?;
    Ok(Reply::Empty)
}

pub(super) fn record<'a>(
    topic: &'a mut Topic,
    channel: &ChannelName,
) -> Result<&'a mut Channel, Refused> {
    topic.channels.get_mut(channel).ok_or_else(|| Refused::NoSuchChannel(channel.clone()))
}
