//! Single faults whose outcome is known in advance, and faults beyond what the seeds may do.

use std::time::Duration;

use nsq_cluster::{Durability, PartitionId, PartitionState, TopicConfig};
use nsq_log::{
    Offset,
    fs::{File, Mode},
};
use nsq_partition::Pressure;

use crate::{
    disk::{Loss, Trouble},
    scenario::Setup,
    store,
    world::{World, index, millis},
};

macro_rules! stories {
    ($($name:ident,)*) => {
        /// Each panics if it goes wrong.
        pub const STORIES: &[(&str, fn())] = &[$((stringify!($name), $name),)*];

        #[cfg(test)]
        mod tests {
            $(#[test] fn $name() { super::$name() })*
        }
    };
}

stories! {
    a_killed_broker_is_dropped_without_waiting_for_a_timeout,
    one_broken_link_does_not_unseat_the_leader,
    writes_wait_rather_than_go_below_the_floor,
    a_leader_whose_disk_stalls_is_replaced,
    a_leader_that_can_neither_commit_nor_reach_the_store_is_replaced,
    a_power_cut_of_all_brokers_loses_nothing,
    a_leader_that_returns_without_its_tail_makes_nobody_truncate,
    a_copy_that_knows_a_later_commit_keeps_it_and_stops_a_leader_that_lacks_it,
    logs_agree_after_two_failovers_in_quick_succession,
    a_leader_that_cannot_commit_stops_delivering,
    a_partition_waits_when_the_files_of_its_in_sync_copies_are_gone,
    a_copy_whose_ring_is_damaged_takes_a_new_id,
    a_power_cut_at_any_point_of_a_graceful_stop_hides_no_loss,
    a_second_power_cut_just_after_the_ring_is_restored_loses_nothing,
    a_buffered_topic_keeps_what_one_copy_had_synced,
    a_power_cut_after_trimming_leaves_a_whole_log,
    a_power_cut_while_deferred_messages_are_moved_loses_none,
    a_report_from_an_earlier_epoch_commits_nothing,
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
        Self::with(0, |_| ())
    }

    fn with(seed: u64, change: impl FnOnce(&mut Setup)) -> Self {
        let mut setup = Setup {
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
        change(&mut setup);
        let mut world = World::new(seed, setup);
        world.stormy = true;
        world.work_for(millis(3000));
        let id = store::partitions(&world.store.view)[0];
        let leader = index(&world.store.state(id).unwrap().leader.broker);
        let story = Self { world, id, leader, followers: [1, 2].map(|step| (leader + step) % 3) };
        assert_eq!(story.state().in_sync.len(), story.world.brokers.len());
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

    fn tidy(&mut self) {
        let place = self.world.places(self.leader)[0];
        self.world.act(place, |machine, now| machine.tidy(Pressure::Critical, now));
        self.world.run_for(millis(200));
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

fn a_killed_broker_is_dropped_without_waiting_for_a_timeout() {
    for step in [0, 1] {
        let mut story = Story::new();
        let victim = (story.leader + step) % 3;
        story.world.kill(victim, None);
        assert!(story.acknowledges_within(200));
        assert_eq!(story.state().member(&story.world.brokers[victim].name), None);
    }
}

fn one_broken_link_does_not_unseat_the_leader() {
    let mut story = Story::new();
    let epoch = story.state().epoch;
    story.world.cut(story.leader, story.followers[0]);
    story.world.work_for(millis(10_000));
    assert_eq!((story.state().epoch, story.state().in_sync.len()), (epoch, 2));
}

fn writes_wait_rather_than_go_below_the_floor() {
    let mut story = Story::new();
    story.world.run_for(millis(100));
    story.followers.into_iter().for_each(|broker| story.world.kill(broker, None));
    assert!(!story.acknowledges_within(5000));
    story.world.start(story.followers[0]);
    assert!(story.acknowledges_within(1000));
}

fn a_leader_whose_disk_stalls_is_replaced() {
    let mut story = Story::new();
    story.world.harm.stall(story.leader, millis(60_000));
    assert!(!story.acknowledges_within(4000));
    assert!(story.acknowledges_within(6000));
}

fn a_leader_that_can_neither_commit_nor_reach_the_store_is_replaced() {
    let mut story = Story::new();
    story.world.run_for(millis(100));
    story.world.brokers[story.leader].cut_from_store = true;
    story.world.cut(story.leader, story.followers[0]);
    assert!(story.acknowledges_within(4000));
}

fn a_power_cut_of_all_brokers_loses_nothing() {
    for loss in [Loss::All, Loss::Tails, Loss::Scattered] {
        let mut story = Story::new();
        story.world.serve_clients(1.0);
        (0..3).for_each(|broker| story.world.kill(broker, Some(loss)));
        story.world.finish();
    }
}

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
    let epoch = story.state().epoch;
    assert!(!story.acknowledges_within(3000));
    assert_eq!(story.state().epoch, epoch);
}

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

fn a_leader_that_cannot_commit_stops_delivering() {
    let mut story = Story::new();
    story.world.run_for(millis(100));
    story.followers.into_iter().for_each(|broker| story.world.kill(broker, None));
    assert!(!story.acknowledges_within(1500));
    let delivered = story.world.tally.delivered;
    story.world.setup.idle_channel = None;
    story.world.work_for(millis(1000));
    assert_eq!(story.world.tally.delivered, delivered);
}

fn a_partition_waits_when_the_files_of_its_in_sync_copies_are_gone() {
    let mut story = Story::new();
    for broker in 0..3 {
        story.world.wipe(broker);
    }
    (0..3).for_each(|broker| story.world.start(broker));
    assert!(!story.acknowledges_within(10_000));
}

fn buffered(setup: &mut Setup) {
    setup.topics[0].durability = Durability::Buffered;
}

fn a_copy_whose_ring_is_damaged_takes_a_new_id() {
    let mut story =
        Story::with(0, |setup| (setup.sync_interval, setup.ring_bytes) = (millis(60_000), 1 << 20));
    let victim = story.followers[0];
    story.world.kill(victim, Some(Loss::All));
    for page in 0..256 {
        story.world.brokers[victim].disk.flip("/data/ring".as_ref(), page * 4096, 0);
    }
    story.world.finish();
}

fn a_power_cut_at_any_point_of_a_graceful_stop_hides_no_loss() {
    for calls in 0..12 {
        let mut story = Story::with(0, |setup| {
            buffered(setup);
            setup.sync_interval = millis(60_000);
        });
        let victim = story.followers[0];
        story.world.run_for(millis(500));
        story.world.brokers[victim].loss_on_halt = Some(Loss::All);
        story.world.brokers[victim].disk.arm(Trouble::Halt, calls);
        story.world.stop(victim);
        story.world.run_for(millis(300));
        story.world.finish();
    }
}

fn a_second_power_cut_just_after_the_ring_is_restored_loses_nothing() {
    for seed in 0..30 {
        let mut story = Story::with(seed, |setup| setup.segment_bytes = 100);
        for _ in 0..=seed % 3 {
            story.world.serve_clients(1.0);
            story.world.run_for(millis(3));
        }
        for broker in 0..3 {
            story.world.kill(broker, Some(Loss::All));
            story.world.open_directory(broker).unwrap();
            story.world.kill(broker, Some(Loss::All));
        }
        story.world.finish();
    }
}

fn a_buffered_topic_keeps_what_one_copy_had_synced() {
    let mut story = Story::with(0, buffered);
    for broker in [story.leader, story.followers[0]] {
        story.world.harm.stall(broker, millis(6000));
    }
    assert!(story.acknowledges_within(1000));
    story.world.black_out();
    assert_eq!(story.world.finish().salvages, 1);
}

fn a_power_cut_after_trimming_leaves_a_whole_log() {
    let mut story = Story::with(0, |setup| {
        buffered(setup);
        (setup.segment_bytes, setup.idle_channel) = (300, None);
    });
    story.world.run_for(millis(9000));
    (0..3).for_each(|broker| story.world.harm.stall(broker, millis(14_000)));
    story.tidy();
    story.world.black_out();
    assert_eq!(story.world.finish().logs_with_gaps, 0);
}

fn a_power_cut_while_deferred_messages_are_moved_loses_none() {
    for seed in 0..60 {
        let mut story = Story::with(seed, |setup| {
            (setup.brokers, setup.idle_channel) = (1, None);
            setup.topics = vec![TopicConfig::replicated(1)];
        });
        story.world.run_for(millis(200));
        story.world.harm.stall(0, millis(5000));
        (0..3).for_each(|_| story.tidy());
        story.world.kill(0, Some(Loss::Scattered));
        story.world.finish();
    }
}

fn a_report_from_an_earlier_epoch_commits_nothing() {
    let mut story = Story::new();
    let (leader, [ahead, behind], epoch) = (story.leader, story.followers, story.state().epoch);
    story.world.run_for(millis(500));
    story.world.harm.stall(leader, millis(60_000));
    story.world.block(leader, behind);
    story.world.network.tap = Some(Vec::new());
    assert!(!story.acknowledges_within(200));
    let late =
        story.world.network.tap.take().unwrap().into_iter().filter(|(from, _)| *from == ahead);
    story.world.kill(ahead, None);
    story.world.kill(leader, Some(Loss::All));
    story.world.harm.stall(leader, Duration::ZERO);
    story.world.reconnect();
    story.world.start(leader);
    story.world.run_for(millis(115));
    assert_eq!((story.state().epoch, index(&story.state().leader.broker)), (epoch + 1, leader));
    late.for_each(|(from, message)| story.world.receive(leader, from, story.id, message));
    assert!(!story.acknowledges_within(200));
}
