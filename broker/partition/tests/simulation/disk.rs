//! A log in memory that knows what a power cut would leave of it.

use std::collections::BTreeSet;

use nsq_cluster::CopyId;
use nsq_log::{Offset, Run, Segment};
use nsq_partition::{Access, Storage};

#[derive(Debug, Default)]
pub struct Disk {
    pub copy: CopyId,
    pub buffered: bool,
    /// One batch each.
    pub batches: Vec<Run>,
    segments: Vec<Segment>,
    pub synced: Offset,
    pub cuts: u64,
    /// Batches before this offset must be loaded before they can be fetched.
    pub cold_before: Offset,
    pub warm: BTreeSet<Offset>,
    pub wanted: Vec<Offset>,
}

impl Disk {
    pub fn new(directory: u64, buffered: bool) -> Self {
        Self { copy: CopyId { directory, generation: 0 }, buffered, ..Self::default() }
    }

    pub fn end(&self) -> Offset {
        self.segments.last().map_or(Offset(0), |segment| segment.end)
    }

    /// Loses the unsynced batches, all but the first `spared`.
    pub fn cut_power(&mut self, spared: usize) {
        let first_lost = self.batches.iter().filter(|batch| batch.end() > self.synced).nth(spared);
        self.cut(first_lost.map_or(self.end(), Run::start));
        self.copy.generation += u32::from(self.buffered);
    }
}

impl Storage for Disk {
    fn copy(&self) -> CopyId {
        self.copy
    }

    fn segments(&self) -> &[Segment] {
        &self.segments
    }

    fn stored(&self) -> Offset {
        if self.buffered { self.end() } else { self.synced }
    }

    fn damaged_at(&self) -> Option<Offset> {
        None
    }

    fn forget_damage(&mut self) {}

    fn append(&mut self, run: &Run) {
        assert!(self.segments.is_empty() || run.start() == self.end(), "a hole in the log");
        for batch in run.batches() {
            let header = batch.header;
            if header.starts_segment {
                self.segments.push(Segment::new(header.offset, header.timestamp));
            }
            self.segments.last_mut().expect("a log begins with a segment").end = batch.end();
            let mut bytes = Vec::new();
            header.put(batch.payload, &mut bytes);
            self.batches.push(Run::fresh(header.offset, bytes));
        }
    }

    fn fetch(&mut self, offset: Offset, _: Access) -> Option<Run> {
        let index = self
            .batches
            .binary_search_by_key(&offset, Run::start)
            .expect("a batch that is in the log");
        if offset < self.cold_before && !self.warm.contains(&offset) {
            self.wanted.extend(self.batches[index..].iter().take(20).map(Run::start));
            return None;
        }
        Some(self.batches[index].clone())
    }

    fn replay(&mut self, segment: Offset, visit: &mut dyn FnMut(&Run)) {
        let segment = self.segments.iter().find(|it| it.start == segment).unwrap();
        self.batches
            .iter()
            .filter(|batch| (segment.start..segment.end).contains(&batch.start()))
            .for_each(visit);
    }

    fn cut(&mut self, end: Offset) {
        self.batches.retain(|batch| batch.start() < end);
        self.segments.retain(|segment| segment.start < end);
        if let Some(last) = self.segments.last_mut() {
            last.end = last.end.min(end);
        }
        self.synced = self.end();
        self.cuts += 1;
    }

    fn trim(&mut self, start: Offset, permit: Offset) {
        if self.synced >= permit {
            self.segments.retain(|segment| segment.end > start);
            self.batches.retain(|batch| batch.end() > self.segments[0].start);
        }
    }
}
