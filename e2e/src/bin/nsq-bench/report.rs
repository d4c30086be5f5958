//! Medians and ratios, as a Markdown table.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    time::Duration,
};

use crate::system::System;

#[derive(Clone, Copy)]
pub enum Figure {
    /// Messages a second.
    Rate(f64),
    Time(Duration),
    Kibibytes(u64),
}

impl Figure {
    /// Higher is better, so that a ratio above 1 is always a win.
    fn merit(self) -> f64 {
        match self {
            Self::Rate(rate) => rate,
            Self::Time(time) => time.as_secs_f64().recip(),
            Self::Kibibytes(size) => (size as f64).recip(),
        }
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Rate(rate) if rate >= 1e6 => write!(f, "{:.2}M", rate / 1e6),
            Self::Rate(rate) if rate >= 1e5 => write!(f, "{:.0}k", rate / 1e3),
            Self::Rate(rate) if rate >= 1e3 => write!(f, "{:.1}k", rate / 1e3),
            Self::Rate(rate) => write!(f, "{rate:.0}"),
            Self::Time(time) => match time.as_secs_f64() * 1e6 {
                micros @ ..10.0 => write!(f, "{micros:.2} µs"),
                micros @ ..1000.0 => write!(f, "{micros:.0} µs"),
                micros => write!(f, "{:.1} ms", micros / 1e3),
            },
            Self::Kibibytes(size) => write!(f, "{} MiB", size.div_ceil(1024)),
        }
    }
}

/// One kind of figure, with a column for each system that has any.
pub struct Table {
    title: String,
    rows: Vec<Row>,
}

struct Row {
    name: String,
    figures: BTreeMap<System, Vec<Figure>>,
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
    pub fn new(title: String) -> Self {
        Self { title, rows: Vec::new() }
    }

    /// Adds the figure from one run.
    pub fn record(&mut self, name: &str, system: System, figure: Figure) {
        let index = self.rows.iter().position(|row| row.name == name).unwrap_or_else(|| {
            self.rows.push(Row { name: name.into(), figures: BTreeMap::new() });
            self.rows.len() - 1
        });
        self.rows[index].figures.entry(system).or_default().push(figure);
    }

    /// The ratios to the best peer, as bars.
    pub fn chart(&self) -> String {
        let width = self.rows.iter().map(|row| row.name.len()).max().unwrap_or(0);
        let mut lines = String::new();
        for row in &self.rows {
            for system in row.figures.keys().filter(|system| !system.is_peer()) {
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
        let rated = || systems.iter().filter(|system| has_peer && !system.is_peer());
        let mut head = vec!["Workload".to_owned()];
        head.extend(systems.iter().map(ToString::to_string));
        head.extend(rated().map(|system| format!("{system} to best peer")));
        let cells = |row: &Row| {
            let medians = systems.iter().map(|system| Some(row.median(**system)?.to_string()));
            let ratios =
                rated().map(|ours| Some(format!("{:.2}×", row.ratio_to_best_peer(**ours)?)));
            let figures = medians.chain(ratios).map(|cell| cell.unwrap_or("–".into()));
            [row.name.clone()].into_iter().chain(figures).collect()
        };
        [head].into_iter().chain(self.rows.iter().map(cells)).collect()
    }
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
pub fn write_markdown(f: &mut fmt::Formatter<'_>, rows: &[Vec<String>]) -> fmt::Result {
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
    use super::*;

    #[test]
    fn ratios_compare_medians_and_exceed_one_for_a_win() {
        let mut table = Table::new(String::new());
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
}
