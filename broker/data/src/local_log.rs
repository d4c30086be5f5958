//! One replica's files, as the [`Storage`] of its state machine.
//!
//! Appends go straight to the operating system. Whatever can take long is handed out as a job.
//! The first error is kept and makes all later changes do nothing, until the log is opened again.

use std::{collections::VecDeque, path::Path, sync::Arc};

use nsq_cluster::{CopyId, Durability, Topic};
use nsq_log::{
    Hold, Inspection, Log, LogError, Offset, Reader, RingContents, Run, SCAN_BYTES, Segment,
    SyncJob, Synced, TrimJob,
};
use nsq_partition::{Access, Storage};
use parking_lot::Mutex;
use tokio::task::block_in_place;

use super::{DataError, RingJob, Space, ahead::Ahead, cache::Cache, copy::CopyFile};

const SEQUENTIAL_READ_BYTES: usize = 512 << 10;
const RANDOM_READ_BYTES: usize = 64 << 10;

/// A full disk fails many logs together, and each then reads the whole ring into memory.
static READING_RING: Mutex<()> = Mutex::new(());

/// Locked while it runs, so that a cut can wait for it, or run it first.
#[derive(Clone, Debug, Default)]
pub struct Trim(Arc<Mutex<Option<TrimJob>>>);

impl Trim {
    fn run(&self) -> Result<(), LogError> {
        self.0.lock().take().map_or(Ok(()), TrimJob::run)
    }
}

/// Disk work other than syncing. It needs no access to the log.
#[derive(Debug)]
pub enum Chore {
    Read { reader: Reader, bytes: usize, cuts: u64 },
    Trim(Trim),
}

#[derive(Debug)]
pub enum Done {
    Read { run: Result<Option<Run>, LogError>, cuts: u64 },
    Trim(Result<(), LogError>),
}

impl Chore {
    pub fn run(self) -> Done {
        match self {
            Self::Read { mut reader, bytes, cuts } => {
                Done::Read { run: reader.read_across_gaps(bytes), cuts }
            }
            Self::Trim(trim) => Done::Trim(trim.run()),
        }
    }
}

#[derive(Debug)]
pub struct LocalLog {
    log: Log,
    copy: CopyFile,
    ahead: Ahead,
    ring: Arc<Path>,
    durability: Durability,
    space: Arc<Space>,
    cache: Cache,
    /// Only a leader reads what it has just written.
    pub caches_writes: bool,
    wanted: VecDeque<(Offset, Access)>,
    trim: Option<Trim>,
    used_lately: bool,
    read_in_this_segment: bool,
    failure: Option<DataError>,
    /// From where the files may have lost something, until the copy's record says so.
    lost_from: Option<Offset>,
}

impl LocalLog {
    /// Creates or recovers the log. It is synced whole when this returns.
    pub fn open(
        directory: &Path,
        topic: &Topic,
        ring: Arc<Path>,
        space: Arc<Space>,
    ) -> Result<Self, DataError> {
        let mut copy = CopyFile::open(directory, &topic.name)?;
        let log = match recover(&mut copy, topic) {
            Err(error @ DataError::Log(LogError::Sync { .. })) => {
                copy.note_damage(Offset(0)).and(Err(error))
            }
            log => log,
        }?;
        let durability = topic.config.durability;
        copy.set_unsynced(durability == Durability::Buffered)?;
        Ok(Self {
            log,
            copy,
            ahead: Ahead::default(),
            ring,
            durability,
            space,
            cache: Cache::default(),
            caches_writes: false,
            wanted: VecDeque::new(),
            trim: None,
            used_lately: false,
            read_in_this_segment: false,
            failure: None,
            lost_from: None,
        })
    }

    /// Syncs a sound log, or records what a failed one may have lost. After an error, the files
    /// must not be opened again until a call has succeeded.
    pub fn close(&mut self) -> Result<(), DataError> {
        self.set_durability(Durability::Fsync);
        self.attempt(Self::sync);
        self.lost_from.map_or(Ok(()), |offset| self.copy.note_damage(offset))?;
        self.lost_from = None;
        if self.ahead.is_held() {
            let _turn = READING_RING.lock();
            // After a failed sync, the kernel does not write those pages again by itself.
            RingContents::read(&self.ring)?.restore(self.copy.ring_key(), self.copy.directory())?;
            self.ahead.release();
        }
        Ok(())
    }

