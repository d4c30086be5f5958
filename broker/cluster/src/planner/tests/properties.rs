//! Random clusters and random events. A failure names the seed that repeats it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::sketch::{Sketch, id, spread};
use crate::{BrokerId, TopicId, planner::Pace, progress};

const SEEDS: u64 = 300;

struct Run {
    seed: u64,
    rng: StdRng,
    zones: u32,
    shared_hosts: bool,
    sketch: Sketch,
}

impl Run {
    fn new(seed: u64) -> Self {
        let mut rng = StdRng::seed_from_u64(seed);
        let (zones, shared_hosts) = (rng.random_range(1..=4), rng.random_bool(0.3));
        let mut run = Self { seed, rng, zones, shared_hosts, sketch: Sketch::default() };
        (0..run.rng.random_range(1..=7)).for_each(|_| run.add_broker());
        (0..run.rng.random_range(1..=5)).for_each(|_| run.add_topic());
        run
    }

    fn add_broker(&mut self) {
        let number = self.sketch.view.brokers.len();
        let zone = self.rng.random_range(0..self.zones);
        let host = if self.shared_hosts { self.rng.random_range(0..2) } else { number };
        self.sketch.add_brokers(&format!("b{number}/z{zone}/z{zone}h{host}"));
    }

    fn add_topic(&mut self) {
        self.sketch.create(self.rng.random_range(1..=12), self.rng.random_range(1..=4));
    }

    fn disturb(&mut self) {
        let name = format!("b{}", self.rng.random_range(0..self.sketch.view.brokers.len()));
        let topic = TopicId(self.rng.random_range(0..self.sketch.view.topics.len() as u64));
        match self.rng.random_range(0..8) {
            0 | 1 => self.add_broker(),
            2 => self.add_topic(),
            3 => self.sketch.broker(&name).marks.draining ^= true,
            4 => self.sketch.broker(&name).marks.cordoned ^= true,
            5 => {
                let config = &mut Arc::make_mut(&mut self.sketch.topic(topic).topic).config;
                config.replication_factor = self.rng.random_range(1..=5);
            }
            _ => {
                self.sketch.broker(&name).live ^= true;
                let conditions = &mut self.sketch.conditions;
                for set in [&mut conditions.lost, &mut conditions.recovering] {
                    set.remove(&id(&name));
                    set.extend(self.rng.random_bool(0.5).then(|| id(&name)));
                }
            }
        }
    }

    /// One round of the balancer, after which some of the brokers' work is done.
    fn step(&mut self, finished: f64) -> bool {
        let moves = self.sketch.plan(Pace::FewAtATime);
        for step in &moves {
            let (view, wanted) = (&self.sketch.view, &step.assignment);
            let (_, old) = self.sketch.partitions().find(|(id, _)| *id == step.partition).unwrap();
            let context = format!("seed {}: {old:?} to {wanted:?}", self.seed);
            let distinct: BTreeSet<_> = wanted.replicas.iter().collect();
            assert_eq!(distinct.len(), wanted.replicas.len(), "{context}");
            assert!(distinct.contains(&wanted.leader), "{context}");
            assert!(view.is_live(&wanted.leader) || !distinct.iter().any(|b| view.is_live(b)));
            for added in distinct.iter().filter(|broker| !old.replicas().contains(broker)) {
                assert!(view.is_live(added) && !view.brokers[*added].marks.draining, "{context}");
            }
            let topic = view.topics.values().find(|t| t.topic.id == step.partition.topic).unwrap();
            let factor = topic.topic.config.replication_factor as usize;
            assert!(distinct.len() >= old.replicas().len().min(factor), "{context}");
        }
        self.sketch.write(&moves);
        let ids: Vec<_> = self.sketch.partitions().map(|(id, _)| id).collect();
        for id in ids.into_iter().filter(|_| self.rng.random_bool(finished)) {
            self.sketch.catch_up(id);
        }
        !moves.is_empty()
    }

    fn churn(&mut self) {
        for _ in 0..12 {
            self.disturb();
            self.step(0.5);
        }
    }

    fn heal(&mut self) {
        self.sketch.conditions = Default::default();
        for broker in self.sketch.view.brokers.values_mut().map(Arc::make_mut) {
            (broker.live, broker.marks) = (true, Default::default());
        }
    }
}

#[test]
fn balancing_ends_in_any_weather() {
    for seed in 0..SEEDS {
        let mut run = Run::new(seed);
        run.churn();
        assert!((0..20).any(|_| !run.step(0.0)), "seed {seed}: moves while no copy finishes");
        assert!(
            (0..300).any(|_| !run.step(0.5) && !run.step(1.0) && !run.step(1.0)),
            "seed {seed}"
        );
        assert_eq!(run.sketch.plan(Pace::FewAtATime), [], "seed {seed}");
    }
}

#[test]
fn one_whole_plan_leaves_nothing_to_do() {
    for seed in 0..SEEDS {
        let mut run = Run::new(seed);
        run.churn();
        run.heal();
        run.sketch.write(&run.sketch.plan(Pace::AllAtOnce));
        assert_eq!(run.sketch.plan(Pace::AllAtOnce), [], "seed {seed}");
    }
}

