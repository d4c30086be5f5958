//! The balancer, with stand-ins for brokers that do at once what they are assigned.

use std::{sync::Arc, time::Duration};

use nsq_cluster::*;
use tokio::{task::JoinSet, time::sleep};

use crate::{fixtures::*, servers::*};

const NEVER: Duration = Duration::from_secs(3600);

on_both_backends!(
    a_topic_made_before_its_brokers_is_assigned_and_topped_up,
    a_cluster_grows_to_five_and_shrinks_to_three,
    pinned_partitions_stay_until_their_broker_leaves,
);

/// Both run until the set is dropped.
fn balancer(store: &Store, name: &str, replace_after: Duration) -> JoinSet<()> {
    let config = BalancerConfig { name: name.into(), replace_after };
    JoinSet::from_iter([run_balancer(store.clone(), config)])
}

fn brokers(store: &Store) -> JoinSet<()> {
    JoinSet::from_iter([follow_assignments(store.clone())])
}

async fn follow_assignments(store: Store) {
    loop {
        let view = store.view();
        for topic in view.topics.values() {
            for (index, PartitionView { assignment, state: old }) in (0..).zip(&topic.partitions) {
                let Some(Versioned { value: wanted, .. }) = assignment else { continue };
                let new = state(&wanted.leader, &wanted.replicas);
                if wanted.replicas.iter().all(|broker| view.is_live(broker))
                    && old.as_ref().is_none_or(|old| old.value != new)
                {
                    let expected = old.as_ref().map(|old| old.revision).unwrap_or_default();
                    store.swap_state(partition(topic, index), expected, &new).await.ok();
                }
            }
        }
        sleep(Duration::from_millis(20)).await;
    }
}

/// Waits for a balanced cluster with these numbers of replicas on its brokers.
async fn balanced(store: &Store, replicas: &[usize]) -> Arc<View> {
    until(store, &format!("replicas are {replicas:?}"), |view| {
        let progress = progress(view);
        progress.is_balanced() && progress.replicas.values().eq(replicas)
    })
    .await
}

async fn until_holder(etcd: &Etcd, name: &str) {
    let held = async || etcd.get("balancer").await.filter(|value| value.contains(name));
    eventually(&format!("{name} is the balancer"), held).await;
}

async fn three_brokers(store: &Store) -> [Presence; 3] {
    [
        register(store, "a", "x").await,
        register(store, "b", "y").await,
        register(store, "c", "z").await,
    ]
}

async fn a_topic_made_before_its_brokers_is_assigned_and_topped_up(store: Store) {
    let _tasks = [balancer(&store, "only", NEVER), brokers(&store)];
    assert_eq!(create(&store, "orders", 130, 2).await.partitions[0].assignment, None);
    let _first = register(&store, "a", "x").await;
    assert_eq!(progress(&*balanced(&store, &[130]).await).under_replicated, 130);
    let _second = register(&store, "b", "x").await;
    let progress = progress(&*balanced(&store, &[130, 130]).await);
    assert_eq!(Vec::from_iter(progress.leaders.into_values()), [65, 65]);
}

async fn a_cluster_grows_to_five_and_shrinks_to_three(store: Store) {
    let _tasks = [balancer(&store, "only", NEVER), brokers(&store)];
    let _three = three_brokers(&store).await;
    create(&store, "orders", 10, 3).await;
    balanced(&store, &[10, 10, 10]).await;

    let more = [register(&store, "d", "x").await, register(&store, "e", "y").await];
    let view = balanced(&store, &[5, 5, 10, 5, 5]).await;
    assert_eq!(Vec::from_iter(progress(&view).leaders.into_values()), [2; 5]);

    for broker in ["d", "e"].map(id) {
        store.set_marks(&broker, Marks { draining: true, ..Marks::default() }).await.unwrap();
    }
    balanced(&store, &[10, 10, 10]).await;
    for (presence, broker) in more.into_iter().zip(["d", "e"].map(id)) {
        presence.leave().await;
        store.forget_broker(&broker).await.unwrap();
    }
    assert_eq!(store.view().brokers.len(), 3);
}

