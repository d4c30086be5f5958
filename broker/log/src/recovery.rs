//! Opening a log: first look, then repair, so that the owner can note a loss before any file changes.
//!
//! A last batch that lacks its end is a write that was cut short, and is dropped. Other bad bytes
//! are damage, as they may have been acknowledged. At the end they are dropped too. Before valid
//! ones they are left in place under a `Gap` header, and everything after them stays readable.

use std::{
    ops::Range,
    path::{Path, PathBuf},
};

use crate::{
    HEADER_BYTES, Header, Kind, Log, LogError, Offset, Segment,
    batch::{Check, check},
    error::At,
    fs::{self, File, Mode},
    segment::preamble,
    sync_directory,
};

pub const SCAN_BYTES: usize = 1 << 20;
const MAX_GAP_BYTES: u64 = 1 << 20;

/// What a look at a log's files found. Nothing has been changed yet.
#[derive(Debug)]
pub struct Inspection {
    directory: PathBuf,
    segments: Vec<Segment>,
    /// Stretches without a valid batch, each with the header that follows it.
    gaps: Vec<(Range<Offset>, Header)>,
    /// Where the last valid batch ends.
    end: Offset,
    /// What lies past `end` was not just cut short.
    lost_tail: bool,
}

impl Inspection {
    /// Checks the unsealed segments, those of the wrong size, and the one that holds `suspect`.
    pub fn of(directory: &Path, suspect: Option<Offset>) -> Result<Self, LogError> {
        let segments = Segment::list(directory)?;
        let mut found = Self {
            directory: directory.to_owned(),
            end: segments.first().map_or(Offset(0), |segment| segment.start),
            segments: Vec::new(),
            gaps: Vec::new(),
            lost_tail: false,
        };
        for (index, segment) in segments.iter().enumerate() {
            let trusted = segment.sealed
                && found.end == segment.start
                && segments.get(index + 1).is_some_and(|next| next.start == segment.end)
                && suspect.is_none_or(|offset| !(segment.start..segment.end).contains(&offset));
            match trusted {
                true => found.end = segment.end,
                false => found.check(segment)?,
            }
        }
        // A sealed file had been synced whole.
        found.lost_tail |= segments.iter().any(|segment| segment.sealed && segment.end > found.end)
            || segments.last().is_some_and(|segment| segment.sealed);
        found.segments = segments;
        Ok(found)
    }

    fn check(&mut self, segment: &Segment) -> Result<(), LogError> {
        if !segment.sealed {
            // After a failed sync the page cache shows bytes that will never reach the disk.
            let path = segment.path(&self.directory);
            let file = File::open(&path, Mode::Read).at(&path)?;
            file.sync_data().syncing(&path)?;
            file.evict();
        }
        let mut offset = segment.start;
        loop {
            let mut reader = segment.reader(offset, &self.directory)?;
            let bad = loop {
                let run = match reader.read(SCAN_BYTES) {
                    Ok(Some(run)) => run,
                    Ok(None) => return Ok(()),
                    Err(LogError::Damaged { offset, .. }) => break offset,
                    Err(error) => return Err(error),
                };
                if let Some(first) = run.batches().next().filter(|_| run.start() > self.end) {
                    self.gaps.push((self.end..run.start(), first.header));
                }
                self.end = run.end();
            };
            match self.next_valid_batch(segment, bad)? {
                Some(next) => offset = next,
                None => return Ok(()),
            }
        }
    }

    fn next_valid_batch(
        &mut self,
        segment: &Segment,
        bad: Offset,
    ) -> Result<Option<Offset>, LogError> {
        let path = segment.path(&self.directory);
        let mut bytes = Vec::new();
        File::open(&path, Mode::Read)
            .at(&path)?
            .read_onto(&mut bytes, segment.file_position(bad), (segment.end - bad) as usize)
            .at(&path)?;
        // A sound header with too little behind it is a cut-short write. Its payload is not
        // searched, because a message body may be made to look like a batch.
        if let Check::Needs(_) = check(&bytes, bad) {
            return Ok(None);
        }
        self.lost_tail = true;
        let is_batch =
            |&skip: &usize| matches!(check(&bytes[skip..], bad + skip as u64), Check::Whole(..));
        Ok((HEADER_BYTES..bytes.len()).find(is_batch).map(|skip| bad + skip as u64))
    }

    pub fn is_empty(&self) -> bool {
        self.segments.is_empty()
    }

    /// The first offset at which something that had been stored is missing.
    pub fn damaged_at(&self) -> Option<Offset> {
        self.gaps.first().map(|(gap, _)| gap.start).or(self.lost_tail.then_some(self.end))
    }

    /// Repairs the files and syncs them, so that the whole log is durable.
    pub fn open(mut self) -> Result<Log, LogError> {
        let directory = &self.directory;
        while let Some(segment) = self.segments.pop_if(|segment| segment.start >= self.end) {
            let path = segment.path(directory);
            fs::remove_file(&path).at(&path)?;
        }
        let ends: Vec<_> =
            self.segments.iter().skip(1).map(|next| next.start).chain([self.end]).collect();
        for (segment, end) in self.segments.iter_mut().zip(ends) {
            let within = segment.start..end;
            let gaps: Vec<_> = self
                .gaps
                .iter()
                .filter(|(gap, _)| gap.start < end && gap.end > within.start)
                .collect();
            if segment.sealed && segment.end == end && end < self.end && gaps.is_empty() {
                continue;
            }
            segment.resize(end, directory)?;
            let path = segment.path(directory);
            let mut file = File::open(&path, Mode::Write).at(&path)?;
            file.write_all_at(&preamble(None), 0).at(&path)?;
            for (gap, next) in gaps {
                bridge(&mut file, segment, gap.start.max(within.start)..gap.end.min(end), next)
                    .at(&path)?;
            }
            file.sync_data().syncing(&path)?;
            segment.set_sealed(end < self.end, directory)?;
        }
        sync_directory(directory)?;
        Ok(Log::new(self.directory, self.segments))
    }
}

/// Turns `gap` into `Gap` batches whose payloads are the bytes already there.
fn bridge(
    file: &mut File,
    segment: &Segment,
    gap: Range<Offset>,
    next: &Header,
) -> std::io::Result<()> {
    let mut offset = gap.start;
    while offset < gap.end {
        let left = gap.end - offset;
        let size = if left > 2 * MAX_GAP_BYTES { MAX_GAP_BYTES } else { left };
        let position = segment.file_position(offset);
        let (mut payload, count) = (Vec::new(), (size as usize).saturating_sub(HEADER_BYTES));
        file.read_onto(&mut payload, position + HEADER_BYTES as u64, count)?;
        let starts_segment = offset == segment.start;
        let header = Header {
            offset,
            count: 0,
            kind: Kind::Gap,
            starts_segment,
            has_delays: false,
            has_unique_keys: false,
            ..*next
        };
        let mut batch = Vec::new();
        header.put(&payload, &mut batch);
        file.write_all_at(&batch[..HEADER_BYTES], position)?;
        offset = offset + size;
    }
    Ok(())
}
