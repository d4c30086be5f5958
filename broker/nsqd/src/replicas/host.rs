//! One life of one replica: a state machine behind a lock.
//!
//! Whichever task has an input takes the lock, advances the machine and carries out its effects,
//! so nothing is handed to another thread. Only publishes from several clients wait: they are
//! staged, and written together once the tasks that are ready have had their turn.

use std::{pin::pin, sync::Arc, time::Duration};

use nsq_cluster::{BrokerId, Epoch, PartitionId, PartitionState, Revision, TopicName, Versioned};
use nsq_partition::{
    Draft, Effect, Instant, Metadata, Now, Partition, Refusal, ReplicaMessage, Stats,
};
use nsq_protocol::MessageId;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, oneshot},
    task::yield_now,
    time::sleep,
};
use tokio_util::task::TaskTracker;

use super::{consumers::Consumers, disk_jobs::DiskJobs};
use crate::{
    broker::Broker,
    clock,
    data::{DataError, DiskReport, LocalLog},
    door,
    meters::METERS,
    peer::{Link, Outcome, TraceEvent},
};

const SEGMENT_BYTES: u64 = 64 << 20;
/// More than this is written at once, while it is still in the processor's cache.
const STAGED_BYTES: usize = 512 << 10;

/// The way back to a publisher.
pub enum Reply {
    Local(oneshot::Sender<Outcome>),
    Remote { link: Arc<Link>, ticket: u64 },
}

impl Reply {
    pub fn send(self, outcome: Outcome) {
        match self {
            Self::Local(sender) => drop(sender.send(outcome)),
            Self::Remote { link, ticket } => link.answer_publish(ticket, outcome),
        }
    }
}

/// Somebody who waits for a commit.
pub(super) struct Waiter {
    reply: Reply,
    /// Only publishes are timed.
    since: Option<Instant>,
}

impl From<Reply> for Waiter {
    fn from(reply: Reply) -> Self {
        Self { reply, since: None }
    }
}

impl Waiter {
    fn answer(self, outcome: Outcome, now: Instant) {
        match (&outcome, self.since) {
            (Ok(_), Some(since)) => METERS.committed(now.since(since)),
            (Err(refusal), Some(_)) => METERS.refused(*refusal),
            (_, None) => {}
        }
        self.reply.send(outcome);
    }
}

pub(super) type Machine = Partition<LocalLog, Waiter>;

/// What a life leaves to the next.
pub(super) struct Remains {
    pub log: LocalLog,
    pub state: Option<Versioned<PartitionState>>,
}

pub(super) struct Core {
    /// `None` once this life has ended.
    pub machine: Option<Machine>,
    remains: Option<Remains>,
    pub consumers: Consumers,
    pub disk_jobs: DiskJobs,
    /// The driver wakes then at the latest.
    wake_at: Instant,
    staged_bytes: usize,
    last_pipeline: Option<u64>,
}

impl Core {
    pub fn log(&mut self) -> Option<&mut LocalLog> {
        self.machine.as_mut().map(Machine::storage).or(self.remains.as_mut().map(|it| &mut it.log))
    }
}

pub struct Host {
    pub id: PartitionId,
    pub(super) topic: TopicName,
    pub(super) broker: Arc<Broker>,
    pub(super) core: Mutex<Core>,
    driver: Notify,
    pub(super) disk_threads: TaskTracker,
}

impl Host {
    /// Blocks while the log is recovered.
    pub(super) fn open(
        broker: Arc<Broker>,
        id: PartitionId,
        metadata: Metadata,
    ) -> Result<Arc<Self>, DataError> {
        let topic = metadata.topic.name.clone();
        let path = broker.data.replica_path(id);
        let log =
            LocalLog::open(&path, &metadata.topic, broker.data.ring.clone(), broker.space.clone())?;
        let mut machine =
            Machine::open(broker.me.clone(), log, SEGMENT_BYTES, metadata, clock::now());
        if machine.is_halted() && machine.storage().failure().is_none() {
            let path = path.display();
            tracing::error!(%path, "the metadata is older than this replica, which is left as it is");
        }
        let core = Core {
            machine: Some(machine),
            remains: None,
            consumers: Consumers::default(),
            disk_jobs: DiskJobs::default(),
            wake_at: Instant::NEVER,
            staged_bytes: 0,
            last_pipeline: None,
        };
        let (core, disk_threads) = (Mutex::new(core), TaskTracker::new());
        Ok(Arc::new(Self { id, topic, broker, core, driver: Notify::new(), disk_threads }))
    }

