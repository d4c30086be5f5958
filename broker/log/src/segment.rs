//! One file of the log: a 16-byte preamble, then batches.
//!
//! A file is named after the offset of its first batch. It ends in `.open` until it is complete
//! and synced, then in `.log`; so after a crash only the `.open` files need checking.

use std::path::{Path, PathBuf};

use crate::{
    HEADER_BYTES, Header, Kind, LogError, Offset, Run, Timestamp,
    batch::{Check, check},
    error::At,
    fs::{self, File, Mode},
};

const MAGIC: &[u8; 8] = b"NSQDLOG\n";
const FORMAT_VERSION: u32 = 1;
const PREAMBLE_BYTES: u64 = 16;

/// The magic, the format version, and a checksum that tells a newer version from a flipped bit.
pub(crate) fn preamble(version: Option<u32>) -> Vec<u8> {
    let mut bytes = [&MAGIC[..], &version.unwrap_or(FORMAT_VERSION).to_le_bytes()].concat();
    bytes.extend(crc_fast::crc32_iscsi(&bytes).to_le_bytes());
    bytes
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    pub start: Offset,
    pub end: Offset,
    /// The timestamp of its first batch. All earlier segments are at least this old.
    pub begun: Timestamp,
    pub(crate) sealed: bool,
}

impl Segment {
    pub fn new(start: Offset, begun: Timestamp) -> Self {
        Self { start, end: start, begun, sealed: false }
    }

    pub(crate) fn path(&self, directory: &Path) -> PathBuf {
        directory.join(format!("{:020}.{}", self.start.0, if self.sealed { "log" } else { "open" }))
    }

    pub(crate) fn file_position(&self, offset: Offset) -> u64 {
        PREAMBLE_BYTES + (offset - self.start)
    }

    /// The segments in a directory, oldest first. Their batches are not checked.
    pub(crate) fn list(directory: &Path) -> Result<Vec<Self>, LogError> {
        let mut segments = Vec::new();
        for path in fs::list(directory).at(directory)? {
            segments.extend(Self::find(&path)?);
        }
        segments.sort_by_key(|segment| segment.start);
        Ok(segments)
    }

    /// The segment in the file at `path`, if it is named like one.
    fn find(path: &Path) -> Result<Option<Self>, LogError> {
        let name = path.file_name().and_then(|name| name.to_str()?.split_once('.'));
        let Some((start, extension @ ("log" | "open"))) = name else { return Ok(None) };
        let Ok(start) = start.parse().map(Offset) else { return Ok(None) };
        let mut file = File::open(path, Mode::Read).at(path)?;
        let size = file.size().at(path)?;
        let mut head = Vec::new();
        file.read_onto(&mut head, 0, PREAMBLE_BYTES as usize + HEADER_BYTES).at(path)?;
        let (found, first_batch) = head.split_at(head.len().min(PREAMBLE_BYTES as usize));
        if let Some(version) =
            found.get(8..).and_then(<[u8]>::first_chunk).map(|v| u32::from_le_bytes(*v))
            && version > FORMAT_VERSION
            && found == preamble(Some(version))
        {
            return Err(LogError::NewerFormat { path: path.to_owned(), version });
        }
        Ok(Some(Self {
            start,
            end: start + size.saturating_sub(PREAMBLE_BYTES),
            begun: crate::batch::timestamp(first_batch).unwrap_or_default(),
            sealed: extension == "log",
        }))
    }

    pub(crate) fn open_for_writing(&self, directory: &Path) -> Result<File, LogError> {
        let path = self.path(directory);
        File::open(&path, Mode::Write).at(&path)
    }

    pub(crate) fn create(&self, directory: &Path) -> Result<File, LogError> {
        let path = self.path(directory);
        let file = File::open(&path, Mode::CreateNew).at(&path)?;
        file.write_all_at(&preamble(None), 0).at(&path)?;
        Ok(file)
    }

    pub(crate) fn set_sealed(&mut self, sealed: bool, directory: &Path) -> Result<(), LogError> {
        let old = self.path(directory);
        let renamed = Self { sealed, ..*self };
        if sealed != self.sealed {
            fs::rename(&old, &renamed.path(directory)).at(&old)?;
        }
        *self = renamed;
        Ok(())
    }

    /// Durably makes the file end at `end`, and leaves it unsealed.
    pub(crate) fn resize(&mut self, end: Offset, directory: &Path) -> Result<(), LogError> {
        self.set_sealed(false, directory)?;
        sync_directory(directory)?;
        let (file, path) = (self.open_for_writing(directory)?, self.path(directory));
        file.set_len(self.file_position(end)).at(&path)?;
        self.end = end;
        file.sync_data().syncing(&path)
    }

    pub(crate) fn reader(&self, offset: Offset, directory: &Path) -> Result<Reader, LogError> {
        let path = self.path(directory);
        match File::open(&path, Mode::Read) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
                Err(LogError::Damaged { path, offset })
            }
            file => Ok(Reader { file: file.at(&path)?, path, segment: *self, offset }),
        }
    }
}

pub fn sync_directory(directory: &Path) -> Result<(), LogError> {
    fs::sync_directory(directory)
}

/// Reads on from one offset within a segment. It blocks, but needs no access to the log.
#[derive(Debug)]
pub struct Reader {
    file: File,
    path: PathBuf,
    segment: Segment,
    offset: Offset,
}

impl Reader {
    /// The next batches, about `max_bytes` of them and at least one; `None` at the segment's end.
    pub fn read(&mut self, max_bytes: usize) -> Result<Option<Run>, LogError> {
        let available = (self.segment.end - self.offset) as usize;
        if available == 0 {
            return Ok(None);
        }
        let mut bytes = Vec::new();
        self.fill(&mut bytes, max_bytes.max(HEADER_BYTES).min(available))?;
        if let Check::Needs(size) = check(&bytes, self.offset) {
            self.fill(&mut bytes, size.min(available))?;
        }
        let run = Run::checked(self.offset, bytes.into());
        if run.is_empty() {
            return Err(LogError::Damaged { path: self.path.clone(), offset: self.offset });
        }
        self.offset = run.end();
        Ok(Some(run))
    }

    /// The same from an offset that was a batch's before damage made it part of a gap.
    pub fn read_across_gaps(&mut self, max_bytes: usize) -> Result<Option<Run>, LogError> {
        let wanted = self.offset;
        let error = match self.read(max_bytes) {
            Err(error @ LogError::Damaged { .. }) => error,
            outcome => return outcome,
        };
        self.offset = self.segment.start;
        while let Ok(Some(run)) = self.read(crate::SCAN_BYTES) {
            let Some(batch) = run.batches().find(|it| it.end() - wanted >= HEADER_BYTES as u64)
            else {
                continue;
            };
            if batch.header.kind != Kind::Gap {
                break;
            }
            let (mut bytes, rest) = (Vec::new(), (batch.end() - wanted) as usize - HEADER_BYTES);
            Header { offset: wanted, starts_segment: false, ..batch.header }
                .put(&vec![0; rest], &mut bytes);
            self.offset = batch.end();
            return Ok(Some(Run::fresh(wanted, bytes)));
        }
        Err(error)
    }

    fn fill(&mut self, bytes: &mut Vec<u8>, size: usize) -> Result<(), LogError> {
        let position = self.segment.file_position(self.offset) + bytes.len() as u64;
        self.file.read_onto(bytes, position, size - bytes.len()).at(&self.path)
    }
}
