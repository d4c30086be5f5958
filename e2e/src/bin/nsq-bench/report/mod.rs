//! Medians, ratios and goals, as a Markdown table.

mod figure;
mod goal;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

pub use figure::Figure;
pub use goal::Goals;

use self::goal::Goal;
use crate::system::System;

/// One kind of figure, with a column for each system that has any.
pub struct Table {
    title: String,
    rows: Vec<Row>,
    goals: Option<Goals>,
}

struct Row {
    name: String,
    figures: BTreeMap<System, Vec<Figure>>,
    /// A peer was absent from the run, or a run failed.
    is_incomplete: bool,
}

impl Row {
    fn median(&self, system: System) -> Option<Figure> {
        self.figures.get(&system).cloned().map(median)
    }

    fn ratio_to_best_peer(&self, system: System) -> Option<f64> {
        let peers = self.figures.keys().filter(|system| system.is_peer());
        let best = peers.filter_map(|peer| self.median(*peer)).map(Figure::merit).reduce(f64::max);
        Some(self.median(system)?.merit() / best?)
    }
}

impl Table {
    pub fn new(title: String, goals: Option<Goals>) -> Self {
        Self { title, rows: Vec::new(), goals }
    }

    /// Adds the figure from one run.
    pub fn record(&mut self, name: &str, system: System, figure: Figure) {
        let index = self.rows.iter().position(|row| row.name == name).unwrap_or_else(|| {
            self.rows.push(Row {
                name: name.into(),
                figures: BTreeMap::new(),
                is_incomplete: false,
            });
            self.rows.len() - 1
        });
        self.rows[index].figures.entry(system).or_default().push(figure);
    }

    /// Keeps the goals of a job from counting as met.
    pub fn mark_incomplete(&mut self, job: &str) {
        let rows = self.rows.iter_mut().filter(|row| job_of(&row.name) == job);
        rows.for_each(|row| row.is_incomplete = true);
    }

    /// The goal, and whether it is met.
    fn verdict(&self, row: &Row, system: System) -> Option<String> {
        let (goal, figure) = (self.goals?.of(&row.name, system)?, row.median(system)?);
        let (wanted, reached) = match &goal {
            Goal::TimesBestPeer(ratio) => {
                (format!("{ratio}×"), row.ratio_to_best_peer(system).map(|ours| ours >= *ratio))
            }
            Goal::Reach(limit) => (limit.to_string(), Some(figure.merit() >= limit.merit())),
            Goal::TimesRow(ratio, name) => {
                let other = self.rows.iter().find(|other| other.name == *name);
                match other.and_then(|other| other.median(system)) {
                    Some(other) => {
                        let ours = figure.merit() / other.merit();
                        (format!("{ratio}× {name}, is {ours:.2}×"), Some(ours >= *ratio))
                    }
                    None => (format!("{ratio}× {name}"), None),
                }
            }
        };
        let verdict = match reached {
            Some(false) => "MISSED",
            Some(true) if !row.is_incomplete => "met",
            _ => "unconfirmed",
        };
        Some(format!("{wanted}: {verdict}"))
    }

    /// The ratios to the best peer, as bars.
    pub fn chart(&self) -> String {
        let width = self.rows.iter().map(|row| row.name.len()).max().unwrap_or(0);
        let mut lines = String::new();
        for row in &self.rows {
            for system in row.figures.keys().filter(|system| system.is_ours()) {
                if let Some(ratio) = row.ratio_to_best_peer(*system) {
                    lines +=
                        &format!("{:width$}  {system:8} {} {ratio:.2}×\n", row.name, bar(ratio));
                }
            }
        }
        if lines.is_empty() {
            return lines;
        }
        format!("\n```text\nRatio to the best peer, which is at the |\n{lines}```\n")
    }

