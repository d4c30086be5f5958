//! Running nsqctl. Its arguments are written as one line, and split at spaces.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader},
    path::PathBuf,
    process::{Child, Command, ExitStatus, Stdio},
    sync::mpsc::{self, Receiver},
    thread,
};

use anyhow::{Context, Result, ensure};
use nsq_e2e::{Broker, PATIENCE, eventually};
use serde_json::Value;
use tempfile::TempDir;

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_nsqctl");
const ON_TERMINAL: &str =
    "import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))";

/// It runs in a directory of its own.
pub struct Nsqctl {
    directory: TempDir,
    pub program: PathBuf,
    pub environment: Vec<(&'static str, String)>,
}

#[derive(Debug)]
pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

/// Dropping it kills it.
pub struct Running(pub Child);

impl Nsqctl {
    pub fn of(broker: &Broker) -> Result<Self> {
        let environment = vec![("NSQCTL_URL", broker.http().address().to_string())];
        Ok(Self { directory: TempDir::new()?, program: PROGRAM.into(), environment })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    fn prepared(&self, mut command: Command, line: &str) -> Command {
        command.args(line.split_whitespace()).current_dir(self.directory.path());
        command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command.envs(self.environment.iter().cloned());
        command
    }

    pub fn command(&self, line: &str) -> Command {
        self.prepared(Command::new(&self.program), line)
    }

    fn finish(&self, mut command: Command, input: &[u8]) -> Result<Outcome> {
        let [stdin, stdout, stderr] = ["stdin", "stdout", "stderr"].map(|name| self.path(name));
        fs::write(&stdin, input)?;
        command.stdin(File::open(stdin)?).stdout(File::create(&stdout)?);
        let code = Running(command.stderr(File::create(&stderr)?).spawn()?).wait()?.code();
        Ok(Outcome { code, stdout: fs::read(stdout)?, stderr: fs::read_to_string(stderr)? })
    }

    pub fn feed(&self, line: &str, input: impl AsRef<[u8]>) -> Result<Outcome> {
        self.finish(self.command(line), input.as_ref()).with_context(|| format!("nsqctl {line}"))
    }

    pub fn run(&self, line: &str) -> Result<Outcome> {
        self.feed(line, "")
    }

    /// All that it writes comes as its standard output.
    pub fn on_terminal(&self, line: &str, typed: &str) -> Result<Outcome> {
        let mut python = Command::new("python3");
        python.args(["-c", ON_TERMINAL]).arg(&self.program);
        self.finish(self.prepared(python, line), typed.as_bytes())
    }

    /// What it prints. It must succeed.
    pub fn ok(&self, line: &str) -> Result<String> {
        self.run(line)?.with_code(0).with_context(|| format!("nsqctl {line}"))
    }

    pub fn json(&self, line: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.ok(&format!("{line} -o json"))?)?)
    }

    /// For the commands that print an object on each line.
    pub fn messages(&self, line: &str) -> Result<Vec<Value>> {
        let printed = self.ok(&format!("{line} -o json"))?;
        Ok(printed.lines().map(serde_json::from_str).collect::<Result<_, _>>()?)
    }

    /// It must fail with this code, and say this.
    pub fn fails(&self, line: &str, code: i32, advice: &str) -> Result<()> {
        self.run(line)?.failed(code, advice).with_context(|| format!("nsqctl {line}"))
    }

    /// Waits until it prints these lines, in any order.
    pub fn await_lines(&self, line: &str, wanted: &[&str]) -> Result<()> {
        eventually(&format!("nsqctl {line} prints {wanted:?}"), || {
            let printed = self.ok(line)?;
            ensure!(sorted(printed.lines()) == sorted(wanted.iter().copied()), "{printed}");
            Ok(())
        })
    }

    /// Also returns the lines that it prints.
    pub fn start(&self, line: &str) -> Result<(Running, Receiver<String>)> {
        let mut child = self.command(line).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let (stdout, (sender, lines)) = (child.stdout.take().context("no pipe")?, mpsc::channel());
        let read = BufReader::new(stdout).lines().map_while(Result::ok);
        thread::spawn(move || read.for_each(|line| _ = sender.send(line)));
        Ok((Running(child), lines))
    }
}

impl Outcome {
    pub fn with_code(&self, code: i32) -> Result<String> {
        let stdout = String::from_utf8_lossy(&self.stdout);
        ensure!(self.code == Some(code), "ended with {:?}\n{stdout}{}", self.code, self.stderr);
        Ok(stdout.into())
    }

    pub fn failed(&self, code: i32, advice: &str) -> Result<()> {
        self.with_code(code)?;
        ensure!(self.stderr.contains(advice), "did not say {advice:?}: {}", self.stderr);
        Ok(())
    }
}

impl Running {
    pub fn wait(&mut self) -> Result<ExitStatus> {
        eventually("nsqctl has ended", || self.0.try_wait()?.context("it still runs"))
    }

    pub fn signal(&self, name: &str) -> Result<()> {
        let kill = format!("kill -s {name} {}", self.0.id());
        ensure!(Command::new("sh").args(["-c", &kill]).status()?.success());
        Ok(())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

pub fn next_line(lines: &Receiver<String>) -> Result<String> {
    lines.recv_timeout(PATIENCE).context("nsqctl printed no further line")
}

pub fn sorted<'a>(lines: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let mut lines: Vec<_> = lines.collect();
    lines.sort_unstable();
    lines
}

/// Checks that a table has a row which starts with these words. `*` stands for any.
pub fn expect_row(table: &str, wanted: &str) -> Result<()> {
    let matches = |row: &str| {
        let mut words = row.split_whitespace();
        wanted.split(' ').all(|it| words.next().is_some_and(|word| it == "*" || it == word))
    };
    ensure!(table.lines().any(matches), "no row {wanted:?} in\n{table}");
    Ok(())
}
