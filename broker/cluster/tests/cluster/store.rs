//! What the store promises on either backend.

use std::sync::Arc;

use futures::future::join_all;
use nsq_cluster::*;

use crate::fixtures::*;

on_both_backends!(
    a_topic_is_created_once_and_assigned,
    a_topic_may_have_more_partitions_than_fit_a_transaction,
    concurrent_updates_are_all_kept,
    invalid_changes_are_refused_and_name_the_field,
    of_racing_swaps_one_wins_and_all_learn_which,
    a_deleted_topic_gets_no_state,
    a_write_that_changes_nothing_is_not_made,
    unchanged_topics_are_shared_between_views,
    a_broker_is_forgotten_only_when_nothing_names_it,
    a_restarted_broker_outlives_its_old_lease,
    the_watch_ends_with_the_last_clone,
);

async fn a_topic_is_created_once_and_assigned(store: Store) {
    let _live = [register(&store, "a", "x").await, register(&store, "b", "y").await];
    let channels = vec!["billing".parse().unwrap()];
    let owner = Some("n/t".into());
    let topic = store.create_topic(&name(".."), topic_config(2, 3), channels, owner).await.unwrap();
    assert_eq!(topic.topic.owner.as_deref(), Some("n/t"));
    assert!(topic.topic.channels["billing"].takes_backlog);
    let assignments = topic.partitions.iter().map(|p| &p.assignment.as_ref().unwrap().value);
    let mut summary: Vec<_> = assignments.map(|a| (a.leader.as_str(), a.replicas.len())).collect();
    summary.sort();
    assert_eq!(summary, [("a", 2), ("b", 2)]);
    assert_eq!(store.view().topics[".."], topic);
    assert_eq!(create(&store, "..", 5, 1).await, topic);
}

async fn a_topic_may_have_more_partitions_than_fit_a_transaction(store: Store) {
    let _live = register(&store, "a", "x").await;
    let assigned = |t: &TopicView| t.partitions.iter().filter(|p| p.assignment.is_some()).count();
    let topic = create(&store, "wide", 200, 1).await;
    assert_eq!(assigned(&topic), 200);
    let grow = |topic: &mut Topic| topic.config.partitions = MAX_PARTITIONS;
    let grown = store.update_topic(&name("wide"), grow).await.unwrap();
    assert_eq!(assigned(&grown), 1024);
    assert_eq!(grown.partitions[..200], topic.partitions);
    store.delete_topic(&name("wide"), topic.topic.id).await.unwrap();
    assert!(store.view().topics.is_empty());
}

async fn concurrent_updates_are_all_kept(store: Store) {
    create(&store, "orders", 1, 1).await;
    let updates = (0..20).map(|number| {
        let (store, channel) =
            (store.clone(), format!("c{number}").parse::<ChannelName>().unwrap());
        tokio::spawn(async move {
            store.update_topic(&name("orders"), |t| t.add_channels([channel.clone()])).await
        })
    });
    for result in join_all(updates).await {
        result.unwrap().unwrap();
    }
    let topic = &store.view().topics["orders"].topic;
    assert_eq!((topic.channels.len(), topic.last_channel), (20, ChannelId(20)));
}

async fn invalid_changes_are_refused_and_name_the_field(store: Store) {
    let topic = create(&store, "orders", 4, 3).await;
    let field = |error| match error {
        StoreError::Invalid(invalid) if invalid.to_string().contains(invalid.field) => {
            invalid.field
        }
        other => panic!("{other}"),
    };
    type Change = fn(&mut Topic);
    let changes: [(&str, Change); 8] = [
        ("partitions", |t| t.config.partitions = 3),
        ("partitions", |t| t.config.partitions = MAX_PARTITIONS + 1),
        ("replicationFactor", |t| t.config.replication_factor = 0),
        ("replicationFactor", |t| t.config.replication_factor = MAX_REPLICATION_FACTOR + 1),
        ("minInSync", |t| t.config.min_in_sync = 0),
        ("minInSync", |t| t.config.min_in_sync = 4),
        ("id", |t| t.id.0 ^= 1),
        ("name", |t| t.name = name("other")),
    ];
    for (expected, change) in changes {
        assert_eq!(field(store.update_topic(&name("orders"), change).await.unwrap_err()), expected);
    }
    let empty = store.create_topic(&name("empty"), topic_config(0, 1), vec![], None).await;
    assert_eq!(field(empty.unwrap_err()), "partitions");
    for broker in ["", "a/marks", "../x", "a b"].map(id) {
        assert_eq!(
            field(store.set_marks(&broker, Marks::default()).await.unwrap_err()),
            "nodeName"
        );
        assert_eq!(
            field(store.register(&broker, Default::default()).await.unwrap_err()),
            "nodeName"
        );
    }
    let missing = store.update_topic(&name("missing"), |_| {}).await;
    assert!(matches!(missing, Err(StoreError::NoSuchTopic(_))));
    assert_eq!(store.view().revision, topic.revision);
}

