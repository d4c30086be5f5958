//! A replicated, partitioned NSQ broker.
//!
//! A client comes in through `tcp` or `http`. The front `door` finds the leaders of its
//! partitions, among this broker's `replicas` or through a `peer`. Replicas keep their logs in `data`.

mod broker;
mod clock;
mod data;
mod door;
mod http;
mod options;
mod peer;
mod replicas;
mod server;
mod startup;
mod tcp;

use std::{
    io::{IsTerminal, stderr},
    process::ExitCode,
};

use tracing::Level;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

use crate::options::Options;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let options = Options::from_process();
    let levels = Targets::new()
        .with_default(Level::WARN.min(options.log_level))
        .with_target("nsq", options.log_level);
    let lines =
        fmt::layer().with_writer(stderr).with_ansi(stderr().is_terminal()).with_target(false);
    tracing_subscriber::registry().with(lines).with(levels).init();

    let outcome = tokio::runtime::Runtime::new().map_err(anyhow::Error::from).and_then(|runtime| {
        let outcome = runtime.block_on(server::run(options));
        runtime.shutdown_background();
        outcome
    });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error:#}");
            ExitCode::FAILURE
        }
    }
}