async fn pinned_partitions_stay_until_their_broker_leaves(store: Store) {
    let _tasks = [balancer(&store, "only", NEVER), brokers(&store)];
    let _three = three_brokers(&store).await;
    create(&store, "orders", 6, 1).await;
    let pin_to = async |broker: &str, index| {
        let place = |assignment: &mut Assignment| {
            *assignment = Assignment { replicas: vec![id(broker)], leader: id(broker) };
            Ok(())
        };
        store.pin_partition(&name("orders"), index, place).await
    };
    assert!(matches!(pin_to("unknown", 0).await, Err(StoreError::Invalid(_))));
    for index in 0..4 {
        pin_to("a", index).await.unwrap();
    }
    balanced(&store, &[4, 1, 1]).await;

    store.set_marks(&id("a"), Marks { draining: true, ..Marks::default() }).await.unwrap();
    balanced(&store, &[3, 3]).await;
}

#[tokio::test]
async fn an_absent_broker_loses_leadership_and_then_its_replicas() {
    let etcd = Etcd::start();
    let store = etcd.store().await;
    let _tasks = [balancer(&store, "only", Duration::from_secs(3)), brokers(&store)];
    let [_a, _b, c] = three_brokers(&store).await;
    create(&store, "orders", 6, 2).await;
    balanced(&store, &[4, 4, 4]).await;

    c.leave().await;
    let view = until(&store, "c is preferred nowhere", |view| {
        let mut assignments = view.topics["orders"].partitions.iter().flat_map(|p| &p.assignment);
        assignments.all(|assignment| assignment.value.leader != id("c"))
    });
    assert_eq!(progress(&*view.await).replicas[&id("c")], 4);
    balanced(&store, &[6, 6]).await;
}

#[tokio::test]
async fn one_balancer_takes_over_when_another_is_dropped_or_cut_off() {
    let etcd = Etcd::start();
    let proxy = Proxy::to(&etcd).await;
    let (store, far) = (etcd.store().await, proxy.store().await);
    let (_three, _brokers) = (three_brokers(&store).await, brokers(&store));
    create(&store, "orders", 10, 3).await;

    let first = balancer(&store, "first", NEVER);
    until_holder(&etcd, "first").await;
    let _second = balancer(&far, "second", NEVER);
    drop(first);
    until_holder(&etcd, "second").await;

    let third = balancer(&store, "third", NEVER);
    proxy.set_open(false);
    let _d = register(&store, "d", "x").await;
    balanced(&store, &[5, 10, 10, 5]).await;
    until_holder(&etcd, "third").await;

    proxy.set_open(true);
    drop(third);
    let _e = register(&store, "e", "y").await;
    balanced(&store, &[5, 5, 10, 5, 5]).await;
    until_holder(&etcd, "second").await;
}

#[tokio::test]
async fn an_unreadable_assignment_does_not_stop_the_others() {
    let etcd = Etcd::start();
    let store = etcd.store().await;
    let topic = create(&store, "orders", 3, 1).await;
    let key = format!("partitions/{}/0/assignment", topic.topic.id);
    etcd.put(&key, "garbage").await;
    let _live = register(&store, "a", "x").await;
    let _balancer = balancer(&store, "only", NEVER);
    until(&store, "the others are assigned", |v| progress(v).replicas.values().eq(&[2])).await;
    assert_eq!(etcd.get(&key).await.unwrap(), "garbage");
}

#[tokio::test]
async fn a_steady_cluster_writes_nothing_and_an_outage_moves_nothing() {
    let mut etcd = Etcd::start();
    let proxy = Proxy::to(&etcd).await;
    let (store, far) = (etcd.store().await, proxy.store().await);
    let (_three, _d) = (three_brokers(&store).await, register(&far, "d", "x").await);
    create(&store, "orders", 10, 3).await;
    let _tasks = [balancer(&store, "only", Duration::ZERO), brokers(&store)];
    until_holder(&etcd, "only").await;
    let before = balanced(&store, &[5, 10, 10, 5]).await;

    // What must not happen cannot be awaited. This is longer than a lease.
    let steady = etcd.store().await.view().revision;
    sleep(Duration::from_secs(7)).await;
    assert_eq!(etcd.store().await.view().revision, steady);

    // d comes back from the outage so late that its lease lapses.
    etcd.kill();
    proxy.set_open(false);
    until_connected(&store, false).await;
    etcd.restart();
    until(&store, "d's lease lapses", |view| !view.is_live(&id("d"))).await;
    proxy.set_open(true);
    let after = until(&store, "d is back", |view| view.is_live(&id("d"))).await;
    assert_eq!(after.topics, before.topics);
}
