//! What the status says.

use super::{Facts, Health, Metadata, Roll, Scale};
use crate::{report::Verdict, resource::BrokerStatus};

pub fn ready(facts: &Facts, scale: &Scale, roll: &Roll) -> Verdict {
    if let Some(refused) = lost_metadata(facts).or_else(|| refusal(scale)) {
        return refused;
    }
    let slots = facts.slots(scale.size);
    for pod in slots.iter().filter_map(|slot| slot.pod) {
        if let Health::Stuck(why) = &pod.health {
            return Verdict::problem("PodStuck", format!("pod {} cannot run: {why}", pod.name));
        }
    }
    match roll {
        Roll::Done => {}
        Roll::Replace(pod) => {
            return Verdict::pending("Updating", format!("pod {} is being replaced", pod.name));
        }
        Roll::Wait(why) => return Verdict::pending("Updating", why),
    }
    // Brokers cannot start without an external etcd, so its error says more than their pods do.
    if let (Err(unreachable), 0) = (&facts.metadata, facts.etcd_members) {
        return Verdict::pending("EtcdUnreachable", unreachable);
    }
    if let Some(slot) = slots.iter().find(|slot| !slot.is_ready()) {
        let message = match slot.pod {
            Some(_) => format!("pod {} is not ready", slot.name),
            None => format!(
                "pod {} does not exist; if this lasts, its StatefulSet's events say why",
                slot.name
            ),
        };
        return Verdict::pending("PodsNotReady", message);
    }
    match all_registered(facts, scale) {
        Ok(_) => Verdict::met("Running", format!("{0} of {0} brokers are ready", scale.size)),
        Err(verdict) => verdict,
    }
}

pub fn balanced(facts: &Facts, scale: &Scale) -> Verdict {
    if let Some(refused) = lost_metadata(facts).or_else(|| refusal(scale)) {
        return refused;
    }
    let progress = match all_registered(facts, scale) {
        Ok(metadata) => &metadata.progress,
        Err(verdict) => return verdict,
    };
    if !scale.leaving.is_empty() {
        let held: usize =
            scale.leaving.iter().filter_map(|broker| progress.replicas.get(broker)).sum();
        let names: Vec<_> = scale.leaving.iter().map(|broker| broker.as_str()).collect();
        return Verdict::pending(
            "ScalingDown",
            format!("{held} replicas are left on {}", names.join(", ")),
        );
    }
    // `progress` was worked out from records that are about to change.
    if !scale.marks.is_empty() || scale.settings.is_some() {
        return Verdict::pending("Rebalancing", "the brokers' places have changed");
    }
    if !progress.is_balanced() {
        let message = format!(
            "partitions: {} moving, {} still to move, {} short of replicas, {} unavailable",
            progress.moving, progress.planned, progress.under_replicated, progress.unavailable
        );
        return Verdict::pending("Rebalancing", message);
    }
    match progress.sharing_host {
        0 => Verdict::met("Balanced", "replicas and leaders are spread evenly"),
        count => Verdict::met(
            "ReplicasShareHosts",
            format!(
                "{count} partitions have replicas that share a host, and may not survive its loss"
            ),
        ),
    }
}

fn lost_metadata(facts: &Facts) -> Option<Verdict> {
    let message = format!(
        "etcd has lost data, so broker {} has stopped; run `nsqctl recover --dry-run`",
        facts.witness()?
    );
    Some(Verdict::problem("MetadataLost", message))
}

fn refusal(scale: &Scale) -> Option<Verdict> {
    scale.refusal.as_ref().map(|refusal| Verdict::problem("ScaleDownRefused", refusal))
}

fn all_registered<'a>(facts: &'a Facts, scale: &Scale) -> Result<&'a Metadata, Verdict> {
    let metadata =
        facts.metadata.as_ref().map_err(|error| Verdict::pending("EtcdUnreachable", error))?;
    match facts.absent_broker(&metadata.view, scale.size) {
        Some(broker) => Err(Verdict::pending(
            "BrokerAbsent",
            format!("broker {broker} is not in touch with etcd"),
        )),
        None => Ok(metadata),
    }
}

pub fn brokers(facts: &Facts, count: u32) -> Vec<BrokerStatus> {
    let Ok(Metadata { view, progress }) = &facts.metadata else { return Vec::new() };
    let statuses = (0..count).map(|ordinal| {
        let id = facts.names.broker(ordinal);
        let broker = view.brokers.get(&id).cloned().unwrap_or_default();
        BrokerStatus {
            name: id.to_string(),
            host: broker.marks.host.clone(),
            zone: broker.marks.zone.clone(),
            live: broker.live,
            draining: broker.marks.draining,
            replicas: progress.replicas.get(&id).map_or(0, |&count| count as u32),
            leaders: progress.leaders.get(&id).map_or(0, |&count| count as u32),
        }
    });
    statuses.collect()
}
