//! A cluster in Docker containers.

use std::{
    env,
    ffi::{OsStr, OsString},
    fs,
    path::PathBuf,
    process::Command,
};

use anyhow::Result;

use super::LocalCluster;
use crate::{
    paths,
    process::{Run, command},
    tools,
};

const NAME: &str = "nsq-operator";

pub struct Kind {
    /// The folders of kind, kubectl and Helm, as a `PATH`.
    tools: OsString,
}

impl Kind {
    pub fn install() -> Result<Self> {
        let programs = [tools::kind()?, tools::kubectl()?, tools::helm()?];
        Ok(Self { tools: env::join_paths(programs.iter().filter_map(|file| file.parent()))? })
    }

    pub fn remove() -> Result<()> {
        if kubeconfig().exists() {
            Self::install()?.kind().args(["delete", "cluster"]).run()?;
            fs::remove_file(kubeconfig())?;
        }
        Ok(())
    }

    fn kind(&self) -> Command {
        let mut kind = self.command("kind".as_ref());
        kind.env("KIND_CLUSTER_NAME", NAME);
        kind
    }
}

impl LocalCluster for Kind {
    fn start(&self) -> Result<()> {
        if self.kind().args(["get", "clusters"]).read()?.lines().any(|name| name == NAME) {
            return self.kind().args(["export", "kubeconfig"]).run();
        }
        self.kind().args(["create", "cluster", "--config", "xtask/kind.yaml", "--wait", "3m"]).run()
    }

    fn load(&self, archives: &[PathBuf]) -> Result<()> {
        archives
            .iter()
            .try_for_each(|tar| self.kind().args(["load", "image-archive"]).arg(tar).run())
    }

    fn command(&self, program: &OsStr) -> Command {
        let path = [self.tools.clone(), env::var_os("PATH").unwrap_or_default()];
        let mut command = command(program);
        command.env("PATH", path.join(OsStr::new(":"))).env("KUBECONFIG", kubeconfig());
        command
    }

    fn shell_hint(&self) -> String {
        format!("KUBECONFIG={:?} PATH={:?}:$PATH bash", kubeconfig(), self.tools)
    }
}

fn kubeconfig() -> PathBuf {
    paths::output("kind.kubeconfig")
}
