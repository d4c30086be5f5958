//! One life of one replica. It gives the state machine its inputs and runs its disk jobs as nsqd's
//! host does, with events in place of threads.

use std::time::Duration;

use nsq_cluster::{PartitionId, PartitionState, Versioned};
use nsq_data::{Chore, DataError, Done, LocalLog};
use nsq_log::{LogError, Sequence, SyncJob, Synced};
use nsq_partition::{ConsumerId, Effect, Instant, Metadata, Now, Partition, ReplicaMessage};
use nsq_protocol::Answer;

use crate::{
    clients::{Clients, Ticket},
    world::{Event, Place, World, index, note},
};

pub type Machine = Partition<LocalLog, Ticket>;

#[derive(Debug)]
pub enum ReplicaEvent {
    Timer,
    Swapped(Option<Versioned<PartitionState>>),
    /// The next step of a sync.
    Sync,
    Chore,
    Pull(ConsumerId),
    Answer(ConsumerId, Vec<(Sequence, Answer)>),
}

/// Time passes before a job runs, and again before its outcome is taken in.
enum Job<Work, Outcome> {
    Begun(Work),
    Ran(Outcome),
}

impl<Work, Outcome> Job<Work, Outcome> {
    fn complete(self, run: impl FnOnce(Work) -> Outcome) -> Outcome {
        match self {
            Self::Begun(work) => run(work),
            Self::Ran(outcome) => outcome,
        }
    }

    /// Returns the outcome when it is time to take it in.
    fn step(slot: &mut Option<Self>, run: impl FnOnce(Work) -> Outcome) -> Option<Outcome> {
        match slot.take()? {
            Self::Begun(work) => *slot = Some(Self::Ran(run(work))),
            Self::Ran(outcome) => return Some(outcome),
        }
        None
    }
}

pub struct Replica {
    pub place: Place,
    pub machine: Machine,
    pub clients: Clients,
    timer: Instant,
    /// When the log is synced if nothing waits for that.
    sync_at: Option<Instant>,
    sync: Option<Job<SyncJob, Result<Synced, LogError>>>,
    chore: Option<Job<Chore, Done>>,
}

impl World {
    pub fn open_replica(
        &mut self,
        broker: usize,
        partition: PartitionId,
        metadata: Metadata,
    ) -> Result<Replica, DataError> {
        let place = Place { broker, partition, life: self.unique() };
        let (name, now) = (self.brokers[broker].name.clone(), self.now());
        let process = self.process(broker);
        let path = process.data.replica_path(partition);
        let log = LocalLog::open(
            &path,
            &metadata.topic,
            process.data.ring.clone(),
            process.space.clone(),
        )?;
        let machine = Machine::open(name, log, self.setup.segment_bytes, metadata, now);
        note!(self, "broker {broker} opens {partition}: {:?}", machine.holdings());
        let (clients, timer) = (Clients::default(), Instant::NEVER);
        Ok(Replica { place, machine, clients, timer, sync_at: None, sync: None, chore: None })
    }

    /// Waits for its jobs, and returns what the next life needs.
    pub fn end_replica(
        &mut self,
        replica: Replica,
    ) -> (LocalLog, Option<Versioned<PartitionState>>) {
        let Replica { place, machine, sync, chore, .. } = replica;
        let state = machine.state().cloned();
        let (mut log, effects) = machine.close();
        effects.into_iter().for_each(|effect| self.carry_out(place, effect));
        self.brokers[place.broker].disk.mount();
        let ring_job = self.process(place.broker).ring.wait_for(place);
        ring_job.into_iter().for_each(|hold| log.finish_ring_job(hold));
        sync.into_iter().for_each(|job| log.finish_sync(job.complete(SyncJob::run)));
        chore.into_iter().for_each(|job| log.finish_chore(job.complete(Chore::run)));
        (log, state)
    }

    pub fn receive(
        &mut self,
        broker: usize,
        from: usize,
        id: PartitionId,
        message: ReplicaMessage,
    ) {
        let from = self.brokers[from].name.clone();
        if let Some(place) = self.replica_on(broker, id).map(|replica| replica.place) {
            self.may_cut(place);
            self.act(place, |machine, now| machine.receive(&from, message, now));
        }
    }

