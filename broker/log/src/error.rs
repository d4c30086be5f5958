use std::{
    io,
    path::{Path, PathBuf},
};

use crate::Offset;

/// Split by what the owner of the log must do next.
#[derive(Debug, thiserror::Error)]
pub enum LogError {
    /// Nothing stored was lost. Open the log again.
    #[error("{}: {source}", path.display())]
    Io { path: PathBuf, source: io::Error },
    /// The kernel may have dropped writes. This copy can no longer vouch for its contents.
    #[error("could not sync {}: {source}", path.display())]
    Sync { path: PathBuf, source: io::Error },
    /// Inspect the log again, from this offset.
    #[error("{} is damaged at offset {offset}", path.display())]
    Damaged { path: PathBuf, offset: Offset },
    /// Leave the files alone.
    #[error("{} has format version {version}, which a newer nsqd wrote", path.display())]
    NewerFormat { path: PathBuf, version: u32 },
}

pub(crate) trait At<T> {
    fn at(self, path: &Path) -> Result<T, LogError>;
    fn syncing(self, path: &Path) -> Result<T, LogError>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T, LogError> {
        self.map_err(|source| LogError::Io { path: path.to_owned(), source })
    }

    fn syncing(self, path: &Path) -> Result<T, LogError> {
        self.map_err(|source| LogError::Sync { path: path.to_owned(), source })
    }
}
