use nsq_cluster::CopyId;
use nsq_log::{Offset, Run, Segment};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// What follows will be wanted next.
    Sequential,
    Random,
}

/// One copy's log, as the state machines see it.
///
/// No method fails. An implementation that meets an error notes it, and its owner then drops the
/// partition with its unread effects and opens the log again.
pub trait Storage {
    fn copy(&self) -> CopyId;

    fn segments(&self) -> &[Segment];

    /// How far this copy vouches for its log, under the topic's durability.
    fn stored(&self) -> Offset;

    /// Where recovery found something missing, until [`Storage::forget_damage`].
    fn damaged_at(&self) -> Option<Offset>;

    fn forget_damage(&mut self);

    /// The log's first files are missing. This counts as an error. With the `start` that it should
    /// have, the rest can be served after a gap; without, all of it is to be fetched again.
    fn report_missing_head(&mut self, _start: Option<Offset>) {}

    fn append(&mut self, run: &Run);

    /// The batches from `offset` on, if they are in memory. If not, the owner loads them and
    /// calls [`Partition::loaded`](crate::Partition::loaded).
    fn fetch(&mut self, offset: Offset, access: Access) -> Option<Run>;

    /// Passes one whole segment to `visit`, at once. Only opening and cutting need this.
    fn replay(&mut self, segment: Offset, visit: &mut dyn FnMut(&Run));

    /// Durably drops everything from `end` on.
    fn cut(&mut self, end: Offset);

    /// Deletes the segments before `start`, once the log is synced up to `permit`.
    fn trim(&mut self, start: Offset, permit: Offset);
}
