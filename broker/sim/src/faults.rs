//! What goes wrong.
//!
//! Most faults come in any number and order. Those that take stored data from a copy come one
//! broker at a time, and only when nothing else has cast doubt on a copy, since the promises
//! cover no more.

use std::{collections::BTreeMap, time::Duration};

use memchr::memmem;
use nsq_cluster::{Assignment, Durability, PartitionId};
use nsq_partition::Storage;
use rand::{
    RngExt,
    seq::{IndexedRandom, SliceRandom},
};

use crate::{
    disk::{Disk, Loss, Trouble},
    oracle, store,
    world::{World, index, millis, note},
};

/// Longer than any message is late, and than a link stays open in silence.
const ECHO: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Kill,
    Stop,
    Pause,
    PowerCut,
    /// The process dies in the middle of its disk work, with or without the power.
    Halt,
    Blackout,
    FailedSync,
    ShortWrite,
    DiskStall,
    FlippedBit,
    LostFile,
    WipedDisk,
    OneWayCut,
    LinkCut,
    Isolation,
    StoreCut,
    StoreOutage,
    Move,
    Drain,
    NewBalancer,
    NewTopic,
    NewFloor,
}

impl Fault {
    pub const ALL: [Self; 22] = {
        use Fault::*;
        [
            Kill,
            Stop,
            Pause,
            PowerCut,
            Halt,
            Blackout,
            FailedSync,
            ShortWrite,
            DiskStall,
            FlippedBit,
            LostFile,
            WipedDisk,
            OneWayCut,
            LinkCut,
            Isolation,
            StoreCut,
            StoreOutage,
            Move,
            Drain,
            NewBalancer,
            NewTopic,
            NewFloor,
        ]
    };
}

#[derive(Default)]
pub struct Harm {
    /// The brokers whose copies may have taken new ids, and since when.
    doubted: BTreeMap<usize, Duration>,
    /// The one that may have lost acknowledged messages.
    lossy: Option<usize>,
    /// Those that have lost them without a trace.
    pub rolled_back: Vec<usize>,
    stalls: BTreeMap<usize, Duration>,
}

impl Harm {
    pub fn stalled_until(&self, broker: usize) -> Duration {
        self.stalls.get(&broker).copied().unwrap_or_default()
    }

    pub fn may_lack_tail(&self, broker: usize) -> bool {
        self.rolled_back.contains(&broker)
    }

    pub fn stall(&mut self, broker: usize, until: Duration) {
        self.stalls.insert(broker, until);
    }

    pub fn lose_copy(&mut self, broker: usize, now: Duration) {
        self.doubted.insert(broker, now);
        self.lossy = Some(broker);
    }
}

impl World {
    pub fn strike(&mut self, fault: Fault) {
        self.review_harm();
        let id = *store::partitions(&self.store.view).choose(&mut self.random).unwrap();
        let [any, other] = [(); 2].map(|()| self.random.random_range(0..self.brokers.len()));
        let leader = self.store.state(id).map(|state| index(&state.leader.broker));
        let victim = leader.filter(|_| self.random.random_bool(0.4)).unwrap_or(any);
        let topic = self.random.random_range(0..self.setup.topics.len());
        note!(self, "{fault:?}, perhaps on broker {victim}");
        match fault {
            Fault::Kill => self.kill(victim, None),
            Fault::Stop => self.stop(victim),
            Fault::Pause => {
                let time = self.up_to(millis(4000));
                self.pause(victim, time);
            }
            Fault::PowerCut => {
                let loss = self.choose_loss(victim);
                self.kill(victim, loss);
            }
            Fault::Halt => {
                self.brokers[victim].loss_on_halt = self.choose_loss(victim);
                self.arm(victim, Trouble::Halt);
            }
            Fault::Blackout => self.black_out(),
            Fault::FailedSync if self.may_doubt(victim) => {
                self.tally.failed_syncs += 1;
                self.arm(victim, Trouble::FailedSync);
            }
            Fault::ShortWrite => self.arm(victim, Trouble::ShortWrite),
            Fault::DiskStall => {
                let until = self.elapsed + self.up_to(millis(7000));
                self.harm.stall(victim, until);
            }
            Fault::FlippedBit => self.flip_bit(victim),
            Fault::LostFile => self.lose_file(victim),
            Fault::WipedDisk if self.may_lose(victim) => self.wipe(victim),
            Fault::FailedSync | Fault::WipedDisk => {}
            Fault::OneWayCut if self.random.random() => self.block(victim, other),
            Fault::OneWayCut => self.block(other, victim),
            Fault::LinkCut => self.cut(victim, other),
            Fault::Isolation => (0..self.brokers.len()).for_each(|other| self.cut(victim, other)),
            Fault::StoreCut => self.brokers[victim].cut_from_store = true,
            Fault::StoreOutage => {
                self.brokers.iter_mut().for_each(|broker| broker.cut_from_store = true);
                self.store.session = None;
            }
            Fault::Move => self.move_by_hand(id),
            Fault::Drain => {
                let drains: bool = self.random.random();
                self.mark(victim, |it| (it.marks.draining, it.marks.cordoned) = (drains, !drains));
            }
            Fault::NewBalancer => self.replace_balancer(),
            Fault::NewTopic => self.create_topic(topic),
            Fault::NewFloor => {
                let config = &self.setup.topics[topic];
                let floor =
                    self.random.random_range(config.min_in_sync..=config.replication_factor);
                self.configure_topic(topic, |config| config.min_in_sync = floor);
            }
        }
    }

