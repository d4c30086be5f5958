//! The command line.

use std::{fs, net::TcpListener};

use anyhow::{Context, Result};
use nsq_e2e::{Broker, Client, Host, Http, Process, Sandbox};

use crate::LONE;

/// What a broker says as it refuses to start.
pub fn complaint(mut broker: Broker) -> Result<String> {
    broker.process().spawn()?;
    let status = broker.process().await_exit()?;
    assert!(status.code().is_some_and(|code| code != 0), "it ended with {status}");
    broker.process().log()
}

#[test]
fn with_no_flags_it_is_a_durable_broker_on_loopback() -> Result<()> {
    let ports = [4150, 4151, 4161];
    for port in ports {
        TcpListener::bind(("127.0.0.1", port))
            .with_context(|| format!("this test needs 127.0.0.1:{port}; stop what is using it"))?;
    }
    let [tcp, http, lookup] = ports.map(|port| ([127, 0, 0, 1], port).into());
    let sandbox = Sandbox::for_test()?;
    let mut nsqd = Process::new(&sandbox, "nsqd", &sandbox.programs().nsqd);
    nsqd.command().current_dir(sandbox.path());
    let start = |nsqd: &mut Process| {
        nsqd.spawn()?;
        nsqd.await_ready(|| Http::new(http).get("/ping")?.success().map(drop))
    };

    start(&mut nsqd)?;
    Client::connect(tcp)?.publish("orders", "durable")?;
    // These would be taken if it listened on all addresses.
    let elsewhere = Host::claim()?;
    for port in ports {
        TcpListener::bind(elsewhere.port(port)).context("it is not on 127.0.0.1 alone")?;
    }
    nsqd.kill()?;
    start(&mut nsqd)?;

    let found = Http::new(lookup).get("/lookup?topic=orders")?.success()?.json()?;
    // Its host name would lead clients to an address on which it does not listen.
    assert_eq!(found["producers"][0]["broadcast_address"], "127.0.0.1");
    let mut consumer = Client::connect(tcp)?;
    consumer.subscribe("orders", "billing", 1)?;
    assert_eq!(consumer.message()?.text(), "durable");
    assert!(sandbox.path().join("nsqd-data").is_dir());
    Ok(())
}

#[test]
fn a_mistyped_etcd_address_is_an_error_that_names_the_flag() -> Result<()> {
    let nobody = Host::claim()?;
    let urls = [
        format!("http://{}", nobody.port(12379)),
        format!("htp://{}", nobody.port(12379)),
        format!("http://{} 12379", nobody.ip()),
    ];
    for url in urls {
        let mut broker = Broker::new(&Sandbox::for_test()?, "nsqd", &["--etcd-wait=1s"])?;
        broker.use_etcd(&url);
        let log = complaint(broker)?;
        assert!(log.contains("--etcd") && log.contains(&url), "for {url}: {log}");
    }
    Ok(())
}

#[test]
fn a_port_in_use_is_an_error_that_names_the_address() -> Result<()> {
    let broker = Broker::new(&Sandbox::for_test()?, "nsqd", &[])?;
    let address = broker.tcp_address();
    let _taken = TcpListener::bind(address)?;
    assert!(complaint(broker)?.contains(&address.to_string()));
    Ok(())
}

#[test]
fn a_missing_or_empty_token_file_is_an_error_that_names_the_flag() -> Result<()> {
    for content in [None, Some("\n")] {
        let sandbox = Sandbox::for_test()?;
        let path = sandbox.path().join("token");
        content.map(|content| fs::write(&path, content)).transpose()?;
        let flag = format!("--admin-token-file={}", path.display());
        assert!(
            complaint(Broker::new(&sandbox, "nsqd", &[&flag])?)?.contains("--admin-token-file")
        );
    }
    Ok(())
}

#[test]
fn a_second_broker_cannot_use_the_same_files() -> Result<()> {
    let sandbox = Sandbox::for_test()?;
    let mut first = Broker::new(&sandbox, "nsqd", &[])?;
    first.start()?;
    first.connect()?.publish("orders", "kept")?;

    let second = Broker::new(&sandbox, "second", &[])?;
    std::os::unix::fs::symlink(first.data_path(), second.data_path())?;
    let path = second.data_path().display().to_string();
    assert!(complaint(second)?.contains(&path));
    assert_eq!(first.consumer(LONE, 1)?.message()?.text(), "kept");
    Ok(())
}

#[test]
fn flags_can_come_from_the_environment() -> Result<()> {
    let mut broker = Broker::new(&Sandbox::for_test()?, "nsqd", &[])?;
    broker.process().command().env("NSQD_MAX_MSG_SIZE", "5");
    broker.start()?;

    broker.http().post("/pub?topic=orders", b"12345")?.success()?;
    broker.http().post("/pub?topic=orders", b"123456")?.refused(413, "MSG_TOO_BIG")
}
