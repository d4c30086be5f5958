//! Kubernetes on this machine. Each provider keeps its own kubeconfig; the user's is never used.

mod kind;
mod lab;

use std::{ffi::OsStr, path::PathBuf, process::Command};

use anyhow::Result;
use clap::ValueEnum;

use self::kind::Kind;
pub use self::lab::Lab;
use crate::process::{Run, command};

pub trait LocalCluster {
    /// Starts it with three nodes, unless it is running.
    fn start(&self) -> Result<()>;

    /// Puts image archives on every node.
    fn load(&self, archives: &[PathBuf]) -> Result<()>;

    /// A command for which `kubectl` and `helm` are on the `PATH` and talk to this cluster.
    fn command(&self, program: &OsStr) -> Command;

    /// What to type to give a shell the same.
    fn shell_hint(&self) -> String;
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Provider {
    KubeLab,
    Kind,
}

/// The cluster for `up`. Fails early if the provider cannot work on this machine.
pub fn choose(provider: Option<Provider>) -> Result<Box<dyn LocalCluster>> {
    let detect = || match command("docker").arg("info").succeeds() {
        true => Provider::Kind,
        false => Provider::KubeLab,
    };
    Ok(match provider.unwrap_or_else(detect) {
        Provider::Kind => Box::new(Kind::install()?),
        Provider::KubeLab => {
            Lab::ensure_supported()?;
            Box::new(Lab::for_demo())
        }
    })
}

/// Removes what `up` started, and what a killed `test` left behind.
pub fn remove_all() -> Result<()> {
    Lab::for_demo().remove()?;
    Lab::for_tests().remove()?;
    Kind::remove()
}
