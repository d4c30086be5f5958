//! The planner, on a cluster that exists only as metadata.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use nsq_cluster::{
    Assignment, BrokerId, BrokerView, CopyId, Epoch, Member, PartitionState, PartitionView,
    Registration, Revision, Topic, TopicConfig, TopicId, TopicView, Versioned, View,
    planned_assignments,
};

use crate::{report::Figure, workload::Run};

const ZONES: usize = 5;
const PARTITIONS_PER_BROKER: usize = 100;
const REPLICAS: u32 = 3;
/// Topics have these numbers of partitions in turn, which add up to 100.
const TOPIC_SIZES: [u32; 8] = [1, 1, 2, 3, 6, 7, 16, 64];

/// Places the partitions on three quarters of the brokers, adds the rest, and then drains one.
/// Reports the slowest of these plans, and the moves beyond those that any plan would need.
pub fn measure(brokers: usize) -> Result<Run> {
    let mut view = View::default();
    let (first, topics) = (brokers * 3 / 4, brokers * TOPIC_SIZES.len());
    (0..first).for_each(|number| add_broker(&mut view, number));
    (0..topics).try_for_each(|number| add_topic(&mut view, number))?;
    let (placing, _) = carry_out_plan(&mut view)?;

    (first..brokers).for_each(|number| add_broker(&mut view, number));
    let (growing, moved_to_grow) = carry_out_plan(&mut view)?;
    let share = PARTITIONS_PER_BROKER * REPLICAS as usize;
    let counts = replica_counts(&view);
    let is_even = counts.len() == brokers && counts.values().all(|it| it.abs_diff(share) <= 1);
    ensure!(is_even, "the replicas are uneven: {counts:?}");

    let (leaving, broker) = view.brokers.iter_mut().next().context("there is no broker")?;
    Arc::make_mut(broker).marks.draining = true;
    let leaving = leaving.clone();
    let (draining, moved_to_drain) = carry_out_plan(&mut view)?;
    ensure!(!replica_counts(&view).contains_key(&leaving), "{leaving} was not emptied");

    let extra =
        |moved: usize, fewest: usize| 100.0 * moved.saturating_sub(fewest) as f64 / fewest as f64;
    let worst = extra(moved_to_grow, (brokers - first) * share)
        .max(extra(moved_to_drain, counts[&leaving]));
    Ok(Run::of([
        (" time", Figure::Time(placing.max(growing).max(draining))),
        (" extra moves", Figure::Percent(worst)),
    ]))
}

fn add_broker(view: &mut View, number: usize) {
    let (hostname, zone) = (format!("broker-{number}"), Some(format!("zone-{}", number % ZONES)));
    let id = BrokerId::new(&hostname);
    let registration = Some(Registration { hostname, zone, ..Registration::default() });
    view.brokers
        .insert(id, Arc::new(BrokerView { registration, live: true, ..BrokerView::default() }));
}

fn add_topic(view: &mut View, number: usize) -> Result<()> {
    let partitions = TOPIC_SIZES[number % TOPIC_SIZES.len()];
    let config = TopicConfig { partitions, ..TopicConfig::replicated(REPLICAS) };
    let topic = Arc::new(Topic::new(TopicId(number as u64), number.to_string().parse()?, config));
    let partitions = vec![PartitionView::default(); partitions as usize];
    view.topics.insert(
        topic.name.clone(),
        Arc::new(TopicView { topic, revision: Revision(1), partitions }),
    );
    Ok(())
}

/// Returns how long the plan took to make, and how many replicas it adds.
fn carry_out_plan(view: &mut View) -> Result<(Duration, usize)> {
    let started = Instant::now();
    let plan = planned_assignments(view);
    let (took, mut added) = (started.elapsed(), 0);
    for (id, assignment) in plan {
        let topic =
            view.topics.get_mut(id.topic.0.to_string().as_str()).context("no such topic")?;
        let partition = &mut Arc::make_mut(topic).partitions[id.index as usize];
        added += assignment.replicas.iter().filter(|it| !partition.replicas().contains(it)).count();
        *partition = settled(assignment);
    }
    Ok((took, added))
}

fn settled(assignment: Assignment) -> PartitionView {
    let member = |broker: &BrokerId| Member { broker: broker.clone(), copy: CopyId::default() };
    let state = PartitionState {
        leader: member(&assignment.leader),
        epoch: Epoch(1),
        in_sync: assignment.replicas.iter().map(member).collect(),
        floor: 2,
        counter: 1,
    };
    PartitionView {
        assignment: Some(Versioned { value: assignment, revision: Revision(1) }),
        state: Some(Versioned { value: state, revision: Revision(1) }),
    }
}

fn replica_counts(view: &View) -> BTreeMap<BrokerId, usize> {
    let mut counts = BTreeMap::new();
    let partitions = view.topics.values().flat_map(|topic| &topic.partitions);
    for broker in partitions.flat_map(PartitionView::replicas) {
        *counts.entry(broker.clone()).or_default() += 1;
    }
    counts
}
