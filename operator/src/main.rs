use std::{fs, io::Write, net::SocketAddr, path::PathBuf};

use anyhow::Context;
use clap::{Parser, Subcommand};
use nsq_operator::{LogFormat, Settings, manifests};
use tokio::net::TcpListener;
use tracing_subscriber::EnvFilter;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs NsqCluster and NsqTopic resources.
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    settings: Option<Settings>,
    /// error, warn, info or debug
    #[arg(long, env = "NSQ_OPERATOR_LOG_LEVEL", default_value = "info")]
    log_level: tracing::Level,
    /// Lines of text, or one JSON object on each line
    #[arg(long, env = "NSQ_OPERATOR_LOG_FORMAT", default_value = "text")]
    log_format: LogFormat,
    /// Where Prometheus finds /metrics
    #[arg(long, env = "NSQ_OPERATOR_METRICS_ADDRESS", default_value = "127.0.0.1:8080")]
    metrics_address: SocketAddr,
}

#[derive(Subcommand)]
enum Command {
    /// Prints the CustomResourceDefinitions.
    Crds {
        /// Writes one file for each into this directory instead.
        #[arg(long)]
        out_dir: Option<PathBuf>,
    },
}

fn main() -> anyhow::Result<()> {
    let arguments = Arguments::parse();
    match arguments.command {
        Some(Command::Crds { out_dir }) => write_crds(out_dir),
        None => {
            start_log(arguments.log_level, arguments.log_format);
            run(arguments.settings.context("--nsqd-image is required")?, arguments.metrics_address)
        }
    }
}

fn write_crds(out_dir: Option<PathBuf>) -> anyhow::Result<()> {
    for manifest in manifests() {
        let Some(directory) = &out_dir else {
            write!(std::io::stdout(), "---\n{}", manifest.yaml)?;
            continue;
        };
        let path = directory.join(&manifest.file_name);
        fs::create_dir_all(directory)
            .and_then(|()| fs::write(&path, &manifest.yaml))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

fn start_log(level: tracing::Level, format: LogFormat) {
    // Libraries stay at `warn`: their debug output can include the bodies of Secrets.
    let libraries = level.min(tracing::Level::WARN);
    let filter = EnvFilter::new(format!("{libraries},nsq_operator={level},nsq_cluster={level}"));
    let log = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_ansi(false)
        .with_writer(std::io::stderr);
    match format {
        LogFormat::Text => log.init(),
        LogFormat::Json => log.json().flatten_event(true).init(),
    }
}

#[tokio::main(worker_threads = 2)]
async fn run(settings: Settings, metrics_address: SocketAddr) -> anyhow::Result<()> {
    let listener = TcpListener::bind(metrics_address).await;
    let listener = listener.with_context(|| format!("cannot listen on {metrics_address}"))?;
    let client = kube::Client::try_default().await.context("cannot find a Kubernetes cluster")?;
    nsq_operator::run(client, settings, listener).await;
    Ok(())
}