    /// Mends the network and the store.
    pub fn reconnect(&mut self) {
        note!(self, "all is connected");
        self.unblock_all();
        self.store.session = self.store.session.or(Some(self.unique()));
        for broker in 0..self.brokers.len() {
            if std::mem::take(&mut self.brokers[broker].cut_from_store) {
                self.send_view(broker);
            }
        }
    }

    pub fn calm_down(&mut self) {
        self.stormy = false;
        self.reconnect();
        for broker in 0..self.brokers.len() {
            self.brokers[broker].disk.disarm();
            self.mark(broker, |record| record.marks = Default::default());
            self.start(broker);
        }
    }

    pub fn wipe(&mut self, broker: usize) {
        self.tally.wiped_disks += 1;
        self.kill(broker, Some(Loss::All));
        self.brokers[broker].disk = Disk::new(self.random.random());
        self.brokers[broker].vouched.clear();
    }

    pub fn cut(&mut self, a: usize, b: usize) {
        self.block(a, b);
        self.block(b, a);
    }

    fn arm(&mut self, broker: usize, trouble: Trouble) {
        let calls = self.random.random_range(0..30);
        self.brokers[broker].disk.arm(trouble, calls);
        // Closing and recovering are where most of the delicate calls are.
        match self.random.random_range(0..6) {
            0 => self.kill(broker, None),
            1 | 2 => {
                let loss = self.choose_loss(broker);
                self.kill(broker, loss)
            }
            3 => self.stop(broker),
            _ => {}
        }
    }

    fn move_by_hand(&mut self, id: PartitionId) {
        let count = store::find(&self.store.view, id).unwrap().0.config.replication_factor;
        let mut replicas: Vec<_> = self.brokers.iter().map(|it| it.name.clone()).collect();
        replicas.shuffle(&mut self.random);
        replicas.truncate(count as usize);
        self.assign(id, Assignment { leader: replicas[0].clone(), replicas });
    }

    /// Stops doubting the brokers whose copies are all what the metadata says.
    fn review_harm(&mut self) {
        let nobody_sleeps = (0..self.brokers.len()).all(|it| self.paused_until(it).is_none());
        for (broker, since) in self.harm.doubted.clone() {
            let disk = &self.brokers[broker].disk;
            if disk.armed().is_some()
                || disk.is_spoilt()
                || !nobody_sleeps
                || !self.is_awake(broker)
            {
                self.harm.doubted.insert(broker, self.elapsed);
            } else if self.elapsed > since + ECHO && self.is_as_named(broker) {
                self.harm.doubted.remove(&broker);
                self.harm.lossy.take_if(|lossy| *lossy == broker);
            }
        }
    }

    fn is_as_named(&mut self, broker: usize) -> bool {
        let name = self.brokers[broker].name.clone();
        store::partitions(&self.store.view).into_iter().all(|id| {
            let copy = self.replica_on(broker, id).map(|replica| replica.machine.storage().copy());
            let mut named = self.store.possible_states(id).filter_map(|state| state.member(&name));
            named.all(|member| Some(member.copy) == copy)
        })
    }

    /// Whether the promises cover this broker's loss of stored data. If so, counts on it.
    pub fn may_lose(&mut self, broker: usize) -> bool {
        // Until a partition has taken a publish, a mere restart may give an empty copy a new id.
        let is_used = |id: &PartitionId| self.oracle.frontier(*id).is_some();
        let may = self.setup.topics.iter().all(|topic| topic.min_in_sync >= 2)
            && store::partitions(&self.store.view).iter().all(is_used)
            && self.harm.doubted.keys().all(|doubted| *doubted == broker);
        if may {
            self.harm.lose_copy(broker, self.elapsed);
        }
        may
    }

    /// The same for the loss of what it has not synced, if that may show as damage.
    fn may_doubt(&mut self, broker: usize) -> bool {
        if self.has_buffered_topic() {
            return self.may_lose(broker);
        }
        let may = self.harm.lossy.is_none_or(|lossy| lossy == broker);
        if may {
            self.harm.doubted.insert(broker, self.elapsed);
        }
        may
    }

    fn has_buffered_topic(&self) -> bool {
        self.setup.topics.iter().any(|topic| topic.durability == Durability::Buffered)
    }

    /// `None` if the promises do not cover a power cut.
    fn choose_loss(&mut self, broker: usize) -> Option<Loss> {
        let loss = *[Loss::All, Loss::Tails, Loss::Scattered].choose(&mut self.random).unwrap();
        self.may_doubt(broker).then_some(loss)
    }

    /// Cuts the power to every broker. A `Buffered` topic keeps what any in-sync copy had synced.
    pub fn black_out(&mut self) {
        let (all, buffered) = (0..self.brokers.len(), self.has_buffered_topic());
        let in_doubt = !self.harm.doubted.is_empty() || !self.store.swaps.is_empty();
        if self.harm.lossy.is_some() || (buffered && in_doubt) {
            return;
        }
        self.tally.blackouts += 1;
        for broker in all {
            self.harm.doubted.insert(broker, self.elapsed);
            let loss = if buffered { Some(Loss::All) } else { self.choose_loss(broker) };
            self.kill(broker, loss);
        }
        for id in store::partitions(&self.store.view) {
            let (topic, partition) = store::find(&self.store.view, id).unwrap();
            if topic.config.durability == Durability::Buffered {
                let disks = || partition.in_sync().map(|name| &self.brokers[index(name)].disk);
                self.oracle.forgive_tail(id, |message| {
                    let holds = |file: &[u8]| memmem::find(file, &oracle::body(message)).is_some();
                    disks().any(|disk| disk.any_file(holds))
                });
            }
        }
    }
}
