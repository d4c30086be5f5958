//! `cargo xtask test`. Every chosen stage runs even if an earlier one failed.

use std::{
    ffi::OsString,
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use crate::{
    build, chaos, crds, images,
    local_cluster::{Lab, LocalCluster},
    paths,
    process::{Run, announce, command},
    tools,
};

/// The test targets that cargo leaves out unless they are named.
const CLIENTS_TARGET: [&str; 2] = ["--test", "clients"];
const WATCHING_TARGET: [&str; 2] = ["--test", "watching"];

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Stage {
    /// rustfmt
    Format,
    /// shellcheck
    Shell,
    /// ruff and mypy
    Python,
    /// Prettier, ESLint and tsc
    Javascript,
    /// helm lint
    Chart,
    /// clippy, on tests too, with warnings denied
    Clippy,
    /// Whether crds/ matches the operator's types
    Crds,
    /// Unit tests, and process-level tests with a real etcd
    Rust,
    /// A minute of faults under load
    Chaos,
    /// pynsq, gnsq and nsqjs against real brokers
    Clients,
    /// The admin page in Chromium
    Page,
    /// The alerts with promtool, and the dashboard's queries with Prometheus
    Monitoring,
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
                .args([
                    ".ci/run",
                    paths::INSTRUMENT,
                    paths::KUBE_LAB,
                    "e2e/kube-lab/init",
                    "broker/nsqctl/tests/stand-in/kubectl",
                ])
                .run(),
            Self::Python => lint_python(),
            Self::Javascript => lint_javascript(),
            Self::Chart => command(tools::helm()?)
                .args(["lint", "--strict", paths::CHART])
                .arg("--set=image.repository=nsq-operator,nsqd.image.repository=nsqd")
                .arg("--set=monitoring.podMonitor.enabled=true,monitoring.prometheusRule.enabled=true")
                .run(),
            Self::Clippy => clippy(&["--all-targets"]).and(clippy(&[CLIENTS_TARGET, WATCHING_TARGET].concat())),
            Self::Crds => crds::check(),
            Self::Rust => tools::faketime().and_then(|()| cargo_test()?.run()),
            Self::Chaos => chaos::test(),
            Self::Clients => test_clients(),
            Self::Page => test_page(),
            Self::Monitoring => test_monitoring(),
            Self::Kubernetes => test_on_kubernetes(pytest_args),
        }
    }
}

fn clippy(targets: &[&str]) -> Result<()> {
    build::workspace("clippy")?.args(targets).args(["--", "-D", "warnings"]).run()
}

fn cargo_test() -> Result<Command> {
    let mut test = build::workspace("test")?;
    test.arg("--no-fail-fast").env("ETCD", tools::etcd()?).env("NSQD", build::debug("nsqd")?);
    Ok(test)
}

fn lint_python() -> Result<()> {
    let python = tools::python()?;
    for project in paths::PYTHON_PROJECTS {
        for check in [&["ruff", "format", "--diff"][..], &["ruff", "check"], &["mypy"]] {
            command(&python)
                .arg("-m")
                .args(check)
                .current_dir(paths::root().join(project))
                .run()?;
        }
    }
    Ok(())
}

fn lint_javascript() -> Result<()> {
    let node = tools::node()?;
    let tool = |name: &str| {
        let mut tool = command(&node.interpreter);
        tool.arg(node.modules.join(".bin").join(name)).env("NODE_PATH", &node.modules);
        tool
    };
    let projects = [paths::CLIENT_DRIVERS, paths::ADMIN_PAGE, paths::BROWSER_TEST];
    tool("prettier").args(["--check", "--log-level=warn"]).args(projects).run()?;
    for project in projects {
        tool("eslint").arg("--max-warnings=0").current_dir(paths::root().join(project)).run()?;
    }
    tool("tsc").args(["--project", paths::ADMIN_PAGE]).run()
}

fn test_page() -> Result<()> {
    let node = tools::node()?;
    cargo_test()?
        .args(WATCHING_TARGET)
        .args(["--", "page::"])
        .env("CHROMIUM", tools::chromium()?)
        .env("NODE", node.interpreter)
        .env("NODE_PATH", node.modules)
        .run()
}

fn test_monitoring() -> Result<()> {
    let promtool = tools::promtool()?;
    command(&promtool).args(["test", "rules", paths::ALERT_TESTS]).run()?;
    cargo_test()?
        .args(WATCHING_TARGET)
        .args(["--", "monitoring::"])
        .env("PROMETHEUS", tools::prometheus()?)
        .env("PROMTOOL", promtool)
        .run()
}

fn test_clients() -> Result<()> {
    let node = tools::node()?;
    cargo_test()?
        .args(CLIENTS_TARGET)
        .env("PYTHON", tools::python()?)
        .env("NODE", node.interpreter)
        .env("NODE_PATH", node.modules)
        .run()
}

fn test_on_kubernetes(pytest_args: &[OsString]) -> Result<()> {
    Lab::ensure_supported()?;
    let python = tools::python()?;
    let images = images::build()?;
    build::kubectl_plugin()?;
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
