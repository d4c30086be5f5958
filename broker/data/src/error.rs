use std::{
    io,
    path::{Path, PathBuf},
};

use nsq_log::LogError;

#[derive(Debug, thiserror::Error)]
pub enum DataError {
    #[error(transparent)]
    Log(#[from] LogError),
    #[error("{} is in use by another nsqd", .0.display())]
    InUse(PathBuf),
    #[error("{} is damaged: {problem}", path.display())]
    Unreadable { path: PathBuf, problem: serde_json::Error },
    #[error(
        "{} holds the messages of {found}, but this is {ours}. Check --etcd, --cluster-id and \
         --node-name, or give an empty --data-path",
        path.display()
    )]
    Foreign { path: PathBuf, found: String, ours: String },
}

pub(crate) trait At<T> {
    fn at(self, path: &Path) -> Result<T, DataError>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T, DataError> {
        self.map_err(|source| LogError::Io { path: path.to_owned(), source }.into())
    }
}
