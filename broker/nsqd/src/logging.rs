//! The broker's log, whose level can change while it runs.

use std::io::{IsTerminal, stderr};

use clap::ValueEnum;
use parking_lot::Mutex;
use tracing::Level;
use tracing_subscriber::{Registry, filter::Targets, fmt, prelude::*, reload};

pub struct LogLevel {
    current: Mutex<Level>,
    filter: reload::Handle<Targets, Registry>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

pub fn start(level: Level, format: LogFormat) -> LogLevel {
    let (levels, filter) = reload::Layer::new(targets(level));
    let lines = fmt::layer().with_writer(stderr).with_target(false);
    let lines = match format {
        LogFormat::Text => lines.with_ansi(stderr().is_terminal()).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(levels).with(lines).init();
    LogLevel { current: Mutex::new(level), filter }
}

impl LogLevel {
    pub fn get(&self) -> Level {
        *self.current.lock()
    }

    pub fn set(&self, level: Level) {
        let mut current = self.current.lock();
        self.filter.reload(targets(level)).expect("the log lasts as long as the process");
        *current = level;
    }
}

fn targets(level: Level) -> Targets {
    Targets::new().with_default(Level::WARN.min(level)).with_target("nsq", level)
}

/// Upstream's words, or the fork's numbers.
pub fn parse_level(text: &str) -> Result<Level, String> {
    match text.to_ascii_lowercase().as_str() {
        "fatal" | "error" | "0" => Ok(Level::ERROR),
        "warn" | "warning" | "1" => Ok(Level::WARN),
        "info" | "2" => Ok(Level::INFO),
        "debug" | "3" => Ok(Level::DEBUG),
        "trace" | "4" | "5" => Ok(Level::TRACE),
        _ => Err("use debug, info, warn or error".into()),
    }
}
