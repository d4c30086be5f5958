//! An open log.
//!
//! Appending only hands bytes to the operating system. What can take long (syncing, reading,
//! deleting) is handed out as a job that needs no access to the log, so appends go on meanwhile
//! and share the next sync.

use std::{
    io,
    path::PathBuf,
    sync::{Arc, Mutex},
};

use crate::{
    LogError, Offset, Reader, Run, Segment, Timestamp,
    error::At,
    fs::{self, File},
    sync_directory,
};

#[derive(Debug)]
pub struct Log {
    directory: PathBuf,
    /// Consecutive, without holes.
    segments: Vec<Segment>,
    end: Offset,
    synced: Offset,
    /// The files written since they were last synced, or lately; the last is the last segment's.
    /// A file stays open until it is synced, because closing it could lose a write error.
    writers: Vec<Arc<File>>,
    /// The end of the log when a file was last created, whose name must be synced too.
    created_at: Option<Offset>,
    cuts: u64,
    /// Held during a sync. The kernel reports a lost write only once, so we must remember it.
    sync_failed: Arc<Mutex<bool>>,
}

impl Log {
    pub(crate) fn new(directory: PathBuf, segments: Vec<Segment>) -> Self {
        let end = segments.last().map_or(Offset(0), |segment| segment.end);
        Self {
            directory,
            segments,
            end,
            synced: end,
            writers: Vec::new(),
            created_at: None,
            cuts: 0,
            sync_failed: Arc::default(),
        }
    }

    pub fn segments(&self) -> &[Segment] {
        &self.segments
    }

    pub fn end(&self) -> Offset {
        self.end
    }

    pub fn synced(&self) -> Offset {
        self.synced
    }

    /// Rises with every [`Log::cut`]. What was read before one may no longer be in the log.
    pub fn cuts(&self) -> u64 {
        self.cuts
    }

    /// Writes `run`, which must start at the end, or anywhere if the log is empty. After an error
    /// the log must be opened again.
    pub fn append(&mut self, run: &Run) -> Result<(), LogError> {
        if self.segments.is_empty() {
            (self.end, self.synced) = (run.start(), run.start());
        }
        assert_eq!(run.start(), self.end, "a log has no holes");
        for batch in run.batches() {
            if batch.header.starts_segment || self.segments.is_empty() {
                self.write(run, batch.header.offset)?;
                let segment = Segment::new(self.end, batch.header.timestamp);
                self.writers.push(Arc::new(segment.create(&self.directory)?));
                self.segments.push(segment);
                self.created_at = Some(self.end);
            }
        }
        self.write(run, run.end())
    }

    /// Writes the part of `run` from the end of the log up to `until`.
    fn write(&mut self, run: &Run, until: Offset) -> Result<(), LogError> {
        let bytes = run.between(self.end, until);
        let Some(segment) = self.segments.last_mut().filter(|_| !bytes.is_empty()) else {
            return Ok(());
        };
        if self.writers.is_empty() {
            self.writers.push(Arc::new(segment.open_for_writing(&self.directory)?));
        }
        let file = &self.writers[self.writers.len() - 1];
        if let Err(source) = file.write_all_at(bytes, segment.file_position(self.end)) {
            return Err(LogError::Io { path: segment.path(&self.directory), source });
        }
        (segment.end, self.end) = (until, until);
        Ok(())
    }

    /// The work that makes all appended so far durable.
    pub fn begin_sync(&self) -> Option<SyncJob> {
        (self.synced < self.end).then(|| SyncJob {
            files: self.writers.clone(),
            directory: self.directory.clone(),
            with_directory: self.created_at.is_some(),
            evicts: false,
            end: self.end,
            cuts: self.cuts,
            failed: self.sync_failed.clone(),
        })
    }

    pub fn finish_sync(&mut self, Synced(job): Synced) -> Result<(), LogError> {
        if job.cuts != self.cuts {
            return Ok(());
        }
        self.synced = self.synced.max(job.end);
        self.created_at.take_if(|created_at| *created_at < job.end);
        let complete = self.segments.len().saturating_sub(1);
        let unsealed =
            self.segments[..complete].iter_mut().rev().take_while(|segment| !segment.sealed);
        let mut unsynced = 0;
        for segment in unsealed {
            match segment.end <= job.end {
                true => segment.set_sealed(true, &self.directory)?,
                false => unsynced += 1,
            }
        }
        self.writers.drain(..self.writers.len().saturating_sub(1 + unsynced));
        Ok(())
    }

