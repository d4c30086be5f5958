//! Taking one broker out of one topic.
//!
//! nsqadmin tombstones a broker and then sends it `/topic/delete`, meaning that broker's share
//! alone. So a tombstone hides its broker for a while. Until it is lifted, it also guards against
//! that deletion, and has the planner choose other leaders.

use nsq_cluster::{BrokerId, Listing, Topic, TopicName, TopicView};

use super::{Call, Failure, Reply, lookupds, placement::broker_named};
use crate::{broker::Broker, clock};

/// A tombstone for an unknown address may mean any broker, so for this long it guards them all.
const STRAY_SECONDS: u64 = 60;

pub(super) async fn set(call: &Call<'_>) -> Result<Reply, Failure> {
    let (name, node) = (call.topic()?, call.required("node", "MISSING_ARG_NODE")?);
    call.require_admin()?;
    let store = &call.broker.store;
    let (broker, now) = (broker_named(&store.view(), node), clock::unix_seconds());
    let restore = call.text("restore") == Some("true");
    let change = |listing: &mut Listing| match (&broker, restore) {
        (Some(broker), false) => drop(listing.tombstones.insert(broker.clone(), now)),
        (Some(broker), true) => drop(listing.tombstones.remove(broker)),
        (None, _) => listing.stray_tombstone = (!restore).then_some(now),
    };
    call.update_if_exists(&name, |topic| change(&mut topic.listing)).await?;
    Ok(Reply::Empty)
}

/// nsqadmin's deletion of a whole topic starts at the lookup port, which comes here.
pub(super) async fn lift_all(call: &Call<'_>, name: &TopicName) -> Result<(), Failure> {
    call.update_if_exists(name, |topic| {
        topic.listing.tombstones.clear();
        topic.listing.stray_tombstone = None;
    })
    .await
}

/// Whether lookups leave `leader` out.
pub(super) fn hides(broker: &Broker, topic: &TopicView, leader: &BrokerId) -> bool {
    let lifetime = broker.options.tombstone_lifetime.as_secs();
    let since = topic.topic.listing.tombstones.get(leader);
    since.is_some_and(|since| clock::unix_seconds().abs_diff(*since) < lifetime)
}

/// Whether a deletion that is sent to this broker means this broker alone.
pub(super) async fn guards(broker: &Broker, topic: &TopicView) -> Result<bool, Failure> {
    let listing = &topic.topic.listing;
    let lately = |since: u64| clock::unix_seconds().saturating_sub(since) < STRAY_SECONDS;
    Ok(listing.tombstones.contains_key(&broker.me)
        || listing.stray_tombstone.is_some_and(lately)
        || lookupds::has_tombstone(broker, &topic.topic.name).await?)
}

/// Takes the place of a deletion on this broker alone.
pub(super) async fn step_down(call: &Call<'_>, topic: &TopicView) -> Result<Reply, Failure> {
    let (name, me, now) = (&topic.topic.name, &call.broker.me, clock::unix_seconds());
    let mark = |topic: &mut Topic| _ = topic.listing.tombstones.entry(me.clone()).or_insert(now);
    call.broker.store.update_topic(name, mark).await?;
    tracing::info!(topic = %name, client = %call.client, "kept a topic that is tombstoned here");
    Ok(Reply::text(format!("not deleted: {name} is tombstoned here; other brokers will lead it\n")))
}
