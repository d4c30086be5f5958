//! What a cluster does to publishers, and to etcd.

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use nsq_cluster::Durability;

use super::{BODY_BYTES, fill, make_cold};
use crate::{
    load::{Body, Probe, Publishers, Shape},
    meter::Meter,
    report::Figure,
    system::{Deployment, NsqDeployment, ReplicatedNsqd, Servers},
    trial::Trial,
    wire::TOPIC,
    workload::{BATCH, Run, SMALL_BODY_BYTES, pass, quantile},
};

type Nsqd = NsqDeployment<ReplicatedNsqd>;

/// How long publishers are watched before an event and after it.
const MARGIN: Duration = Duration::from_secs(1);
/// Twice the brokers' lease.
const STEADY: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub enum Fault {
    Kill,
    Terminate,
    Freeze,
}

fn start(trial: &Trial) -> Result<Nsqd> {
    NsqDeployment::start(trial.usage, |flags| {
        ReplicatedNsqd::start(&trial.sandbox, Durability::Fsync, trial.usage, flags)
    })
}

fn probe<'a>(nsqd: &Nsqd, body: &'a Body, next_serial: u64) -> Probe<'a> {
    let (address, partitions) = (nsqd.servers.front().0, nsqd.wire.usage.partitions());
    Probe { address, partitions, body, next_serial, failures: 0 }
}

/// Publishes through one broker while another, which leads a third of the partitions, is lost.
pub fn failover(trial: &Trial, fault: Fault) -> Result<Run> {
    let (mut nsqd, body) = (start(trial)?, Body::random(SMALL_BODY_BYTES));
    let [victim, survivor, _] = nsqd.servers.cluster.leader_first(nsqd.servers.topic)?;
    nsqd.servers.front = survivor;
    let mut probe = probe(&nsqd, &body, 0);
    let ReplicatedNsqd { cluster, topic, .. } = &mut nsqd.servers;
    let (mut times, ()) = probe.during(|| {
        thread::sleep(MARGIN / 2);
        match fault {
            Fault::Kill => cluster[victim].kill()?,
            Fault::Terminate => cluster[victim].terminate()?,
            Fault::Freeze => cluster[victim].freeze()?,
        }
        let lost = cluster[victim].id();
        for partition in 0..topic.partitions as usize {
            let out = |state: &nsq_cluster::PartitionState| state.member(&lost).is_none();
            cluster.await_state(
                "the broker is out of the in-sync set",
                (*topic, partition),
                out,
            )?;
        }
        thread::sleep(MARGIN);
        Ok(())
    })?;
    let mut links = nsqd.connect_consumers()?;
    nsqd.drain(&mut links, &body, 0..probe.next_serial)?;
    Ok(Run::of([
        (" pause", quantile(&mut times, 1000)),
        (" failed publishes", Figure::Count(probe.failures)),
    ]))
}

/// Moves a follower's replica to a fourth broker, with the leader's files out of the cache.
pub fn move_replica(trial: &Trial, bytes: u64) -> Result<Run> {
    trial.require_disk(5 * bytes)?;
    let (mut nsqd, body) = (start(trial)?, Body::random(BODY_BYTES));
    let [leader, from, _] = nsqd.servers.cluster.leader_first(nsqd.servers.topic)?;
    let to = nsqd.servers.cluster.add_broker()?;
    let mut probe = probe(&nsqd, &body, fill(&nsqd, &body, bytes)?);
    let ReplicatedNsqd { cluster, topic, .. } = &nsqd.servers;
    trial.flush_disk()?;
    cluster[leader].replica_directories()?.iter().try_for_each(|path| make_cold(path))?;

    let (mut before, ()) = probe.during(|| {
        thread::sleep(2 * MARGIN);
        Ok(())
    })?;
    let (from, to) = (cluster[from].id(), cluster[to].id());
    let (mut during, took) = probe.during(|| {
        let started = Instant::now();
        cluster[leader].http().order(&format!(
            "/topic/partition/move?topic={TOPIC}&partition=0&move_from={from}&move_to={to}"
        ))?;
        cluster.await_state("the replica has moved", (*topic, 0), |state| {
            state.member(&to).is_some() && state.member(&from).is_none()
        })?;
        Ok(started.elapsed())
    })?;
    ensure!(probe.failures == 0, "{} publishes failed", probe.failures);
    nsqd.servers.await_settled()?;
    nsqd.verify(&body, 0..probe.next_serial)?;
    Ok(Run::of([
        (" rate", Figure::ByteRate(bytes as f64 / took.as_secs_f64())),
        (" p99 before", quantile(&mut before, 990)),
        (" p99 during", quantile(&mut during, 990)),
    ]))
}

/// Counts changes in etcd while bursts of messages pass through every partition.
pub fn steady(trial: &Trial) -> Result<Run> {
    let (mut nsqd, body) = (start(trial)?, Body::random(SMALL_BODY_BYTES));
    let shape = Shape { connections: trial.usage.partitions(), ..BATCH };
    let mut publishers = Publishers::connect(&nsqd, shape, &body)?;
    thread::sleep(MARGIN);
    let (first, started) = (nsqd.servers.cluster.view().revision, Instant::now());
    while started.elapsed() < STEADY {
        pass(&mut nsqd, &mut publishers, &body, 0, 60_000, &mut Meter::default())?;
        thread::sleep(MARGIN);
    }
    let writes = nsqd.servers.cluster.view().revision.0 - first.0;
    Ok(Run::of([(" etcd writes", Figure::Count(writes.try_into()?))]))
}
