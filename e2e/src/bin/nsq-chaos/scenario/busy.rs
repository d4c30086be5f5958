//! No fault, and no idle core. A broker that is only slow must not be taken for dead.

use std::{
    fs, hint,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use nsq_e2e::{Cluster, Layout, Sandbox};

use super::ETCD_MEMBERS;
use crate::{
    Options,
    load::Load,
    report::{self, seconds},
};

pub fn busy(sandbox: &Arc<Sandbox>, options: &Options) -> Result<()> {
    let cluster =
        Cluster::start_as(sandbox, Layout { etcd_members: ETCD_MEMBERS, ..Layout::PLAIN })?;
    let load = Load::start(&cluster)?;
    let spinners = options.spinners.unwrap_or(2 * thread::available_parallelism()?.get());
    let (states, ticks) = (changes(&cluster), cpu_ticks()?);
    let end = Instant::now() + options.duration;
    thread::scope(|scope| {
        for _ in 0..spinners {
            scope.spawn(|| {
                while Instant::now() < end {
                    hint::spin_loop();
                }
            });
        }
        while Instant::now() < end {
            thread::sleep(end.duration_since(Instant::now()).min(Duration::from_secs(30)));
            load.read_late()?;
        }
        load.await_publishes(&[])
    })?;

    let since = |before: [u64; 2], now: [u64; 2]| [now[0] - before[0], now[1] - before[1]];
    let [elections, swaps] = since(states, changes(&cluster));
    let [idle, all] = since(ticks, cpu_ticks()?);
    let experience = load.take_experience(&[]);
    let (totals, drained) = load.finish();
    println!(
        "In {} s with the cores {:.1}% busy: {elections} elections (goal 0), {} other changes of an \
         in-sync set, {} failed publishes, a longest pause of {}.\n",
        options.duration.as_secs(),
        100.0 - 100.0 * idle as f64 / all as f64,
        swaps - elections,
        experience.failed,
        seconds(experience.pause),
    );
    report::judge(&totals).and(drained)
}

/// The sums of the partitions' epochs, and of their counts of swaps.
fn changes(cluster: &Cluster) -> [u64; 2] {
    let view = cluster.view();
    let states = view.topics.values().flat_map(|it| &it.partitions).filter_map(|it| it.actual());
    states.fold([0; 2], |[epochs, swaps], state| [epochs + state.epoch.0, swaps + state.counter])
}

/// The machine's idle time and all its time.
fn cpu_ticks() -> Result<[u64; 2]> {
    let stat = fs::read_to_string("/proc/stat")?;
    let columns = stat.split_whitespace().skip(1).take(8).map(str::parse);
    let ticks = columns.collect::<Result<Vec<u64>, _>>()?;
    let idle_and_waiting = ticks.get(3..5).context("/proc/stat is too short")?;
    Ok([idle_and_waiting.iter().sum(), ticks.iter().sum()])
}
