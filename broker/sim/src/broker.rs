//! One machine and its process. It keeps replicas as nsqd's roster and keepers do, without tasks.

use std::{collections::BTreeMap, fmt, path::Path, sync::Arc, time::Duration};

use nsq_cluster::{BrokerId, PartitionId, PartitionState, Versioned, View};
use nsq_data::{DataDirectory, DataError, LocalLog, Space};
use nsq_log::Ring;
use nsq_partition::{Metadata, Pressure, ReplicaMessage};
use rand::RngExt;

use crate::{
    checks::Vouched,
    disk::{Disk, Loss},
    network::SILENCE,
    replica::Replica,
    ring::RingWriter,
    store,
    world::{Event, Place, World, millis, note},
};

const ROOT: &str = "/data";
const REOPEN_PAUSE: Duration = Duration::from_millis(50);

#[derive(Debug)]
pub enum ProcessEvent {
    Message {
        from: usize,
        life: u64,
        partition: PartitionId,
        message: ReplicaMessage,
    },
    CheckLink(usize),
    View(Watched),
    Reopen(PartitionId),
    /// The next step of a write to the ring.
    Ring,
    Sweep,
    /// The end of a graceful stop.
    Exit,
}

pub struct Watched(Arc<View>);

impl From<Arc<View>> for Watched {
    fn from(view: Arc<View>) -> Self {
        Self(view)
    }
}

impl fmt::Debug for Watched {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.revision.fmt(f)
    }
}

pub struct Broker {
    pub name: BrokerId,
    pub disk: Disk,
    pub process: Option<Process>,
    pub cut_from_store: bool,
    /// What becomes of unsynced writes if the process dies in a call to its disk.
    pub loss_on_halt: Option<Loss>,
    pub vouched: BTreeMap<PartitionId, Vouched>,
}

pub struct Process {
    life: u64,
    pub data: DataDirectory,
    pub space: Arc<Space>,
    pub ring: RingWriter,
    view: Arc<View>,
    pub keepers: BTreeMap<PartitionId, Keeper>,
    /// The life of each broker that it has a link from.
    pub hears: Vec<Option<u64>>,
    paused_until: Duration,
}

#[derive(Default)]
pub struct Keeper {
    pub replica: Option<Box<Replica>>,
    last_state: Option<Versioned<PartitionState>>,
    /// A log that has yet to record what it may have lost.
    closing: Option<LocalLog>,
    resting: bool,
}

impl Broker {
    pub fn new(index: usize, seed: u64) -> Self {
        Self {
            name: BrokerId::new(&index.to_string()),
            disk: Disk::new(seed),
            process: None,
            cut_from_store: false,
            loss_on_halt: None,
            vouched: BTreeMap::new(),
        }
    }
}

impl World {
    pub fn life(&self, broker: usize) -> Option<u64> {
        self.brokers[broker].process.as_ref().map(|process| process.life)
    }

    pub fn process(&mut self, broker: usize) -> &mut Process {
        self.brokers[broker].process.as_mut().expect("the broker runs")
    }

    pub fn paused_until(&self, broker: usize) -> Option<Duration> {
        Some(self.brokers[broker].process.as_ref()?.paused_until).filter(|it| *it > self.elapsed)
    }

    pub fn is_awake(&self, broker: usize) -> bool {
        self.life(broker).is_some() && self.paused_until(broker).is_none()
    }

    pub fn tell(&mut self, delay: Duration, broker: usize, event: ProcessEvent) {
        if let Some(life) = self.life(broker) {
            self.after(delay, Event::Process { broker, life, event });
        }
    }

    /// A broker's open replicas.
    pub fn places(&self, broker: usize) -> Vec<Place> {
        let keepers = self.brokers[broker].process.iter().flat_map(|process| &process.keepers);
        keepers.filter_map(|(_, keeper)| Some(keeper.replica.as_ref()?.place)).collect()
    }

    fn keeper(&mut self, broker: usize, id: PartitionId) -> Option<&mut Keeper> {
        self.brokers[broker].process.as_mut()?.keepers.get_mut(&id)
    }

    /// With its broker's disk mounted.
    pub fn replica_on(&mut self, broker: usize, id: PartitionId) -> Option<&mut Replica> {
        self.brokers[broker].disk.mount();
        self.keeper(broker, id)?.replica.as_deref_mut()
    }

    pub fn replica(&mut self, place: Place) -> Option<&mut Replica> {
        self.replica_on(place.broker, place.partition).filter(|replica| replica.place == place)
    }

