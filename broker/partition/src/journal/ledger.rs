//! What the log says so far: a pure function of its batches, equal on every replica.
//!
//! Followers keep it current too, so a new leader has nothing to replay.

use std::{collections::BTreeMap, ops::Range, time::Duration};

use nsq_cluster::ChannelId;
use nsq_log::{Batch, Epoch, Kind, Offset, Position, Sequence};

use super::{Pending, index::Index, record::*, unique::UniqueKeys};
use crate::SequenceMap;

#[derive(Debug)]
pub(crate) struct ChannelLedger {
    pub standing: Standing,
    pub pending: SequenceMap<Pending>,
}

impl Standing {
    pub fn new(cursor: Position, next: Sequence) -> Self {
        Self { first: cursor.sequence, cursor, delays_from: next, ..Self::default() }
    }

    /// Takes note of newly published messages, and returns those that are pending from the start.
    pub fn admit<'a>(
        &mut self,
        batch: &Batch<'a>,
    ) -> impl Iterator<Item = (Sequence, Pending)> + use<'a, '_> {
        skip_to(&mut self.cursor, batch);
        // Dropping a backlog moves the cursor past delayed messages without counting them.
        self.delays_ahead =
            self.delays_ahead.min(batch.header.first_sequence - self.cursor.sequence);
        let offset = batch.header.offset;
        let messages = batch.header.has_delays.then(|| batch.messages()).into_iter().flatten();
        messages.filter(|message| message.due().is_some()).map(move |message| {
            self.delays_ahead += 1;
            (message.sequence, Pending { batch: offset, attempts: 0, due: message.due() })
        })
    }
}

/// Points a position that was at the end straight at the next messages, past any records.
fn skip_to(position: &mut Position, batch: &Batch<'_>) {
    if position.sequence == batch.header.first_sequence {
        position.offset = batch.header.offset;
    }
}

#[derive(Debug, Default)]
pub(crate) struct Ledger {
    /// The next sequence number and the end of the log.
    pub next: Position,
    pub epochs: Vec<EpochStart>,
    /// The start of the last segment.
    pub segment: Position,
    /// The last whole snapshot. Without one, the fields below mean nothing.
    pub snapshot: Option<Range<Offset>>,
    /// The log is needed from here on.
    pub start: Offset,
    /// The end of the record that moved `start`.
    pub trim_permit: Offset,
    /// Where the first channel will start, while there is none.
    pub backlog: Position,
    pub body_bytes: u64,
    pub last_channel: ChannelId,
    pub channels: BTreeMap<ChannelId, ChannelLedger>,
    /// Where the topic was paused.
    pub held_from: Option<Position>,
    pub holes: Vec<Hole>,
    pub index: Index,
    pub keys: UniqueKeys,
    /// How far back the log had to be read for `keys`, by the last snapshot.
    pub keys_from: Option<Offset>,
    /// The first damage since the last snapshot. A lost record may have listed messages as
    /// pending, so later progress cannot be trusted to have finished all that it passes.
    pub gap: Option<Position>,
    fragments: Assembler,
}

impl Ledger {
    pub const FIRST: Position = Position { sequence: Sequence(1), offset: Offset(0) };

    pub fn new(key_window: Duration) -> Self {
        let (next, keys) = (Self::FIRST, UniqueKeys::new(key_window));
        Self { next, segment: next, backlog: next, keys, ..Self::default() }
    }

    /// Where a channel that is made now starts, unless it takes the backlog.
    pub fn passed_on(&self) -> Position {
        self.held_from.unwrap_or(self.next)
    }

    pub fn last_epoch(&self) -> Epoch {
        self.epochs.last().map_or(Epoch(0), |start| start.epoch)
    }

    /// Moves past a batch without looking into it.
    pub fn pass(&mut self, batch: &Batch<'_>) {
        let header = &batch.header;
        if header.epoch > self.last_epoch() {
            self.epochs.push(EpochStart { epoch: header.epoch, offset: header.offset });
        }
        if header.starts_segment {
            self.segment = Position { sequence: header.first_sequence, offset: header.offset };
        }
        if header.kind == Kind::Gap {
            self.gap.get_or_insert(Position { offset: header.offset, ..self.next });
        }
        self.next = Position { sequence: header.next_sequence(), offset: batch.end() };
    }

    pub fn apply(&mut self, batch: &Batch<'_>) {
        self.pass(batch);
        let header = &batch.header;
        match header.kind {
            Kind::Messages => self.apply_messages(batch),
            Kind::Moved => self.apply_moved(batch),
            Kind::Gap => self.fragments.reset(),
            Kind::Record => {
                if let Some((offset, record)) = self.fragments.push(header.offset, batch.payload) {
                    self.apply_record(record, offset);
                }
            }
        }
    }

    fn apply_messages(&mut self, batch: &Batch<'_>) {
        self.body_bytes += match batch.header.has_delays {
            true => batch.messages().map(|message| message.content.body.len() as u64).sum(),
            false => batch.payload.len() as u64 - 4 * u64::from(batch.header.count),
        };
        self.index.note(&batch.header, self.start);
        self.keys.note(batch);
        skip_to(&mut self.backlog, batch);
        for channel in self.channels.values_mut() {
            channel.pending.add_all(channel.standing.admit(batch));
        }
    }

    fn apply_moved(&mut self, batch: &Batch<'_>) {
        for channel in self.channels.values_mut() {
            for message in batch.messages() {
                if let Some(pending) = channel.pending.get(message.sequence) {
                    channel.pending.insert(
                        message.sequence,
                        Pending { batch: batch.header.offset, ..pending },
                    );
                }
            }
        }
    }

