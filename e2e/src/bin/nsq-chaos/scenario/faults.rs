//! Rounds of every kind of fault, in random order, one at a time.

use std::{
    sync::Arc,
    time::{Instant, SystemTime},
};

use anyhow::{Context, Result};
use clap::ValueEnum;
use nsq_e2e::{Cluster, Layout, Sandbox};
use rand::{SeedableRng, rngs::StdRng, seq::SliceRandom};

use super::ETCD_MEMBERS;
use crate::{
    Options,
    fault::{self, Fault, Strike},
    load::Load,
    report::{self, Pauses, seconds},
    stalls::Stalls,
};

/// One more broker than a partition has replicas, so that there is somewhere to move to.
const LAYOUT: Layout<'_> = Layout {
    brokers: 4,
    // Brokers that start together with etcd must not give up on a slow machine.
    flags: &["--etcd-wait=1m"],
    etcd_members: ETCD_MEMBERS,
    can_be_cut: true,
    small_disk_mebibytes: Some(256),
};

struct Run {
    load: Load,
    cluster: Cluster,
    random: StdRng,
    pauses: Pauses,
    stalls: Stalls,
    faults: usize,
    started: Instant,
}

pub fn faults(sandbox: &Arc<Sandbox>, options: &Options) -> Result<()> {
    let seed = options.seed.unwrap_or_else(rand::random);
    println!("Seed {seed}");
    let cluster = Cluster::start_as(sandbox, LAYOUT)?;
    let mut run = Run {
        load: Load::start(&cluster)?,
        cluster,
        random: StdRng::seed_from_u64(seed),
        pauses: Pauses::default(),
        stalls: Stalls::watch(sandbox.path())?,
        faults: 0,
        started: Instant::now(),
    };
    let outcome = run.rounds(options);
    if let Err(error) = &outcome {
        eprintln!("{error:#}\nLooking for the messages.");
        // If this fails too, the account shows it.
        fault::recover(&mut run.cluster).ok();
    }
    let (totals, drained) = run.load.finish();
    println!("\n{} faults in {} s\n\n{}", run.faults, run.started.elapsed().as_secs(), run.pauses);
    if let Err(error) = &drained {
        println!("What is still unread counts as lost: {error:#}\n");
    }
    report::judge(&totals).and(outcome).and(drained)
}

impl Run {
    fn rounds(&mut self, options: &Options) -> Result<()> {
        let chosen = |kind: &&Fault| options.only.is_empty() || options.only.contains(kind);
        let mut kinds: Vec<_> = Fault::value_variants().iter().filter(chosen).copied().collect();
        let is_fault = |kind: &Fault| *kind != Fault::Calm;
        let per_round = kinds.iter().copied().filter(is_fault).count();
        let wanted = options.faults.filter(|_| per_round > 0).unwrap_or(per_round);
        loop {
            kinds.shuffle(&mut self.random);
            for &kind in &kinds {
                let elapsed = self.started.elapsed();
                if (self.faults >= wanted && elapsed >= options.duration)
                    || options.time_limit.is_some_and(|limit| elapsed >= limit)
                {
                    return Ok(());
                }
                self.strike(kind).with_context(|| format!("the cluster is stuck after {kind}"))?;
                self.faults += usize::from(is_fault(&kind));
            }
            self.load.read_late().context("the cluster is stuck after a round of faults")?;
            // The rush to read the backlog is no part of the next fault.
            self.load.await_publishes(&[])?;
            self.load.take_experience(&[]);
            self.stalls.take();
        }
    }

    /// The pause covers the fault, the return of what was struck, and its catching up.
    fn strike(&mut self, fault: Fault) -> Result<()> {
        // In the servers' own format, so that their logs can be laid beside it.
        eprint!("{} {fault:<20}", humantime::format_rfc3339_millis(SystemTime::now()));
        let random = StdRng::from_rng(&mut self.random);
        let struck =
            Strike { cluster: &mut self.cluster, load: &self.load, random }.inflict(fault)?;
        fault::recover(&mut self.cluster)?;
        self.load.await_publishes(&[])?;
        self.load.await_live()?;

        let (experience, stall) = (self.load.take_experience(&struck), self.stalls.take());
        eprint!("{:>9} (the machine stalled for {})", seconds(experience.pause), seconds(stall));
        struck.iter().for_each(|broker| eprint!("  {}", self.cluster[*broker].id()));
        experience
            .first_error
            .iter()
            .for_each(|it| eprint!("  {} failed: {it}", experience.failed));
        eprintln!();
        self.pauses.record(fault, experience, stall);
        Ok(())
    }
}