    /// A broker reads the metadata before it does anything, so it cannot start without the store.
    pub fn start(&mut self, broker: usize) {
        if self.life(broker).is_some() {
            return;
        }
        let opened = (!self.brokers[broker].cut_from_store).then(|| self.open_directory(broker));
        let Some(Ok((data, ring, on_disk))) = opened else {
            self.die_if_halted(broker);
            return self.after(millis(300), Event::Start(broker));
        };
        note!(self, "broker {broker} starts");
        self.brokers[broker].process = Some(Process {
            life: self.unique(),
            data,
            space: Arc::new(Space::new(ROOT.into())),
            ring: RingWriter::new(ring),
            view: self.store.view.clone(),
            keepers: on_disk.into_iter().map(|id| (id, Keeper::default())).collect(),
            hears: vec![None; self.brokers.len()],
            paused_until: Duration::ZERO,
        });
        self.announce(broker, Duration::ZERO);
        self.tell(millis(100), broker, ProcessEvent::Sweep);
        self.follow_view(broker);
    }

    pub fn open_directory(
        &mut self,
        broker: usize,
    ) -> Result<(DataDirectory, Ring, Vec<PartitionId>), DataError> {
        self.brokers[broker].disk.mount();
        self.excuse_damage(broker);
        let data = DataDirectory::lock(Path::new(ROOT))?;
        data.claim("simulated", &self.brokers[broker].name)?;
        let (ring, replicas) = (data.renew_ring(self.setup.ring_bytes)?, data.replicas()?);
        Ok((data, ring, replicas))
    }

    /// Ends the process, if there is one. With a `loss`, by cutting the power.
    pub fn kill(&mut self, broker: usize, loss: Option<Loss>) {
        note!(self, "broker {broker} dies, losing {loss:?}");
        self.brokers[broker].process = None;
        self.brokers[broker].disk.resume();
        // A machine without power closes no connection.
        self.announce(broker, if loss.is_some() { SILENCE } else { Duration::ZERO });
        if let Some(loss) = loss {
            self.tally.power_cuts += 1;
            self.brokers[broker].disk.cut_power(loss);
        }
        if let Some(most) = self.setup.restart_within {
            let delay = if self.random.random() { self.up_to(most) } else { self.latency() };
            self.after(delay, Event::Start(broker));
        }
    }

    pub fn die_if_halted(&mut self, broker: usize) -> bool {
        let halted = self.brokers[broker].disk.has_halted();
        if halted {
            self.kill(broker, self.brokers[broker].loss_on_halt);
        }
        halted
    }

    pub fn pause(&mut self, broker: usize, time: Duration) {
        if self.is_awake(broker) {
            self.places(broker).into_iter().for_each(|place| self.forget_answers(place));
            self.process(broker).paused_until = self.elapsed + time;
            self.announce(broker, SILENCE);
        }
    }

    /// As on SIGTERM.
    pub fn stop(&mut self, broker: usize) {
        if self.is_awake(broker) {
            self.places(broker)
                .into_iter()
                .for_each(|it| self.act(it, |machine, _| machine.leave()));
            let delay = self.up_to(millis(200));
            self.tell(delay, broker, ProcessEvent::Exit);
        }
    }

    pub fn handle_process(&mut self, broker: usize, event: ProcessEvent) {
        match event {
            ProcessEvent::Message { from, life, partition, message } => {
                if self.process(broker).hears[from] == Some(life) {
                    self.receive(broker, from, partition, message);
                }
            }
            ProcessEvent::CheckLink(peer) => self.check_link(broker, peer),
            // A watch may be late, but never goes back.
            ProcessEvent::View(Watched(view)) => {
                if view.revision > self.process(broker).view.revision {
                    self.process(broker).view = view;
                    self.follow_view(broker);
                }
            }
            ProcessEvent::Reopen(id) => {
                self.keeper(broker, id).into_iter().for_each(|keeper| keeper.resting = false);
                self.keep(broker, id);
            }
            ProcessEvent::Ring => self.step_ring(broker),
            ProcessEvent::Sweep => self.sweep(broker),
            ProcessEvent::Exit => {
                self.places(broker).into_iter().for_each(|place| self.close(place));
                if let Some(process) = self.brokers[broker].process.take()
                    && !process.ring.into_ring().is_held()
                {
                    self.brokers[broker].disk.mount();
                    Ring::create(&process.data.ring, 0).ok();
                }
                if !self.die_if_halted(broker) {
                    self.kill(broker, None);
                }
            }
        }
    }

