use std::sync::Arc;

use nsq_cluster::Topic;
use serde_json::{Value, json};

use super::*;
use crate::{
    fixture::{self, add_orders, broker_mut, orders_mut, orders_state_mut},
    resource::Declared,
};

type Change = fn(&mut View);

/// The step for NsqTopic `shop/orders`, in words. Only `shop/rival` exists beside it.
fn step(mut spec: Value, view: &View) -> String {
    spec["cluster"] = "demo".into();
    let desired = match Desired::validate(&Declared::example("orders", spec)) {
        Ok(desired) => desired,
        Err(invalid) => return format!("InvalidSpec {invalid}"),
    };
    let shape = |it: TopicConfig| {
        format!("{}x{} min {}", it.partitions, it.replication_factor, it.min_in_sync)
    };
    match plan(&desired, view, |owner| owner == "shop/rival") {
        Step::Create(config) => format!("create {}", shape(config)),
        Step::Update(_, config) => format!("update {}", shape(config)),
        Step::UpdateOnceDrained(_, config) => format!("drain, then {}", shape(config)),
        Step::Report(verdict) => format!("{} {}", verdict.reason, verdict.message),
    }
}

fn topic_mut(view: &mut View) -> &mut Topic {
    Arc::make_mut(&mut orders_mut(view).topic)
}

#[test]
fn a_new_topic_gets_defaults_that_fit_its_cluster() {
    for (size, spec, expected) in [
        (1, json!({}), "create 1x1 min 1"),
        (2, json!({}), "create 1x2 min 1"),
        (5, json!({"partitions": 10}), "create 10x3 min 2"),
        (5, json!({"replicationFactor": 5}), "create 1x5 min 3"),
        (3, json!({"minInSync": 3}), "create 1x3 min 3"),
        (2, json!({"replicationFactor": 3}), "InvalidSpec spec.replicationFactor:"),
        (1, json!({"minInSync": 2}), "InvalidSpec spec.minInSync:"),
        (3, json!({"partitions": 0}), "InvalidSpec spec.partitions:"),
        (3, json!({"topicName": "a/b"}), "InvalidSpec spec.topicName:"),
        (3, json!({"topicName": "a#ephemeral"}), "InvalidSpec spec.topicName:"),
        (
            3,
            json!({"channels": [{"name": "a"}, {"name": "b#ephemeral"}]}),
            "InvalidSpec spec.channels[1].name:",
        ),
        (
            3,
            json!({"channels": [{"name": "a", "maxAttempts": 3}]}),
            "InvalidSpec spec.channels[0].deadLetterTopic:",
        ),
        (
            3,
            json!({"channels": [{"name": "a", "filter": {"tags": "a ||"}}]}),
            "InvalidSpec spec.channels[0].filter.tags:",
        ),
        (3, json!({"deduplicationWindow": "2d"}), "InvalidSpec spec.deduplicationWindow:"),
        (
            3,
            json!({"maxBacklog": {"bytes": "99999999999Ti"}}),
            "InvalidSpec spec.maxBacklog.bytes:",
        ),
    ] {
        let step = step(spec.clone(), &fixture::view(size));
        assert!(step.starts_with(expected), "{spec} on {size}: {step}");
    }
}

#[test]
fn only_the_first_topic_waits_for_every_broker() {
    let cases: [(Change, &str); 4] = [
        (|view| view.settings.size = None, "ClusterNotReady the cluster is starting"),
        (
            |view| broker_mut(view, 2).registration = None,
            "ClusterNotReady 2 of 3 brokers have registered",
        ),
        (
            |view| broker_mut(view, 2).marks.host = None,
            "ClusterNotReady 2 of 3 brokers have registered",
        ),
        (
            |view| {
                add_orders(view, &[0, 1, 2]);
                view.settings.size = Some(5);
            },
            "create 1x3 min 2",
        ),
    ];
    for (change, expected) in cases {
        let mut view = fixture::view(3);
        change(&mut view);
        assert_eq!(step(json!({"topicName": "fresh"}), &view), expected);
    }
}

#[test]
fn an_existing_topic_is_adopted_changed_or_refused() {
    let same: Change = |_| {};
    let ordered: Change = |view| topic_mut(view).config.ordered = true;
    let cases: &[(Value, Change, &str)] = &[
        (json!({}), same, "Writable"),
        (json!({"retention": "72h"}), same, "Writable"),
        (json!({}), |view| topic_mut(view).add_channels(["unlisted".parse().unwrap()]), "Writable"),
        (json!({}), |view| topic_mut(view).owner = None, "update 1x3 min 2"),
        (json!({}), |view| topic_mut(view).owner = Some("shop/gone".into()), "update 1x3 min 2"),
        (
            json!({}),
            |view| topic_mut(view).owner = Some("shop/rival".into()),
            "TopicTaken spec.topicName: topic orders belongs to NsqTopic shop/rival",
        ),
        (json!({"channels": [{"name": "billing"}]}), same, "update 1x3"),
        (
            json!({"channels": [{"name": "billing"}]}),
            |view| topic_mut(view).add_channels(["billing".parse().unwrap()]),
            "update 1x3",
        ),
        (
            json!({"channels": [{"name": "billing", "allowSkipping": true}]}),
            |view| topic_mut(view).add_channels(["billing".parse().unwrap()]),
            "Writable",
        ),
        (json!({"maxBacklog": {"bytes": "2Ki"}}), same, "update 1x3"),
        (
            json!({"maxBacklog": {"bytes": "2Ki"}}),
            |view| topic_mut(view).config.max_backlog.bytes = Some(2048),
            "Writable",
        ),
        (json!({"durability": "Buffered"}), same, "update 1x3"),
        (json!({"retention": "1h"}), same, "update 1x3"),
        (json!({"partitions": 4}), same, "update 4x3"),
        (json!({"replicationFactor": 2}), same, "update 1x2 min 1"),
        (json!({"replicationFactor": 4}), same, "InvalidSpec spec.replicationFactor:"),
        (json!({}), |view| topic_mut(view).config.partitions = 2, "InvalidSpec spec.partitions:"),
        (json!({}), ordered, "InvalidSpec spec.ordered:"),
        (json!({"ordered": true, "partitions": 4}), ordered, "drain, then 4x3"),
        (json!({"ordered": true, "partitions": 4, "minInSync": 3}), ordered, "update 1x3 min 3"),
        (json!({}), |view| broker_mut(view, 1).live = false, "Writable"),
        (json!({}), |view| broker_mut(view, 0).live = false, "PartitionsUnavailable"),
        (json!({}), |view| orders_state_mut(view).in_sync.truncate(1), "PartitionsUnavailable"),
        (json!({}), |view| orders_mut(view).partitions[0].state = None, "PartitionsUnavailable"),
    ];
    for (row, (spec, change, expected)) in cases.iter().enumerate() {
        let mut view = fixture::view(3);
        add_orders(&mut view, &[0, 1, 2]);
        change(&mut view);
        let step = step(spec.clone(), &view);
        assert!(step.starts_with(expected), "row {row}: {step}");
    }
}