async fn of_racing_swaps_one_wins_and_all_learn_which(store: Store) {
    let id = partition(&*create(&store, "orders", 1, 1).await, 0);
    let states = ["a", "b", "c"].map(led_by);
    let results = join_all(states.iter().map(|s| store.swap_state(id, Revision(0), s))).await;
    let results: Vec<_> = results.into_iter().map(|result| result.unwrap().unwrap()).collect();
    assert!(results.iter().all(|result| *result == results[0]));

    let next = store.swap_state(id, results[0].revision, &led_by("d")).await.unwrap();
    assert_eq!(next.as_ref().unwrap().value, led_by("d"));
    assert_eq!(store.swap_state(id, results[0].revision, &led_by("e")).await.unwrap(), next);
    let view = until(&store, "it shows", |v| v.topics["orders"].partitions[0].state == next).await;
    assert_eq!(view.revision, next.unwrap().revision);
}

async fn a_deleted_topic_gets_no_state(store: Store) {
    let old = create(&store, "orders", 2, 1).await;
    let swap = async |index, expected| {
        store.swap_state(partition(&old, index), expected, &led_by("a")).await
    };
    let written = swap(0, Revision(0)).await.unwrap().unwrap().revision;
    assert!(matches!(swap(1, written).await, Err(StoreError::StateLost(_))));
    store.delete_topic(&name("orders"), old.topic.id).await.unwrap();
    assert_eq!(store.view().deleted[&old.topic.id].name, name("orders"));

    let new = create(&store, "orders", 2, 1).await;
    assert_ne!(new.topic.id, old.topic.id);
    for (index, expected) in [(0, written), (0, Revision(0)), (1, Revision(0))] {
        assert_eq!(swap(index, expected).await.unwrap(), None);
    }
    store.delete_topic(&name("orders"), old.topic.id).await.unwrap();
    let unknown = store.delete_topic(&name("orders"), TopicId(7)).await;
    assert!(matches!(unknown, Err(StoreError::NoSuchTopic(_))));
    assert_eq!(store.view().topics["orders"], new);
    assert_eq!(store.view().deleted.len(), 1);
}

async fn a_write_that_changes_nothing_is_not_made(store: Store) {
    let marks = Marks { cordoned: true, ..Marks::default() };
    let mut revisions = Vec::new();
    for _ in 0..2 {
        store.set_marks(&id("a"), marks.clone()).await.unwrap();
        store.set_settings(Settings { size: Some(5) }).await.unwrap();
        create(&store, "orders", 1, 1).await;
        store.update_topic(&name("orders"), |t| t.config.ordered = true).await.unwrap();
        store.forget_broker(&id("unknown")).await.unwrap();
        revisions.push(store.view().revision);
    }
    assert_eq!(revisions[0], revisions[1]);
    assert_eq!(
        (&store.view().brokers[&id("a")].marks, store.view().settings.size),
        (&marks, Some(5))
    );
}

async fn unchanged_topics_are_shared_between_views(store: Store) {
    let (quiet, busy) = (create(&store, "quiet", 1, 1).await, create(&store, "busy", 1, 1).await);
    store.swap_state(partition(&busy, 0), Revision(0), &led_by("a")).await.unwrap();
    let view = until(&store, "it shows", |view| view.topics["busy"] != busy).await;
    assert!(Arc::ptr_eq(&view.topics["quiet"], &quiet));
    assert!(Arc::ptr_eq(&view.topics["busy"].topic, &busy.topic));
}

async fn a_broker_is_forgotten_only_when_nothing_names_it(store: Store) {
    let presence = register(&store, "assigned", "x").await;
    let topic = create(&store, "orders", 1, 1).await;
    presence.leave().await;
    until(&store, "it has left", |view| !view.is_live(&id("assigned"))).await;
    store.set_marks(&id("in-sync"), Marks::default()).await.unwrap();
    store.swap_state(partition(&topic, 0), Revision(0), &led_by("in-sync")).await.unwrap();
    for broker in ["in-sync", "assigned"].map(id) {
        assert!(matches!(store.forget_broker(&broker).await, Err(StoreError::BrokerInUse { .. })));
    }
    store.delete_topic(&name("orders"), topic.topic.id).await.unwrap();
    for broker in ["in-sync", "assigned"].map(id) {
        store.forget_broker(&broker).await.unwrap();
    }
    assert!(store.view().brokers.is_empty());
}

async fn a_restarted_broker_outlives_its_old_lease(store: Store) {
    let old = register(&store, "a", "x").await;
    let _new = register(&store, "a", "y").await;
    let before = store.view();
    old.leave().await;
    assert_eq!(store.view().revision, before.revision);
    assert!(before.is_live(&id("a")));
    assert_eq!(before.brokers[&id("a")].zone(), Some("y"));
}

async fn the_watch_ends_with_the_last_clone(store: Store) {
    let watch = store.watch();
    drop(register(&store, "a", "x").await);
    drop(store);
    eventually("the watch ends", async || watch.has_changed().err()).await;
}