    fn sync(&mut self) -> Result<(), DataError> {
        self.log.sync()?;
        self.ahead.release();
        Ok(())
    }

    pub fn failure(&self) -> Option<&DataError> {
        self.failure.as_ref()
    }

    fn fail(&mut self, error: DataError) {
        let lost_from = match &error {
            DataError::Log(LogError::Sync { .. }) => Some(self.log.synced()),
            DataError::Log(LogError::Damaged { offset, .. }) => Some(*offset),
            _ => None,
        };
        self.lost_from = self.lost_from.into_iter().chain(lost_from).min();
        self.failure.get_or_insert(error);
    }

    fn attempt(&mut self, work: impl FnOnce(&mut Self) -> Result<(), DataError>) {
        if self.failure.is_none()
            && let Err(error) = work(self)
        {
            self.fail(error);
        }
    }

    pub fn durability(&self) -> Durability {
        self.durability
    }

    pub fn set_durability(&mut self, durability: Durability) {
        if durability != self.durability {
            self.attempt(|this| {
                block_in_place(|| {
                    this.sync()?;
                    this.copy.set_unsynced(durability == Durability::Buffered)
                })?;
                this.durability = durability;
                Ok(())
            });
        }
    }

    pub fn bytes(&self) -> u64 {
        self.log.segments().first().map_or(0, |first| self.log.end() - first.start)
    }

    pub fn is_synced(&self) -> bool {
        self.log.synced() == self.log.end()
    }

    /// Whether something waits for a sync of the log's own file.
    pub fn must_sync(&self) -> bool {
        self.ahead.must_sync(&self.log)
    }

    pub fn sync_soon(&mut self) {
        self.ahead.hurry(self.log.end());
    }

    /// One at a time.
    pub fn begin_ring_job(&mut self) -> Option<RingJob> {
        self.ahead.begin(self.copy.ring_key(), &self.log)
    }

    pub fn finish_ring_job(&mut self, hold: Option<Hold>) {
        self.ahead.finish(hold, &self.log);
    }

    pub fn begin_sync(&mut self) -> Option<SyncJob> {
        let mut job = self.log.begin_sync()?;
        if job.completes_a_segment() && !std::mem::take(&mut self.read_in_this_segment) {
            job.evict();
        }
        Some(job)
    }

    pub fn finish_sync(&mut self, outcome: Result<Synced, LogError>) {
        match outcome {
            Ok(synced) => self.attempt(|this| Ok(this.log.finish_sync(synced)?)),
            Err(error) => self.fail(error.into()),
        }
        self.ahead.synced(&self.log);
    }

    /// Reads from `offset` to the end of its segment. `None` if that is not in the log.
    pub fn reader(&mut self, offset: Offset) -> Option<Reader> {
        self.log.reader(offset).map_err(|error| self.fail(error.into())).ok()?
    }

    pub fn has_chores(&self) -> bool {
        self.trim.is_some() || !self.wanted.is_empty()
    }

    /// One at a time. `None` if all that was wanted has become needless.
    pub fn begin_chore(&mut self) -> Option<Chore> {
        if let Some(trim) = &self.trim {
            return Some(Chore::Trim(trim.clone()));
        }
        while let Some((offset, access)) = self.wanted.pop_front() {
            let bytes = match access {
                _ if self.cache.get(offset).is_some() => continue,
                Access::Sequential => SEQUENTIAL_READ_BYTES,
                Access::Random => RANDOM_READ_BYTES,
            };
            if let Some(reader) = self.reader(offset) {
                return Some(Chore::Read { reader, bytes, cuts: self.log.cuts() });
            }
        }
        None
    }

    pub fn finish_chore(&mut self, done: Done) {
        match done {
            // The bytes were cut away under the reader.
            Done::Read { cuts, .. } if cuts != self.log.cuts() => {}
            Done::Read { run: Ok(run), .. } => {
                run.into_iter().for_each(|run| self.cache.push_loaded(run))
            }
            Done::Trim(Ok(())) => self.trim = None,
            Done::Read { run: Err(error), .. } | Done::Trim(Err(error)) => self.fail(error.into()),
        }
    }

