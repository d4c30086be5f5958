//! `nsqctl`, which is also `kubectl nsq` when it is installed as `kubectl-nsq`.
//!
//! It uses only what any client may: the documented HTTP API, and the TCP protocol for publishing
//! and consuming.

mod api;
mod commands;
mod failure;
mod interrupt;
mod lines;
mod messages;
mod moment;
mod output;
mod session;
mod settings;
mod wire;

use std::{env, path::Path, process::ExitCode};

use clap::{CommandFactory, FromArgMatches, Parser, parser::ValueSource};

use crate::{commands::Command, output::Console, session::Target};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const PLUGIN: &str = "kubectl-nsq";
const EXIT_CODES: &str = "Exit codes: 0 done, 1 refused or failed, 2 bad usage, 3 cluster out of \
                          reach, 4 not found, 5 not allowed, 6 cluster not healthy";

/// Look at an nsqd cluster, and steer it
#[derive(Parser)]
#[command(version, after_help = EXIT_CODES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    console: Console,
    #[command(flatten)]
    target: Target,
}

fn main() -> ExitCode {
    let program = env::args_os().next().unwrap_or_default();
    let is_plugin = Path::new(&program).file_stem().is_some_and(|name| name == PLUGIN);
    let matches =
        Cli::command().bin_name(if is_plugin { "kubectl nsq" } else { "nsqctl" }).get_matches();
    let Cli { command, console, mut target } =
        Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    target.is_plugin = is_plugin;
    target.url_was_typed = matches.value_source("url") == Some(ValueSource::CommandLine);

    // The command runs on this thread, where it may wait for a pipe or a person. The worker
    // meanwhile sees to signals.
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
    let outcome = (runtime.map_err(|error| failure::Failure::io("cannot start", error)))
        .and_then(|runtime| runtime.block_on(command.run(target, &console)));
    interrupt::end_helper();
    outcome.map_or_else(|failure| failure.report(), |()| ExitCode::SUCCESS)
}
