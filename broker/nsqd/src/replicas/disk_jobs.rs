//! Syncing, reading and deleting, on threads that may block. The host's lock is free meanwhile,
//! so all that is appended during one sync shares the next.

use std::{sync::Arc, time::Duration};

use nsq_cluster::Durability;
use nsq_log::{Hold, SyncJob};
use nsq_partition::{Instant, Storage};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::{Host, host::Core};
use crate::{
    clock,
    data::{Chore, LocalLog},
    meters::METERS,
};

/// How long `Buffered` data stays unsynced. It bounds what a power cut takes and a restart checks.
const BUFFERED_SYNC_INTERVAL: Duration = Duration::from_secs(2);
/// How long the ring alone stands for what it holds, unless it needs the room sooner.
const RING_SYNC_INTERVAL: Duration = Duration::from_secs(5);
const RING_PATIENCE: Duration = Duration::from_millis(1);

/// Syncs that no publish waits for take turns. Thousands can fall due at once, and each takes a thread.
static CHECKPOINT_TURNS: Semaphore = Semaphore::const_new(8);

/// At most one thread syncs, and one does chores.
#[derive(Default)]
pub(super) struct DiskJobs {
    syncing: bool,
    in_ring: bool,
    checkpoint_at: Option<Instant>,
    awaits_turn: bool,
    doing_chores: bool,
}

impl DiskJobs {
    /// Starts what is due, and returns when to call again.
    pub fn start(&mut self, host: &Arc<Host>, log: &mut LocalLog, now: Instant) -> Instant {
        if !self.doing_chores && log.has_chores() {
            self.doing_chores = true;
            let worker = host.clone();
            host.disk_threads.spawn_blocking(move || worker.do_chores());
        }
        if let Some(job) = log.begin_ring_job() {
            self.in_ring = true;
            host.broker.replicas.ring.submit(host, job);
        }
        if !self.syncing
            && let Some(job) = self.awaited_sync(log)
        {
            self.syncing = true;
            let worker = host.clone();
            host.disk_threads.spawn_blocking(move || worker.keep_syncing(job, None));
        }
        if self.syncing || self.awaits_turn || log.is_synced() {
            self.checkpoint_at = None;
            return Instant::NEVER;
        }
        let interval = match log.durability() {
            Durability::Buffered => BUFFERED_SYNC_INTERVAL,
            Durability::Fsync => RING_SYNC_INTERVAL,
        };
        let checkpoint_at = *self.checkpoint_at.get_or_insert(now + interval);
        if now < checkpoint_at && !log.must_sync() {
            return checkpoint_at;
        }
        self.awaits_turn = true;
        host.disk_threads.spawn(host.clone().checkpoint());
        Instant::NEVER
    }

    /// For what is not yet stored, and that the ring does not see to.
    fn awaited_sync(&self, log: &mut LocalLog) -> Option<SyncJob> {
        let is_behind = log.segments().last().is_some_and(|last| log.stored() < last.end);
        (is_behind && !self.in_ring).then(|| log.begin_sync())?
    }
}

impl Host {
    pub(super) fn finish_ring_job(self: &Arc<Self>, hold: Option<Hold>) {
        self.without_waiting(|core| {
            core.disk_jobs.in_ring = false;
            core.log().expect("a life waits for its jobs").finish_ring_job(hold);
        });
    }

    pub(super) fn sync_soon(self: &Arc<Self>) {
        self.without_waiting(|core| core.log().into_iter().for_each(LocalLog::sync_soon));
    }

    /// For the ring's thread. A replica that is cutting its log must not hold up all the others.
    fn without_waiting(self: &Arc<Self>, change: impl FnOnce(&mut Core) + Send + 'static) {
        let apply = |host: &Arc<Self>, core: &mut Core| {
            change(core);
            host.settle(core, clock::now());
        };
        if let Some(mut core) = self.core.try_lock_for(RING_PATIENCE) {
            return apply(self, &mut core);
        }
        let host = self.clone();
        self.disk_threads.spawn_blocking(move || apply(&host, &mut host.core.lock()));
    }

    async fn checkpoint(self: Arc<Self>) {
        let turn = CHECKPOINT_TURNS.acquire().await.ok();
        let job = {
            let core = &mut *self.core.lock();
            let jobs = &mut core.disk_jobs;
            let machine = core.machine.as_mut().filter(|_| !jobs.syncing);
            let job = machine.and_then(|machine| machine.storage().begin_sync());
            (jobs.awaits_turn, jobs.syncing) = (false, jobs.syncing || job.is_some());
            job
        };
        if let Some(job) = job {
            let worker = self.clone();
            self.disk_threads.spawn_blocking(move || worker.keep_syncing(job, turn));
        }
    }

    fn keep_syncing(self: Arc<Self>, first: SyncJob, mut turn: Option<SemaphorePermit<'static>>) {
        let mut next = Some(first);
        while let Some(job) = next {
            let outcome = METERS.time_sync(|| job.run());
            drop(turn.take());
            let (mut core, now) = (self.core.lock(), clock::now());
            let core = &mut *core;
            core.log().expect("a life waits for its jobs").finish_sync(outcome);
            self.settle(core, now);
            let log = core.machine.as_mut().map(|machine| machine.storage());
            next = log.and_then(|log| core.disk_jobs.awaited_sync(log));
            core.disk_jobs.syncing = next.is_some();
            if next.is_none() {
                self.settle(core, now);
            }
        }
    }

    fn do_chores(self: Arc<Self>) {
        let mut done = None;
        loop {
            let mut core = self.core.lock();
            if let Some(done) = done {
                core.log().expect("a life waits for its jobs").finish_chore(done);
            }
            let next = core.machine.as_mut().and_then(|machine| {
                machine.loaded();
                machine.storage().begin_chore()
            });
            core.disk_jobs.doing_chores = next.is_some();
            self.settle(&mut core, clock::now());
            drop(core);
            done = next.map(Chore::run);
            if done.is_none() {
                return;
            }
        }
    }
}
