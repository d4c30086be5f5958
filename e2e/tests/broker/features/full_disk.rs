//! A broker on a small file system of its own, mounted in a namespace that ends with it.

use std::fs;

use anyhow::{Result, bail};
use nsq_e2e::{Client, Host, Http, Process, Sandbox, eventually};

#[test]
fn a_full_disk_refuses_the_largest_backlog_first_and_consuming_frees_it() -> Result<()> {
    let (sandbox, host) = (Sandbox::for_test()?, Host::claim()?);
    let volume = sandbox.path().join("volume");
    fs::create_dir(&volume)?;
    let [tcp, http, lookup] = [14150, 14151, 14161].map(|port| host.port(port));
    let mut nsqd = Process::new(&sandbox, "nsqd", "unshare".as_ref());
    nsqd.command()
        .args(["--map-root-user", "--mount", "sh", "-c"])
        .arg(r#"mount -t tmpfs -o size=100m tmpfs "$0" && exec "$@" --data-path "$0""#)
        .args([&volume, &sandbox.programs().nsqd])
        .args(
            [("tcp", tcp), ("http", http), ("lookup", lookup)]
                .map(|(port, at)| format!("--{port}-address={at}")),
        );
    nsqd.spawn()?;
    let http = Http::new(http);
    nsqd.await_ready(|| http.get("/ping")?.success().map(drop))?;
    let publish =
        |topic: &str, body: &str| http.post(&format!("/pub?topic={topic}"), body.as_bytes());
    publish("small", "first")?.success()?;

    let mut acknowledged = Vec::new();
    let refusal = loop {
        let body = format!("{}{}", acknowledged.len(), " ".repeat(100_000));
        match publish("abandoned", &body)? {
            response if response.status != 200 => break response,
            _ if acknowledged.len() > 1100 => bail!("the disk never filled"),
            _ => acknowledged.push(body),
        }
    };
    refusal.refused(503, "DISK_FULL")?;
    assert!(acknowledged.len() > 800, "only {} fitted", acknowledged.len());
    publish("small", "second")?.success()?;

    let mut consumer = Client::connect(tcp)?;
    consumer.subscribe("abandoned", "back", 10)?;
    consumer.consume(&acknowledged)?;
    for _ in 0..300 {
        eventually("writes resume", || publish("abandoned", &acknowledged[0])?.success())?;
    }
    Ok(())
}
