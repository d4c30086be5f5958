//! `cargo xtask chaos`, and the test stage of that name.

use std::{ffi::OsString, path::PathBuf, process::Command};

use anyhow::Result;

use crate::{
    build, paths,
    process::{Run, command},
    tools,
};

pub fn measure(args: &[OsString]) -> Result<()> {
    let mut chaos = chaos(build::static_release(["nsqd", "nsq-chaos"])?)?;
    chaos.arg("--logs").arg(paths::output("chaos")).args(args).run()
}

/// Debug builds also check their assertions. After a failure, the logs are printed.
pub fn test() -> Result<()> {
    let nsqd = build::debug("nsqd")?;
    let runner = nsqd.with_file_name("nsq-chaos");
    chaos([nsqd, runner])?.run()
}

fn chaos([nsqd, runner]: [PathBuf; 2]) -> Result<Command> {
    let mut chaos = command(runner);
    chaos.arg("--nsqd").arg(nsqd).arg("--etcd").arg(tools::etcd()?);
    Ok(chaos)
}
