//! A log in memory that never fails.

use nsq_cluster::CopyId;
use nsq_log::{Offset, Run, Segment};
use nsq_partition::{Access, Storage};

#[derive(Debug, Default)]
pub struct Disk {
    /// One batch each.
    pub batches: Vec<Run>,
    segments: Vec<Segment>,
}

impl Storage for Disk {
    fn copy(&self) -> CopyId {
        CopyId::default()
    }

    fn segments(&self) -> &[Segment] {
        &self.segments
    }

    fn stored(&self) -> Offset {
        self.segments.last().map_or(Offset(0), |segment| segment.end)
    }

    fn damaged_at(&self) -> Option<Offset> {
        None
    }

    fn forget_damage(&mut self) {}

    fn append(&mut self, run: &Run) {
        assert_eq!(run.start(), self.stored(), "a hole in the log");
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
        let index = self.batches.binary_search_by_key(&offset, Run::start);
        Some(self.batches[index.expect("a batch that is in the log")].clone())
    }

    fn replay(&mut self, segment: Offset, visit: &mut dyn FnMut(&Run)) {
        let segment = self.segments.iter().find(|it| it.start == segment).unwrap();
        self.batches
            .iter()
            .filter(|batch| (segment.start..segment.end).contains(&batch.start()))
            .for_each(visit);
    }

    fn cut(&mut self, _: Offset) {
        unreachable!("a lone replica follows nobody");
    }

    fn trim(&mut self, start: Offset, _: Offset) {
        self.segments.retain(|segment| segment.end > start);
        self.batches.retain(|batch| batch.end() > self.segments[0].start);
    }
}
