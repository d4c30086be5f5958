//! `export`. The Kubernetes tests apply what it prints.

use std::collections::BTreeSet;

use anyhow::Result;
use nsq_e2e::AuthServer;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{lone_broker, three_brokers};

fn documents(yaml: &str) -> Result<Vec<Value>> {
    let parsed = serde_yaml::Deserializer::from_str(yaml).map(Value::deserialize);
    Ok(parsed.collect::<Result<_, _>>()?)
}

#[test]
fn a_topic_is_exported_with_all_that_a_resource_can_say() -> Result<()> {
    let (_cluster, nsqctl) = three_brokers()?;
    nsqctl.ok(
        "topic create orders --retention 45d90s --durability buffered --max-backlog-bytes 5000000000 \
         --when-full drop-oldest --yes",
    )?;
    nsqctl.ok(
        "channel create orders on --max-attempts 5 --dead-letter-topic no --filter-header y=1_000",
    )?;
    nsqctl.ok("topic create other")?;
    let wanted = r#"apiVersion: nsq-operator.dev/v1alpha1
kind: NsqTopic
metadata:
  name: orders
spec:
  cluster: "n"
  deduplicationWindow: "2m"
  deletionPolicy: Retain
  durability: Buffered
  minInSync: 2
  partitions: 3
  replicationFactor: 3
  retention: "45d1m30s"
  channels:
    - name: billing
      allowSkipping: true
    - name: "on"
      allowSkipping: true
      deadLetterTopic: "no"
      maxAttempts: 5
      filter:
        headers:
          "y": "1_000"
  maxBacklog:
    bytes: "5000000000"
    whenFull: DropOldest
"#;
    assert_eq!(nsqctl.ok("export orders --cluster n")?, wanted);
    assert_eq!(nsqctl.json("export orders --cluster n")?["items"], json!(documents(wanted)?));
    assert!(nsqctl.ok("channel list orders -o yaml")?.contains("- name: \"on\"\n"));
    nsqctl.fails("export", 2, "--cluster")?;
    nsqctl.fails("export odrers --cluster n", 4, "no topic odrers")
}

#[test]
fn names_that_kubernetes_forbids_get_distinct_ones_that_it_allows() -> Result<()> {
    let (_broker, nsqctl) = lone_broker()?;
    let odd = ["..", "Orders", "a.-b", "orders_"];
    for name in odd.iter().chain(&["brief#ephemeral"]) {
        nsqctl.ok(&format!("topic create {name}"))?;
    }
    let exported = documents(&nsqctl.ok("export --cluster demo")?)?;
    let own: Vec<_> = exported.iter().filter_map(|it| it["spec"]["topicName"].as_str()).collect();
    assert_eq!(own, odd);
    let names: BTreeSet<_> =
        exported.iter().filter_map(|it| it["metadata"]["name"].as_str()).collect();
    assert_eq!(names.len(), 5);
    let is_plain = |it: char| it.is_ascii_lowercase() || it.is_ascii_digit();
    for name in names {
        assert!(
            name.split('-').all(|word| !word.is_empty() && word.chars().all(is_plain)),
            "{name}"
        );
    }
    Ok(())
}

#[test]
fn the_forks_lookupd_gives_partitions_replicas_and_order() -> Result<()> {
    let (cluster, nsqctl) = three_brokers()?;
    nsqctl.ok("topic create steps -p 4 -r 2 --ordered -c worker")?;
    let lookupd = cluster[0].lookup().address();
    let exported =
        documents(&nsqctl.ok(&format!("export steps --lookupd {lookupd} --cluster demo"))?)?;
    let wanted = json!({
        "cluster": "demo", "partitions": 4, "replicationFactor": 2, "ordered": true,
        "deletionPolicy": "Retain", "channels": [{"name": "worker", "allowSkipping": true}],
    });
    assert_eq!(exported[0]["spec"], wanted);
    Ok(())
}

#[test]
fn upstreams_lookupd_gives_names_and_is_only_read() -> Result<()> {
    let (_broker, nsqctl) = lone_broker()?;
    let lookupd = AuthServer::start(|request| match request.path.as_str() {
        "/topics" => (200, json!({"topics": ["logs#ephemeral", "clicks"]})),
        "/channels" => (200, json!({"channels": ["tail1#ephemeral", "off"]})),
        _ => (200, json!({"channels": ["tail1#ephemeral", "off"], "producers": []})),
    })?;
    let printed = nsqctl.ok(&format!("export --lookupd {} --cluster demo", lookupd.address()))?;
    let wanted = json!({
        "cluster": "demo", "deletionPolicy": "Retain",
        "channels": [{"name": "off", "allowSkipping": true}],
    });
    assert_eq!(documents(&printed)?.iter().map(|it| &it["spec"]).collect::<Vec<_>>(), [&wanted]);
    assert!(
        lookupd.requests().iter().all(|it| it.method == "GET" && !it.query.contains_key("access"))
    );
    Ok(())
}
