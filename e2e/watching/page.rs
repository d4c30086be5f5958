//! Starts a cluster for each script in `page/`, which drives Chromium.

use std::{fs, process::Command};

use anyhow::{Result, ensure};
use nsq_e2e::{Cluster, Sandbox};
use serde_json::{Value, json};

use crate::{program, source};

const TOKEN: &str = "open sesame";

fn run(script: &str) -> Result<()> {
    let sandbox = Sandbox::for_test()?;
    let token_file = sandbox.path().join("token");
    fs::write(&token_file, TOKEN)?;
    let flag = format!("--admin-token-file={}", token_file.display());
    let cluster = Cluster::start_in(&sandbox, 3, &[&flag])?;
    let brokers = cluster.brokers().iter().map(|broker| {
        json!({
            "name": broker.id(),
            "tcp": broker.tcp_address(),
            "http": broker.http().address(),
            "pid": broker.process_id(),
        })
    });
    node_test(script, json!({"token": TOKEN, "brokers": Vec::from_iter(brokers)}))
}

fn node_test(script: &str, cluster: Value) -> Result<()> {
    let status = Command::new(program("NODE")?)
        // Consumers would keep it running.
        .args(["--test", "--test-force-exit", "--test-reporter=spec"])
        .arg(source("e2e/watching/page").join(script))
        .env("CHROMIUM", program("CHROMIUM")?)
        .env("CLUSTER", cluster.to_string())
        .status()?;
    ensure!(status.success(), "{script} failed");
    Ok(())
}

#[test]
fn rates_and_diagnoses_are_right() -> Result<()> {
    node_test("logic.test.cjs", Value::Null)
}

#[test]
fn every_view_shows_the_cluster() -> Result<()> {
    run("views.test.cjs")
}

#[test]
fn an_admin_acts() -> Result<()> {
    run("actions.test.cjs")
}

#[test]
fn clients_and_other_sites_get_no_hold() -> Result<()> {
    run("safety.test.cjs")
}
