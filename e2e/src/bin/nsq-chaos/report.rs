//! What a run prints at its end.

use std::{collections::BTreeMap, fmt, time::Duration};

use anyhow::{Result, ensure};

use crate::{
    fault::{Fault, Goal},
    load::{Experience, Totals},
};

/// A burst takes time even with no fault, so "no pause" is held to the tightest of the other goals.
const NO_PAUSE: Duration = Duration::from_millis(100);

/// What producers on the other brokers went through each time, and the machine's longest stall.
#[derive(Default)]
pub struct Pauses(BTreeMap<Fault, Vec<(Experience, Duration)>>);

impl Pauses {
    pub fn record(&mut self, fault: Fault, experience: Experience, stall: Duration) {
        self.0.entry(fault).or_default().push((experience, stall));
    }
}

pub fn seconds(time: Duration) -> String {
    format!("{:.3} s", time.as_secs_f64())
}

impl fmt::Display for Pauses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut row = |fault: &str, cells: [String; 7]| {
            write!(f, "{fault:<18}")?;
            cells.iter().try_for_each(|cell| write!(f, "{cell:>13}"))?;
            writeln!(f)
        };
        let titles =
            ["Times", "Median pause", "Longest", "Stall then", "Goal", "Over it", "Failed PUBs"];
        row("Fault", titles.map(String::from))?;
        for (fault, all) in &self.0 {
            let mut pauses: Vec<_> = all.iter().map(|(it, stall)| (it.pause, *stall)).collect();
            pauses.sort();
            let over =
                |limit| pauses.iter().filter(|(pause, _)| *pause > limit).count().to_string();
            let (goal, over) = match fault.goal() {
                Goal::NoPause => ("none".into(), over(NO_PAUSE)),
                Goal::Within(limit) => (format!("{} s", limit.as_secs_f64()), over(limit)),
                Goal::Unset => ("-".into(), "-".into()),
            };
            let (median, (longest, stall)) = (pauses[pauses.len() / 2].0, pauses[pauses.len() - 1]);
            let [median, longest, stall] = [median, longest, stall].map(seconds);
            let failed = all.iter().map(|(it, _)| it.failed).sum::<usize>().to_string();
            let times = all.len().to_string();
            row(&fault.to_string(), [times, median, longest, stall, goal, over, failed])?;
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
