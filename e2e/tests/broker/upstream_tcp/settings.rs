//! Upstream's flags and configuration file, and its data files.

use std::fs;

use anyhow::Result;
use nsq_e2e::{Broker, Sandbox, expect_fields};
use serde_json::{Value, json};

use crate::{LONE, startup::complaint};

const FILE: &str = r#"## for the staging cluster
id = 7
log_level = "INFO"   # as ever
mem_queue_size = 10000
sync_timeout = "2s"
nsqlookupd_tcp_addresses = []
e2e_processing_latency_percentiles = [
    1.0,
    0.99, # the one on the dashboard
]
msg_timeout = "1m30s"
max_msg_timeout = 120000
max_rdy_count = 77
snappy = false
tls_cert = ""
tls_key = ""
tls_min_version = ""
tls_required = false
"#;

fn broker_with_file(content: &str, flags: &[&str]) -> Result<Broker> {
    let sandbox = Sandbox::for_test()?;
    let path = sandbox.path().join("nsqd.cfg");
    fs::write(&path, content)?;
    let mut broker = Broker::new(&sandbox, "nsqd", flags)?;
    broker.process().command().arg("-config").arg(path);
    Ok(broker)
}

fn granted(broker: &Broker) -> Result<Value> {
    broker.connect()?.negotiate(json!({"snappy": true}), None)
}

#[test]
fn flags_are_written_as_for_a_go_program() -> Result<()> {
    let flags = "-max-rdy-count 5 -snappy=F --deflate -msg-timeout=1.5s --max-msg-timeout 1h0m0s \
                 -auto-create-topics true -verbose -max-rdy-count=7";
    let broker = Broker::lone(&flags.split_whitespace().collect::<Vec<_>>())?;
    let wanted = json!({"max_rdy_count": 7, "snappy": false, "msg_timeout": 1500, "max_msg_timeout": 3_600_000});
    expect_fields(&granted(&broker)?, wanted)
}

#[test]
fn a_file_means_the_same_however_it_was_saved() -> Result<()> {
    for content in [FILE.into(), format!("\u{feff}{}", FILE.replace('\n', "\r\n").trim_end())] {
        let mut broker = broker_with_file(&content, &[])?;
        broker.start()?;
        let wanted = json!({"max_rdy_count": 77, "snappy": false, "msg_timeout": 90_000, "max_msg_timeout": 120_000});
        expect_fields(&granted(&broker)?, wanted)?;
    }
    Ok(())
}

#[test]
fn a_flag_wins_over_a_variable_and_that_over_the_file() -> Result<()> {
    let mut broker = broker_with_file(FILE, &["--msg-timeout=5s"])?;
    broker.process().command().envs([
        ("NSQD_MSG_TIMEOUT", "6s"),
        ("NSQD_MAX_RDY_COUNT", "88"),
        ("NSQD_MAX_RDY_CUONT", "99"),
        // As Kubernetes sets them for a Service named nsqd.
        ("NSQD_PORT", "tcp://127.0.0.1:1"),
        ("NSQD_SERVICE_HOST", "127.0.0.1"),
    ]);
    broker.start()?;

    expect_fields(
        &granted(&broker)?,
        json!({"msg_timeout": 5000, "max_rdy_count": 88, "snappy": false}),
    )?;
    let log = broker.process().log()?;
    assert!(
        log.contains("NSQD_MAX_RDY_COUNT overrides") && log.contains("NSQD_MAX_RDY_CUONT is not"),
        "{log}"
    );
    assert!(!log.contains("NSQD_PORT") && !log.contains("NSQD_SERVICE"), "{log}");
    Ok(())
}

#[test]
fn a_flag_without_a_meaning_here_gets_one_line_and_weakens_nothing() -> Result<()> {
    let flags = ["--mem-queue-size=1000000", "--sync-every=1000000", "--sync-timeout=1h"];
    let mut broker = Broker::lone(&flags)?;
    let log = broker.process().log()?;
    for (flag, _) in flags.iter().filter_map(|flag| flag.split_once('=')) {
        assert_eq!(log.matches(&format!("{flag} has no effect")).count(), 1, "{log}");
    }
    broker.connect()?.publish("orders", "kept")?;
    broker.crash_and_restart()?;
    assert_eq!(broker.consumer(LONE, 1)?.message()?.text(), "kept");
    Ok(())
}

#[test]
fn a_blank_flag_does_not_undo_the_file() -> Result<()> {
    let blank = ["--tls-client-auth-policy="];
    let log = complaint(broker_with_file("tls_client_auth_policy = \"require\"", &blank)?)?;
    assert!(log.contains("--tls-cert"), "{log}");
    Ok(())
}

#[test]
fn a_mistake_is_an_error_that_names_it() -> Result<()> {
    let cases: [(&str, &[&str], &[&str]); _] = [
        ("", &["-max-msg-sise=5"], &["--max-msg-sise", "--max-msg-size"]),
        ("", &["--msg-timeout=60"], &["--msg-timeout", "unit"]),
        ("", &["--max-rdy-count", "--snappy"], &["--max-rdy-count needs a value"]),
        ("", &["--snappy=maybe"], &["--snappy", "maybe"]),
        ("", &["--config="], &["--config"]),
        ("", &["stray"], &["stray"]),
        ("", &["--auth-http-address="], &["--auth-http-address"]),
        ("", &["--admin-trusted-network=10.0.0.0/33"], &["--admin-trusted-network"]),
        ("max_msg_sise = 5", &[], &["max_msg_sise", "nsqd.cfg", "max_msg_size"]),
        ("max_msg_size = 'big'", &[], &["max_msg_size", "nsqd.cfg", "big"]),
        ("max_msg_size = [1, 2]", &[], &["max_msg_size", "array"]),
        ("snappy = true\nmsg_timeout = 60s", &[], &["nsqd.cfg", "line 2"]),
    ];
    for (content, flags, named) in cases {
        let log = complaint(broker_with_file(content, flags)?)?;
        assert!(named.iter().all(|name| log.contains(name)), "for {content}{flags:?}: {log}");
    }
    Ok(())
}

#[test]
fn upstreams_files_are_refused_and_left_alone() -> Result<()> {
    for name in ["nsqd.dat", "orders:billing.diskqueue.000000.dat"] {
        for by_default in [false, true] {
            let mut broker = Broker::new(&Sandbox::for_test()?, "nsqd", &[])?;
            let directory = broker.data_path().to_owned();
            fs::create_dir(&directory)?;
            fs::write(directory.join(name), "queued")?;
            if by_default {
                broker.process().command().arg("--data-path=").current_dir(&directory);
            }
            broker.process().spawn()?;
            assert!(!broker.process().await_exit()?.success());

            let log = broker.process().log()?;
            assert!(log.contains(name) && log.contains("--data-path"), "{log}");
            assert_eq!(fs::read_dir(&directory)?.count(), 1);
            assert_eq!(fs::read_to_string(directory.join(name))?, "queued");
        }
    }
    Ok(())
}
