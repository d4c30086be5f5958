//! A file that all of a broker's logs share, so that one sync serves many of them.
//!
//! A small append goes to its log's file, unsynced, and to the ring, which is synced. It is then
//! durable: after a crash, [`RingContents::restore`] writes it again. The ring is overwritten in
//! place, so its syncs change no file metadata, and take half the time of an append's.
//!
//! A log keeps a [`Hold`] until it has synced its own file. Held pages are never overwritten.

mod contents;
mod page;

use std::{
    collections::VecDeque,
    path::{Path, PathBuf},
    sync::Arc,
};

pub use self::contents::RingContents;
use self::page::{PAGE_BYTES, Pages};
use crate::{
    LogError, Run,
    error::At,
    fs::{File, Mode},
    sync_directory,
};

/// The ring is freed in this many parts.
const STRETCHES: u64 = 4;
/// The file is filled with zeros this far ahead, so that few syncs find it longer.
const GROWTH_PAGES: u64 = 256;

/// Names a log between two cuts. What was written under an old key is never restored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RingKey {
    pub directory: u64,
    pub cuts: u64,
}

/// Keeps one stretch of the ring from being overwritten.
#[derive(Clone, Debug)]
pub struct Hold {
    first_page: Arc<u64>,
}

impl PartialEq for Hold {
    fn eq(&self, other: &Self) -> bool {
        self.first_page == other.first_page
    }
}

#[derive(Debug)]
pub struct Ring {
    file: File,
    path: PathBuf,
    /// These two count pages.
    size: u64,
    length: u64,
    /// Pages are numbered for ever. Each lies at its number's remainder.
    next_page: u64,
    /// Oldest first. The last is being written.
    stretches: VecDeque<Hold>,
    pages: Pages,
    failed: bool,
}

impl Ring {
    /// Empties the file. What it held must have been restored.
    pub fn create(path: &Path, bytes: u64) -> Result<Self, LogError> {
        let file = File::open(path, Mode::Replace).at(path)?;
        file.sync_data().syncing(path)?;
        file.bypass_cache();
        sync_directory(path.parent().expect("a file is in a directory"))?;
        Ok(Self {
            file,
            path: path.to_owned(),
            size: (bytes / PAGE_BYTES as u64).max(STRETCHES),
            length: 0,
            next_page: 0,
            stretches: VecDeque::new(),
            pages: Pages::default(),
            failed: false,
        })
    }

    /// About how much one write should carry at most.
    pub fn write_bytes(&self) -> usize {
        (self.size / STRETCHES / 2) as usize * PAGE_BYTES
    }

    /// Whether some log still depends on it.
    pub fn is_held(&self) -> bool {
        self.stretches.iter().any(|hold| Arc::strong_count(&hold.first_page) > 1)
    }

    /// Makes the runs durable. `None` if there is no room, and ever after an error: the logs must
    /// then sync their own files.
    pub fn write<'a>(
        &mut self,
        runs: impl Iterator<Item = (RingKey, &'a Run)> + Clone,
    ) -> Result<Option<Hold>, LogError> {
        if self.failed {
            return Ok(None);
        }
        let first = self.next_page;
        let hold = self.current_stretch();
        let needed_from = *self.stretches[0].first_page;
        let end = first + self.pages.fill(runs);
        if end - needed_from > self.size || !self.grow_to(end) {
            return Ok(None);
        }
        let bytes = self.pages.seal(first, needed_from);
        let position = first % self.size;
        let (head, wrapped) =
            bytes.split_at(bytes.len().min((self.size - position) as usize * PAGE_BYTES));
        self.failed = true;
        self.file.write_all_at(head, position * PAGE_BYTES as u64).at(&self.path)?;
        self.file.write_all_at(wrapped, 0).at(&self.path)?;
        self.file.sync_data().syncing(&self.path)?;
        (self.failed, self.next_page) = (false, end);
        Ok(Some(hold))
    }

    /// Lets go of the stretches that nobody holds, and begins a new one when it is time.
    fn current_stretch(&mut self) -> Hold {
        let is_open = |hold: &&Hold| self.next_page - *hold.first_page < self.size / STRETCHES;
        let hold = self.stretches.back().filter(is_open).cloned().unwrap_or_else(|| {
            let hold = Hold { first_page: Arc::new(self.next_page) };
            self.stretches.push_back(hold.clone());
            hold
        });
        while self.stretches.pop_front_if(|it| Arc::strong_count(&it.first_page) == 1).is_some() {}
        hold
    }

    /// Fails on a full disk, which does the ring no harm.
    fn grow_to(&mut self, pages: u64) -> bool {
        if pages.min(self.size) <= self.length {
            return true;
        }
        let length = pages.next_multiple_of(GROWTH_PAGES).min(self.size);
        let mut zeros = Pages::default();
        let zeros = zeros.blank((length - self.length) as usize);
        let grown = self.file.write_all_at(zeros, self.length * PAGE_BYTES as u64).is_ok();
        if grown {
            self.length = length;
        }
        grown
    }
}
