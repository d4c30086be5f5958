//! Small JSON files that carry a format version and are replaced in one durable step.

use std::{io, path::Path};

use nsq_log::{
    LogError,
    fs::{self, File, Mode},
    sync_directory,
};
use serde::{
    Deserialize, Serialize,
    de::{DeserializeOwned, IgnoredAny},
};

use super::{At, DataError};

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    #[serde(flatten)]
    value: T,
}

pub fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>, DataError> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        bytes => bytes.at(path)?,
    };
    let unreadable = |problem| DataError::Unreadable { path: path.to_owned(), problem };
    match serde_json::from_slice::<Versioned<IgnoredAny>>(&bytes).map_err(unreadable)?.format {
        ..=FORMAT => serde_json::from_slice(&bytes).map(Some).map_err(unreadable),
        version => Err(LogError::NewerFormat { path: path.to_owned(), version }.into()),
    }
}

pub fn write(path: &Path, value: &impl Serialize) -> Result<(), DataError> {
    let text = serde_json::to_string(&Versioned { format: FORMAT, value }).expect("plain fields");
    let draft = path.with_extension("new");
    let file = File::open(&draft, Mode::Replace).at(&draft)?;
    file.write_all_at((text + "\n").as_bytes(), 0).and_then(|()| file.sync_data()).at(&draft)?;
    fs::rename(&draft, path).at(path)?;
    Ok(sync_directory(path.parent().expect("a file is in a directory"))?)
}
