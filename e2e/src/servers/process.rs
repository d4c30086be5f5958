use std::{
    env,
    fs::{self, File},
    io::Write,
    path::Path,
    process::{Child, Command, ExitStatus, Stdio},
    sync::Arc,
};

use anyhow::{Context, Result, anyhow};
use rustix::process::{Pid, Signal, kill_process};

use crate::{Sandbox, eventually};

/// A server that can be started many times with one command line and one log. Dropping it kills it.
pub struct Process {
    name: String,
    command: Command,
    child: Option<Child>,
    sandbox: Arc<Sandbox>,
}

impl Process {
    pub fn new(sandbox: &Arc<Sandbox>, name: &str, program: &Path) -> Self {
        let mut command = Command::new(program);
        command.stdin(Stdio::null()).env("NO_COLOR", "1");
        // Both programs take settings from the environment, and the caller's are not meant for us.
        for (key, _) in env::vars_os() {
            if ["NSQD_", "ETCD_"].iter().any(|prefix| key.to_string_lossy().starts_with(prefix)) {
                command.env_remove(key);
            }
        }
        Self { name: name.into(), command, child: None, sandbox: sandbox.clone() }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn command(&mut self) -> &mut Command {
        &mut self.command
    }

    pub fn spawn(&mut self) -> Result<()> {
        assert!(self.child.is_none(), "{} is already running", self.name);
        let path = self.sandbox.log_path(&self.name);
        let mut log = File::options().create(true).append(true).open(path)?;
        writeln!(log, "---- started ----")?;
        let child = self.command.stdout(log.try_clone()?).stderr(log).spawn();
        let program = self.command.get_program().display();
        let child = child.with_context(|| format!("cannot run {program}"))?;
        self.sandbox.process_ids().record(&self.name, child.id());
        self.child = Some(child);
        Ok(())
    }

    /// Waits until `probe` succeeds, and gives up at once if the process exits.
    pub fn await_ready(&mut self, mut probe: impl FnMut() -> Result<()>) -> Result<()> {
        let name = self.name.clone();
        let child = self.child()?;
        eventually(&format!("{name} is ready"), || match child.try_wait()? {
            Some(status) => Ok(Err(anyhow!("{name} ended while starting: {status}"))),
            None => probe().map(Ok),
        })?
    }

    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        let child = self.child()?;
        // Once reaped, its id may belong to a stranger.
        if let Some(status) = child.try_wait()? {
            return Err(anyhow!("{} had already ended: {status}", self.name));
        }
        Ok(kill_process(Pid::from_child(child), signal)?)
    }

    /// SIGKILL, returning once the process is gone.
    pub fn kill(&mut self) -> Result<()> {
        self.signal(Signal::KILL)?;
        self.await_exit().map(drop)
    }

    pub fn await_exit(&mut self) -> Result<ExitStatus> {
        let what = format!("{} exits", self.name);
        let child = self.child()?;
        let status = eventually(&what, || child.try_wait()?.context("it is still running"))?;
        self.child = None;
        self.sandbox.process_ids().forget(&self.name);
        Ok(status)
    }

    pub fn id(&self) -> Option<u32> {
        self.child.as_ref().map(Child::id)
    }

    /// All that it has written to its standard output and error, over all its starts.
    pub fn log(&self) -> Result<String> {
        Ok(fs::read_to_string(self.sandbox.log_path(&self.name))?)
    }

    fn child(&mut self) -> Result<&mut Child> {
        self.child.as_mut().with_context(|| format!("{} is not running", self.name))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Some(child) = &mut self.child {
            // These fail only if it is gone already.
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}
