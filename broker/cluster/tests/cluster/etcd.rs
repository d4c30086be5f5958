//! The store when etcd, or the way to it, misbehaves.

use std::{fs, path::Path, sync::Arc};

use futures::future::join_all;
use nsq_cluster::*;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustix::process::Signal;

use crate::{fixtures::*, servers::*};

#[tokio::test]
async fn stores_share_a_cluster_and_see_no_other() {
    let etcd = Etcd::start();
    let (one, two) = tokio::join!(etcd.store(), etcd.store());
    let other = connect(EtcdConfig { cluster_id: "test0".into(), ..etcd.config() }).await;
    assert!(one.view().cluster_uid.is_some());
    assert_eq!(one.view().cluster_uid, two.view().cluster_uid);
    assert_ne!(one.view().cluster_uid, other.view().cluster_uid);

    for round in 0..10 {
        let topic = format!("t{round}");
        let (first, second) = tokio::join!(create(&one, &topic, 1, 1), create(&two, &topic, 2, 1));
        assert_eq!(first, second);
        let topic = name(&topic);
        let grow = |topic: &mut Topic| topic.config.partitions += 1;
        let (a, b) = tokio::join!(one.update_topic(&topic, grow), two.update_topic(&topic, grow));
        let partitions = a.unwrap().partitions.len().max(b.unwrap().partitions.len());
        assert_eq!(partitions, first.partitions.len() + 2);
        one.delete_topic(&topic, first.topic.id).await.unwrap();
        assert_ne!(create(&two, topic.as_str(), 1, 1).await.topic.id, first.topic.id);
    }
    assert!(create(&other, "mine", 1, 1).await.revision > two.view().revision);
    assert_eq!((other.view().topics.len(), etcd.store().await.view().topics.len()), (1, 10));
}

#[tokio::test]
async fn a_listing_of_several_pages_equals_the_watched_view() {
    let etcd = Etcd::start();
    let store = etcd.store().await;
    let _live = register(&store, "a", "x").await;
    for topic in ["a", "b", "c"] {
        create(&store, topic, MAX_PARTITIONS, 1).await;
    }
    assert_eq!(etcd.store().await.view().topics, store.view().topics);
    store.delete_topic(&name("b"), store.view().topics["b"].topic.id).await.unwrap();
    assert_eq!(etcd.count("partitions/").await, 2048);
}

#[tokio::test]
async fn bad_settings_get_an_error_that_names_the_cause() {
    let url = format!("http://{}", spare_address());
    let valid = config(std::slice::from_ref(&url));
    let tls = Some(TlsIdentity { ca_pem: vec![], cert_pem: vec![], key_pem: vec![] });
    let cases = [
        ("clusterId", EtcdConfig { cluster_id: "a/topics".into(), ..valid.clone() }),
        ("clusterId", EtcdConfig { cluster_id: String::new(), ..valid.clone() }),
        ("endpoints", config(&[])),
        ("endpoints", config(&["http://no spaces".into()])),
        ("endpoints", EtcdConfig { tls: tls.clone(), ..valid.clone() }),
        ("tls", EtcdConfig { tls, ..config(&[url.replace("http", "https")]) }),
    ];
    for (field, config) in cases {
        let error = Store::connect(config).await.unwrap_err();
        assert!(
            matches!(&error, StoreError::Invalid(invalid) if invalid.field == field),
            "{error}"
        );
    }
    let error = Store::connect(valid).await.unwrap_err().to_string();
    assert!(error.contains(&url) && error.contains("refused"), "{error}");
}

#[tokio::test]
async fn a_store_outlasts_a_restart_of_etcd() {
    let mut etcd = Etcd::start();
    let store = etcd.store().await;
    let topic = create(&store, "orders", 1, 1).await;
    etcd.kill();
    until_connected(&store, false).await;
    let swap = store.swap_state(partition(&topic, 0), Revision(0), &led_by("a")).await;
    assert!(matches!(swap, Err(StoreError::Unavailable(_))));
    assert!(matches!(
        store.set_settings(Settings::default()).await,
        Err(StoreError::Unavailable(_))
    ));

    etcd.restart();
    until_connected(&store, true).await;
    create(&store, "later", 1, 1).await;
    assert!(Arc::ptr_eq(&store.view().topics["orders"], &topic));
}

#[tokio::test]
async fn an_emptied_etcd_deletes_nothing() {
    let mut etcd = Etcd::start();
    let store = etcd.store().await;
    let _live = register(&store, "a", "x").await;
    create(&store, "orders", 1, 1).await;
    etcd.kill();
    etcd.wipe();
    etcd.restart();
    let view = until(&store, "a is back", |v| v.topics.is_empty() && v.is_live(&id("a"))).await;
    assert!(view.deleted.is_empty() && view.cluster_uid.is_none());
}

#[tokio::test]
async fn a_store_that_was_cut_off_catches_up_past_a_compaction() {
    let etcd = Etcd::start();
    let proxy = Proxy::to(&etcd).await;
    let (near, far) = (etcd.store().await, proxy.store().await);
    let _live = register(&far, "far", "x").await;
    let (kept, doomed) = (create(&far, "kept", 2, 1).await, create(&far, "doomed", 2, 1).await);

    proxy.set_open(false);
    until_connected(&far, false).await;
    until(&near, "the lease expires", |view| !view.is_live(&id("far"))).await;
    near.delete_topic(&name("doomed"), doomed.topic.id).await.unwrap();
    create(&near, "doomed", 1, 1).await;
    etcd.client().await.compact(near.view().revision.0, None).await.unwrap();

    proxy.set_open(true);
    let live = until(&near, "the lease is replaced", |view| view.is_live(&id("far"))).await;
    let view = until(&far, "it catches up", |view| view.revision >= live.revision).await;
    assert_eq!((&view.topics, &view.deleted), (&live.topics, &live.deleted));
    assert!(Arc::ptr_eq(&view.topics["kept"], &kept));
}

