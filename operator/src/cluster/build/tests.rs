use kube::ResourceExt;
use serde_json::{Value, json};

use super::*;

fn templates(spec: Value) -> Templates {
    let desired = Desired::example(spec).unwrap();
    Templates::new(&desired, if desired.spec.etcd.external.is_some() { 0 } else { 3 }, "id")
}

fn flags(template: &PodTemplateSpec) -> &[String] {
    template.spec.as_ref().unwrap().containers[0].args.as_ref().unwrap()
}

#[test]
fn only_a_change_to_a_pod_changes_its_template() {
    let before = templates(json!({}));
    for (spec, restarts_nsqd, restarts_etcd) in [
        (json!({"replicas": 5}), false, false),
        (json!({"replicas": 1}), false, false),
        (json!({"rebalance": {"replaceAfter": "1m"}}), false, false),
        (json!({"image": "nsqd:1"}), false, false),
        (json!({"image": "nsqd:2"}), true, false),
        (json!({"config": {"logLevel": "debug"}}), true, false),
        (json!({"resources": {"limits": {"cpu": 2}}}), true, false),
        (json!({"etcd": {"image": "etcd:2"}}), false, true),
        (json!({"podTemplate": {"metadata": {"annotations": {"restarted": "now"}}}}), true, true),
    ] {
        let after = templates(spec.clone());
        assert_eq!(after.nsqd.metadata != before.nsqd.metadata, restarts_nsqd, "{spec}");
        let etcd_metadata = |templates: &Templates| templates.etcd.clone().unwrap().metadata;
        assert_eq!(etcd_metadata(&after) != etcd_metadata(&before), restarts_etcd, "{spec}");
    }
}

#[test]
fn a_pod_mounts_no_private_key_but_its_own() {
    let templates = templates(json!({}));
    for (template, own) in [(templates.nsqd, "nsqd.key"), (templates.etcd.unwrap(), "etcd.key")] {
        let secrets = template
            .spec
            .unwrap()
            .volumes
            .unwrap()
            .into_iter()
            .map(|volume| volume.secret.unwrap());
        let keys = secrets.flat_map(|secret| secret.items.unwrap()).map(|item| item.key);
        assert_eq!(keys.filter(|key| key.ends_with(".key")).collect::<Vec<_>>(), [own]);
    }
}

#[test]
fn a_users_labels_cannot_take_a_pod_out_of_its_cluster() {
    let labels = json!({"app.kubernetes.io/instance": "other", "team": "shop"});
    let template = templates(json!({"podTemplate": {"metadata": {"labels": labels}}})).nsqd;
    let labels = template.metadata.unwrap().labels.unwrap();
    assert_eq!((&*labels["app.kubernetes.io/instance"], &*labels["team"]), ("demo", "shop"));
}

#[test]
fn an_external_etcd_replaces_the_clusters_own_and_peers_still_use_tls() {
    for (external, etcd_tls) in [
        (json!({"endpoints": ["http://etcd:2379"]}), None),
        (
            json!({"endpoints": ["https://etcd:2379"], "tlsSecretName": "mine"}),
            Some("/secrets/etcd-tls"),
        ),
    ] {
        let spec = json!({"etcd": {"external": external}});
        let templates = templates(spec.clone());
        let flag = |name| flags(&templates.nsqd).iter().find_map(|flag| flag.strip_prefix(name));
        assert_eq!(flag("--etcd="), external["endpoints"][0].as_str());
        assert_eq!(flag("--etcd-tls-dir="), etcd_tls);
        assert_eq!(flag("--peer-tls-dir="), Some("/secrets/tls"));

        let objects = objects(&Desired::example(spec).unwrap(), templates, 3, 0);
        assert_eq!(
            objects.sets.iter().map(ResourceExt::name_any).collect::<Vec<_>>(),
            ["demo-nsqd"]
        );
    }
}
