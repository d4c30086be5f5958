//! The real state machines on a simulated clock, network, disk and metadata store.
//!
//! `SEEDS=100..101` replays one seed.

mod channels;
mod disk;
mod oracle;
mod world;

use std::{ops::Range, time::Duration};

use disk::Disk;
use nsq_cluster::{Assignment, Durability, TopicConfig};
use nsq_log::Offset;
use nsq_partition::{Pressure, Storage};
use rand::{RngExt, seq::SliceRandom};
use world::{BROKERS, World, index, name};

const TICK: Duration = Duration::from_millis(20);

fn run(world: &mut World, time: Duration, publish: bool) {
    for _ in 0..time.as_millis() / TICK.as_millis() {
        world.serve_clients(publish);
        world.run_for(TICK);
    }
}

/// Whether another copy that the state names would outlive the loss of this broker's disk, even
/// if a swap that is under way drops one more.
fn can_lose(world: &mut World, broker: usize) -> bool {
    // The first swap may be under way, and with a floor of one it names the only copy.
    let Some(state) = world.state().cloned() else {
        return world.metadata.topic.config.min_in_sync >= 2;
    };
    let intact = state.in_sync.iter().filter(|member| {
        let host = &mut world.brokers[index(&member.broker)];
        member.copy
            == host.partition.as_mut().map_or(host.disk.copy, |partition| partition.storage().copy)
    });
    let others = intact.filter(|member| member.broker != name(broker)).count();
    state.floor >= 2
        && others + 1 >= state.in_sync.len()
        && others >= 1
        && state.member(&name(broker)).is_some()
        && state.in_sync.len() == 3
}

fn strike(world: &mut World) {
    let buffered = world.metadata.topic.config.durability == Durability::Buffered;
    let leader = world.state().map_or(0, |state| index(&state.leader.broker));
    let other = world.random.random_range(0..BROKERS);
    let victim =
        if world.random.random_bool(0.4) { leader } else { world.random.random_range(0..BROKERS) };
    match world.random.random_range(0..14) {
        0 => world.kill(victim),
        1 if !buffered || can_lose(world, victim) => {
            world.kill(victim);
            world.brokers[victim].disk.cut_power(world.random.random_range(0..3));
        }
        2 if !buffered && world.random.random_bool(0.3) => {
            for broker in 0..BROKERS {
                world.kill(broker);
                world.brokers[broker].disk.cut_power(world.random.random_range(0..2));
            }
        }
        3 if can_lose(world, victim) => {
            world.kill(victim);
            world.brokers[victim].disk = Disk::new(world.unique(), buffered);
        }
        4 => world.set_link(victim, other, false),
        5 => (0..BROKERS).for_each(|other| world.set_link(victim, other, false)),
        6 => world.brokers[victim].cut_from_store = true,
        7 => {
            let mut replicas: Vec<_> = (0..BROKERS).map(name).collect();
            replicas.shuffle(&mut world.random);
            replicas.truncate(world.metadata.topic.config.replication_factor as usize);
            world.metadata.assignment = Some(Assignment { leader: replicas[0].clone(), replicas });
            world.announce_metadata();
        }
        8 => {
            world.with(victim, |partition, _| partition.leave());
            run(world, 5 * TICK, true);
            world.kill(victim);
        }
        9 => world.with(victim, |partition, _| {
            let disk = partition.storage();
            (disk.cold_before, disk.warm) = (disk.end(), Default::default());
        }),
        10 => heal(world),
        _ => world.start(other),
    }
    for _ in 0..2 {
        let pressure =
            [Pressure::None, Pressure::Some, Pressure::Critical][world.random.random_range(0..3)];
        world.with(leader, |partition, now| partition.tidy(pressure, now));
    }
}

fn heal(world: &mut World) {
    for broker in 0..BROKERS {
        world.start(broker);
        world.brokers[broker].cut_from_store = false;
    }
    world.announce_metadata();
}

