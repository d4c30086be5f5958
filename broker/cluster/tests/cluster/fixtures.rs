//! Records to write, and ways to wait for them.

use std::{sync::Arc, time::Duration};

use nsq_cluster::*;
use tokio::time::{sleep, timeout};

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

/// Defines a test for each backend, of functions that take a [`Store`].
macro_rules! on_both_backends {
    ($($test:ident),* $(,)?) => {
        mod on_etcd {
            $(#[tokio::test]
            async fn $test() {
                let etcd = crate::servers::Etcd::start();
                super::$test(etcd.store().await).await;
            })*
        }
        mod on_file {
            $(#[tokio::test]
            async fn $test() {
                let dir = tempfile::tempdir().unwrap();
                let store = nsq_cluster::Store::open_file(&dir.path().join("metadata")).await;
                super::$test(store.unwrap()).await;
            })*
        }
    };
}
pub(crate) use on_both_backends;

pub async fn eventually<T>(what: &str, mut attempt: impl AsyncFnMut() -> Option<T>) -> T {
    let attempts = async {
        loop {
            match attempt().await {
                Some(value) => return value,
                None => sleep(Duration::from_millis(20)).await,
            }
        }
    };
    timeout(PATIENCE, attempts).await.unwrap_or_else(|_| panic!("timed out until {what}"))
}

pub async fn until(store: &Store, what: &str, holds: impl Fn(&View) -> bool) -> Arc<View> {
    eventually(what, async || Some(store.view()).filter(|view| holds(view))).await
}

pub async fn until_connected(store: &Store, connected: bool) {
    let what = format!("connected is {connected}");
    eventually(&what, async || (store.is_connected() == connected).then_some(())).await;
}

pub fn name(text: &str) -> TopicName {
    text.parse().unwrap()
}

pub fn id(text: &str) -> BrokerId {
    BrokerId::new(text)
}

pub fn topic_config(partitions: u32, replication_factor: u32) -> TopicConfig {
    TopicConfig { partitions, ..TopicConfig::replicated(replication_factor) }
}

pub async fn create(store: &Store, topic: &str, partitions: u32, replicas: u32) -> Arc<TopicView> {
    store
        .create_topic(&name(topic), topic_config(partitions, replicas), vec![], None)
        .await
        .unwrap()
}

pub async fn register(store: &Store, broker: &str, zone: &str) -> Presence {
    let registration = Registration { zone: Some(zone.into()), ..Default::default() };
    store.register(&id(broker), registration).await.unwrap()
}

pub fn partition(topic: &TopicView, index: u32) -> PartitionId {
    PartitionId { topic: topic.topic.id, index }
}

pub fn state(leader: &BrokerId, in_sync: &[BrokerId]) -> PartitionState {
    let member = |broker: &BrokerId| Member { broker: broker.clone(), copy: CopyId::default() };
    let in_sync = in_sync.iter().map(member).collect();
    PartitionState { leader: member(leader), epoch: Epoch(1), in_sync, floor: 1, counter: 1 }
}

pub fn led_by(broker: &str) -> PartitionState {
    state(&id(broker), &[id(broker)])
}