#[test]
fn a_healed_cluster_ends_diverse_and_even() {
    for seed in 0..SEEDS {
        let mut run = Run::new(seed);
        run.churn();
        run.heal();
        run.sketch.settle();
        let (sketch, view) = (&run.sketch, &run.sketch.view);
        assert!(progress(view).is_balanced(), "seed {seed}");

        let zones = |brokers: &[BrokerId]| {
            brokers.iter().map(|b| view.brokers[b].zone()).collect::<BTreeSet<_>>().len()
        };
        let all: Vec<_> = view.brokers.keys().cloned().collect();
        for topic in view.topics.values() {
            let copies = all.len().min(topic.topic.config.replication_factor as usize);
            for partition in &topic.partitions {
                assert_eq!(partition.replicas().len(), copies, "seed {seed}");
                assert_eq!(zones(partition.replicas()), copies.min(zones(&all)), "seed {seed}");
            }
        }

        let mut by_zone = BTreeMap::<_, Vec<_>>::new();
        for (broker, replicas) in view.brokers.values().zip(sketch.replicas()) {
            by_zone.entry(broker.zone()).or_default().push(replicas);
        }
        // Keeping replicas off one host comes before evenness.
        if !run.shared_hosts {
            assert!(by_zone.into_values().all(|counts| spread(counts) <= 1), "seed {seed}");
        }
        assert_leaders_are_optimal(sketch, seed);
    }
}

/// No chain of handovers leads from a broker to one that leads at least two fewer.
fn assert_leaders_are_optimal(sketch: &Sketch, seed: u64) {
    let load: BTreeMap<_, _> = sketch.view.brokers.keys().zip(sketch.leaders()).collect();
    for (&start, &most) in &load {
        let mut reachable = BTreeSet::from([start]);
        for _ in 0..load.len() {
            for wanted in sketch.partitions().filter_map(|(_, partition)| partition.wanted()) {
                if reachable.contains(&wanted.leader) {
                    reachable.extend(&wanted.replicas);
                }
            }
        }
        assert!(reachable.iter().all(|broker| load[broker] + 1 >= most), "seed {seed}: {load:?}");
    }
}

#[test]
fn a_drain_copies_little_more_than_the_broker_held() {
    let (mut held, mut copied) = (0, 0);
    for seed in 0..SEEDS {
        let mut run = Run::new(seed);
        (0..5).for_each(|_| run.add_broker());
        run.sketch.settle();
        held += run.sketch.replicas()[0];
        run.sketch.broker("b0").marks.draining = true;
        copied += run.sketch.settle();
        assert_eq!(run.sketch.replicas()[0], 0, "seed {seed}");
    }
    assert!(copied * 10 <= held * 11, "{copied} copies to move {held} replicas");
}

#[test]
fn a_large_cluster_grows_with_few_more_copies_than_it_must() {
    let mut sketch = Sketch::default();
    let add = |sketch: &mut Sketch, numbers: std::ops::Range<u32>| {
        numbers.for_each(|n| sketch.add_brokers(&format!("b{n:03}/z{}", n % 3)));
    };
    add(&mut sketch, 0..30);
    (0..60).for_each(|_| sketch.create(20, 3));
    assert_eq!(sketch.write(&sketch.plan(Pace::AllAtOnce)), 0);
    add(&mut sketch, 30..45);
    let copied = sketch.settle();
    assert_eq!(sketch.replicas(), [80; 45]);
    assert_eq!(spread(sketch.leaders()), 1);
    assert!(copied <= 15 * 80 * 11 / 10, "{copied}");
}

#[test]
fn topics_of_mixed_sizes_take_few_more_copies_than_they_must() {
    for (brokers, zones) in [(40, 5), (60, 3), (100, 4)] {
        let mut sketch = Sketch::default();
        let add = |sketch: &mut Sketch, numbers: std::ops::Range<usize>| {
            numbers.for_each(|n| sketch.add_brokers(&format!("b{n:03}/z{}", n % zones)));
        };
        add(&mut sketch, 0..brokers * 3 / 4);
        for partitions in [1, 1, 2, 3, 6, 7, 16, 64].into_iter().cycle().take(8 * brokers / 4) {
            sketch.create(partitions, 3);
        }
        sketch.write(&sketch.plan(Pace::AllAtOnce));
        add(&mut sketch, brokers * 3 / 4..brokers);
        let to_grow = sketch.write(&sketch.plan(Pace::AllAtOnce));
        sketch.broker("b000").marks.draining = true;
        let to_drain = sketch.write(&sketch.plan(Pace::AllAtOnce));
        assert!(to_grow * 10 <= brokers / 4 * 75 * 11, "{to_grow} copies to grow to {brokers}");
        assert!(to_drain * 10 <= 75 * 11, "{to_drain} copies to drain one of {brokers}");
    }
}
