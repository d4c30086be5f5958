//! The commands, one to a file.

mod backup;
mod bench;
mod broker;
mod channel;
mod dead_letters;
mod export;
mod peek;
mod publish;
mod rebalance;
mod recover;
mod seek;
mod status;
mod tail;
mod topic;
mod trace;

use clap::{CommandFactory, Subcommand};
use clap_complete::Shell;

use crate::{
    Cli,
    failure::Result,
    output::{self, Console},
    session::Target,
};

#[derive(Subcommand)]
pub enum Command {
    /// Show the cluster's health, brokers, moves, and the channels that are furthest behind
    Status,
    /// List, describe and change topics
    #[command(subcommand, alias = "topics")]
    Topic(topic::Command),
    /// List, describe and change channels
    #[command(subcommand, alias = "channels")]
    Channel(channel::Command),
    /// Publish messages from arguments, standard input or a file
    #[command(alias = "publish")]
    Pub(publish::Publish),
    /// Print messages as they come
    Tail(tail::Tail),
    /// Show stored messages, and consume nothing
    Peek(peek::Peek),
    /// Move a channel to a time, to replay or to skip messages
    Seek(seek::Seek),
    /// Show what happened to a message
    Trace(trace::Trace),
    /// List dead letters, and send them back
    #[command(subcommand, alias = "dlq")]
    DeadLetters(dead_letters::Command),
    /// Show the moves that even out the cluster, and follow them to their end
    Rebalance(rebalance::Rebalance),
    /// List, drain and forget brokers
    #[command(subcommand, alias = "brokers")]
    Broker(broker::Command),
    /// Bring back a cluster that lost its metadata, or a partition that lost its in-sync copies
    Recover(recover::Recover),
    /// Measure throughput and latency on a topic made for the purpose
    Bench(bench::Bench),
    /// Print existing topics as NsqTopic resources
    Export(export::Export),
    /// Write a topic's messages, settings and channels to a file
    Backup(backup::Backup),
    /// Make a topic from a backup
    Restore(backup::Restore),
    /// Print the script that completes commands in a shell
    #[command(alias = "completion")]
    Completions { shell: Shell },
}

impl Command {
    pub async fn run(self, target: Target, console: &Console) -> Result<()> {
        match self {
            Self::Status => status::run(&target.connect()?.api, console).await,
            Self::Topic(command) => command.run(&target.connect()?.api, console).await,
            Self::Channel(command) => command.run(&target.connect()?.api, console).await,
            Self::Pub(command) => command.run(&target.connect()?, console).await,
            Self::Tail(command) => command.run(&target.connect()?, console).await,
            Self::Peek(command) => command.run(&target.connect()?.api, console).await,
            Self::Seek(command) => command.run(&target.connect()?.api, console).await,
            Self::Trace(command) => command.run(&target.connect()?.api, console).await,
            Self::DeadLetters(command) => command.run(&target.connect()?.api, console).await,
            Self::Rebalance(command) => command.run(&target.connect()?.api, console).await,
            Self::Broker(command) => command.run(&target.connect()?.api, console).await,
            Self::Recover(command) => command.run(&target.connect()?.api, console).await,
            Self::Bench(command) => command.run(&target.connect()?, console).await,
            Self::Export(command) => command.run(target, console).await,
            Self::Backup(command) => command.run(&target.connect()?.api, console).await,
            Self::Restore(command) => command.run(&target.connect()?.api, console).await,
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "nsqctl", &mut script);
                output::print(&String::from_utf8_lossy(&script))
            }
        }
    }
}

/// Reads `NAME=VALUE`.
fn pair(text: &str) -> Result<(String, String), &'static str> {
    let found = text.split_once('=').filter(|(name, _)| !name.is_empty());
    found.map(|(name, value)| (name.into(), value.into())).ok_or("write NAME=VALUE")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_command_has_a_flag_that_clashes_with_a_global_one() {
        Cli::command().debug_assert();
    }
}
