//! One run: a seed picks a cluster, a storm of faults hits it, and then all must come right.

use std::time::Duration;

use nsq_cluster::{Durability, PartitionId, TopicConfig};
use nsq_log::Sequence;
use rand::{RngExt, SeedableRng, rngs::SmallRng, seq::IndexedRandom};

use crate::{
    Tally,
    faults::Fault,
    oracle::CHANNELS,
    store,
    world::{World, millis, note},
};

const STRIKES: usize = 25;
/// Well above the longest backoff, and the balancer's wait for a broker that has come back.
const SETTLING_LIMIT: Duration = Duration::from_secs(200);

#[derive(Clone, Debug)]
pub struct Setup {
    pub brokers: usize,
    pub topics: Vec<TopicConfig>,
    pub segment_bytes: u64,
    pub ring_bytes: u64,
    /// How long a log stays unsynced if nothing waits for that.
    pub sync_interval: Duration,
    /// Scales the chance of every small mishap.
    pub roughness: f64,
    pub short_of_space: bool,
    /// It has no consumer until the storm is over.
    pub idle_channel: Option<usize>,
    pub replace_after: Duration,
    /// `None` if a broker that dies stays down.
    pub restart_within: Option<Duration>,
}

impl Setup {
    fn random(random: &mut SmallRng) -> Self {
        let brokers = *[1, 3, 3, 3, 4, 4, 4, 5].choose(random).unwrap();
        let replicas = (*[1, 2, 3, 3, 3, 3, 3, 5].choose(random).unwrap()).min(brokers);
        let (count, buffered) = (random.random_range(1..=2), random.random_bool(0.25));
        let topic = |number| TopicConfig {
            partitions: if count == 1 && random.random_bool(0.3) { 2 } else { 1 },
            durability: if buffered && number == 0 {
                Durability::Buffered
            } else {
                Durability::Fsync
            },
            ordered: random.random_bool(0.25),
            retention: millis(*[1000, 5000, 3_600_000].choose(random).unwrap()),
            ..TopicConfig::replicated(replicas)
        };
        Self {
            brokers: brokers as usize,
            topics: (0..count).map(topic).collect(),
            segment_bytes: *[300, 1500, 20_000].choose(random).unwrap(),
            ring_bytes: *[16, 64, 256].choose(random).unwrap() << 10,
            sync_interval: millis(*[300, 5000].choose(random).unwrap()),
            roughness: *[0.0, 0.3, 1.0, 2.0].choose(random).unwrap(),
            short_of_space: random.random(),
            idle_channel: random.random_bool(0.2).then_some(CHANNELS - 1),
            replace_after: millis(*[1000, 300_000].choose(random).unwrap()),
            restart_within: Some(millis(*[300, 2000, 5000].choose(random).unwrap())),
        }
    }
}

/// Panics if a promise is broken.
pub fn run(seed: u64) -> Tally {
    let mut random = SmallRng::seed_from_u64(seed);
    let mut world = World::new(random.random(), Setup::random(&mut random));
    // A run with a few kinds of fault meets their rare combinations more often than one with all.
    let share = random.random_range(0.15..1.0);
    let mut faults: Vec<_> = Fault::ALL.into_iter().filter(|_| random.random_bool(share)).collect();
    faults.push(*Fault::ALL.choose(&mut random).unwrap());
    note!(world, "{:?}, {faults:?}", world.setup);

    world.stormy = true;
    for _ in 0..STRIKES {
        let lull = world.up_to(millis(*[30, 500, 2000].choose(&mut random).unwrap()));
        world.work_for(lull);
        // Faults do most harm while writes are under way.
        world.serve_clients(1.0);
        let moment = world.up_to(millis(5));
        world.run_for(moment);
        world.strike(*faults.choose(&mut random).unwrap());
        if random.random_bool(0.3) {
            world.reconnect();
        }
    }
    world.finish()
}

impl World {
    pub fn work_for(&mut self, time: Duration) {
        let end = self.elapsed + time;
        while self.elapsed < end {
            self.serve_clients(0.8);
            let longest = if self.random.random_bool(0.3) { 3 } else { 300 };
            let pause = self.up_to(millis(longest));
            self.run_for(pause.min(end - self.elapsed));
        }
    }

    /// Ends the faults. Everything must then drain, and every partition take publishes.
    pub fn finish(mut self) -> Tally {
        self.calm_down();
        self.settle();
        let ids = store::partitions(&self.store.view);
        let before: Vec<_> = ids.iter().map(|id| self.oracle.last_acknowledged(*id)).collect();
        // A publish may be what shows a stalled or spoilt disk, and is then lost in the election.
        for attempts_left in (0..3).rev() {
            self.serve_clients(1.0);
            self.settle();
            let is_mute = |(id, before): &(&PartitionId, &Sequence)| {
                self.oracle.last_acknowledged(**id) == **before
            };
            let Some((id, _)) = ids.iter().zip(&before).find(is_mute) else { break };
            assert!(attempts_left > 0, "a partition takes no publish: {id}");
        }
        self.check_files();
        self.tally
    }

    /// Runs until nothing has been left to do for a while.
    fn settle(&mut self) {
        let (began, mut calm_looks) = (self.elapsed, 0);
        while calm_looks < 3 {
            self.serve_clients(0.0);
            self.run_for(millis(1000) + (self.elapsed - began) / 8);
            match self.unsettled() {
                Some(problem) if self.elapsed > began + SETTLING_LIMIT => panic!("{problem}"),
                Some(_) => calm_looks = 0,
                None => calm_looks += 1,
            }
        }
    }
}