    /// Gives up the open file and the memory of a log that was not used since the last call.
    pub fn rest(&mut self) {
        if !std::mem::take(&mut self.used_lately) {
            self.log.close_file();
            self.cache = Cache::default();
        }
    }

    fn want(&mut self, offset: Offset, access: Access) {
        if offset < self.log.end() && self.wanted.iter().all(|(wanted, _)| *wanted != offset) {
            self.wanted.push_back((offset, access));
        }
    }
}

/// Whatever is missing is noted in the copy's record before any file is repaired.
fn recover(copy: &mut CopyFile, topic: &Topic) -> Result<Log, DataError> {
    let inspection = Inspection::of(copy.directory(), copy.damaged_at())?;
    if let Some(offset) = inspection.damaged_at() {
        tracing::error!(topic = %topic.name, path = %copy.directory().display(), %offset, "the log is damaged");
        copy.note_damage(offset)?;
        copy.change_ring_key()?;
    } else if inspection.is_empty() && !copy.is_new {
        // Nothing tells a log that never had a file from one that has lost its only one.
        copy.note_damage(Offset(0))?;
    }
    Ok(inspection.open()?)
}

impl Storage for LocalLog {
    fn copy(&self) -> CopyId {
        self.copy.id()
    }

    fn segments(&self) -> &[Segment] {
        self.log.segments()
    }

    fn stored(&self) -> Offset {
        match self.durability {
            Durability::Fsync => self.ahead.durable(&self.log),
            Durability::Buffered => self.log.end(),
        }
    }

    fn damaged_at(&self) -> Option<Offset> {
        self.copy.damaged_at()
    }

    fn forget_damage(&mut self) {
        self.attempt(|this| this.copy.forget_damage());
    }

    fn report_missing_head(&mut self, start: Option<Offset>) {
        self.attempt(|this| {
            start.map_or(Ok(()), |start| this.log.mark_missing_head(start))?;
            let (path, offset) = (this.copy.directory().into(), start.unwrap_or_default());
            Err(LogError::Damaged { path, offset }.into())
        });
    }

    fn append(&mut self, run: &Run) {
        self.used_lately = true;
        self.space.spend(run.bytes().len() as u64);
        self.attempt(|this| {
            let segments = this.log.segments().len();
            this.log.append(run)?;
            // Only a synced segment is sealed, and a restart has to check all the others.
            if this.log.segments().len() > segments.max(1) {
                this.sync_soon();
            }
            if this.durability == Durability::Fsync {
                this.ahead.appended(run, &this.log);
            }
            Ok(())
        });
        if self.caches_writes {
            self.cache.push_written(run.clone());
        }
    }

    fn fetch(&mut self, offset: Offset, access: Access) -> Option<Run> {
        (self.used_lately, self.read_in_this_segment) = (true, true);
        let run = self.cache.get(offset);
        match &run {
            None => self.want(offset, access),
            Some(run) if access == Access::Sequential && self.cache.get(run.end()).is_none() => {
                self.want(run.end(), access)
            }
            Some(_) => {}
        }
        run
    }

    fn replay(&mut self, segment: Offset, visit: &mut dyn FnMut(&Run)) {
        self.attempt(|this| {
            let Some(mut reader) = this.log.reader(segment)? else { return Ok(()) };
            block_in_place(|| {
                while let Some(run) = reader.read(SCAN_BYTES)? {
                    visit(&run);
                }
                Ok(())
            })
        });
    }

    fn cut(&mut self, end: Offset) {
        (self.cache, self.wanted) = Default::default();
        self.attempt(|this| {
            block_in_place(|| {
                this.trim.iter().try_for_each(Trim::run)?;
                this.sync()?;
                this.copy.change_ring_key()?;
                Ok(this.log.cut(end)?)
            })
        });
    }

    fn trim(&mut self, start: Offset, permit: Offset) {
        self.ahead.hurry(permit);
        if self.trim.is_none() && self.log.synced() >= permit {
            self.trim = self.log.trim(start).map(|job| Trim(Arc::new(Mutex::new(Some(job)))));
        }
    }
}
