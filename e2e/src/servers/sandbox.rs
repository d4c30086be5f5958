use std::{
    collections::BTreeMap,
    env, fs,
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    thread,
};

use anyhow::{Context, Result};
use tempfile::TempDir;

const LOG_LINES_SHOWN: usize = 80;

/// The programs under test.
#[derive(Clone)]
pub struct Programs {
    pub nsqd: PathBuf,
    pub etcd: PathBuf,
}

impl Programs {
    /// `$NSQD`, or the `nsqd` built beside the running test; `$ETCD`, or the `etcd` on the path.
    fn from_environment() -> Result<Self> {
        let nsqd = match env::var_os("NSQD") {
            Some(path) => path.into(),
            None => {
                let test = env::current_exe()?;
                test.ancestors().nth(2).context("the test is not in target/*/deps")?.join("nsqd")
            }
        };
        let nsqd = nsqd.canonicalize().with_context(|| {
            format!("no nsqd at {}: run `cargo build -p nsqd`, or set NSQD", nsqd.display())
        })?;
        Ok(Self { nsqd, etcd: env::var_os("ETCD").map_or_else(|| "etcd".into(), PathBuf::from) })
    }
}

/// The ids of a sandbox's running servers, by their names.
#[derive(Clone, Default)]
pub(crate) struct ProcessIds(Arc<Mutex<BTreeMap<String, u32>>>);

impl ProcessIds {
    pub fn record(&self, name: &str, id: u32) {
        self.0.lock().expect("no holder panics").insert(name.into(), id);
    }

    /// Once it is reaped, its id may belong to a stranger.
    pub fn forget(&self, name: &str) {
        self.0.lock().expect("no holder panics").remove(name);
    }

    pub fn all(&self) -> BTreeMap<String, u32> {
        self.0.lock().expect("no holder panics").clone()
    }
}

/// A directory for the data and logs of some servers, which share it and so end before it does.
///
/// When dropped it prints their logs, which the test runner shows only if the test failed, and
/// fails the test if one of them panicked.
pub struct Sandbox {
    programs: Programs,
    directory: TempDir,
    process_ids: ProcessIds,
    silent: AtomicBool,
}

impl Sandbox {
    pub fn for_test() -> Result<Arc<Self>> {
        Self::under(&env::temp_dir(), Programs::from_environment()?)
    }

    pub fn under(parent: &Path, programs: Programs) -> Result<Arc<Self>> {
        let directory = TempDir::with_prefix_in("nsq-e2e-", parent)
            .with_context(|| format!("cannot make a directory in {}", parent.display()))?;
        fs::create_dir(directory.path().join("logs"))?;
        let (process_ids, silent) = Default::default();
        Ok(Arc::new(Self { programs, directory, process_ids, silent }))
    }

    pub fn programs(&self) -> &Programs {
        &self.programs
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }

    pub(super) fn log_path(&self, name: &str) -> PathBuf {
        self.path().join("logs").join(name)
    }

    pub(super) fn process_ids(&self) -> &ProcessIds {
        &self.process_ids
    }

    /// Each server's name, and all that it has logged.
    pub fn logs(&self) -> Vec<(String, String)> {
        let entries = fs::read_dir(self.path().join("logs")).into_iter().flatten().flatten();
        let read = |entry: fs::DirEntry| {
            let name = entry.file_name().to_string_lossy().into_owned();
            (name, fs::read_to_string(entry.path()).unwrap_or_default())
        };
        entries.map(read).collect()
    }

    /// A debug build survives a panic in one task, which could otherwise be overlooked.
    pub fn panics(&self) -> Vec<String> {
        let mut panics = Vec::new();
        for (_, log) in self.logs() {
            let lines: Vec<_> = log.lines().collect();
            let reports = lines.windows(2).filter(|pair| pair[0].contains("panicked at"));
            panics.extend(reports.map(|pair| pair.join(" ")));
        }
        panics
    }

    /// Outside the test runner, says that all went well and nobody needs the logs.
    pub fn silence(&self) {
        self.silent.store(true, Ordering::Relaxed);
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        if *self.silent.get_mut() {
            return;
        }
        for (name, log) in self.logs() {
            let lines: Vec<_> = log.lines().collect();
            let tail = &lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..];
            eprintln!("==== log of {name} ====\n{}", tail.join("\n"));
        }
        let panics = self.panics();
        if !panics.is_empty() {
            eprintln!("==== panics ====\n{}", panics.join("\n"));
            assert!(thread::panicking() || cfg!(panic = "abort"), "a server panicked");
        }
    }
}
