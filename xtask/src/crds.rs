//! Keeps `crds/` equal to what the operator's types generate.

use std::path::Path;

use anyhow::{Context, Result};

use crate::{
    build, paths,
    process::{Run, command},
};

const CRDS: &str = "crds";

pub fn generate() -> Result<()> {
    write_to(Path::new(CRDS))
}

pub fn check() -> Result<()> {
    let fresh = paths::output(CRDS);
    paths::make_empty(&fresh)?;
    write_to(&fresh)?;
    let compared = command("diff").args(["-ru", CRDS]).arg(fresh).run();
    compared.context("crds/ is stale: run `cargo xtask generate`")
}

fn write_to(folder: &Path) -> Result<()> {
    command(build::debug("nsq-operator")?).args(["crds", "--out-dir"]).arg(folder).run()
}
