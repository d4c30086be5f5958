//! What went wrong, what to do next, and the exit code.

use std::{fmt::Display, io, process::ExitCode};

use crate::output;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

/// Each is its exit code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Whoever reads the output has had enough.
    PipeClosed = 0,
    Failed = 1,
    Usage = 2,
    Unreachable = 3,
    NotFound = 4,
    NotAllowed = 5,
    Unhealthy = 6,
}

#[derive(Debug)]
pub struct Failure {
    pub kind: Kind,
    /// The broker's word for it, if a broker refused.
    pub code: String,
    message: String,
    hint: Option<String>,
}

impl Kind {
    pub fn because(self, message: impl Display) -> Failure {
        Failure { kind: self, code: String::new(), message: message.to_string(), hint: None }
    }
}

impl Failure {
    pub fn io(doing: impl Display, error: impl Display) -> Self {
        Kind::Failed.because(format_args!("{doing}: {error}"))
    }

    pub fn of_output(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Kind::PipeClosed.because(error),
            _ => Self::io("cannot write the output", error),
        }
    }

    pub fn hint(self, next_step: impl Display) -> Self {
        Self { hint: Some(next_step.to_string()), ..self }
    }

    pub fn within(self, context: impl Display) -> Self {
        Self { message: format!("{context}: {}", self.message), ..self }
    }

    pub fn report(self) -> ExitCode {
        if self.kind != Kind::PipeClosed {
            output::note(format_args!("error: {}", self.message));
            self.hint.iter().for_each(|hint| output::note(format_args!("hint: {hint}")));
        }
        ExitCode::from(self.kind as u8)
    }
}
