//! Decides a topic's next step from the cluster's metadata. No I/O and no clock.

use nsq_cluster::{PartitionView, TopicConfig, TopicView, View};

use super::{Backlog, Desired};
use crate::{report::Verdict, resource::InvalidField};

#[derive(Debug)]
pub enum Step<'a> {
    Create(TopicConfig),
    /// Claim the topic, add the listed channels and use these settings.
    Update(&'a TopicView, TopicConfig),
    UpdateOnceDrained(&'a TopicView, TopicConfig),
    Report(Verdict),
}

/// `is_declared` says whether another owner's resource still exists.
pub fn plan<'a>(desired: &Desired, view: &'a View, is_declared: impl Fn(&str) -> bool) -> Step<'a> {
    next_step(desired, view, is_declared).unwrap_or_else(Step::Report)
}

fn next_step<'a>(
    desired: &Desired,
    view: &'a View,
    is_declared: impl Fn(&str) -> bool,
) -> Result<Step<'a>, Verdict> {
    let not_ready = |message| Verdict::pending("ClusterNotReady", message);
    let size = view.settings.size.ok_or_else(|| not_ready("the cluster is starting".into()))?;
    let existing = view.topics.get(&desired.name);
    let owner = existing.and_then(|existing| existing.topic.owner.as_deref());
    if let Some(other) = owner.filter(|owner| *owner != desired.owner && is_declared(owner)) {
        let message = format!("spec.topicName: topic {} belongs to NsqTopic {other}", desired.name);
        return Err(Verdict::problem("TopicTaken", message));
    }

    let config = desired.config(view)?;
    let factor_now = existing.map_or(0, |existing| existing.topic.config.replication_factor);
    if config.replication_factor > size.max(factor_now) {
        let problem =
            format!("{} is more than the cluster's {size} brokers", config.replication_factor);
        return Err(InvalidField::new("spec.replicationFactor", problem).into());
    }

    let Some(existing) = existing else {
        // A first placement on some of the brokers would only have to be moved. Later on, one
        // broker that cannot start must not keep topics from being made.
        let placed = view
            .brokers
            .values()
            .filter(|broker| broker.registration.is_some() && broker.marks.host.is_some());
        let placed = placed.count() as u32;
        if view.topics.is_empty() && placed < size {
            return Err(not_ready(format!("{placed} of {size} brokers have registered")));
        }
        return Ok(Step::Create(config));
    };

    let topic = &existing.topic;
    if config.partitions < topic.config.partitions {
        let problem = format!(
            "the topic has {} partitions, and none can be removed",
            topic.config.partitions
        );
        return Err(InvalidField::new("spec.partitions", problem).into());
    }
    if config.ordered != topic.config.ordered {
        let problem =
            format!("it is {} for the existing topic, and cannot be changed", topic.config.ordered);
        return Err(InvalidField::new("spec.ordered", problem).into());
    }
    // More partitions send a key to another one, which would let its new messages overtake old ones.
    let partitions = if config.ordered { topic.config.partitions } else { config.partitions };
    let at_once = TopicConfig { partitions, ..config.clone() };
    Ok(if !desired.has_claimed(topic) || at_once != topic.config {
        Step::Update(existing, at_once)
    } else if config != topic.config {
        Step::UpdateOnceDrained(existing, config)
    } else {
        Step::Report(readiness(existing, view))
    })
}

pub fn waiting_for_drain(backlog: &Backlog) -> Verdict {
    let message =
        format!("spec.partitions: an ordered topic grows only when it is drained, and {backlog}");
    Verdict::pending("WaitingForDrain", message)
}

fn readiness(topic: &TopicView, view: &View) -> Verdict {
    let total = topic.partitions.len();
    let blocked: Vec<_> =
        (0..total).filter(|&index| !view.takes_writes(&topic.partitions[index])).collect();
    match blocked.first() {
        None => Verdict::met("Writable", format!("{total} of {total} partitions take writes")),
        Some(first) => Verdict::pending(
            "PartitionsUnavailable",
            format!(
                "{} of {total} partitions take no writes, such as partition {first}",
                blocked.len()
            ),
        ),
    }
}

/// Whether every replica that the partition should have is in sync.
pub fn is_in_sync(partition: &PartitionView) -> bool {
    let both = partition.state.as_ref().zip(partition.assignment.as_ref());
    both.is_some_and(|(state, assignment)| state.value.covers(&assignment.value))
}

#[cfg(test)]
mod tests;
