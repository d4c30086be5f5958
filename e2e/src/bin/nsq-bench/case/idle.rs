//! What topics and connections cost while nothing happens.

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use nsq_e2e::{Client, Http};
use serde_json::json;

use crate::{
    meter::{Meter, most_memory},
    report::Figure,
    trial::Trial,
    wire::{CHANNEL, TOPIC},
    workload::Run,
};

const CREATORS: usize = 8;
const CREATION_LIMIT: Duration = Duration::from_secs(150);
/// Longer than a broker takes to sync its files after the last write.
const SETTLING: Duration = Duration::from_secs(6);
/// Processor time comes in steps of 10 ms, which is 0.2% of this.
const WATCHED: Duration = Duration::from_secs(5);

/// A topic counts as created once it has a channel and has taken a message.
pub fn topics(trial: &mut Trial, count: usize) -> Result<Run> {
    let deployment = trial.deployment()?;
    let (_, http) = deployment.nsq_ports().context("only NSQ servers have topics")?;
    let started = Instant::now();
    let create_share = |http: &Http, first: usize| {
        (first..count).step_by(CREATORS).try_for_each(|number| {
            ensure!(started.elapsed() < CREATION_LIMIT, "{number} topics in {CREATION_LIMIT:?}");
            let topic = format!("topic=idle-{number}");
            http.order(&format!("/topic/create?{topic}"))?;
            http.order(&format!("/channel/create?{topic}&channel={CHANNEL}"))?;
            http.post(&format!("/pub?{topic}"), b"first")?.success().map(drop)
        })
    };
    thread::scope(|scope| {
        let spawn = |first| {
            let (http, create_share) = (&http, &create_share);
            scope.spawn(move || create_share(http, first))
        };
        let creators: Vec<_> = (0..CREATORS).map(spawn).collect();
        creators
            .into_iter()
            .try_for_each(|it| it.join().map_err(|_| anyhow!("a creator panicked"))?)
    })?;
    let creation = started.elapsed();

    thread::sleep(SETTLING);
    let brokers = deployment.process_ids();
    let mut meter = Meter::new(brokers.clone());
    meter.time(|| {
        thread::sleep(WATCHED);
        Ok(())
    })?;
    let share = meter.server_cpu.div_duration_f64(meter.wall) / brokers.len() as f64;
    Ok(Run::of([
        (" creation", Figure::Time(creation)),
        (" processor", Figure::Percent(100.0 * share)),
        (" memory", Figure::Bytes(most_memory(&brokers, "VmRSS")?)),
    ]))
}

/// Each is a consumer that waits for a message.
pub fn connections(trial: &mut Trial, count: u64) -> Result<Run> {
    let deployment = trial.deployment()?;
    let (address, _) = deployment.nsq_ports().context("only NSQ servers are measured")?;
    let brokers = deployment.process_ids();
    let before = most_memory(&brokers, "VmRSS")?;
    let connect = |_| {
        let mut client = Client::connect(address)?;
        client.identify(json!({"heartbeat_interval": 60_000}))?;
        client.subscribe(TOPIC, CHANNEL, 1)?;
        Ok(client)
    };
    let _clients = (0..count).map(connect).collect::<Result<Vec<_>>>()?;
    thread::sleep(SETTLING);
    let growth = most_memory(&brokers, "VmRSS")?.saturating_sub(before);
    Ok(Run::of([(" memory each", Figure::Bytes(growth / count))]))
}
