//! Many seeds, on several threads.

use std::{
    ops::Range,
    panic::{UnwindSafe, catch_unwind},
    thread,
};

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

/// Turns a panic into its message.
pub fn attempt<T>(work: impl FnOnce() -> T + UnwindSafe) -> Result<T, String> {
    catch_unwind(work).map_err(|panic| {
        let text = panic.downcast_ref::<&str>().map(|text| text.to_string());
        text.or(panic.downcast_ref().cloned()).unwrap_or_default()
    })
}

/// Begins no more seeds once `max_failures` have failed.
pub fn sweep(seeds: Range<u64>, threads: usize, max_failures: usize) -> Outcome {
    let (seeds, outcome) = (Mutex::new(seeds), Mutex::new(Outcome::default()));
    let next = || seeds.lock().next().filter(|_| outcome.lock().failures.len() < max_failures);
    let work = || {
        while let Some(seed) = next() {
            let (result, mut outcome) = (attempt(|| run(seed)), outcome.lock());
            match result {
                Ok(tally) => {
                    outcome.passed += 1;
                    outcome.tally += tally;
                }
                Err(message) => outcome.failures.push(Failure { seed, message }),
            }
        }
    };
    thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
    outcome.into_inner()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_promises_hold_through_seeded_faults() {
        let outcome = sweep(0..300, 2, 1);
        assert!(
            outcome.failures.is_empty(),
            "see `cargo xtask sim --replay`: {:?}",
            outcome.failures
        );
        for (name, count) in outcome.tally.counts() {
            assert!(count > 0, "no run had {name}");
        }
    }

    #[test]
    fn a_seed_replays_exactly() {
        (0..10).for_each(|seed| assert_eq!(run(seed), run(seed)));
    }
}
