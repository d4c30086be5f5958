//! The admin page in a real browser, and the metrics in a real Prometheus, against three brokers.
//!
//! `cargo xtask test page monitoring` installs the programs, and names them in the environment.

mod monitoring;
mod page;

use std::{env, path::PathBuf};

use anyhow::{Context, Result};

fn program(variable: &str) -> Result<PathBuf> {
    let path = env::var_os(variable).map(PathBuf::from);
    path.with_context(|| format!("{variable} is not set: run this through `cargo xtask test`"))
}

/// A path from the root of the workspace.
fn source(path: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}
