use std::{
    fs::{self, File},
    io::{self, ErrorKind},
    path::PathBuf,
    process::Stdio,
    sync::Arc,
};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{FallocateFlags, fallocate, statvfs};

use crate::{Process, Sandbox};

const BALLAST: &str = "ballast";

/// A file system in memory. It is mounted in a namespace of its own, so it needs no privileges and
/// ends with the process that holds it, and it is reached through that process's directory.
pub struct SmallDisk {
    path: PathBuf,
    _holder: Process,
}

impl SmallDisk {
    pub fn mount(sandbox: &Arc<Sandbox>, mebibytes: u32) -> Result<Self> {
        let mount_point = sandbox.path().join("small-disk");
        fs::create_dir(&mount_point)?;
        let script =
            r#"mount -t tmpfs -o "size=$1" tmpfs "$0" && cd "$0" && : >mounted && read -r _"#;
        let mut holder = Process::new(sandbox, "small-disk", "unshare".as_ref());
        holder
            .command()
            .args(["--map-root-user", "--mount", "sh", "-c", script])
            .arg(mount_point)
            .arg(format!("{mebibytes}m"))
            // It waits for the end of its input, which comes however we end.
            .stdin(Stdio::piped());
        holder.spawn()?;
        let path = PathBuf::from(format!("/proc/{}/cwd", holder.id().context("it was spawned")?));
        let mounted = holder.await_ready(|| {
            ensure!(path.join("mounted").exists(), "it is not mounted");
            Ok(())
        });
        mounted.context("this system must allow `unshare --map-root-user --mount`")?;
        Ok(Self { path, _holder: holder })
    }

    /// For a broker's files.
    pub fn data_path(&self) -> PathBuf {
        self.path.join("data")
    }

    /// Takes every free byte, as another program might.
    pub fn fill(&self) -> Result<()> {
        let mut ballast =
            File::options().create(true).append(true).open(self.path.join(BALLAST))?;
        // Allocating is far quicker than writing, but fails whole if a broker takes a byte meanwhile.
        let found = statvfs(&self.path)?;
        fallocate(&ballast, FallocateFlags::empty(), 0, found.f_bavail * found.f_frsize / 20 * 19)?;
        match io::copy(&mut io::repeat(0), &mut ballast) {
            Err(error) if error.kind() == ErrorKind::StorageFull => Ok(()),
            other => bail!("filling the disk ended with {other:?}"),
        }
    }

    /// Gives back what [`Self::fill`] took.
    pub fn release(&self) -> Result<()> {
        Ok(fs::write(self.path.join(BALLAST), "")?)
    }
}
