//! What a later build wrote, or says, is refused and left alone.

use std::{collections::BTreeMap, fs, io::Write, net::TcpStream, path::Path};

use anyhow::{Context, Result, ensure};
use nsq_e2e::{Broker, Cluster, Sandbox, eventually};
use serde_json::Value;

use super::fixtures::{broker_from, cluster_from, fixture};
use crate::disasters::read_tree;

#[test]
fn every_stored_file_and_record_names_its_format() -> Result<()> {
    let dump: BTreeMap<String, String> = serde_json::from_slice(&fs::read(fixture("etcd.json"))?)?;
    for (key, value) in dump {
        assert_eq!(serde_json::from_str::<Value>(&value)?["format"], 1, "{key}");
    }
    let mut broker = crate::broker_with(crate::LONE)?;
    let mut cluster = Cluster::start(1)?;
    cluster.create_topic(crate::LONE)?;
    for broker in [&mut broker, &mut cluster[0]] {
        broker.connect()?.publish("orders", "stored")?;
        broker.terminate()?;
        for (path, bytes) in read_tree(broker.data_path())? {
            let marks: [&[u8]; 3] = [b"{\"format\":", b"nsq-metadata ", b"NSQDLOG\n"];
            // Each page of the ring has its own version, and a clean stop leaves none.
            let named = bytes.is_empty() || marks.iter().any(|mark| bytes.starts_with(mark));
            assert!(named, "{} does not", path.display());
        }
    }
    Ok(())
}

/// Gives the first file of this name the next format.
fn expect_refusal(mut broker: Broker, name: &str, (old, new): (&str, &str)) -> Result<()> {
    let files = read_tree(broker.data_path())?;
    let (path, bytes) =
        files.iter().find(|(path, _)| path.ends_with(name)).context("no such file")?;
    let newer = String::from_utf8(bytes.clone())?.replacen(old, new, 1);
    assert_ne!(newer.as_bytes(), bytes);
    let path = broker.data_path().join(path);
    fs::write(&path, &newer)?;
    let beside = path.parent().context("it is in a directory")?;
    let stored = || -> Result<_> {
        let mut files = read_tree(beside)?;
        files.retain(|path: &std::path::PathBuf, _| !path.to_string_lossy().ends_with("lock"));
        Ok(files)
    };
    let before = stored()?;

    broker.process().spawn()?;
    assert!(!broker.process().await_exit()?.success());
    let log = broker.process().log()?;
    assert!(log.contains(name) && log.contains("newer"), "{log}");
    assert!(stored()? == before, "files beside {} have changed", Path::new(name).display());
    Ok(())
}

#[test]
fn a_newer_file_stops_the_broker_untouched() -> Result<()> {
    let (json, journal) = (("\"format\":1", "\"format\":2"), ("nsq-metadata 1", "nsq-metadata 2"));
    for (name, change) in [("identity.json", json), ("copy.json", json), ("metadata", journal)] {
        expect_refusal(broker_from(&Sandbox::for_test()?, "lone")?, name, change)?;
    }
    let (_etcd, mut brokers) = cluster_from(&Sandbox::for_test()?)?;
    expect_refusal(brokers.remove(0), "metadata-copy", journal)
}

/// Opens a stream as another broker would, in HTTP/2 with uncompressed headers.
fn greet(broker: &Broker, from: &str, versions: [&str; 2], cluster_uid: &str) -> Result<TcpStream> {
    let id = broker.id();
    let headers = [
        (":method", "POST"),
        (":scheme", "http"),
        (":path", "/nsq.Peer/Exchange"),
        (":authority", "peer"),
        ("content-type", "application/grpc"),
        ("nsq-protocol", versions[0]),
        ("nsq-newest-protocol", versions[1]),
        ("nsq-cluster", cluster_uid),
        ("nsq-to", id.as_str()),
        ("nsq-from", from),
        ("nsq-lane", "live"),
    ];
    let text = |text: &str| [&[text.len() as u8], text.as_bytes()].concat();
    let block: Vec<_> = headers
        .into_iter()
        .flat_map(|(key, value)| [vec![0], text(key), text(value)].concat())
        .collect();
    let frame = |kind: u8, flags: u8, stream: u32, payload: &[u8]| {
        let length = (payload.len() as u32).to_be_bytes();
        [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
    };
    // An empty heartbeat behind gRPC's prefix.
    let heartbeat = [0, 0, 0, 0, 2, 0x0a, 0];
    let preface = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec();
    let opening =
        [preface, frame(4, 0, 0, &[]), frame(1, 4, 1, &block), frame(0, 0, 1, &heartbeat)];
    let mut stream = TcpStream::connect((broker.ip(), 14250))?;
    stream.write_all(&opening.concat())?;
    Ok(stream)
}

#[test]
fn brokers_link_only_if_they_share_a_protocol_version() -> Result<()> {
    let mut cluster = Cluster::start_in(&Sandbox::for_test()?, 1, &["--log-level=debug"])?;
    let uid = cluster.view().cluster_uid.clone().context("no id")?;
    let cases = [
        ("same", ["1", "1"], "connected to a broker"),
        ("next", ["1", "2"], "connected to a broker"),
        ("far", ["2", "3"], "the protocol versions are 1..=1 here, and 2..=3 there"),
        ("none", ["x", "x"], "the protocol versions are 1..=1 here, and 0..=0 there"),
    ];
    for (name, versions, outcome) in cases {
        let name = format!("from-{name}");
        let _stream = greet(&cluster[0], &name, versions, &uid)?;
        eventually(&format!("{name}: {outcome}"), || {
            let log = cluster[0].process().log()?;
            ensure!(log.lines().any(|line| line.contains(&name) && line.contains(outcome)));
            Ok(())
        })?;
    }
    Ok(())
}