    /// Writes staged publishes and runs timers, until the log fails.
    pub(super) async fn drive(self: &Arc<Self>) {
        let mut timer = pin!(sleep(Duration::ZERO));
        let mut armed_for = Instant::NEVER;
        loop {
            let wake_at = {
                let mut core = self.core.lock();
                self.settle(&mut core, clock::now());
                if core.machine.is_none() {
                    return;
                }
                core.wake_at
            };
            if wake_at != armed_for && wake_at != Instant::NEVER {
                timer.as_mut().reset(clock::timer_at(wake_at));
            }
            armed_for = wake_at;
            tokio::select! {
                biased;
                () = self.driver.notified() => yield_now().await,
                () = &mut timer, if armed_for != Instant::NEVER => armed_for = Instant::NEVER,
            }
        }
    }

    /// Ends this life, and waits for its disk jobs.
    pub(super) async fn end(self: &Arc<Self>) -> Remains {
        self.close(&mut self.core.lock());
        self.disk_threads.close();
        self.disk_threads.wait().await;
        self.core.lock().remains.take().expect("a life ends once")
    }

    fn close(self: &Arc<Self>, core: &mut Core) {
        let Some(machine) = core.machine.take() else { return };
        let state = machine.state().cloned();
        let (log, effects) = machine.close();
        core.remains = Some(Remains { log, state });
        let now = clock::now().instant;
        effects.into_iter().for_each(|effect| self.carry_out(effect, &mut core.consumers, now));
        self.driver.notify_one();
    }

    /// Gives the machine an input and acts on the result. `None` if this life has ended.
    pub(super) fn act<T>(
        self: &Arc<Self>,
        input: impl FnOnce(&mut Machine, Now) -> T,
    ) -> Option<T> {
        let mut core = self.core.lock();
        let now = clock::now();
        let output = input(core.machine.as_mut()?, now);
        self.settle(&mut core, now);
        Some(output)
    }

    pub(super) fn settle(self: &Arc<Self>, core: &mut Core, now: Now) {
        let Some(machine) = &mut core.machine else { return };
        machine.storage().caches_writes = machine.is_leader();
        machine.measure_latency(self.broker.replicas.latencies.is_enabled());
        let next = machine.advance(now);
        if machine.storage().failure().is_some() {
            return self.close(core);
        }
        core.staged_bytes = 0;
        for effect in machine.effects().drain(..) {
            self.carry_out(effect, &mut core.consumers, now.instant);
        }
        let next = next.min(core.disk_jobs.start(self, machine.storage(), now.instant));
        if core.wake_at <= now.instant {
            core.wake_at = Instant::NEVER;
        }
        if next < core.wake_at {
            core.wake_at = next;
            self.driver.notify_one();
        }
    }

    fn carry_out(
        self: &Arc<Self>,
        effect: Effect<Waiter>,
        consumers: &mut Consumers,
        now: Instant,
    ) {
        match effect {
            Effect::Send { to, lane, message } => {
                if let Some(link) = self.broker.links.get(&to) {
                    link.send_replica(lane, self.id, message);
                }
            }
            Effect::Swap { expected, state } => self.start_swap(expected, state),
            Effect::Answered(waiter, outcome) => waiter.answer(outcome, now),
            Effect::Consumer(consumer, event) => consumers.tell(consumer, event),
            Effect::DeadLetters(channel) => {
                drop(tokio::spawn(door::undertake(self.broker.clone(), self.clone(), channel)))
            }
            Effect::Traced(happening) => self.broker.replicas.traces.add(TraceEvent {
                unix_nanos: happening.time.0,
                step: happening.step,
                topic: self.topic.clone(),
                message_id: MessageId::new(self.id.index, happening.sequence.0).to_number(),
                trace_id: happening.trace_id,
                channel: happening.channel,
                client: happening.consumer.and_then(|id| consumers.label(id)),
                broker: self.broker.me.clone(),
            }),
            Effect::Finished(channel, latencies) => {
                self.broker.replicas.latencies.add(&self.topic, channel, &latencies)
            }
            Effect::Abandoned if self.topic.is_ephemeral() => {
                drop(tokio::spawn(self.clone().delete_topic()))
            }
            Effect::Abandoned => {}
        }
    }

