//! libFuzzer on the target named by `FUZZ_TARGET`, starting from samples written to `FUZZ_CORPUS`.

#![no_main]

use std::{env, fs, path::PathBuf, sync::LazyLock};

use nsq_fuzz::{TARGETS, Target};
use rand::{SeedableRng, rngs::SmallRng};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("FUZZ_TARGET").expect("FUZZ_TARGET is set");
    TARGETS.iter().find(|target| target.name == name).expect("FUZZ_TARGET names a target")
});

fn write_samples() {
    let corpus = PathBuf::from(env::var_os("FUZZ_CORPUS").expect("FUZZ_CORPUS is set"));
    fs::create_dir_all(&corpus).expect("the corpus can be made");
    for seed in 0..200 {
        let sample = (TARGET.sample)(&mut SmallRng::seed_from_u64(seed));
        fs::write(corpus.join(format!("sample-{seed}")), sample).expect("the corpus is writable");
    }
}

libfuzzer_sys::fuzz_target!(init: write_samples(), |input: &[u8]| {
    (TARGET.check)(input);
});
