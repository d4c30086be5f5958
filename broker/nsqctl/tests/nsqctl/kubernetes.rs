//! The plugin's dealings with kubectl, for which a script stands in here. The Kubernetes tests use
//! the real one.

use std::{env, fs, os::unix::fs::symlink, path::Path};

use anyhow::{Result, ensure};
use nsq_e2e::Broker;

use crate::{
    Nsqctl,
    program::{PROGRAM, next_line},
};

const STAND_IN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stand-in");

struct Plugin {
    nsqctl: Nsqctl,
    _broker: Broker,
    _token: tempfile::NamedTempFile,
}

fn plugin() -> Result<Plugin> {
    let token = tempfile::NamedTempFile::new()?;
    fs::write(&token, "sesame")?;
    let broker = Broker::lone(&[&format!("--admin-token-file={}", token.path().display())])?;
    let mut nsqctl = Nsqctl::of(&broker)?;
    nsqctl.program = nsqctl.path("kubectl-nsq");
    symlink(PROGRAM, &nsqctl.program)?;
    nsqctl.environment = vec![
        ("PATH", format!("{STAND_IN}:{}", env::var("PATH")?)),
        ("CLUSTERS", "demo".into()),
        ("HTTP", broker.http().address().to_string()),
        ("TCP", broker.tcp_address().to_string()),
        // They are about another cluster.
        ("NSQCTL_URL", "not an address".into()),
        ("NSQCTL_TOKEN", "wrong".into()),
    ];
    Ok(Plugin { nsqctl, _broker: broker, _token: token })
}

fn forwarder_runs(nsqctl: &Nsqctl) -> Result<bool> {
    Ok(Path::new("/proc").join(fs::read_to_string(nsqctl.path("forwarder"))?.trim()).exists())
}

#[test]
fn it_finds_the_cluster_and_a_port_forward_and_the_token_only_when_that_is_needed() -> Result<()> {
    let Plugin { nsqctl, .. } = &plugin()?;
    nsqctl.ok("-n shop pub orders a --context=prod")?;
    let wanted = "\
        --namespace=shop --context=prod get nsqclusters.nsq-operator.dev --output=jsonpath={.items[*].metadata.name}\n\
        --namespace=shop --context=prod port-forward --address=127.0.0.1 service/demo :4151 :4150\n";
    assert_eq!(fs::read_to_string(nsqctl.path("calls"))?, wanted);
    ensure!(!forwarder_runs(nsqctl)?);
    ensure!(nsqctl.ok("export")?.contains("cluster: demo\n"));
    ensure!(nsqctl.ok("--help")?.contains("Usage: kubectl nsq"));

    nsqctl.fails("peek orders", 5, "secret/demo-admin")?;
    fs::write(nsqctl.path("secret"), "c2VzYW1l")?;
    let (mut tail, printed) = nsqctl.start("tail orders --since start")?;
    assert_eq!(next_line(&printed)?, "a");
    ensure!(forwarder_runs(nsqctl)?);
    tail.signal("TERM")?;
    assert_eq!(tail.wait()?.code(), Some(143));
    ensure!(!forwarder_runs(nsqctl)?);
    Ok(())
}

#[test]
fn it_never_guesses_between_clusters() -> Result<()> {
    let Plugin { nsqctl, .. } = &mut plugin()?;
    nsqctl.fails("status --url localhost", 2, "do not go with Kubernetes")?;
    nsqctl.fails("status --pod other-nsqd-0", 2, "demo-nsqd-0")?;
    nsqctl.environment.push(("CLUSTERS", "broken demo".into()));
    nsqctl.fails("status", 2, "--cluster: broken, demo")?;
    nsqctl.fails("status --cluster dmeo", 4, "no NsqCluster dmeo")?;
    nsqctl.fails("status --cluster broken", 3, "pod is not running")?;
    nsqctl.ok("status --cluster demo")?;
    nsqctl.environment.push(("CLUSTERS", String::new()));
    nsqctl.fails("status", 4, "give -n")
}
