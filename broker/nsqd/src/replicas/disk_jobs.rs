//! Syncing, reading and deleting, on threads that may block. The host's lock is free meanwhile,
//! so all that is appended during one sync shares the next.

use std::{sync::Arc, time::Duration};

use nsq_cluster::Durability;
use nsq_log::{Hold, SyncJob};
use nsq_partition::Instant;

use super::Host;
use crate::{
    clock,
    data::{Chore, LocalLog},
    meters::METERS,
};

/// How long `Buffered` data stays unsynced. It bounds what a power cut takes and a restart checks.
const BUFFERED_SYNC_INTERVAL: Duration = Duration::from_secs(2);
/// How long the ring alone stands for what it holds, unless it needs the room sooner.
const RING_SYNC_INTERVAL: Duration = Duration::from_secs(5);

/// At most one thread syncs, and one does chores.
#[derive(Default)]
pub(super) struct DiskJobs {
    syncing: bool,
    sync_at: Option<Instant>,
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
            host.broker.replicas.ring.submit(host, job);
        }
        if !self.syncing
            && let Some(job) = self.due_sync(log, now)
        {
            self.syncing = true;
            let worker = host.clone();
            host.disk_threads.spawn_blocking(move || worker.keep_syncing(job));
        }
        self.sync_at.filter(|_| !self.syncing).unwrap_or(Instant::NEVER)
    }

    fn due_sync(&mut self, log: &mut LocalLog, now: Instant) -> Option<SyncJob> {
        let interval = match log.durability() {
            Durability::Buffered => BUFFERED_SYNC_INTERVAL,
            Durability::Fsync => RING_SYNC_INTERVAL,
        };
        if !log.is_synced() && !log.must_sync() && now < *self.sync_at.get_or_insert(now + interval)
        {
            return None;
        }
        self.sync_at = None;
        log.begin_sync()
    }
}

impl Host {
    pub(super) fn finish_ring_job(self: &Arc<Self>, hold: Option<Hold>) {
        let mut core = self.core.lock();
        core.log().expect("a life waits for its jobs").finish_ring_job(hold);
        self.settle(&mut core, clock::now());
    }

    fn keep_syncing(self: Arc<Self>, first: SyncJob) {
        let mut next = Some(first);
        while let Some(job) = next {
            let outcome = METERS.time_sync(|| job.run());
            let (mut core, now) = (self.core.lock(), clock::now());
            let core = &mut *core;
            core.log().expect("a life waits for its jobs").finish_sync(outcome);
            self.settle(core, now);
            let log = core.machine.as_mut().map(|machine| machine.storage());
            next = log.and_then(|log| core.disk_jobs.due_sync(log, now.instant));
            core.disk_jobs.syncing = next.is_some();
            if next.is_none() && core.disk_jobs.sync_at.is_some() {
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
