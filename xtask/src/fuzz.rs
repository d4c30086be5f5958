//! `cargo xtask fuzz`: libFuzzer on our own parsers, with the stable compiler.

use anyhow::Result;

use crate::{
    build, paths,
    process::{Run, announce, command},
};

pub const TARGETS: [&str; 4] = ["wire", "batches", "records", "peers"];

pub fn run(targets: &[String], seconds: u32) -> Result<()> {
    let mut cargo = build::checked("nsq-fuzz")?;
    cargo.env("RUSTC_WORKSPACE_WRAPPER", paths::root().join(paths::INSTRUMENT));
    cargo.arg("--features=libfuzzer").run()?;
    for target in targets {
        announce(format_args!("Fuzzing {target} for {seconds} s"));
        let corpus = paths::output("fuzz").join(target);
        command(build::checked_binary("nsq-fuzz")?)
            .env("FUZZ_TARGET", target)
            .env("FUZZ_CORPUS", &corpus)
            .arg(format!("-max_total_time={seconds}"))
            .arg(format!("-artifact_prefix={}-", corpus.display()))
            .args(["-max_len=4096", "-verbosity=0", "-print_final_stats=1"])
            .arg(&corpus)
            .run()?;
    }
    Ok(())
}
