//! A progress bar on a terminal. Anywhere else, a line whenever the count has changed.

use std::io::{self, IsTerminal, Write};

const BAR_WIDTH: usize = 24;

pub struct Progress {
    on_terminal: bool,
    shown: Option<(usize, usize)>,
}

impl Progress {
    pub fn new() -> Self {
        Self { on_terminal: io::stderr().is_terminal(), shown: None }
    }

    pub fn show(&mut self, done: usize, total: usize, what: &str) {
        let changed = self.shown.replace((done, total)) != Some((done, total));
        if self.on_terminal {
            let bar = "#".repeat(BAR_WIDTH * done / total.max(1));
            write!(io::stderr(), "\r[{bar:BAR_WIDTH$}] {done}/{total} {what}\x1b[K").ok();
        } else if changed {
            super::note(format_args!("{done}/{total} {what}"));
        }
    }

    /// On a line of its own.
    pub fn remark(&self, remark: impl std::fmt::Display) {
        if self.on_terminal {
            write!(io::stderr(), "\r\x1b[K").ok();
        }
        super::note(remark);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.on_terminal && self.shown.is_some() {
            writeln!(io::stderr()).ok();
        }
    }
}
