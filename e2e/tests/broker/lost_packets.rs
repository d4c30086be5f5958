//! A change of leader is made again and again, and loses its first packet, then its second, and so
//! on, between brokers and to etcd alike. Each time it must end as etcd's records say.

use anyhow::{Context, Result};
use nsq_cluster::Assignment;
use nsq_e2e::Cluster;

use crate::{REPLICATED, cluster_that_can_be_cut};

/// On a slow machine heartbeats and retries swell the count, and the test would never end.
const MOST_PACKETS: i64 = 64;

#[test]
fn a_handover_completes_whichever_packet_is_lost() -> Result<()> {
    lose_each_packet(|cluster, [_, successor, _]| {
        let (name, id) = (cluster.topic(REPLICATED)?.topic.name.clone(), cluster[successor].id());
        let prefer = |assignment: &mut Assignment| {
            assignment.leader = id.clone();
            Ok(())
        };
        cluster.with_store(async |store| store.pin_partition(&name, 0, prefer).await)?;
        cluster.await_state("it leads", (REPLICATED, 0), |state| state.leader.broker == id)
    })
}

#[test]
fn an_election_completes_whichever_packet_is_lost() -> Result<()> {
    lose_each_packet(|cluster, [leader, ..]| {
        cluster[leader].kill()?;
        cluster.await_eviction(leader)
    })
}

fn lose_each_packet(change: impl Fn(&mut Cluster, [usize; 3]) -> Result<()>) -> Result<()> {
    let mut cluster = cluster_that_can_be_cut(REPLICATED)?;
    let mut acknowledged = Vec::new();
    for spared in 0..MOST_PACKETS {
        let brokers = cluster.leader_first(REPLICATED)?;
        let old_leader = brokers[0];
        cluster.network().lose_packet_after(spared);
        change(&mut cluster, brokers).with_context(|| format!("with packet {spared} lost"))?;
        for &door in &brokers[1..] {
            let body = format!("{spared} through {door}");
            cluster[door].connect()?.publish("orders", &body).with_context(|| body.clone())?;
            acknowledged.push(body);
        }
        let was_lost = cluster.network().stop_losing();

        if cluster[old_leader].process_id().is_none() {
            cluster[old_leader].start()?;
        }
        cluster.await_settled(REPLICATED)?;
        if !was_lost {
            assert!(spared >= 8, "a swap, its news and two publishes took only {spared} packets");
            break;
        }
    }
    cluster[0].consumer(REPLICATED, 100)?.consume(&acknowledged).map(drop)
}
