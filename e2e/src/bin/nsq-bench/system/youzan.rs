//! youzan/nsq: an etcd, an nsqlookupd, and an nsqd for each replica.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use nsq_e2e::{Etcd, Host, Http, Process, Sandbox, eventually};

use super::{Setup, nsq::Servers, nsqio::Nsqio};
use crate::{
    job::Usage,
    wire::{CHANNEL, Nsq, TOPIC},
};

const LOOKUP_TCP_PORT: u16 = 14160;
const LOOKUP_HTTP_PORT: u16 = 14161;
const RPC_PORT: u16 = 14250;
const METRICS_PORT: u16 = 18800;

pub struct Youzan {
    brokers: Vec<Nsqio>,
    leader: usize,
    lookupd: (Process, Host),
    _etcd: Etcd,
}

impl Youzan {
    pub fn start(
        sandbox: &Arc<Sandbox>,
        [nsqd, nsqlookupd]: [PathBuf; 2],
        setup: Setup,
        usage: Usage,
        flags: &[&str],
    ) -> Result<Self> {
        let mut etcd = Etcd::new(sandbox)?;
        etcd.enable_v2_api();
        etcd.start().context("youzan/nsq needs etcd's v2 API, which ended with etcd 3.5")?;
        let lookupd = start_lookupd(sandbox, &nsqlookupd, &etcd)?;
        let mut brokers = Vec::new();
        for index in 0..setup.replicas() {
            let mut broker = Nsqio::new(sandbox, &format!("youzan-{index}"), &nsqd, flags)?;
            join_cluster(broker.process.command(), &broker.host, &etcd, sandbox)
                .arg(format!("--lookupd-tcp-address={}", lookupd.1.port(LOOKUP_TCP_PORT)))
                // Its default would cap a consumer at 100 MiB a second.
                .arg("--channel-ratelimit-kb=100000000");
            broker.launch()?;
            brokers.push(broker);
        }
        let mut youzan = Self { brokers, leader: 0, lookupd, _etcd: etcd };
        youzan.create_topic(usage)?;
        Ok(youzan)
    }

    fn create_topic(&mut self, usage: Usage) -> Result<()> {
        let create = format!(
            "/topic/create?topic={TOPIC}&partition_num=1&replicator={}&syncdisk=1000\
             &orderedmulti={}&extend={}",
            self.brokers.len(),
            usage.is_ordered(),
            Nsq { usage, topic: TOPIC }.receives_headers(),
        );
        let lookup = Http::new(self.lookupd.1.port(LOOKUP_HTTP_PORT)).v1();
        eventually("the topic is led, with all replicas in sync", || {
            // It looks at a new topic once a minute, and half a second after each such call.
            lookup.post(&create, b"")?.success()?;
            thread::sleep(Duration::from_millis(700));
            let found = lookup.get(&format!("/lookup?topic={TOPIC}"))?.success()?.json()?;
            let address = &found["partitions"]["0"]["broadcast_address"];
            let leader = self.brokers.iter().position(|b| *address == b.host.ip().to_string());
            self.leader = leader.with_context(|| format!("no leader in {found}"))?;
            self.check_undisturbed()?;
            self.brokers[self.leader].create_channel()
        })?;
        if usage.is_ordered() {
            // Left to the first SUB_ORDERED, this would take back a message that is in flight.
            let channel = format!("topic={TOPIC}&channel={CHANNEL}&partition=0");
            self.front().1.order(&format!("/channel/setorder?{channel}&order=true"))?;
        }
        Ok(())
    }
}

fn start_lookupd(sandbox: &Arc<Sandbox>, program: &Path, etcd: &Etcd) -> Result<(Process, Host)> {
    let (mut process, host) = (Process::new(sandbox, "youzan-lookupd", program), Host::claim()?);
    join_cluster(process.command(), &host, etcd, sandbox)
        .arg(format!("--tcp-address={}", host.port(LOOKUP_TCP_PORT)))
        .arg(format!("--http-address={}", host.port(LOOKUP_HTTP_PORT)))
        .arg(format!("--broadcast-address={}", host.ip()));
    process.spawn()?;
    let http = Http::new(host.port(LOOKUP_HTTP_PORT));
    process.await_ready(|| http.get("/ping")?.success().map(drop))?;
    Ok((process, host))
}

/// Without these it would listen on `eth0` and on all addresses.
fn join_cluster<'a>(
    command: &'a mut Command,
    host: &Host,
    etcd: &Etcd,
    sandbox: &Sandbox,
) -> &'a mut Command {
    command
        .arg("--broadcast-interface=")
        .arg(format!("--rpc-port={RPC_PORT}"))
        .arg(format!("--metric-address={}", host.port(METRICS_PORT)))
        .arg(format!("--cluster-leadership-addresses={}", etcd.url()))
        .arg("--log-dir")
        .arg(sandbox.path())
}

impl Servers for Youzan {
    fn front(&self) -> (SocketAddr, Http) {
        self.brokers[self.leader].front()
    }

    fn process_ids(&self) -> Vec<u32> {
        self.brokers.iter().flat_map(Nsqio::process_ids).collect()
    }

    fn check_undisturbed(&self) -> Result<()> {
        let stats = self.front().1.get(&format!("/coordinator/stats?topic={TOPIC}&partition=0"))?;
        let in_sync = &stats.success()?.json()?["topic_coord_stats"][0]["isr_stats"];
        let count = in_sync.as_array().map_or(0, Vec::len);
        ensure!(count == self.brokers.len(), "the in-sync replicas are {in_sync}");
        Ok(())
    }
}
