//! Calls to cargo.
//!
//! Every build selects the whole workspace and narrows by target. Selecting by package would give
//! dependencies other features for each choice, and compile them again.

use std::{
    env,
    os::unix::fs::symlink,
    path::{self, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};

use crate::{
    paths,
    process::{Run, announce, command},
    tools,
};

pub fn cargo() -> Result<Command> {
    let mut cargo = command(env::var_os("CARGO").unwrap_or("cargo".into()));
    // `cargo run` sets these to describe xtask. Some build scripts rerun when they change, so
    // passing them on would make this build and one started by hand undo each other.
    for (name, _) in env::vars_os() {
        if name.to_str().is_some_and(|name| {
            name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")
        }) {
            cargo.env_remove(name);
        }
    }
    cargo.env("CARGO_TARGET_DIR", target_dir()?);
    Ok(cargo)
}

/// `cargo VERB --workspace`, for a verb that compiles.
pub fn workspace(verb: &str) -> Result<Command> {
    tools::protoc()?;
    let mut cargo = cargo()?;
    cargo.args([verb, "--workspace"]);
    Ok(cargo)
}

/// Builds all that `cargo test` needs and every binary, and returns the path of one.
pub fn debug(binary: &str) -> Result<PathBuf> {
    workspace("build")?.arg("--all-targets").run()?;
    Ok(target_dir()?.join("debug").join(binary))
}

/// Puts nsqctl into `target/plugins/`, under the name by which kubectl finds it.
pub fn kubectl_plugin() -> Result<()> {
    workspace("build")?.args(["--bin", "nsqctl"]).run()?;
    let folder = paths::output("plugins");
    paths::make_empty(&folder)?;
    Ok(symlink(target_dir()?.join("debug/nsqctl"), folder.join("kubectl-nsq"))?)
}

/// Builds optimised binaries that need no shared library, and returns their paths.
pub fn static_release<const N: usize>(binaries: [&str; N]) -> Result<[PathBuf; N]> {
    ensure!(cfg!(target_os = "linux"), "static binaries can be built only on Linux");
    let host = command("rustc").args(["--print", "host-tuple"]).read()?;
    let flags = env::var("RUSTFLAGS").unwrap_or_default() + " -C target-feature=+crt-static";
    let mut build = workspace("build")?;
    // Naming the target keeps the flag away from procedural macros, which cannot be static.
    build.args(["--release", "--target", &host]).env("RUSTFLAGS", flags.trim());
    build.args(binaries.iter().flat_map(|binary| ["--bin", binary]));
    announce(format_args!("Building static {}", binaries.join(" and ")));
    build.run()?;
    let folder = target_dir()?.join(host).join("release");
    Ok(binaries.map(|binary| folder.join(binary)))
}

/// The command that builds one package's binary, optimised and with every check on. That profile
/// shares nothing with the others, so selecting a package costs nothing.
pub fn checked(package: &str) -> Result<Command> {
    tools::protoc()?;
    let mut cargo = cargo()?;
    cargo.args(["build", "--profile=checked", "--package", package]);
    Ok(cargo)
}

pub fn checked_binary(package: &str) -> Result<PathBuf> {
    Ok(target_dir()?.join("checked").join(package))
}

fn target_dir() -> Result<PathBuf> {
    Ok(path::absolute(env::var_os("CARGO_TARGET_DIR").map_or(paths::output(""), PathBuf::from))?)
}
