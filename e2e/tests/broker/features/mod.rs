//! What neither NSQ has, each through the loss of a leader, and the faults that a log must survive.

mod administration;
mod backlog;
mod clock;
mod damage;
mod dead_letters;
mod ephemeral;
mod filters;
mod full_disk;
mod history;
mod keys;
mod long_delays;
mod stock_consumers;

use anyhow::Result;
use nsq_e2e::{Broker, Cluster, NewTopic};
use serde_json::Value;

/// Destroys the leader of the topic's first partition, and returns a broker that is left.
fn lose_leader(cluster: &mut Cluster, topic: NewTopic) -> Result<usize> {
    let [leader, survivor, _] = cluster.leader_first(topic)?;
    let lost = cluster[leader].id();
    cluster[leader].destroy()?;
    cluster.await_state("another leads", (topic, 0), |state| state.leader.broker != lost)?;
    Ok(survivor)
}

fn post(broker: &Broker, path: &str, body: &str) -> Result<()> {
    broker.http().post(path, body.as_bytes())?.success().map(drop)
}

/// Publishes to `orders`.
fn publish_with_header(broker: &Broker, header: &Value, body: &str) -> Result<()> {
    let encoded: String = header.to_string().bytes().map(|byte| format!("%{byte:02x}")).collect();
    post(broker, &format!("/pub_ext?topic=orders&ext={encoded}"), body)
}

fn strings(texts: &[&str]) -> Vec<String> {
    texts.iter().map(ToString::to_string).collect()
}
