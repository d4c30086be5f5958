//! Reading the ring, and putting what it holds back into the logs.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    io,
    path::Path,
};

use super::{
    RingKey,
    page::{FORMAT_VERSION, PAGE_BYTES, Page, entries},
};
use crate::{
    Header, LogError, Run, Segment,
    error::At,
    fs::{self, File, Mode},
    segment::preamble,
    sync_directory,
};

#[derive(Debug, Default)]
pub struct RingContents {
    runs: BTreeMap<RingKey, Vec<Run>>,
    /// Something durable may be missing, and nothing tells from which log.
    pub damaged: bool,
}

impl RingContents {
    /// The last write counts only if it is whole, as it was not acknowledged otherwise.
    pub fn read(path: &Path) -> Result<Self, LogError> {
        let bytes = match fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            bytes => bytes.at(path)?,
        };
        let (mut found, mut pages) = (Self::default(), Vec::new());
        for bytes in bytes.chunks(PAGE_BYTES) {
            match Page::parse(bytes) {
                Some(Page { version, .. }) if version > FORMAT_VERSION => {
                    return Err(LogError::NewerFormat {
                        path: path.into(),
                        version: version.into(),
                    });
                }
                Some(page) => pages.push(page),
                None => found.damaged |= bytes.iter().any(|byte| *byte != 0),
            }
        }
        pages.sort_by_key(|page| page.number);
        let Some(&newest) = pages.last() else { return Ok(found) };
        pages.retain(|page| page.number >= newest.needed_from);
        let earlier = pages.partition_point(|page| page.number < newest.first) as u64;
        found.damaged |= newest.needed_from + earlier != newest.first;
        for write in pages.chunk_by(|page, next| page.first == next.first) {
            if write[0].last.checked_sub(write[0].first) == Some(write.len() as u64 - 1) {
                let payloads: Vec<_> = write.iter().map(|page| page.payload).collect();
                for (key, run) in entries(payloads.concat().into()) {
                    found.runs.entry(key).or_default().push(run);
                }
            }
        }
        Ok(found)
    }

    pub fn is_empty(&self) -> bool {
        self.runs.is_empty() && !self.damaged
    }

    /// Whether the log's last file is gone, which restoring a part of it would hide.
    pub fn would_hide_damage(&self, key: RingKey, directory: &Path) -> Result<bool, LogError> {
        Ok(self.runs.contains_key(&key)
            && Segment::list(directory)?.last().is_some_and(|last| last.sealed))
    }

    /// Durably writes one log's batches again. Its first file must have been synced once.
    pub fn restore(&self, key: RingKey, directory: &Path) -> Result<(), LogError> {
        let Some(runs) = self.runs.get(&key) else { return Ok(()) };
        let (mut segments, mut files) = (Segment::list(directory)?, BTreeMap::new());
        for run in runs {
            for batch in run.batches() {
                let Some(segment) = holder(&mut segments, &batch.header) else { continue };
                let path = segment.path(directory);
                let file = match files.entry(path.clone()) {
                    Entry::Occupied(open) => open.into_mut(),
                    Entry::Vacant(unopened) => {
                        let file = File::open(&path, Mode::Create).at(&path)?;
                        file.write_all_at(&preamble(None), 0).at(&path)?;
                        unopened.insert(file)
                    }
                };
                let bytes = run.between(batch.header.offset, batch.end());
                file.write_all_at(bytes, segment.file_position(batch.header.offset)).at(&path)?;
            }
        }
        files.iter().try_for_each(|(path, file)| file.sync_data().syncing(path))?;
        sync_directory(directory)
    }
}

/// The segment in which a batch belongs, unless that has been sealed or trimmed since.
fn holder(segments: &mut Vec<Segment>, header: &Header) -> Option<Segment> {
    let after = segments.partition_point(|segment| segment.start <= header.offset);
    let mut segment = segments[after.checked_sub(1)?];
    if header.starts_segment && segment.start < header.offset {
        segment = Segment::new(header.offset, header.timestamp);
        segments.insert(after, segment);
    }
    (!segment.sealed).then_some(segment)
}