    /// An ephemeral topic goes with its last channel.
    async fn delete_topic(self: Arc<Self>) {
        let recorded = self.broker.topic(&self.topic).is_ok_and(|it| !it.topic.channels.is_empty());
        let partitions = self.broker.partition_stats(&self.topic).await;
        if !recorded
            && partitions.is_ok_and(|all| all.iter().all(|it| it.channels.is_empty()))
            && let Err(error) = self.broker.store.delete_topic(&self.topic, self.id.topic).await
        {
            tracing::warn!(topic = %self.topic, %error, "cannot delete an ephemeral topic");
        }
    }

    fn start_swap(self: &Arc<Self>, expected: Revision, state: PartitionState) {
        let host = self.clone();
        tokio::spawn(async move {
            let before = host.act(|machine, _| Some(machine.state()?.value.epoch)).flatten();
            let found = host.broker.store.swap_state(host.id, expected, &state).await;
            match &found {
                Ok(Some(found)) if found.value == state => {
                    let in_sync: Vec<_> =
                        state.in_sync.iter().map(|it| it.broker.as_str()).collect();
                    let (partition, leader, epoch) = (host.id, &state.leader.broker, state.epoch);
                    tracing::info!(%partition, %leader, %epoch, ?in_sync, "new partition state");
                    if before.is_some_and(|before| before < epoch) {
                        METERS.leader_changed(*leader == host.broker.me);
                    }
                }
                Ok(_) => {}
                Err(error) => {
                    tracing::warn!(partition = %host.id, %error, "cannot change the state")
                }
            }
            host.act(|machine, now| machine.swapped(found.ok().flatten(), now));
        });
    }

    /// Returns whether this replica is no longer needed.
    pub(super) fn configure(self: &Arc<Self>, metadata: Metadata) -> bool {
        let superseded = self.act(|machine, now| {
            machine.storage().set_durability(metadata.topic.config.durability);
            machine.configure(metadata, now);
            machine.is_superseded()
        });
        superseded.unwrap_or(false)
    }

    /// Begins or goes on shutting down. Returns whether stopping would cost no election.
    pub(super) fn leave(self: &Arc<Self>, now: Now) -> bool {
        self.act(|machine, _| {
            machine.leave();
            machine.has_left(now)
        })
        .unwrap_or(true)
    }

    pub fn publish(self: &Arc<Self>, epoch: Epoch, draft: Draft, reply: Reply) {
        let mut core = self.core.lock();
        let core = &mut *core;
        let Some(machine) = &mut core.machine else { return reply.send(Err(Refusal::NotLeader)) };
        let (now, first) = (clock::now(), core.staged_bytes == 0);
        core.staged_bytes += draft.payload.len();
        // A lone publisher has nobody to wait for, and waiting would wake another thread.
        let alone = std::mem::replace(&mut core.last_pipeline, draft.pipeline) == draft.pipeline;
        machine.publish(epoch, draft, Waiter { reply, since: Some(now.instant) }, now);
        if (first && alone) || core.staged_bytes >= STAGED_BYTES {
            self.settle(core, now);
        } else if first {
            self.driver.notify_one();
        }
    }

    /// Call [`Host::advance`] once there is no more to receive.
    pub fn receive(&self, from: &BrokerId, message: ReplicaMessage) {
        if let Some(machine) = &mut self.core.lock().machine {
            machine.receive(from, message, clock::now());
        }
    }

    pub fn advance(self: &Arc<Self>) {
        self.act(|_, _| ());
    }

    pub fn link_changed(self: &Arc<Self>, peer: &BrokerId, up: bool) {
        self.act(|machine, now| machine.link_changed(peer, up, now));
    }

    /// `None` unless this replica leads.
    pub fn stats(&self) -> Option<Stats> {
        self.core.lock().machine.as_ref()?.stats()
    }

    /// The size of the log, and of the part that some channel has yet to finish.
    pub(super) fn sizes(&self) -> (u64, u64) {
        let mut core = self.core.lock();
        core.machine.as_mut().map_or((0, 0), |it| (it.storage().bytes(), it.backlog_bytes()))
    }

    /// Heeds the fullest disk among the in-sync copies, and takes one step of retention.
    pub(super) fn tidy(self: &Arc<Self>, own: DiskReport, rest: bool) {
        self.act(|machine, now| {
            let members = machine.state().into_iter().flat_map(|state| &state.value.in_sync);
            let links = members.filter_map(|member| self.broker.links.get(&member.broker));
            let worst = links.map(|link| link.disk()).fold(own, DiskReport::worst);
            machine.tidy(worst.pressure, now);
            if rest {
                machine.storage().rest();
            }
            machine.set_disk_limit(worst.backlog_limit);
        });
    }
}
