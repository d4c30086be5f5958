//! Which outdated pod to replace next, if that is safe now.

use super::{Facts, Health, Metadata, PodFacts, Slot};

#[derive(Debug, PartialEq, Eq)]
pub enum Roll<'a> {
    Done,
    Replace(&'a PodFacts),
    Wait(String),
}

pub fn plan<'a>(facts: &'a Facts, brokers: u32) -> Roll<'a> {
    let slots = facts.slots(brokers);
    let outdated: Vec<_> =
        slots.iter().filter_map(|slot| slot.pod).filter(|pod| pod.outdated).collect();
    let Some(&next) = outdated.first() else { return Roll::Done };

    // A pod that cannot run has nothing to lose. This is how reverting a bad change takes effect.
    if let Some(stuck) = outdated.iter().find(|pod| matches!(pod.health, Health::Stuck(_))) {
        return Roll::Replace(stuck);
    }
    // One that is merely unready may yet recover, so it is not risked on a template that has not
    // been seen to run. Readiness is too much to ask: a lone etcd member cannot reach it.
    let has_run = |slot: &Slot| {
        slot.pod.is_some_and(|pod| match pod.health {
            Health::Ready | Health::Running => true,
            Health::Starting | Health::Stuck(_) => pod.outdated,
            Health::Stopping => false,
        })
    };
    let wait = |what: String| {
        Roll::Wait(format!("pod {} is out of date, and waits for {what}", next.name))
    };
    if let Some(slot) = slots.iter().find(|slot| !has_run(slot)) {
        return wait(format!("pod {} to run", slot.name));
    }
    if let Some(unready) = outdated.iter().find(|pod| !pod.is_ready()) {
        return Roll::Replace(unready);
    }
    match obstacle(facts, &slots, brokers) {
        Some(what) => wait(what),
        None => Roll::Replace(next),
    }
}

/// What must happen before the cluster can spare a working pod.
fn obstacle(facts: &Facts, slots: &[Slot], brokers: u32) -> Option<String> {
    if let Some(slot) = slots.iter().find(|slot| !slot.is_ready()) {
        return Some(format!("pod {} to be ready", slot.name));
    }
    let Ok(Metadata { view, .. }) = &facts.metadata else { return Some("etcd to answer".into()) };
    if facts.witness().is_some() {
        return Some("the metadata to be recovered".into());
    }
    if let Some(broker) = facts.absent_broker(view, brokers) {
        return Some(format!("broker {broker} to register"));
    }
    view.topics.iter().find_map(|(name, topic)| {
        let index =
            topic.partitions.iter().position(|partition| !crate::topic::is_in_sync(partition))?;
        Some(format!("partition {index} of topic {name} to be in sync"))
    })
}
