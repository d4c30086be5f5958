//! What a run prints at its end.

use std::{collections::BTreeMap, fmt, time::Duration};

use anyhow::{Result, ensure};

use crate::{
    fault::{Fault, Goal},
    load::{Experience, Totals},
};

/// A burst takes time even with no fault, so "no pause" is held to the tightest of the other goals.
const NO_PAUSE: Duration = Duration::from_millis(100);

/// What producers on the other brokers went through, each time.
#[derive(Default)]
pub struct Pauses(BTreeMap<Fault, Vec<Experience>>);

impl Pauses {
    pub fn record(&mut self, fault: Fault, experience: Experience) {
        self.0.entry(fault).or_default().push(experience);
    }
}

pub fn seconds(time: Duration) -> String {
    format!("{:.3} s", time.as_secs_f64())
}

impl fmt::Display for Pauses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut row = |[fault, times, median, longest, goal, over, failed]: [&str; 7]| {
            writeln!(
                f,
                "{fault:<20}{times:>6}{median:>14}{longest:>11}{goal:>9}{over:>9}{failed:>18}"
            )
        };
        row(["Fault", "Times", "Median pause", "Longest", "Goal", "Over it", "Failed publishes"])?;
        for (fault, all) in &self.0 {
            let mut pauses: Vec<_> = all.iter().map(|it| it.pause).collect();
            pauses.sort();
            let over = |limit| pauses.iter().filter(|pause| **pause > limit).count().to_string();
            let (goal, over) = match fault.goal() {
                Goal::NoPause => ("none".into(), over(NO_PAUSE)),
                Goal::Within(limit) => (format!("{} s", limit.as_secs_f64()), over(limit)),
                Goal::Unset => ("-".into(), "-".into()),
            };
            row([
                &fault.to_string(),
                &all.len().to_string(),
                &seconds(pauses[pauses.len() / 2]),
                &seconds(pauses[pauses.len() - 1]),
                &goal,
                &over,
                &all.iter().map(|it| it.failed).sum::<usize>().to_string(),
            ])?;
        }
        Ok(())
    }
}

/// Prints the account of the messages, and fails if it shows a broken promise.
pub fn judge(totals: &Totals) -> Result<()> {
    for (what, count) in [
        ("acknowledged", totals.acknowledged),
        ("lost", totals.lost),
        ("skipped", totals.skipped),
        ("out of order", totals.out_of_order),
        ("altered", totals.altered),
        ("stored twice", totals.stored_twice),
        ("delivered again", totals.delivered_again),
    ] {
        println!("{count:>10} {what}");
    }
    ensure!(totals.keeps_the_promises(), "a promise is broken:\n{}", totals.examples.join("\n"));
    Ok(())
}
