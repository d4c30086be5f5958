//! Lost metadata, lost copies and damaged files.

mod files;
mod metadata;
mod partitions;

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;

/// The files below `root`, by their path from there.
pub fn read_tree(root: &Path) -> Result<BTreeMap<PathBuf, Vec<u8>>> {
    let mut files = BTreeMap::new();
    for entry in fs::read_dir(root)? {
        let entry = entry?;
        let name = PathBuf::from(entry.file_name());
        if entry.file_type()?.is_dir() {
            let below = read_tree(&entry.path())?.into_iter();
            files.extend(below.map(|(path, bytes)| (name.join(path), bytes)));
        } else {
            files.insert(name, fs::read(entry.path())?);
        }
    }
    Ok(files)
}

/// Makes `files` all that `root` holds.
pub fn write_tree(root: &Path, files: &BTreeMap<PathBuf, Vec<u8>>) -> Result<()> {
    if root.exists() {
        fs::read_dir(root)?.try_for_each(|entry| match entry?.path() {
            path if path.is_dir() => fs::remove_dir_all(path),
            path => fs::remove_file(path),
        })?;
    }
    for (path, bytes) in files {
        let path = root.join(path);
        fs::create_dir_all(path.parent().expect("it is below the root"))?;
        fs::write(path, bytes)?;
    }
    Ok(())
}
