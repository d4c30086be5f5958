//! `cargo xtask up`: from nothing to a message through a replicated topic. Running it again
//! upgrades the same cluster to the current source.

use anyhow::Result;

use crate::{
    images,
    local_cluster::{self, Provider},
    paths,
    process::{Run, announce},
    tools,
};

const EXAMPLES: [&str; 2] = ["deploy/examples/cluster.yaml", "deploy/examples/topic.yaml"];

const NEXT: &str = "\
    kubectl get nsqclusters,nsqtopics,pods
    kubectl scale nsqcluster demo --replicas 5   # partitions move by themselves
    kubectl get nsqcluster demo --watch
    kubectl delete pod demo-nsqd-0               # other brokers take over
    kubectl explain nsqtopic.spec";

pub fn run(provider: Option<Provider>) -> Result<()> {
    let cluster = local_cluster::choose(provider)?;
    let python = tools::python()?;
    let images = images::build()?;

    announce("Starting Kubernetes");
    cluster.start()?;
    cluster.load(&images.archives)?;

    announce("Installing the chart");
    cluster
        .command("helm".as_ref())
        .args(["upgrade", "--install", "nsq-operator", paths::CHART, "--wait"])
        .args(["--namespace", "nsq-operator", "--create-namespace", "--values"])
        .arg(&images.values)
        .read()?;

    announce(format_args!("Applying {}", EXAMPLES.join(" and ")));
    let kubectl = |args: &[&str]| {
        let files = EXAMPLES.iter().flat_map(|file| ["--filename", file]);
        cluster.command("kubectl".as_ref()).args(args).args(files).run()
    };
    kubectl(&["apply"])?;
    kubectl(&["wait", "--for=condition=Ready", "--timeout=3m"]).or_else(|error| {
        kubectl(&["describe"])?;
        Err(error.context(format!("to look around, run: {}", cluster.shell_hint())))
    })?;

    announce("Sending and receiving a message with pynsq");
    let hello = format!("{}/hello.py", paths::KUBERNETES_TEST);
    cluster.command(python.as_ref()).args(["-B", &hello, "demo", "orders", "billing"]).run()?;

    println!("\nReady. Open a shell that has kubectl and helm for this cluster:\n");
    println!("    {}\n\nand try:\n\n    {NEXT}\n", cluster.shell_hint());
    println!("`cargo xtask down` removes it all.");
    Ok(())
}

pub fn measure(counts: &[u32]) -> Result<()> {
    run(None)?;
    announce("Measuring");
    let mut python = local_cluster::choose(None)?.command(tools::python()?.as_ref());
    python.args(["-B", &format!("{}/measure.py", paths::KUBERNETES_TEST)]);
    python.args(counts.iter().map(u32::to_string)).run()
}
