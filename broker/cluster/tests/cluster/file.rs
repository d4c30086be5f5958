//! The lone broker's file.

use std::{fs, path::PathBuf};

use nsq_cluster::*;
use tempfile::TempDir;

use crate::fixtures::*;

/// A file whose last transaction created the topic `last`.
async fn written() -> (TempDir, PathBuf, Vec<u8>) {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("metadata");
    let store = Store::open_file(&path).await.unwrap();
    create(&store, "first", 1, 1).await;
    create(&store, "last", 1, 1).await;
    let bytes = fs::read(&path).unwrap();
    (dir, path, bytes)
}

fn last_line_start(bytes: &[u8]) -> usize {
    bytes[..bytes.len() - 1].iter().rposition(|&byte| byte == b'\n').unwrap() + 1
}

fn topics(store: &Store) -> Vec<String> {
    store.view().topics.keys().map(TopicName::to_string).collect()
}

#[tokio::test]
async fn everything_but_liveness_survives_and_the_file_stays_small() {
    let (dir, path, _) = written().await;
    let store = Store::open_file(&path).await.unwrap();
    let _live = register(&store, "a", "x").await;
    store.delete_topic(&name("first"), store.view().topics["first"].topic.id).await.unwrap();
    let id = partition(&*create(&store, "busy", 3, 1).await, 1);
    let mut revision = Revision(0);
    for _ in 0..600 {
        revision = store.swap_state(id, revision, &led_by("a")).await.unwrap().unwrap().revision;
    }
    assert!(fs::metadata(&path).unwrap().len() < 80_000);

    // The copy is what a crash would leave: nothing is written on the way out.
    fs::copy(&path, dir.path().join("copy")).unwrap();
    let (old, new) =
        (store.view(), Store::open_file(&dir.path().join("copy")).await.unwrap().view());
    assert_eq!((&new.topics, &new.deleted), (&old.topics, &old.deleted));
    assert_eq!((&new.cluster_uid, new.revision), (&old.cluster_uid, old.revision));
    let brokers: Vec<_> = new.brokers.values().map(|broker| (broker.zone(), broker.live)).collect();
    assert_eq!(brokers, [(Some("x"), false)]);
}

#[tokio::test]
async fn a_torn_last_write_is_dropped() {
    let (_dir, path, bytes) = written().await;
    let start = last_line_start(&bytes);
    let cut = (start..bytes.len()).map(|length| bytes[..length].to_vec());
    let holed =
        [start..start + 9, start + 20..start + 60, bytes.len() - 1..bytes.len()].map(|hole| {
            let mut bytes = bytes.clone();
            bytes[hole].fill(0);
            bytes
        });
    for torn in cut.chain(holed) {
        fs::write(&path, torn).unwrap();
        assert_eq!(topics(&Store::open_file(&path).await.unwrap()), ["first"]);
    }
    create(&Store::open_file(&path).await.unwrap(), "next", 1, 1).await;
    assert_eq!(topics(&Store::open_file(&path).await.unwrap()), ["first", "next"]);
}

#[tokio::test]
async fn a_flipped_bit_anywhere_is_refused_and_the_file_left_alone() {
    let (_dir, path, bytes) = written().await;
    for (position, bit) in (0..bytes.len()).flat_map(|position| [(position, 1), (position, 32)]) {
        let mut damaged = bytes.clone();
        damaged[position] ^= bit;
        fs::write(&path, &damaged).unwrap();
        let error = Store::open_file(&path).await.expect_err(&format!("byte {position}"));
        assert!(matches!(error, StoreError::Damaged { .. }), "byte {position}: {error}");
        assert!(error.to_string().contains(path.to_str().unwrap()));
        assert_eq!(fs::read(&path).unwrap(), damaged);
    }
}

#[tokio::test]
async fn a_newer_file_is_refused_untouched() {
    let (_dir, path, _) = written().await;
    fs::write(&path, "nsq-metadata 2\nanything").unwrap();
    let opened = Store::open_file(&path).await;
    assert!(matches!(opened, Err(StoreError::NewerFormat { format: 2, .. })));
    assert_eq!(fs::read_to_string(&path).unwrap(), "nsq-metadata 2\nanything");
}

#[tokio::test]
async fn a_file_in_use_is_refused() {
    let (_dir, path, _) = written().await;
    let _first = Store::open_file(&path).await.unwrap();
    let error = Store::open_file(&path).await.unwrap_err();
    assert!(error.to_string().contains("another process"), "{error}");
}

#[tokio::test]
async fn writes_resume_after_the_disk_has_refused_one() {
    let (dir, path, _) = written().await;
    let store = Store::open_file(&path).await.unwrap();
    // The next rewrite fails, because its draft cannot be created.
    let obstacle = dir.path().join("metadata.new");
    fs::create_dir(&obstacle).unwrap();
    let set_owner = async |owner: &str| {
        store.update_topic(&name("last"), |topic| topic.owner = Some(owner.to_owned())).await
    };
    let long = "x".repeat(100_000);
    set_owner(&long).await.unwrap();
    assert!(matches!(set_owner("refused").await, Err(StoreError::Unavailable(_))));
    assert_eq!(store.view().topics["last"].topic.owner, Some(long));

    fs::remove_dir(&obstacle).unwrap();
    let topic = set_owner("kept").await.unwrap();
    drop(store);
    assert_eq!(Store::open_file(&path).await.unwrap().view().topics["last"], topic);
}