    fn sweep(&mut self, broker: usize) {
        self.tell(millis(if self.stormy { 700 } else { 5000 }), broker, ProcessEvent::Sweep);
        let pressure = match self.stormy && self.setup.short_of_space {
            true => {
                [Pressure::None, Pressure::Some, Pressure::Critical][self.random.random_range(0..3)]
            }
            false => Pressure::None,
        };
        let forgets = self.mishap(0.2);
        for place in self.places(broker) {
            self.act(place, |machine, now| {
                machine.tidy(pressure, now);
                // The second call finds the log unused, so it gives up its memory.
                (0..1 + usize::from(forgets)).for_each(|_| machine.storage().rest());
            });
        }
    }

    fn follow_view(&mut self, broker: usize) {
        let process = self.process(broker);
        let mut ids = store::partitions(&process.view);
        ids.extend(
            process.keepers.keys().filter(|id| process.view.deleted.contains_key(&id.topic)),
        );
        ids.into_iter().for_each(|id| self.keep(broker, id));
    }

    /// Takes one replica towards what the broker's view asks.
    fn keep(&mut self, broker: usize, id: PartitionId) {
        let Broker { name, process: Some(process), .. } = &mut self.brokers[broker] else { return };
        let Some((topic, partition)) = store::find(&process.view, id) else {
            return self.delete(broker, id);
        };
        let last_state = process.keepers.get(&id).and_then(|keeper| keeper.last_state.clone());
        let states = partition.state.clone().into_iter().chain(last_state);
        let metadata = Metadata {
            topic: topic.clone(),
            assignment: partition.wanted().cloned(),
            state: states.max_by_key(|state| (state.value.epoch, state.revision)),
        };
        if metadata.involves(name) {
            process.keepers.entry(id).or_default();
        }
        let Some(keeper) = process.keepers.get(&id).filter(|keeper| !keeper.resting) else {
            return;
        };
        if keeper.replica.is_none() && self.finish_closing(broker, id) {
            self.open(broker, id, metadata.clone());
        }
        let Some(place) = self.replica_on(broker, id).map(|replica| replica.place) else { return };
        let mut superseded = false;
        self.may_cut(place);
        self.act(place, |machine, now| {
            machine.storage().set_durability(metadata.topic.config.durability);
            machine.configure(metadata, now);
            superseded = machine.is_superseded();
        });
        if superseded {
            self.delete(broker, id);
        }
    }

    fn open(&mut self, broker: usize, id: PartitionId, metadata: Metadata) {
        self.excuse_damage(broker);
        let opened = self.open_replica(broker, id, metadata);
        if self.die_if_halted(broker) {
            return;
        }
        match opened {
            Ok(replica) => {
                self.keeper(broker, id).unwrap().replica = Some(Box::new(replica));
                self.check_recovery(broker, id);
            }
            Err(error) => {
                note!(self, "broker {broker} cannot open {id}: {error}");
                self.reopen_later(broker, id);
            }
        }
    }

    /// Ends one life of a replica. Another follows if it is still wanted.
    pub fn close(&mut self, place: Place) {
        let Place { broker, partition: id, .. } = place;
        let Some(replica) = self.keeper(broker, id).and_then(|it| it.replica.take()) else {
            return;
        };
        let (log, state) = self.end_replica(*replica);
        let keeper = self.keeper(broker, id).unwrap();
        (keeper.closing, keeper.last_state) = (Some(log), state);
        if self.finish_closing(broker, id) {
            self.reopen_later(broker, id);
        }
    }

    /// Returns whether the files may be opened again.
    fn finish_closing(&mut self, broker: usize, id: PartitionId) -> bool {
        self.brokers[broker].disk.mount();
        let keeper = self.keeper(broker, id).unwrap();
        keeper.closing.take_if(|log| log.close().is_ok());
        let closed = keeper.closing.is_none();
        if !closed {
            self.reopen_later(broker, id);
        }
        !self.die_if_halted(broker) && closed
    }

    fn reopen_later(&mut self, broker: usize, id: PartitionId) {
        self.keeper(broker, id).unwrap().resting = true;
        self.tell(REOPEN_PAUSE, broker, ProcessEvent::Reopen(id));
    }

    fn delete(&mut self, broker: usize, id: PartitionId) {
        if let Some(place) = self.replica_on(broker, id).map(|replica| replica.place) {
            self.close(place);
        }
        if self.keeper(broker, id).is_none_or(|keeper| keeper.closing.is_some()) {
            return;
        }
        note!(self, "broker {broker} deletes {id}");
        self.check_deletion(broker, id);

        let process = self.process(broker);
        process.keepers.remove(&id);
        // nsqd does not try again before its next start. Here that would fail the final check.
        if process.data.delete_replica(id).is_err() {
            process.keepers.insert(id, Keeper::default());
            self.reopen_later(broker, id);
        }
        self.die_if_halted(broker);
    }
}
