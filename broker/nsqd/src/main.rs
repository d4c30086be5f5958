//! A replicated, partitioned NSQ broker.
//!
//! A client comes in through `tcp` or `http`. The front `door` finds the leaders of its
//! partitions, among this broker's `replicas` or through a `peer`. Replicas keep their logs in `data`.

mod auth;
mod broker;
mod capacity;
mod clock;
mod door;
mod duty;
mod http;
mod logging;
mod meters;
mod options;
mod peer;
mod replicas;
mod server;
mod startup;
mod tcp;
mod tls;

use std::process::ExitCode;

use nsq_data as data;

use crate::options::Options;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let options = Options::from_process();
    let log_level = logging::start(options.log_level, options.log_format);
    options.remarks.iter().for_each(|remark| tracing::warn!("{remark}"));

    let outcome = tokio::runtime::Runtime::new().map_err(anyhow::Error::from).and_then(|runtime| {
        let outcome = runtime.block_on(server::run(options, log_level));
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
