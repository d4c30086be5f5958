//! Tables, and figures as people read them.

use jiff::Timestamp;
use serde_json::Value;

use super::escape;

const GAP: usize = 2;
const NOTHING: &str = "-";

/// A title, and how to make its cell from a row.
pub type Column<'a> = (&'static str, &'a dyn Fn(&Value) -> String);

pub fn of<'r>(rows: impl IntoIterator<Item = &'r Value>, columns: &[Column<'_>]) -> String {
    let titles = columns.iter().map(|(title, _)| (*title).into()).collect();
    let rows = rows.into_iter().map(|row| columns.iter().map(|(_, cell)| cell(row)).collect());
    aligned([titles].into_iter().chain(rows))
}

/// `Name:  value` lines.
pub fn facts(facts: impl IntoIterator<Item = (&'static str, String)>) -> String {
    aligned(facts.into_iter().map(|(name, value)| vec![format!("{name}:"), value]))
}

/// A table under its heading, or nothing if it has no rows.
pub fn section(heading: &str, rows: &[Value], table: impl FnOnce(&[Value]) -> String) -> String {
    if rows.is_empty() { String::new() } else { format!("\n{heading}\n{}", table(rows)) }
}

fn aligned(rows: impl Iterator<Item = Vec<String>>) -> String {
    let safe = |cell: String| match &*cell {
        "" => NOTHING.into(),
        cell => escape::text(cell.as_bytes()).into_owned(),
    };
    let rows: Vec<Vec<_>> = rows.map(|row| row.into_iter().map(safe).collect()).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count() + GAP).max();
    let widths: Vec<_> = (0..rows.first().map_or(0, Vec::len)).filter_map(width).collect();
    let line = |row: &Vec<String>| {
        let (last, others) = row.split_last().expect("a table has a column");
        // Not by `format!`, whose widths end at 65,535.
        let padded = others
            .iter()
            .zip(&widths)
            .map(|(cell, width)| cell.clone() + &" ".repeat(width - cell.chars().count()));
        padded.collect::<String>() + last + "\n"
    };
    rows.iter().map(line).collect()
}

pub fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Bool(on) => if *on { "yes" } else { "no" }.into(),
        Value::Array(items) => items.iter().map(text).collect::<Vec<_>>().join(","),
        other => other.to_string(),
    }
}

/// One of the API's own words, such as `under_replicated`.
pub fn word(value: &Value) -> String {
    text(value).replace('_', " ")
}

pub fn bytes(value: &Value) -> String {
    let Some(bytes) = value.as_u64() else { return String::new() };
    match bytes.checked_ilog(1024).unwrap_or(0).min(4) {
        0 => format!("{bytes} B"),
        power => {
            let unit = ["KiB", "MiB", "GiB", "TiB"][power as usize - 1];
            format!("{:.1} {unit}", bytes as f64 / 1024_f64.powi(power as i32))
        }
    }
}

/// From milliseconds, in its two largest units.
pub fn age(value: &Value) -> String {
    let Some(seconds) = value.as_u64().map(|millis| millis / 1000) else {
        return String::new();
    };
    let (minutes, hours) = (seconds / 60, seconds / 3600);
    match seconds {
        ..60 => format!("{seconds}s"),
        60..3600 => format!("{minutes}m{}s", seconds % 60),
        3600..86_400 => format!("{hours}h{}m", minutes % 60),
        _ => format!("{}d{}h", hours / 24, hours % 24),
    }
}

/// From Unix nanoseconds, in UTC.
pub fn time(value: &Value) -> String {
    let time = value.as_u64().and_then(|nanos| Timestamp::from_nanosecond(nanos.into()).ok());
    time.map(|time| format!("{time:.3}")).unwrap_or_default()
}
