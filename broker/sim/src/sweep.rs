//! Many seeds, on several threads.

use std::{ops::Range, panic::catch_unwind, thread};

use parking_lot::Mutex;

use crate::{Tally, run};

#[derive(Debug)]
pub struct Failure {
    pub seed: u64,
    pub message: String,
}

#[derive(Debug, Default)]
pub struct Outcome {
    pub passed: u64,
    pub tally: Tally,
    pub failures: Vec<Failure>,
}

/// Begins no more seeds once `max_failures` have failed.
pub fn sweep(seeds: Range<u64>, threads: usize, max_failures: usize) -> Outcome {
    let (seeds, outcome) = (Mutex::new(seeds), Mutex::new(Outcome::default()));
    let next = || seeds.lock().next().filter(|_| outcome.lock().failures.len() < max_failures);
    let work = || {
        while let Some(seed) = next() {
            let (result, mut outcome) = (catch_unwind(|| run(seed)), outcome.lock());
            match result {
                Ok(tally) => {
                    outcome.passed += 1;
                    outcome.tally += tally;
                }
                Err(panic) => {
                    let text = panic.downcast_ref::<&str>().map(|text| text.to_string());
                    let message = text.or(panic.downcast_ref().cloned()).unwrap_or_default();
                    outcome.failures.push(Failure { seed, message });
                }
            }
        }
    };
    thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
    outcome.into_inner()
}