fn assert_settled(world: &mut World) {
    assert_eq!(world.oracle.unfinished(), [], "acknowledged and never finished");
    let (state, assignment) =
        (world.state().unwrap().clone(), world.metadata.assignment.clone().unwrap());
    assert!(
        state.covers(&assignment) && state.in_sync.len() == assignment.replicas.len(),
        "{state:?}"
    );
    assert_eq!(state.leader.broker, assignment.leader);

    let mut logs = state.in_sync.iter().map(|member| {
        let partition = world.brokers[index(&member.broker)].partition.as_mut().unwrap();
        for channel in partition.stats().into_iter().flat_map(|stats| stats.channels) {
            assert_eq!((channel.depth, channel.in_flight, channel.deferred), (0, 0, 0));
        }
        partition
            .storage()
            .batches
            .iter()
            .rev()
            .map(|batch| batch.bytes().clone())
            .collect::<Vec<_>>()
    });
    let first = logs.next().unwrap();
    assert!(logs.all(|log| log.iter().zip(&first).all(|(a, b)| a == b)), "the replicas differ");
}

fn seeds() -> Range<u64> {
    let range = std::env::var("SEEDS").unwrap_or_else(|_| "0..150".to_owned());
    let (start, end) = range.split_once("..").expect("SEEDS is a range, such as 0..100");
    start.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn nothing_acknowledged_is_lost_and_all_drains_once_the_faults_stop() {
    let (mut acknowledged, mut epochs, mut trimmed) = (0, 0, 0);
    for seed in seeds() {
        println!("seed {seed}");
        let config = TopicConfig {
            durability: if seed % 3 == 0 { Durability::Buffered } else { Durability::Fsync },
            ordered: seed % 4 == 0,
            retention: Duration::from_secs(2),
            ..TopicConfig::replicated([3, 3, 3, 2, 1][seed as usize % 5])
        };
        let mut world = World::new(seed, config);
        world.stormy = true;
        for _ in 0..40 {
            let pause = TICK * world.random.random_range(1..50);
            run(&mut world, pause, true);
            strike(&mut world);
        }
        world.stormy = false;
        heal(&mut world);
        run(&mut world, Duration::from_secs(30), false);
        let before = world.oracle.acknowledged.len();
        run(&mut world, Duration::from_secs(1), true);
        assert!(world.oracle.acknowledged.len() > before, "publishes are not acknowledged");
        run(&mut world, Duration::from_secs(150), false);
        assert_settled(&mut world);

        acknowledged += world.oracle.acknowledged.len();
        epochs += world.state().unwrap().epoch.0;
        let leader = index(&world.state().unwrap().leader.broker);
        world.with(leader, |it, _| {
            trimmed += u64::from(it.storage().segments()[0].start > Offset(0))
        });
    }
    let runs = seeds().count();
    println!(
        "{runs} runs, {acknowledged} messages acknowledged, {epochs} epochs, {trimmed} logs trimmed"
    );
    assert!(
        runs < 50 || (epochs > 3 * runs as u64 && trimmed > runs as u64 / 2),
        "the faults did too little"
    );
}

fn calm_world() -> World {
    let mut world = World::new(0, TopicConfig::replicated(3));
    run(&mut world, Duration::from_secs(2), true);
    assert_eq!(world.state().unwrap().in_sync.len(), 3);
    world
}

#[test]
fn a_killed_broker_is_dropped_without_waiting_for_a_timeout() {
    for victim in [0, 1] {
        let mut world = calm_world();
        world.kill(victim);
        let before = world.oracle.acknowledged.len();
        run(&mut world, 5 * TICK, true);
        assert!(world.oracle.acknowledged.len() > before);
        assert_eq!(world.state().unwrap().member(&name(victim)), None);
    }
}

#[test]
fn one_broken_link_does_not_unseat_the_leader() {
    let mut world = calm_world();
    world.set_link(0, 1, false);
    run(&mut world, Duration::from_secs(10), true);
    let state = world.state().unwrap();
    assert_eq!((state.epoch.0, state.in_sync.len()), (1, 2));
}

#[test]
fn writes_wait_rather_than_go_below_the_floor() {
    let mut world = calm_world();
    world.kill(1);
    world.kill(2);
    let before = world.oracle.acknowledged.len();
    run(&mut world, Duration::from_secs(10), true);
    assert_eq!(world.oracle.acknowledged.len(), before);
    world.start(1);
    run(&mut world, Duration::from_secs(1), false);
    assert!(world.oracle.acknowledged.len() > before);
}
