//! Runs a client library in a process of its own.
//!
//! Each program in `drivers/` takes a role and [`Settings`] as JSON, and speaks in lines, with
//! bodies in hex:
//!
//! - `produce` reads `PUB body`, `MPUB body...` or `DPUB milliseconds body`, and prints the reply.
//! - `consume` prints `MESSAGE attempts body`. It touches and requeues a body that starts with
//!   `retry` at its first attempt, and finishes all others.
//! - Either prints `ERROR text` when the library reports one.

use std::{
    env,
    io::{BufRead, BufReader, Write},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::mpsc::{self, Receiver},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use nsq_e2e::PATIENCE;
use serde::Serialize;

#[derive(Clone, Copy)]
pub enum Library {
    Pynsq,
    Gnsq,
    Nsqjs,
}

#[derive(Clone, Default, Serialize)]
pub struct Settings {
    pub topic: &'static str,
    pub channel: &'static str,
    /// TCP addresses.
    pub nsqd: Vec<String>,
    /// HTTP addresses.
    pub lookupd: Vec<String>,
    pub tls: Option<Tls>,
    pub snappy: bool,
    pub deflate: bool,
    pub secret: Option<&'static str>,
}

/// Paths of PEM files.
#[derive(Clone, Serialize)]
pub struct Tls {
    pub ca: PathBuf,
    pub certificate: PathBuf,
    pub key: PathBuf,
}

pub struct Delivery {
    pub attempts: u16,
    pub body: Vec<u8>,
}

impl Delivery {
    fn parse(line: &str) -> Result<Self> {
        let ["MESSAGE", attempts, body] = line.split(' ').collect::<Vec<_>>()[..] else {
            bail!("the consumer said {line}");
        };
        let body = (0..body.len()).step_by(2).map(|at| u8::from_str_radix(&body[at..at + 2], 16));
        Ok(Self { attempts: attempts.parse()?, body: body.collect::<Result<_, _>>()? })
    }
}

/// Dropping it kills the process.
pub struct Driver {
    child: Child,
    lines: Receiver<String>,
}

impl Library {
    pub fn producer(self, settings: &Settings) -> Result<Driver> {
        self.start("produce", settings)
    }

    pub fn consumer(self, settings: &Settings) -> Result<Driver> {
        self.start("consume", settings)
    }

    fn start(self, role: &str, settings: &Settings) -> Result<Driver> {
        let (variable, script) = match self {
            Self::Pynsq => ("PYTHON", "pynsq_driver.py"),
            Self::Gnsq => ("PYTHON", "gnsq_driver.py"),
            Self::Nsqjs => ("NODE", "nsqjs_driver.cjs"),
        };
        let interpreter = env::var_os(variable)
            .with_context(|| format!("{variable} is not set: run `cargo xtask test clients`"))?;
        let mut child = Command::new(interpreter)
            .arg(Path::new("clients/drivers").join(script))
            .args([role, &serde_json::to_string(settings)?])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .with_context(|| format!("cannot run {script}"))?;
        let output = BufReader::new(child.stdout.take().expect("it is piped"));
        let log = BufReader::new(child.stderr.take().expect("it is piped"));
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            output.lines().map_while(Result::ok).try_for_each(|l| sender.send(l))
        });
        // Printed from here, the library's log is shown only if the test fails.
        thread::spawn(move || log.lines().map_while(Result::ok).for_each(|l| eprintln!("{l}")));
        Ok(Driver { child, lines })
    }
}

impl Driver {
    pub fn publish(&mut self, body: &[u8]) -> Result<()> {
        self.call("PUB", &[body])
    }

    pub fn publish_batch(&mut self, bodies: &[Vec<u8>]) -> Result<()> {
        self.call("MPUB", bodies)
    }

    pub fn publish_deferred(&mut self, body: &[u8], delay: Duration) -> Result<()> {
        self.call(&format!("DPUB {}", delay.as_millis()), &[body])
    }

    pub fn delivery(&mut self) -> Result<Delivery> {
        Delivery::parse(&self.line()?)
    }

    /// For a consumer whose own broker has died, which it rightly reports.
    pub fn delivery_despite_errors(&mut self) -> Result<Delivery> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let line = self.line()?;
            if !line.starts_with("ERROR") || Instant::now() > deadline {
                return Delivery::parse(&line);
            }
        }
    }

    pub fn line(&mut self) -> Result<String> {
        self.lines.recv_timeout(PATIENCE).context("the client said nothing more")
    }

    fn call(&mut self, verb: &str, bodies: &[impl AsRef<[u8]>]) -> Result<()> {
        let hex = |body: &[u8]| body.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
        let bodies: Vec<_> = bodies.iter().map(|body| hex(body.as_ref())).collect();
        writeln!(self.child.stdin.as_ref().expect("it is piped"), "{verb} {}", bodies.join(" "))?;
        let reply = self.line()?;
        ensure!(reply == "OK", "{verb} got {reply}");
        Ok(())
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        // These fail only if it is gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
