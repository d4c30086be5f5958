//! The seeds that run with the other tests, and single faults whose outcome is known in advance.

use std::time::Duration;

use nsq_cluster::{PartitionId, PartitionState, TopicConfig};
use nsq_log::{
    Offset,
    fs::{File, Mode},
};

use crate::{
    disk::Loss,
    run,
    scenario::Setup,
    store, sweep,
    world::{World, index, millis},
};

#[test]
fn the_promises_hold_through_seeded_faults() {
    let outcome = sweep(0..300, 2, 1);
    assert!(outcome.failures.is_empty(), "see `cargo xtask sim --replay`: {:?}", outcome.failures);
    for (name, count) in outcome.tally.counts() {
        assert!(count > 0, "no run had {name}");
    }
}

#[test]
fn a_seed_replays_exactly() {
    (0..10).for_each(|seed| assert_eq!(run(seed), run(seed)));
}

/// One partition on three brokers that have been working for a while.
struct Story {
    world: World,
    id: PartitionId,
    leader: usize,
    followers: [usize; 2],
}

impl Story {
    fn new() -> Self {
        let setup = Setup {
            brokers: 3,
            topics: vec![TopicConfig::replicated(3)],
            segment_bytes: 1 << 20,
            ring_bytes: 1 << 16,
            sync_interval: millis(100),
            roughness: 0.0,
            short_of_space: false,
            idle_channel: Some(1),
            replace_after: Duration::MAX,
            restart_within: None,
        };
        let mut world = World::new(0, setup);
        world.stormy = true;
        world.work_for(millis(3000));
        let id = store::partitions(&world.store.view)[0];
        let leader = index(&world.store.state(id).unwrap().leader.broker);
        let story = Self { world, id, leader, followers: [1, 2].map(|step| (leader + step) % 3) };
        assert_eq!(story.state().in_sync.len(), 3);
        story
    }

    fn state(&self) -> &PartitionState {
        self.world.store.state(self.id).unwrap()
    }

    fn acknowledges_within(&mut self, time: u64) -> bool {
        let before = self.world.tally.acknowledged;
        for _ in 0..time / 20 {
            self.world.serve_clients(1.0);
            self.world.run_for(millis(20));
        }
        self.world.tally.acknowledged > before
    }

    fn end(&mut self, broker: usize) -> Offset {
        self.world.replica_on(broker, self.id).unwrap().machine.holdings().end
    }

    /// A disk that did not sync when it said so: the broker is down, and its log is as long as it
    /// was earlier.
    fn roll_back(&mut self, broker: usize, end: Offset) {
        self.world.kill(broker, None);
        self.world.harm.rolled_back.push(broker);
        let broker = &mut self.world.brokers[broker];
        broker.vouched.clear();
        broker.disk.mount();
        for (path, _) in broker.disk.files() {
            if path.ends_with("ring") || path.extension().is_some_and(|it| it == "open") {
                let size = if path.ends_with("ring") { 0 } else { 16 + end.0 };
                File::open(&path, Mode::Write).unwrap().set_len(size).unwrap();
            }
        }
    }
}

#[test]
fn a_killed_broker_is_dropped_without_waiting_for_a_timeout() {
    for step in [0, 1] {
        let mut story = Story::new();
        let victim = (story.leader + step) % 3;
        story.world.kill(victim, None);
        assert!(story.acknowledges_within(200));
        assert_eq!(story.state().member(&story.world.brokers[victim].name), None);
    }
}

#[test]
fn one_broken_link_does_not_unseat_the_leader() {
    let mut story = Story::new();
    let epoch = story.state().epoch;
    story.world.cut(story.leader, story.followers[0]);
    story.world.work_for(millis(10_000));
    assert_eq!((story.state().epoch, story.state().in_sync.len()), (epoch, 2));
}

#[test]
fn writes_wait_rather_than_go_below_the_floor() {
    let mut story = Story::new();
    story.world.run_for(millis(100));
    story.followers.into_iter().for_each(|broker| story.world.kill(broker, None));
    assert!(!story.acknowledges_within(5000));
    story.world.start(story.followers[0]);
    assert!(story.acknowledges_within(1000));
}

#[test]
fn a_leader_whose_disk_stalls_is_replaced() {
    let mut story = Story::new();
    story.world.harm.stall(story.leader, millis(60_000));
    assert!(!story.acknowledges_within(4000));
    assert!(story.acknowledges_within(6000));
}

#[test]
fn a_leader_that_can_neither_commit_nor_reach_the_store_is_replaced() {
    let mut story = Story::new();
    story.world.run_for(millis(100));
    story.world.brokers[story.leader].cut_from_store = true;
    story.world.cut(story.leader, story.followers[0]);
    assert!(story.acknowledges_within(4000));
}

#[test]
fn a_power_cut_of_all_brokers_loses_nothing() {
    for loss in [Loss::All, Loss::Tails, Loss::Scattered] {
        let mut story = Story::new();
        story.world.serve_clients(1.0);
        (0..3).for_each(|broker| story.world.kill(broker, Some(loss)));
        story.world.finish();
    }
}

#[test]
fn a_leader_that_returns_without_its_tail_makes_nobody_truncate() {
    for others_restart in [false, true] {
        let mut story = Story::new();
        let end = story.end(story.leader);
        assert!(story.acknowledges_within(500));
        story.world.run_for(millis(500));
        for broker in story.followers.into_iter().filter(|_| others_restart) {
            story.world.kill(broker, None);
        }
        story.roll_back(story.leader, end);
        story.world.finish();
    }
}

#[test]
fn a_copy_that_knows_a_later_commit_keeps_it_and_stops_a_leader_that_lacks_it() {
    let mut story = Story::new();
    let [partner, witness] = story.followers;
    let end = story.end(partner);
    assert!(story.acknowledges_within(500));
    story.world.run_for(millis(500));
    let committed = story.end(witness);
    story.world.brokers[witness].cut_from_store = true;
    for broker in [story.leader, partner] {
        story.world.cut(broker, witness);
        story.roll_back(broker, end);
        story.world.start(broker);
    }
    story.world.run_for(millis(3000));
    assert_eq!(story.state().in_sync.len(), 2);
    story.world.reconnect();
    story.world.run_for(millis(10_000));
    assert_eq!(story.end(witness), committed);
    assert!(!story.acknowledges_within(3000));
}

#[test]
fn logs_agree_after_two_failovers_in_quick_succession() {
    let mut story = Story::new();
    for _ in 0..2 {
        let (leader, epoch) = (index(&story.state().leader.broker), story.state().epoch);
        // It writes what nobody else gets.
        (0..3).for_each(|other| story.world.block(leader, other));
        story.world.serve_clients(1.0);
        story.world.run_for(millis(20));
        story.world.kill(leader, None);
        story.world.reconnect();
        while story.state().epoch == epoch {
            story.world.run_for(millis(1));
        }
        story.world.run_for(millis(5));
        story.world.start(leader);
    }
    story.world.finish();
}
