//! What the store refuses about dead letters, filters and limits.

use std::time::Duration;

use nsq_cluster::*;

use crate::{fixtures::*, servers::Etcd};

on_both_backends!(
    dead_letters_cannot_go_in_a_circle,
    values_out_of_bounds_are_refused_and_name_the_field,
);

fn policy(topic: &mut Topic) -> &mut ChannelPolicy {
    topic.add_channels(["work".parse().unwrap()]);
    &mut topic.channels.get_mut("work").unwrap().policy
}

fn bury_in(topic: &mut Topic, target: &str, max_attempts: u32) {
    policy(topic).dead_letters = Some(DeadLetters { max_attempts, topic: name(target) });
}

async fn link(store: &Store, from: &str, to: &str) -> Result<(), StoreError> {
    store.update_topic(&name(from), |topic| bury_in(topic, to, 3)).await.map(drop)
}

async fn dead_letters_cannot_go_in_a_circle(store: Store) {
    for topic in ["a", "b"] {
        create(&store, topic, 1, 1).await;
    }
    link(&store, "a", "b").await.unwrap();
    link(&store, "b", "c").await.unwrap();
    for (from, to, circle) in [("a", "a", "a -> a"), ("b", "a", "b -> a -> b")] {
        let refusal = link(&store, from, to).await.unwrap_err().to_string();
        assert!(refusal.starts_with("deadLetterTopic") && refusal.ends_with(circle), "{refusal}");
    }
    let closing = |topic: &mut Topic| bury_in(topic, "a", 3);
    let created = store.create_topic_with(&name("c"), topic_config(1, 1), closing).await;
    assert!(created.unwrap_err().to_string().ends_with("c -> a -> b -> c"));
}

#[tokio::test]
async fn of_two_processes_that_each_add_half_a_circle_one_is_refused() {
    let etcd = Etcd::start();
    let (first, second) = (etcd.store().await, etcd.store().await);
    for round in 0..10 {
        let (a, b) = (format!("a{round}"), format!("b{round}"));
        create(&first, &a, 1, 1).await;
        create(&first, &b, 1, 1).await;
        let (one, other) = tokio::join!(link(&first, &a, &b), link(&second, &b, &a));
        assert!(one.is_ok() != other.is_ok(), "{one:?} {other:?}");
    }
}

async fn values_out_of_bounds_are_refused_and_name_the_field(store: Store) {
    let before = create(&store, "orders", 1, 1).await;
    type Change = fn(&mut Topic);
    let cases: [(&str, Change); _] = [
        ("maxAttempts", |topic| bury_in(topic, "dead", 0)),
        ("maxAttempts", |topic| bury_in(topic, "dead", 32768)),
        ("deadLetterTopic", |topic| bury_in(topic, "dead#ephemeral", 3)),
        ("filter.tags", |topic| policy(topic).filter.tags = Some("a || ".into())),
        ("filter.tags", |topic| policy(topic).filter.tags = Some("a".repeat(1025))),
        ("filter.headers", |topic| policy(topic).filter.headers = [("".into(), "a".into())].into()),
        ("filter.headers", |topic| {
            policy(topic).filter.headers = (0..17).map(|n| (n.to_string(), "a".into())).collect();
        }),
        ("maxBacklog.messages", |topic| topic.config.max_backlog.messages = Some(0)),
        ("maxBacklog.bytes", |topic| topic.config.max_backlog.bytes = Some(0)),
        ("deduplicationWindow", |topic| {
            topic.config.deduplication_window = Duration::from_secs(25 * 3600);
        }),
    ];
    for (field, change) in cases {
        match store.update_topic(&name("orders"), change).await {
            Err(StoreError::Invalid(invalid)) => assert_eq!(invalid.field, field),
            other => panic!("{field}: {other:?}"),
        }
    }
    assert_eq!(store.view().topics["orders"], before);
}
