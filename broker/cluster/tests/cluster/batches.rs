//! Swaps that wait at the same time share a request to etcd, and nothing else.

use std::collections::BTreeSet;

use futures::future::join_all;
use nsq_cluster::*;

use crate::{fixtures::*, servers::Etcd};

#[tokio::test]
async fn many_swaps_at_once_take_few_revisions_and_each_has_its_own_outcome() {
    const COUNT: u32 = 600;
    let etcd = Etcd::start();
    let store = etcd.store().await;
    let topic = create(&store, "orders", COUNT, 1).await;
    let swap = async |index, leader: String| loop {
        match store.swap_state(partition(&topic, index), Revision(0), &led_by(&leader)).await {
            Err(StoreError::Unavailable(why)) if why.starts_with("no answer") => {}
            outcome => break outcome.unwrap().unwrap(),
        }
    };
    let taken = |index: &u32| index.is_multiple_of(3);
    join_all((0..COUNT).filter(taken).map(|index| swap(index, "early".into()))).await;

    let found = join_all((0..COUNT).map(|index| swap(index, format!("b{index}")))).await;
    for (index, state) in (0..COUNT).zip(&found) {
        let winner = if taken(&index) { "early".into() } else { format!("b{index}") };
        assert_eq!(state.value, led_by(&winner));
    }
    let revisions: BTreeSet<_> = found.iter().map(|state| state.revision).collect();
    assert!(revisions.len() < COUNT as usize / 10, "they took {} revisions", revisions.len());
    until(&store, "the view shows them", |view| {
        let states = view.topics["orders"].partitions.iter().map(|it| it.state.as_ref());
        states.eq(found.iter().map(Some))
    })
    .await;
}
