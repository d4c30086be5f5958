//! The metadata file: a header line, a snapshot line, and one line for each later transaction.
//!
//! Each line after the header is a CRC-32C in hex, a space, and JSON. The header and the snapshot
//! are only ever renamed into place, and each line is fsynced before the next is written, so a
//! crash can tear nothing but the last transaction.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Write},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};

use crate::{Revision, StoreError, store::backend::Change};

const MAGIC: &str = "nsq-metadata ";
const FORMAT: u32 = 1;
/// The file is rewritten once it is twice its snapshot plus this, so each write costs O(1).
const SLACK_BYTES: u64 = 64 << 10;
/// A process that was just told to stop may hold the lock a little longer.
const LOCK_WAIT: Duration = Duration::from_secs(2);

#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(in crate::store) struct Line {
    pub revision: Revision,
    pub changes: Vec<Change>,
}

pub(in crate::store) struct Journal {
    path: PathBuf,
    /// `None` if the file is missing, or a failed write has left its contents in doubt.
    tail: Option<Tail>,
    _lock: File,
}

struct Tail {
    file: File,
    length: u64,
    snapshot_length: u64,
}

impl Journal {
    pub fn open(path: &Path) -> Result<(Self, Vec<Line>), StoreError> {
        let failed = |cause| StoreError::File { path: path.to_owned(), cause };
        let lock = lock(path).map_err(failed)?;
        let mut journal = Self { path: path.to_owned(), tail: None, _lock: lock };
        let bytes = match fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok((journal, vec![])),
            result => result.map_err(failed)?,
        };
        let (lines, ends) = parse(path, &bytes)?;
        let (snapshot_length, length) = (ends[0], ends[ends.len() - 1]);
        let file = File::options().write(true).open(path).map_err(failed)?;
        // What was read may not be on disk yet if the last process was killed.
        file.set_len(length).and_then(|()| file.sync_all()).map_err(failed)?;
        sync_directory(path).map_err(failed)?;
        journal.tail = Some(Tail { file, length, snapshot_length });
        Ok((journal, lines))
    }

    /// Makes `line` durable. `snapshot` gives everything before it, should that be needed.
    pub fn append(
        &mut self,
        line: &Line,
        snapshot: impl FnOnce() -> Line,
    ) -> Result<(), StoreError> {
        self.try_append(line, snapshot).map_err(|cause| {
            StoreError::Unavailable(format!("cannot write {}: {cause}", self.path.display()))
        })
    }

    fn try_append(&mut self, line: &Line, snapshot: impl FnOnce() -> Line) -> io::Result<()> {
        let mut tail = match self.tail.take() {
            Some(tail) if tail.length <= 2 * tail.snapshot_length + SLACK_BYTES => tail,
            _ => self.rewrite(&snapshot())?,
        };
        let text = encode(line);
        tail.file.write_all_at(text.as_bytes(), tail.length)?;
        tail.file.sync_data()?;
        tail.length += text.len() as u64;
        self.tail = Some(tail);
        Ok(())
    }

    fn rewrite(&self, snapshot: &Line) -> io::Result<Tail> {
        let text = format!("{MAGIC}{FORMAT}\n{}", encode(snapshot));
        let draft = self.path.with_added_extension("new");
        let mut file = File::create(&draft)?;
        file.write_all(text.as_bytes())?;
        file.sync_all()?;
        fs::rename(&draft, &self.path)?;
        sync_directory(&self.path)?;
        Ok(Tail { file, length: text.len() as u64, snapshot_length: text.len() as u64 })
    }
}

/// Locks a file beside the journal, which is itself replaced from time to time.
fn lock(path: &Path) -> io::Result<File> {
    fs::create_dir_all(directory_of(path))?;
    let file = File::create(path.with_added_extension("lock"))?;
    let start = Instant::now();
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::Error(error)) => return Err(error),
            Err(TryLockError::WouldBlock) if start.elapsed() > LOCK_WAIT => {
                return Err(io::Error::other("another process has it open"));
            }
            Err(TryLockError::WouldBlock) => thread::sleep(Duration::from_millis(10)),
        }
    }
}

fn directory_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn sync_directory(path: &Path) -> io::Result<()> {
    File::open(directory_of(path))?.sync_all()
}

fn checksum(json: &str) -> String {
    format!("{:08x}", crc_fast::crc32_iscsi(json.as_bytes()))
}

fn encode(line: &Line) -> String {
    let json = serde_json::to_string(line).expect("a line has no maps");
    format!("{} {json}\n", checksum(&json))
}

fn decode(text: &[u8]) -> Option<Line> {
    let (sum, json) = str::from_utf8(text).ok()?.split_once(' ')?;
    (sum == checksum(json)).then(|| serde_json::from_str(json).ok())?
}

/// Returns the whole lines, of which there is at least one, and the offset at which each ends.
fn parse(path: &Path, bytes: &[u8]) -> Result<(Vec<Line>, Vec<u64>), StoreError> {
    let what = || format!("metadata file {}", path.display());
    let damaged = |problem: String| StoreError::Damaged { what: what(), problem };
    let mut texts = bytes.split_inclusive(|&byte| byte == b'\n');
    let header = texts.next().unwrap_or_default();
    let format = str::from_utf8(header)
        .ok()
        .and_then(|header| header.strip_prefix(MAGIC)?.strip_suffix('\n')?.parse::<u32>().ok());
    match format {
        Some(FORMAT) => {}
        Some(format) if format > FORMAT => {
            return Err(StoreError::NewerFormat { what: what(), format });
        }
        _ => return Err(damaged("it does not start with a valid header".into())),
    }
    let (mut lines, mut ends, mut end) = (Vec::new(), Vec::new(), header.len());
    for text in texts {
        end += text.len();
        match text.strip_suffix(b"\n").and_then(decode) {
            Some(line) => lines.push(line),
            None if !lines.is_empty() && end == bytes.len() && is_torn(text) => break,
            None => return Err(damaged(format!("line {} fails its checksum", lines.len() + 2))),
        }
        ends.push(end as u64);
    }
    if lines.is_empty() {
        return Err(damaged("it ends after the header".into()));
    }
    Ok((lines, ends))
}

/// An unfinished write is cut short, or has zeros where sectors did not reach the disk. Any other
/// bad line was once whole, and may have been acknowledged.
fn is_torn(text: &[u8]) -> bool {
    let Some((&last, rest)) = text.split_last() else { return true };
    let has_hole = last == 0 || rest.first() == Some(&0) || rest.windows(2).any(|w| w == [0, 0]);
    has_hole || (last != b'\n' && decode(rest).is_none())
}