    /// Syncs here and now.
    pub fn sync(&mut self) -> Result<(), LogError> {
        self.begin_sync().map_or(Ok(()), |job| self.finish_sync(job.run()?))
    }

    /// Lets go of the open file, unless it still has to be synced.
    pub fn close_file(&mut self) {
        if self.synced == self.end {
            self.writers = Vec::new();
        }
    }

    /// A reader from the batch at `offset` to the present end of its segment.
    pub fn reader(&self, offset: Offset) -> Result<Option<Reader>, LogError> {
        let index = self.segments.partition_point(|segment| segment.end <= offset);
        let segment = self.segments.get(index).filter(|segment| segment.start <= offset);
        segment.map(|segment| segment.reader(offset, &self.directory)).transpose()
    }

    /// Durably drops all from `end` on. A crash midway leaves a longer prefix of the old log.
    pub fn cut(&mut self, end: Offset) -> Result<(), LogError> {
        self.sync()?;
        self.cuts += 1;
        self.writers.clear();
        while let Some(segment) = self.segments.pop_if(|segment| segment.start >= end) {
            let path = segment.path(&self.directory);
            fs::remove_file(&path).at(&path)?;
            sync_directory(&self.directory)?;
        }
        if let Some(last) = self.segments.last_mut() {
            last.resize(end.min(last.end), &self.directory)?;
        }
        self.end = self.segments.last().map_or(Offset(0), |segment| segment.end);
        self.synced = self.end;
        Ok(())
    }

    /// Stands an empty file in for missing first segments, so that recovery finds a gap there.
    pub fn mark_missing_head(&self, start: Offset) -> Result<(), LogError> {
        Segment::new(start, Timestamp::default()).create(&self.directory).map(drop)
    }

    /// Forgets the sealed segments that end at or before `start`; the job deletes their files.
    pub fn trim(&mut self, start: Offset) -> Option<TrimJob> {
        let count = self
            .segments
            .iter()
            .take_while(|segment| segment.sealed && segment.end <= start)
            .count();
        let paths =
            self.segments.drain(..count).map(|segment| segment.path(&self.directory)).collect();
        (count > 0).then(|| TrimJob { paths, directory: self.directory.clone() })
    }
}

#[derive(Debug)]
pub struct SyncJob {
    files: Vec<Arc<File>>,
    directory: PathBuf,
    with_directory: bool,
    evicts: bool,
    end: Offset,
    cuts: u64,
    failed: Arc<Mutex<bool>>,
}

/// Proof that a [`SyncJob`] ran.
#[derive(Debug)]
pub struct Synced(SyncJob);

impl SyncJob {
    pub fn completes_a_segment(&self) -> bool {
        self.files.len() > 1
    }

    /// Once they are synced, complete segments leave the page cache to logs that are being read.
    pub fn evict(&mut self) {
        self.evicts = true;
    }

    pub fn run(self) -> Result<Synced, LogError> {
        let mut failed = self.failed.lock().expect("no sync panics");
        if std::mem::replace(&mut *failed, true) {
            Err(io::Error::other("an earlier sync failed")).syncing(&self.directory)?;
        }
        self.files.iter().try_for_each(|file| file.sync_data()).syncing(&self.directory)?;
        if self.with_directory {
            sync_directory(&self.directory)?;
        }
        *failed = false;
        drop(failed);
        for complete in self.files.iter().rev().skip(1).filter(|_| self.evicts) {
            complete.evict();
        }
        Ok(Synced(self))
    }
}

#[derive(Debug)]
pub struct TrimJob {
    paths: Vec<PathBuf>,
    directory: PathBuf,
}

impl TrimJob {
    /// Deletes the oldest file first and syncs each time, so that a crash leaves no hole.
    /// Jobs must run in the order in which they were made.
    pub fn run(self) -> Result<(), LogError> {
        self.paths.iter().try_for_each(|path| {
            fs::remove_file(path).at(path)?;
            sync_directory(&self.directory)
        })
    }
}