#[tokio::test]
async fn dead_endpoints_do_not_delay_a_live_one() {
    let etcd = Etcd::start();
    etcd.store().await;
    let silent = Proxy::to(&etcd).await;
    silent.set_open(false);
    let endpoints = [silent.url.clone(), format!("http://{}", spare_address()), etcd.url.clone()];
    let store = Store::connect(config(&endpoints)).await.unwrap();
    let topic = create(&store, "orders", 20, 1).await;
    for index in 0..20 {
        store.swap_state(partition(&topic, index), Revision(0), &led_by("a")).await.unwrap();
    }
}

#[tokio::test]
async fn any_one_member_may_freeze() {
    let members = Etcd::cluster(3);
    let urls: Vec<_> = members.iter().map(|member| member.url.clone()).collect();
    let store = connect(config(&urls)).await;
    for (size, member) in (1..).zip(&members) {
        join_all(members.iter().map(Etcd::store)).await;
        member.signal(Signal::STOP);
        let write = async || store.set_settings(Settings { size: Some(size) }).await.ok();
        eventually("a write succeeds", write).await;
        assert_eq!(store.view().settings.size, Some(size));
        member.signal(Signal::CONT);
    }
}

#[tokio::test]
async fn a_member_without_a_quorum_does_not_count_as_connected() {
    let mut members = Etcd::cluster(2);
    let store = members[0].store().await;
    members[1].kill();
    until_connected(&store, false).await;
    members[1].restart();
    until_connected(&store, true).await;
}

#[tokio::test]
async fn an_unreadable_record_hides_nothing_and_is_not_overwritten() {
    let etcd = Etcd::start();
    let store = etcd.store().await;
    let topic = create(&store, "orders", 1, 1).await;
    let (id, state) = (partition(&topic, 0), led_by("a"));
    let written = store.swap_state(id, Revision(0), &state).await.unwrap();
    let record = etcd.get("topics/orders").await.unwrap();
    etcd.put("topics/copy", record.clone()).await;
    etcd.put("topics/orders", record.replace(r#""partitions":1"#, r#""partitions":4000000000"#))
        .await;
    etcd.put(&format!("partitions/{}/0/state", id.topic), [0xff, 0xfe]).await;
    etcd.put("unknown/kind", "{}").await;

    create(&store, "later", 1, 1).await;
    let view = store.view();
    assert_eq!((view.topics.len(), view.deleted.len()), (2, 0));
    assert_eq!(view.topics["orders"].topic, topic.topic);
    assert_eq!(view.topics["orders"].partitions[0].state, written);
    let errors = [
        store.update_topic(&name("orders"), |topic| topic.config.ordered = true).await.err(),
        store.swap_state(id, written.unwrap().revision, &state).await.err(),
        store.forget_broker(&BrokerId::new("b")).await.err(),
    ];
    assert!(errors.iter().all(|e| matches!(e, Some(StoreError::Damaged { .. }))), "{errors:?}");

    let fresh = etcd.store().await;
    assert_eq!(Vec::from_iter(fresh.view().topics.keys()), [&name("later")]);
    etcd.put("topics/orders", record).await;
    until(&fresh, "the repaired topic shows", |view| view.topics.contains_key("orders")).await;
}

#[tokio::test]
async fn a_newer_format_is_refused_untouched() {
    let etcd = Etcd::start();
    let store = etcd.store().await;
    store.set_settings(Settings { size: Some(3) }).await.unwrap();
    assert_eq!(etcd.get("settings").await.unwrap(), r#"{"format":1,"value":{"size":3}}"#);
    let newer = r#"{"format":2,"other":[]}"#;
    etcd.put("settings", newer).await;
    let errors = [
        store.set_settings(Settings::default()).await.err(),
        Store::connect(etcd.config()).await.err(),
    ];
    assert!(errors.iter().all(|e| matches!(e, Some(StoreError::NewerFormat { .. }))), "{errors:?}");
    assert_eq!(etcd.get("settings").await.unwrap(), newer);
    assert_eq!(store.view().settings.size, Some(3));
}

/// Writes a new authority, and a certificate from it for `host`.
fn issue(dir: &Path, host: String) -> TlsIdentity {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, "authority");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let certificate = CertificateParams::new([host]).unwrap().signed_by(&key, &authority).unwrap();
    fs::write(dir.join("ca.crt"), authority.pem()).unwrap();
    fs::write(dir.join("tls.crt"), certificate.pem()).unwrap();
    fs::write(dir.join("tls.key"), key.serialize_pem()).unwrap();
    TlsIdentity::from_dir(dir).unwrap()
}

#[tokio::test]
async fn tls_is_mutual() {
    let (dir, address) = (tempfile::tempdir().unwrap(), spare_address());
    assert!(TlsIdentity::from_dir(dir.path()).unwrap_err().to_string().contains("ca.crt"));
    let stranger = issue(dir.path(), address.ip().to_string());
    let trusted = issue(dir.path(), address.ip().to_string());
    let etcd = Etcd::with_tls(address, dir.path());
    let with = |tls| EtcdConfig { tls: Some(tls), ..etcd.config() };
    create(&connect(with(trusted.clone())).await, "orders", 1, 1).await;

    let unknown_client = TlsIdentity { ca_pem: trusted.ca_pem.clone(), ..stranger.clone() };
    let unknown_server = TlsIdentity { ca_pem: stranger.ca_pem, ..trusted };
    for tls in [unknown_client, unknown_server] {
        assert!(matches!(Store::connect(with(tls)).await, Err(StoreError::Unavailable(_))));
    }
}
