//! A cluster in kernel namespaces: `e2e/kube-lab`.

use std::{
    env,
    ffi::OsStr,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};

use super::LocalCluster;
use crate::{
    paths,
    process::{Run, announce, as_root},
};

const HOME_VARIABLE: &str = "KUBE_LAB_HOME";
const DEFAULT_HOME: &str = "/var/lib/kube-lab";

pub struct Lab {
    home: PathBuf,
}

impl Lab {
    pub fn for_demo() -> Self {
        let home = PathBuf::from(env::var_os(HOME_VARIABLE).unwrap_or(DEFAULT_HOME.into()));
        // Without a trailing slash, so that the tests' folder is beside this one.
        Self { home: home.components().collect() }
    }

    /// A second lab, so that testing never destroys what `up` started.
    pub fn for_tests() -> Self {
        let mut lab = Self::for_demo();
        lab.home.as_mut_os_string().push("-test");
        lab
    }

    pub fn ensure_supported() -> Result<()> {
        ensure!(
            Path::new("/sys/fs/cgroup/freezer").is_dir(),
            "kube-lab needs Linux with cgroup v1, which this machine lacks; docs/development.md \
             says what works without it"
        );
        Ok(())
    }

    pub fn remove(&self) -> Result<()> {
        if self.home.join("state").exists() {
            announce(format_args!("Removing the cluster in {}", self.home.display()));
            self.verb("down").run()?;
        }
        Ok(())
    }

    /// Prints the end of each log of Kubernetes itself.
    pub fn print_logs(&self) -> Result<()> {
        let mut find = as_root(&[], "find");
        find.arg(self.home.join("state")).args([
            "-maxdepth",
            "3",
            "-path",
            "*/log/*",
            "-type",
            "f",
        ]);
        find.args(["-exec", "tail", "-n", "8", "{}", "+"]).run()
    }

    fn verb(&self, verb: &str) -> Command {
        let home = [(HOME_VARIABLE, self.home.as_os_str())];
        let mut lab = as_root(&home, paths::root().join(paths::KUBE_LAB));
        lab.arg(verb);
        lab
    }
}

impl LocalCluster for Lab {
    fn start(&self) -> Result<()> {
        if self.command("true".as_ref()).succeeds() {
            return Ok(());
        }
        self.verb("up").run()
    }

    fn load(&self, archives: &[PathBuf]) -> Result<()> {
        self.verb("load").args(archives).read().map(drop)
    }

    fn command(&self, program: &OsStr) -> Command {
        let mut run = self.verb("run");
        run.arg(program);
        run
    }

    fn shell_hint(&self) -> String {
        let sudo = if self.verb("run").get_program() == "sudo" { "sudo " } else { "" };
        let home = match self.home == Path::new(DEFAULT_HOME) {
            true => String::new(),
            false => format!("{HOME_VARIABLE}={:?} ", self.home),
        };
        format!("{sudo}{home}{} run bash", paths::KUBE_LAB)
    }
}
