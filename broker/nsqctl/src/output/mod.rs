//! All that is written for people or scripts. Results go to standard output, and remarks to
//! standard error. Text from the cluster passes through [`escape`] on its way to a terminal.

pub mod escape;
mod progress;
pub mod table;
pub mod yaml;

use std::{
    fmt::Display,
    io::{self, IsTerminal, Write},
};

use clap::{Args, ValueEnum};
use serde_json::Value;

pub use self::progress::Progress;
use crate::failure::{Failure, Kind, Result};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    #[value(alias = "text")]
    Table,
    Json,
    Yaml,
}

#[derive(Args)]
#[command(next_help_heading = "Output")]
pub struct Console {
    /// For people or for scripts
    #[arg(short = 'o', long = "output", global = true, default_value = "table")]
    pub format: Format,
    /// Do not ask before destroying or moving messages
    #[arg(short, long, global = true)]
    yes: bool,
}

impl Console {
    /// `text` must have been escaped, as tables are.
    pub fn show(&self, result: &Value, text: impl FnOnce() -> String) -> Result<()> {
        print(&match self.format {
            Format::Table => text(),
            Format::Json => escape::json(&format!("{result:#}\n")).into(),
            Format::Yaml => yaml::document(result),
        })
    }

    /// Reports a change in one sentence.
    pub fn done(&self, result: Value, sentence: impl Display) -> Result<()> {
        self.show(&result, || line(sentence))
    }

    pub fn confirm(&self, question: impl Display) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        if !io::stdin().is_terminal() {
            let why = format_args!("there is no terminal on which to ask: {question}");
            return Err(Kind::Usage.because(why).hint("add --yes"));
        }
        let mut answer = String::new();
        write!(io::stderr(), "{} [y/N] ", escape::text(question.to_string().as_bytes())).ok();
        io::stdin().read_line(&mut answer).ok();
        match answer.trim().to_ascii_lowercase().as_str() {
            "y" | "yes" => Ok(()),
            _ => Err(Kind::Failed.because("not confirmed, so nothing was changed")),
        }
    }
}

pub fn line(text: impl Display) -> String {
    format!("{}\n", escape::text(text.to_string().as_bytes()))
}

pub fn print(text: &str) -> Result<()> {
    io::stdout().write_all(text.as_bytes()).map_err(Failure::of_output)
}

pub fn note(remark: impl Display) {
    io::stderr().write_all(line(remark).as_bytes()).ok();
}

/// `3 topics`, `1 topic`.
pub fn count(number: impl Display, noun: &str) -> String {
    let number = number.to_string();
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}