    /// Gives a replica an input, and carries out what follows from it.
    pub fn act(&mut self, place: Place, input: impl FnOnce(&mut Machine, Now)) {
        let now = self.now();
        let Some(Replica { machine, .. }) = self.replica(place) else { return };
        input(machine, now);
        machine.storage().caches_writes = machine.is_leader();
        let deadline = machine.advance(now);
        let by_fsync =
            matches!(machine.storage().failure(), Some(DataError::Log(LogError::Sync { .. })));
        let failure = machine.storage().failure().map(ToString::to_string);
        if failure.is_some() {
            self.step_failed(place, by_fsync);
        }
        if self.die_if_halted(place.broker) {
            return;
        }
        if let Some(failure) = failure {
            note!(self, "broker {} fails: {failure}", place.broker);
            return self.close(place);
        }
        let deadline = deadline.min(self.start_jobs(place));
        let replica = self.replica(place).unwrap();
        let effects = std::mem::take(replica.machine.effects());
        if deadline < replica.timer {
            assert!(deadline > now.instant, "a timer that would spin");
            replica.timer = deadline;
            self.after(deadline.since(now.instant), Event::Replica(place, ReplicaEvent::Timer));
        }
        self.check_step(place);
        effects.into_iter().for_each(|effect| self.carry_out(place, effect));
    }

    /// Starts what is due, and returns when to look again.
    fn start_jobs(&mut self, place: Place) -> Instant {
        let (now, interval) = (self.now().instant, self.setup.sync_interval);
        let replica = self.replica(place).unwrap();
        let log = replica.machine.storage();
        let (was_syncing, was_busy) = (replica.sync.is_some(), replica.chore.is_some());
        replica.chore = replica.chore.take().or_else(|| log.begin_chore().map(Job::Begun));
        let ring_job = log.begin_ring_job();
        if !was_syncing
            && (log.is_synced()
                || log.must_sync()
                || now >= *replica.sync_at.get_or_insert(now + interval))
        {
            (replica.sync, replica.sync_at) = (log.begin_sync().map(Job::Begun), None);
        }
        let (syncs, works) =
            (!was_syncing && replica.sync.is_some(), !was_busy && replica.chore.is_some());
        let next = replica.sync_at.unwrap_or(Instant::NEVER);
        ring_job.into_iter().for_each(|job| self.submit(place, job));
        if syncs {
            let delay = self.disk_latency(place.broker);
            self.after(delay, Event::Replica(place, ReplicaEvent::Sync));
        }
        if works {
            self.soon(Event::Replica(place, ReplicaEvent::Chore));
        }
        next
    }

    pub fn disk_latency(&mut self, broker: usize) -> Duration {
        self.latency() + self.harm.stalled_until(broker).saturating_sub(self.elapsed)
    }

    fn carry_out(&mut self, place: Place, effect: Effect<Ticket>) {
        match effect {
            Effect::Send { to, message, .. } => {
                self.send(place.broker, index(&to), place.partition, message)
            }
            Effect::Swap { expected, state } => self.begin_swap(place, expected, state),
            Effect::Answered(ticket, Ok(first)) => self.acknowledged(place, ticket, first),
            Effect::Consumer(consumer, event) => self.tell_consumer(place, consumer, event),
            _ => {}
        }
    }

    pub fn handle_replica(&mut self, place: Place, event: ReplicaEvent) {
        let now = self.now().instant;
        let Some(replica) = self.replica(place) else { return };
        match event {
            ReplicaEvent::Timer if replica.timer <= now => {
                replica.timer = Instant::NEVER;
                self.act(place, |_, _| ());
            }
            ReplicaEvent::Timer => {}
            ReplicaEvent::Swapped(state) => {
                self.may_cut(place);
                self.act(place, |machine, now| machine.swapped(state, now))
            }
            ReplicaEvent::Sync => match Job::step(&mut replica.sync, SyncJob::run) {
                Some(outcome) => {
                    self.act(place, |machine, _| machine.storage().finish_sync(outcome))
                }
                None => self.after_job(place, event),
            },
            ReplicaEvent::Chore => match Job::step(&mut replica.chore, Chore::run) {
                Some(done) => self.act(place, |machine, _| {
                    machine.storage().finish_chore(done);
                    machine.loaded();
                }),
                None => self.after_job(place, event),
            },
            ReplicaEvent::Pull(consumer) => self.pull(place, consumer),
            ReplicaEvent::Answer(consumer, answers) => self.answer(place, consumer, answers),
        }
    }

    fn after_job(&mut self, place: Place, event: ReplicaEvent) {
        if !self.die_if_halted(place.broker) {
            self.soon(Event::Replica(place, event));
        }
    }
}
