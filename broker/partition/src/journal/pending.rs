//! Messages that are in flight, requeued or deferred: in memory, and in records.

use nsq_log::{Offset, Position, Sequence, Timestamp};
use prost::encoding::{decode_varint, encode_varint};

use crate::SequenceMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Pending {
    /// Exactly the offset of the batch that holds the message.
    pub batch: Offset,
    /// Deliveries that have failed. One that is under way does not count, because clients drop a
    /// message after a few attempts and a failover is not the message's fault.
    pub attempts: u32,
    pub due: Option<Timestamp>,
}

impl SequenceMap<Pending> {
    pub(crate) fn add_all(&mut self, entries: impl Iterator<Item = (Sequence, Pending)>) {
        entries.for_each(|(sequence, pending)| self.insert(sequence, pending));
    }

    pub(crate) fn positions(&self) -> impl Iterator<Item = Position> {
        self.iter().map(|(sequence, pending)| Position { sequence, offset: pending.batch })
    }
}

/// Every snapshot repeats all that is pending, so this is packed. An entry is four zigzag varints:
/// how far its sequence number, batch, attempts and due time (zero for none) are from the last's.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct PendingList {
    #[prost(bytes = "vec", tag = "1")]
    bytes: Vec<u8>,
}

impl FromIterator<(Sequence, Pending)> for PendingList {
    fn from_iter<T: IntoIterator<Item = (Sequence, Pending)>>(entries: T) -> Self {
        let (mut bytes, mut last) = (Vec::new(), [0_u64; 4]);
        for (sequence, Pending { batch, attempts, due }) in entries {
            let fields = [sequence.0, batch.0, attempts.into(), due.unwrap_or_default().0];
            for (field, before) in fields.into_iter().zip(last) {
                let step = field.wrapping_sub(before) as i64;
                encode_varint(((step << 1) ^ (step >> 63)) as u64, &mut bytes);
            }
            last = fields;
        }
        Self { bytes }
    }
}

impl PendingList {
    pub fn iter(&self) -> impl Iterator<Item = (Sequence, Pending)> {
        let (mut rest, mut fields) = (&self.bytes[..], [0_u64; 4]);
        std::iter::from_fn(move || {
            for field in fields.iter_mut() {
                let zigzag = rest.first().and_then(|_| decode_varint(&mut rest).ok())?;
                *field = field.wrapping_add((zigzag >> 1) ^ (zigzag & 1).wrapping_neg());
            }
            let [sequence, batch, attempts, due] = fields;
            let due = (due != 0).then_some(Timestamp(due));
            Some((
                Sequence(sequence),
                Pending { batch: Offset(batch), attempts: attempts as u32, due },
            ))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_gives_back_entries_in_any_order_and_of_any_size() {
        let entries =
            [(9, 500, 0, None), (3, 0, u32::MAX, Some(u64::MAX)), (u64::MAX, 7, 1, Some(1))].map(
                |(sequence, batch, attempts, due)| {
                    (
                        Sequence(sequence),
                        Pending { batch: Offset(batch), attempts, due: due.map(Timestamp) },
                    )
                },
            );
        assert_eq!(PendingList::from_iter(entries).iter().collect::<Vec<_>>(), entries);
    }
}
