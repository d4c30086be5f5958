//! Running other programs.

use std::{
    env,
    ffi::{OsStr, OsString},
    fmt::Display,
    path::PathBuf,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};

use crate::paths;

pub fn announce(step: impl Display) {
    eprintln!("==> {step}");
}

/// A command that runs in the workspace's root.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.current_dir(paths::root());
    command
}

/// A command that runs as root, through sudo if need be, with this `PATH` and `variables`.
pub fn as_root(variables: &[(&str, &OsStr)], program: impl AsRef<OsStr>) -> Command {
    let is_root = command("id").arg("-u").read().is_ok_and(|id| id == "0");
    let mut root = command(if is_root { "env" } else { "sudo" });
    if !is_root {
        root.arg("env").arg(assignment("PATH", &env::var_os("PATH").unwrap_or_default()));
    }
    root.args(variables.iter().map(|(name, value)| assignment(name, value))).arg(program);
    root
}

fn assignment(name: &str, value: &OsStr) -> OsString {
    [OsStr::new(name), value].join(OsStr::new("="))
}

/// Looks on the `PATH`, and in /usr/sbin, which only root has there.
pub fn find(program: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).chain(["/usr/sbin".into()]);
    folders.map(|folder| folder.join(program)).find(|file| file.is_file())
}

pub trait Run {
    /// Runs it on this terminal, and fails if it does.
    fn run(&mut self) -> Result<()>;

    /// Like `run`, but returns its standard output, trimmed.
    fn read(&mut self) -> Result<String>;

    /// Whether it can be started and exits with 0. Shows nothing.
    fn succeeds(&mut self) -> bool;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        self.stdout(Stdio::inherit()).read().map(drop)
    }

    fn read(&mut self) -> Result<String> {
        let output = self.stderr(Stdio::inherit()).output();
        let output = output.with_context(|| format!("cannot start `{}`", describe(self)))?;
        ensure!(output.status.success(), "`{}` failed ({})", describe(self), output.status);
        Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }

    fn succeeds(&mut self) -> bool {
        self.output().is_ok_and(|output| output.status.success())
    }
}

fn describe(command: &Command) -> String {
    let words: Vec<_> = [command.get_program()].into_iter().chain(command.get_args()).collect();
    words.join(OsStr::new(" ")).to_string_lossy().into_owned()
}