    fn cells(&self) -> Vec<Vec<String>> {
        let systems: BTreeSet<_> = self.rows.iter().flat_map(|row| row.figures.keys()).collect();
        let has_peer = systems.iter().any(|system| system.is_peer());
        let rated = || systems.iter().filter(|system| has_peer && system.is_ours());
        let has_goal = |system| self.rows.iter().any(|row| self.verdict(row, system).is_some());
        let judged = || systems.iter().filter(|system| has_goal(***system));
        let mut head = vec!["Workload".to_owned()];
        head.extend(systems.iter().map(ToString::to_string));
        head.extend(rated().map(|system| format!("{system} to best peer")));
        head.extend(judged().map(|system| format!("Goal, {system}")));
        let cells = |row: &Row| {
            let medians = systems.iter().map(|system| Some(row.median(**system)?.to_string()));
            let ratios =
                rated().map(|ours| Some(format!("{:.2}×", row.ratio_to_best_peer(**ours)?)));
            let verdicts = judged().map(|ours| self.verdict(row, **ours));
            let figures =
                medians.chain(ratios).chain(verdicts).map(|cell| cell.unwrap_or("–".into()));
            [row.name.clone()].into_iter().chain(figures).collect()
        };
        [head].into_iter().chain(self.rows.iter().map(cells)).collect()
    }
}

/// A row is named after its job, and then after its figure if the job has several.
fn job_of(row: &str) -> &str {
    row.split_once(' ').map_or(row, |(job, _)| job)
}

fn bar(ratio: f64) -> String {
    const LEVEL: usize = 8;
    const LONGEST: usize = 7 * LEVEL;
    let length = ((ratio * LEVEL as f64).round() as usize).min(LONGEST);
    format!("{:LEVEL$}|{}", "█".repeat(length.min(LEVEL)), "█".repeat(length.saturating_sub(LEVEL)))
}

/// Of an even number, the worse of the middle two.
fn median(mut figures: Vec<Figure>) -> Figure {
    figures.sort_by(|a, b| a.merit().total_cmp(&b.merit()));
    figures[(figures.len() - 1) / 2]
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.rows.is_empty() {
            return Ok(());
        }
        writeln!(f, "\n{}\n", self.title)?;
        write_markdown(f, &self.cells())
    }
}

/// The first row is the head.
fn write_markdown(f: &mut fmt::Formatter<'_>, rows: &[Vec<String>]) -> fmt::Result {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: Vec<_> = (0..rows[0].len()).filter_map(width).collect();
    let rule = widths.iter().map(|width| "-".repeat(*width)).collect();
    for row in [&rows[0], &rule].into_iter().chain(&rows[1..]) {
        for (cell, width) in row.iter().zip(&widths) {
            write!(f, "| {cell:width$} ")?;
        }
        writeln!(f, "|")?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::{machine::Machine, system::Setup};

    #[test]
    fn ratios_compare_medians_and_exceed_one_for_a_win() {
        let mut table = Table::new(String::new(), None);
        for (ours, peer) in [(9e6, 5e5), (1e3, 6e5), (2e6, 4e5)] {
            table.record("batch", System::Buffered, Figure::Rate(ours));
            table.record("batch", System::Nsqio, Figure::Rate(1e5));
            table.record("batch", System::JetStream, Figure::Rate(peer));
        }
        let time = |micros| Figure::Time(Duration::from_micros(micros));
        table.record("latency", System::JetStream, time(300));
        table.record("latency", System::Buffered, time(100));
        table.record("seek", System::Buffered, time(2500));

        let cells = table.cells();
        assert_eq!(cells[1], ["batch", "2.00M", "100k", "500k", "4.00×"]);
        assert_eq!(cells[2], ["latency", "100 µs", "–", "300 µs", "3.00×"]);
        assert_eq!(cells[3], ["seek", "2.5 ms", "–", "–", "–"]);
    }

    #[test]
    fn a_goal_is_met_only_in_a_complete_run() {
        let goals = Goals { setup: Setup::One, machine: Machine::default() };
        let mut table = Table::new(String::new(), Some(goals));
        for (job, ours) in [("batch", 4e6), ("pipelined", 3.9e6), ("drain", 9e6)] {
            table.record(job, System::Buffered, Figure::Rate(ours));
            table.record(job, System::Nsqio, Figure::Rate(1e6));
            table.record(job, System::Sink, Figure::Rate(1e8));
        }
        table.mark_incomplete("drain");
        table.record("topics-1k memory", System::Buffered, Figure::Bytes(51 << 20));

        let verdicts: Vec<_> = table.cells().into_iter().filter_map(|mut row| row.pop()).collect();
        assert_eq!(verdicts[1..], ["4×: met", "4×: MISSED", "3×: unconfirmed", "50.0 MiB: MISSED"]);
    }
}
