//! Medians and ratios, as a Markdown table.

use std::{fmt, time::Duration};

use crate::{
    system::{Setup, System},
    workload::Job,
};

#[derive(Clone, Copy)]
pub enum Figure {
    /// Messages a second.
    Rate(f64),
    Latency(Duration),
}

impl Figure {
    /// Higher is better, so that a ratio above 1 is a win for rates and latencies alike.
    fn merit(self) -> f64 {
        match self {
            Self::Rate(rate) => rate,
            Self::Latency(delay) => delay.as_secs_f64().recip(),
        }
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Rate(rate) if rate >= 1e6 => write!(f, "{:.2}M", rate / 1e6),
            Self::Rate(rate) if rate >= 1e5 => write!(f, "{:.0}k", rate / 1e3),
            Self::Rate(rate) => write!(f, "{:.1}k", rate / 1e3),
            Self::Latency(delay) => write!(f, "{} µs", delay.as_micros()),
        }
    }
}

/// The results for one setup.
pub struct Table {
    setup: Setup,
    systems: Vec<System>,
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(setup: Setup, systems: &[System]) -> Self {
        let mut head = vec!["Workload".to_owned()];
        head.extend(systems.iter().map(System::to_string));
        if systems.iter().any(|system| system.is_peer()) {
            let ours = systems.iter().filter(|system| !system.is_peer());
            head.extend(ours.map(|system| format!("{system} to best peer")));
        }
        Self { setup, systems: systems.into(), rows: vec![head] }
    }

    /// `runs` holds each system's figures, in the order of the columns.
    pub fn add_row(&mut self, job: Job, runs: Vec<Vec<Figure>>) {
        let medians: Vec<_> = runs.into_iter().map(median).collect();
        let mut row = vec![job.to_string()];
        row.extend(medians.iter().map(Figure::to_string));
        let merits = |peers: bool| {
            let columns = self.systems.iter().zip(&medians);
            columns.filter(move |(system, _)| system.is_peer() == peers).map(|(_, m)| m.merit())
        };
        if let Some(best) = merits(true).reduce(f64::max) {
            row.extend(merits(false).map(|merit| format!("{:.2}×", merit / best)));
        }
        self.rows.push(row);
    }
}

/// Of an even number, the worse of the middle two.
fn median(mut figures: Vec<Figure>) -> Figure {
    figures.sort_by(|a, b| a.merit().total_cmp(&b.merit()));
    figures[(figures.len() - 1) / 2]
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "\n{}: messages a second, and p99 for latency\n", self.setup)?;
        write_markdown(f, &self.rows)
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
        let mut table = Table::new(Setup::One, &[System::Buffered, System::JetStream]);
        let rates = |rates: [f64; 3]| rates.map(Figure::Rate).to_vec();
        table.add_row(Job::Batch, vec![rates([9e6, 1e3, 2e6]), rates([5e5, 6e5, 4e5])]);
        let delay = |micros| vec![Figure::Latency(Duration::from_micros(micros))];
        table.add_row(Job::Latency, vec![delay(100), delay(300)]);

        assert_eq!(table.rows[1], ["batch", "2.00M", "500k", "4.00×"]);
        assert_eq!(table.rows[2], ["latency", "100 µs", "300 µs", "3.00×"]);
    }
}