    fn apply_record(&mut self, record: Record, offset: Offset) {
        match record {
            Record::Snapshot(snapshot) => {
                self.snapshot = Some(offset..self.next.offset);
                (self.epochs, self.gap) = (snapshot.epochs, None);
                (self.held_from, self.holes) = (snapshot.held_from, snapshot.holes);
                self.index = Index { landmarks: snapshot.landmarks, newest: snapshot.newest };
                self.keys_from = snapshot.keys_from;
                self.set_start(snapshot.start);
                self.backlog = snapshot.backlog;
                self.body_bytes = snapshot.body_bytes;
                self.channels.clear();
                snapshot.channels.into_iter().for_each(|image| self.create(image));
                self.last_channel = snapshot.last_channel;
            }
            Record::ChannelCreated(image) => self.create(image),
            Record::ChannelDeleted(id) => {
                self.channels.remove(&id);
                self.backlog = self.passed_on();
            }
            Record::Progress(_) if self.gap.is_some() => {}
            Record::Progress(progress) => {
                let Some(channel) = self.channels.get_mut(&progress.channel) else { return };
                channel.standing = progress.standing;
                channel.pending.add_all(progress.pending.iter());
                for sequence in progress.finished {
                    channel.pending.remove(Sequence(sequence));
                }
            }
            Record::BacklogMoved(position) => self.backlog = position,
            Record::Trimmed(start) => self.set_start(start),
            Record::Paused(position) => self.held_from = Some(position),
            Record::Resumed(()) => self.held_from = None,
            Record::Emptied(hole) => {
                for channel in self.channels.values_mut() {
                    let delayed =
                        channel.pending.extract(|sequence, _| hole.contains(sequence)).len();
                    channel.standing.delays_ahead =
                        channel.standing.delays_ahead.saturating_sub(delayed as u64);
                }
                self.held_from = self.held_from.and(Some(hole.to));
                self.holes.push(hole);
            }
        }
    }

    fn create(&mut self, ChannelImage { id, standing, pending }: ChannelImage) {
        self.last_channel = self.last_channel.max(id);
        let mut channel = ChannelLedger { standing, pending: SequenceMap::default() };
        channel.pending.add_all(pending.iter());
        self.channels.insert(id, channel);
    }

    fn set_start(&mut self, start: Offset) {
        if start > self.start {
            (self.start, self.trim_permit) = (start, self.next.offset);
        }
        // The epoch that ends here stays, so that a copy which ends here too can be matched.
        let obsolete = self.epochs.partition_point(|epoch| epoch.offset < start).saturating_sub(1);
        self.epochs.drain(..obsolete);
        self.index.landmarks.retain(|landmark| landmark.position.offset >= start);
        self.holes.retain(|hole| hole.to.offset > start);
    }

    /// The epoch history as it will be once `epoch` has written.
    pub fn epochs_with(&self, epoch: Epoch) -> Vec<EpochStart> {
        let begun =
            (epoch > self.last_epoch()).then_some(EpochStart { epoch, offset: self.next.offset });
        self.epochs.iter().copied().chain(begun).collect()
    }

    pub fn take_snapshot(&self, epoch: Epoch) -> Snapshot {
        let image = |(&id, channel): (&ChannelId, &ChannelLedger)| ChannelImage {
            id,
            standing: channel.standing,
            pending: channel.pending.iter().collect(),
        };
        Snapshot {
            epochs: self.epochs_with(epoch),
            start: self.start,
            backlog: self.backlog,
            body_bytes: self.body_bytes,
            last_channel: self.last_channel,
            channels: self.channels.iter().map(image).collect(),
            held_from: self.held_from,
            holes: self.holes.clone(),
            landmarks: self.index.landmarks.clone(),
            newest: self.index.newest,
            keys_from: self.keys.oldest(),
        }
    }

    /// Where the oldest message lies that some channel, present or future, has yet to take.
    pub fn unread_from(&self) -> Offset {
        let cursors = self.channels.values().map(|channel| channel.standing.cursor);
        let unread = cursors.chain(self.channels.is_empty().then_some(self.backlog));
        unread
            .chain(self.held_from)
            .filter(|at| at.sequence < self.next.sequence)
            .map(|at| at.offset)
            .min()
            .unwrap_or(self.next.offset)
    }

    pub fn pending_count(&self) -> usize {
        self.channels.values().map(|channel| channel.pending.len()).sum()
    }

    pub fn mean_message_bytes(&self) -> u64 {
        self.body_bytes / self.next.sequence.0 + 32
    }

    pub fn snapshot_bytes(&self) -> u64 {
        self.snapshot.as_ref().map_or(0, |snapshot| snapshot.end - snapshot.start)
    }

    /// About how much of the log some channel has yet to finish.
    pub fn backlog_bytes(&self) -> u64 {
        let pending = self.channels.values().map(|channel| channel.pending.len()).max();
        (self.next.offset - self.unread_from())
            .max(pending.unwrap_or(0) as u64 * self.mean_message_bytes())
    }

    pub fn pending(&self) -> impl Iterator<Item = Position> {
        self.channels.values().flat_map(|channel| channel.pending.positions())
    }

    /// The first batch that holds a pending message.
    pub fn oldest_pending(&self) -> Option<Offset> {
        self.channels.values().flat_map(|it| it.pending.values()).map(|it| it.batch).min()
    }
}
