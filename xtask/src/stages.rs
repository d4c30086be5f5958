//! `cargo xtask test`. Every chosen stage runs even if an earlier one failed.

use std::{
    ffi::OsString,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use crate::{
    build, crds, images,
    local_cluster::{Lab, LocalCluster},
    paths,
    process::{Run, announce, command},
    tools,
};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Stage {
    /// rustfmt
    Format,
    /// shellcheck
    Shell,
    /// ruff and mypy
    Python,
    /// helm lint
    Chart,
    /// clippy, on tests too, with warnings denied
    Clippy,
    /// Whether crds/ matches the operator's types
    Crds,
    /// Unit tests, and process-level tests with a real etcd
    Rust,
    /// The operator and brokers on a real Kubernetes cluster
    Kubernetes,
}

pub fn run(chosen: &[Stage], pytest_args: &[OsString]) -> Result<()> {
    let is_chosen = |stage| chosen.is_empty() || chosen.contains(&stage);
    ensure!(
        pytest_args.is_empty() || is_chosen(Stage::Kubernetes),
        "arguments after `--` are for the kubernetes stage, which was not chosen"
    );
    // Ctrl-C ends the program that is running. This one lives on to take the lab down.
    let interrupted = Arc::new(AtomicBool::new(false));
    signal_hook::flag::register(signal_hook::consts::SIGINT, interrupted.clone())?;

    let (mut summary, mut failed) = (String::new(), Vec::new());
    for &stage in Stage::value_variants() {
        let name = stage.name();
        if !is_chosen(stage) || interrupted.load(Ordering::Relaxed) {
            summary += &format!("\n    {name:<11} skipped");
            continue;
        }
        announce(format_args!("Stage: {name}"));
        let started = Instant::now();
        let outcome = stage.run(pytest_args);
        let verdict = if outcome.is_ok() { "ok" } else { "FAILED" };
        summary += &format!("\n    {name:<11} {verdict:<7} {:>4} s", started.elapsed().as_secs());
        if let Err(error) = outcome {
            eprintln!("error: {error:#}");
            failed.push(name);
        }
    }
    announce(format_args!("Summary{summary}"));
    ensure!(!interrupted.load(Ordering::Relaxed), "interrupted");
    ensure!(failed.is_empty(), "failed: {}", failed.join(", "));
    Ok(())
}

impl Stage {
    fn name(self) -> String {
        self.to_possible_value().expect("no stage is hidden").get_name().to_owned()
    }

    fn run(self, pytest_args: &[OsString]) -> Result<()> {
        match self {
            Self::Format => build::cargo()?.args(["fmt", "--all", "--check"]).run(),
            Self::Shell => command(tools::shellcheck()?)
                .args([".ci/run", paths::KUBE_LAB, "e2e/kube-lab/init"])
                .run(),
            Self::Python => lint_python(),
            Self::Chart => command(tools::helm()?)
                .args(["lint", "--strict", paths::CHART])
                .arg("--set=image.repository=nsq-operator,nsqd.image.repository=nsqd")
                .run(),
            Self::Clippy => {
                build::workspace("clippy")?.args(["--all-targets", "--", "-D", "warnings"]).run()
            }
            Self::Crds => crds::check(),
            Self::Rust => build::workspace("test")?
                .arg("--no-fail-fast")
                .env("ETCD", tools::etcd()?)
                .env("NSQD", build::debug("nsqd")?)
                .run(),
            Self::Kubernetes => test_on_kubernetes(pytest_args),
        }
    }
}

fn lint_python() -> Result<()> {
    let python = tools::python()?;
    let folder = paths::root().join(paths::KUBERNETES_TEST);
    let checks: [&[&str]; 3] = [&["ruff", "format", "--diff"], &["ruff", "check"], &["mypy"]];
    checks
        .iter()
        .try_for_each(|check| command(&python).arg("-m").args(*check).current_dir(&folder).run())
}

fn test_on_kubernetes(pytest_args: &[OsString]) -> Result<()> {
    Lab::ensure_supported()?;
    let python = tools::python()?;
    let images = images::build()?;
    let lab = Lab::for_tests();
    lab.remove()?;

    let started = lab.start().and_then(|()| lab.load(&images.archives));
    // Once the lab is up, pytest prints the pods' logs beside each failure.
    if started.is_err()
        && let Err(error) = lab.print_logs()
    {
        eprintln!("warning: {error:#}");
    }
    let outcome = started.context("starting the lab").and_then(|()| {
        // -B: it runs as root, and must leave no files in the tree.
        let mut pytest = lab.command(python.as_ref());
        pytest.args(["-B", "-m", "pytest", paths::KUBERNETES_TEST]).args(pytest_args).run()
    });
    outcome.and(lab.remove())
}
