//! The file system, as far as a broker's data needs it.
//!
//! It is the real one unless the thread has [mounted](mount) another. The simulation does, so that
//! the code that ships runs on a disk that loses what was not synced.

use std::{
    cell::RefCell,
    fmt::Debug,
    fs::{self, TryLockError},
    io::{self, Read, Seek, SeekFrom},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    rc::Rc,
};

use rustix::fs::{Advice, OFlags, fadvise, fcntl_setfl};

use crate::{LogError, error::At};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Read,
    /// Read and write a file that exists.
    Write,
    /// The same, and create it if it does not.
    Create,
    CreateNew,
    /// Empty the file, or create it.
    Replace,
}

/// A stand-in for the real file system. The methods mean what this module's functions do.
pub trait FileSystem {
    fn open(&self, path: &Path, mode: Mode) -> io::Result<Box<dyn OpenFile>>;
    fn list(&self, directory: &Path) -> io::Result<Vec<PathBuf>>;
    fn create_dir_all(&self, directory: &Path) -> io::Result<()>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// A file, or a directory with all that is in it.
    fn remove(&self, path: &Path) -> io::Result<()>;
    fn sync_directory(&self, directory: &Path) -> io::Result<()>;
    fn boot_id(&self) -> String;
    fn random_id(&self) -> u64;
}

/// The methods mean what [`File`]'s do.
pub trait OpenFile: Debug + Send + Sync {
    fn size(&self) -> io::Result<u64>;
    fn read_onto(&self, bytes: &mut Vec<u8>, position: u64, count: usize) -> io::Result<()>;
    fn write_all_at(&self, bytes: &[u8], position: u64) -> io::Result<()>;
    fn set_len(&self, size: u64) -> io::Result<()>;
    fn sync_data(&self) -> io::Result<()>;
    fn evict(&self);
}

thread_local! {
    static MOUNTED: RefCell<Option<Rc<dyn FileSystem>>> = const { RefCell::new(None) };
}

/// From now on this thread's paths are in `system`. Files that are open stay where they are.
pub fn mount(system: Rc<dyn FileSystem>) {
    MOUNTED.set(Some(system));
}

/// `None` on the real file system.
pub fn on_mounted<T>(work: impl FnOnce(&dyn FileSystem) -> T) -> Option<T> {
    MOUNTED.with_borrow(|system| system.as_deref().map(work))
}

#[derive(Debug)]
pub enum File {
    Real(fs::File),
    Mounted(Box<dyn OpenFile>),
}

impl File {
    pub fn open(path: &Path, mode: Mode) -> io::Result<Self> {
        on_mounted(|system| system.open(path, mode).map(Self::Mounted)).unwrap_or_else(|| {
            let mut options = fs::File::options();
            options.read(true).write(mode != Mode::Read).create_new(mode == Mode::CreateNew);
            options.create(matches!(mode, Mode::Create | Mode::Replace));
            options.truncate(mode == Mode::Replace).open(path).map(Self::Real)
        })
    }

    pub fn size(&self) -> io::Result<u64> {
        match self {
            Self::Real(file) => Ok(file.metadata()?.len()),
            Self::Mounted(file) => file.size(),
        }
    }

    /// Appends `count` bytes of the file to `bytes`, or as many as there are.
    pub fn read_onto(
        &mut self,
        bytes: &mut Vec<u8>,
        position: u64,
        count: usize,
    ) -> io::Result<()> {
        bytes.reserve_exact(count);
        match self {
            Self::Real(file) => {
                file.seek(SeekFrom::Start(position))?;
                file.take(count as u64).read_to_end(bytes).map(drop)
            }
            Self::Mounted(file) => file.read_onto(bytes, position, count),
        }
    }

    pub fn write_all_at(&self, bytes: &[u8], position: u64) -> io::Result<()> {
        match self {
            Self::Real(file) => file.write_all_at(bytes, position),
            Self::Mounted(file) => file.write_all_at(bytes, position),
        }
    }

    pub fn set_len(&self, size: u64) -> io::Result<()> {
        match self {
            Self::Real(file) => file.set_len(size),
            Self::Mounted(file) => file.set_len(size),
        }
    }

    pub fn sync_data(&self) -> io::Result<()> {
        match self {
            Self::Real(file) => file.sync_data(),
            Self::Mounted(file) => file.sync_data(),
        }
    }

    /// Drops what has been written back from the page cache, so that it is read from the disk again.
    pub fn evict(&self) {
        match self {
            Self::Real(file) => drop(fadvise(file, 0, None, Advice::DontNeed)),
            Self::Mounted(file) => file.evict(),
        }
    }

    /// Writes go straight to the disk, where the file system allows it. They must then be of whole
    /// pages, from memory that is aligned to one.
    pub fn bypass_cache(&self) {
        if let Self::Real(file) = self {
            fcntl_setfl(file, OFlags::DIRECT).ok();
        }
    }

    pub fn try_lock(&self) -> Result<(), TryLockError> {
        match self {
            Self::Real(file) => file.try_lock(),
            Self::Mounted(_) => Ok(()),
        }
    }
}

pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    let (mut file, mut bytes) = (File::open(path, Mode::Read)?, Vec::new());
    file.read_onto(&mut bytes, 0, file.size()? as usize)?;
    Ok(bytes)
}

/// The paths in a directory, in no order.
pub fn list(directory: &Path) -> io::Result<Vec<PathBuf>> {
    on_mounted(|system| system.list(directory))
        .unwrap_or_else(|| fs::read_dir(directory)?.map(|entry| Ok(entry?.path())).collect())
}

pub fn create_dir_all(directory: &Path) -> io::Result<()> {
    on_mounted(|it| it.create_dir_all(directory)).unwrap_or_else(|| fs::create_dir_all(directory))
}

pub fn rename(from: &Path, to: &Path) -> io::Result<()> {
    on_mounted(|system| system.rename(from, to)).unwrap_or_else(|| fs::rename(from, to))
}

pub fn remove_file(path: &Path) -> io::Result<()> {
    on_mounted(|system| system.remove(path)).unwrap_or_else(|| fs::remove_file(path))
}

pub fn remove_dir_all(directory: &Path) -> io::Result<()> {
    on_mounted(|system| system.remove(directory)).unwrap_or_else(|| fs::remove_dir_all(directory))
}

/// Makes the names in a directory durable.
pub(crate) fn sync_directory(directory: &Path) -> Result<(), LogError> {
    match on_mounted(|system| system.sync_directory(directory)) {
        Some(outcome) => outcome.syncing(directory),
        None => fs::File::open(directory).at(directory)?.sync_all().syncing(directory),
    }
}
