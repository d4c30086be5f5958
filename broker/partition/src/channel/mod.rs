//! A leader's channels: rebuilt from the ledger when it takes office, and written back as progress.

mod dispatch;
mod queue;

use std::{collections::BTreeMap, time::Duration};

use dispatch::Dispatch;
use nsq_cluster::{ChannelId, Topic};
use nsq_log::{Batch, Message, Offset, Position, Sequence};
use nsq_protocol::{Answer, ChannelName};
use queue::Queue;

use crate::{
    ConsumerEvent, Effect, Instant, Now, Storage,
    journal::{ChannelImage, ChannelLedger, Journal, Ledger, Record, Stamp, Standing},
    time::Alarm,
};

/// Leaves time for the commit within the promised 100 ms.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(80);

/// Chosen by the owner, and never used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConsumerId(pub u64);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ChannelKey {
    Durable(ChannelId),
    /// Made by its first consumer, gone with its last, and never written down.
    Ephemeral(ChannelName),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timeouts {
    pub message: Duration,
    /// How long TOUCH can keep a message.
    pub max: Duration,
}

/// How much a consumer can take. The last message may go over `bytes`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Budget {
    pub messages: u32,
    pub bytes: usize,
}

impl Budget {
    #[inline]
    fn has_room(self) -> bool {
        self.messages > 0 && self.bytes > 0
    }

    #[inline]
    fn spend(&mut self, message: &Message<'_>) {
        self.messages -= 1;
        self.bytes = self.bytes.saturating_sub(message.content.body.len());
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pulled {
    pub count: u32,
    /// The budget ran out, so pull again when there is room. Otherwise wait for `Waiting`.
    pub again: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Departure {
    /// The client went away. That counts as an attempt, as its messages may be what killed it.
    Left,
    /// Its broker went away.
    CutOff,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ChannelStats {
    pub key: ChannelKey,
    pub depth: u64,
    pub in_flight: u64,
    pub deferred: u64,
    pub messages: u64,
    pub requeues: u64,
    pub timeouts: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Channels {
    channels: BTreeMap<ChannelKey, Dispatch>,
    consumers: BTreeMap<ConsumerId, ChannelKey>,
    record_at: Option<Instant>,
}

impl Channels {
    pub fn new(ledger: &Ledger, ordered: bool, now: Now) -> Self {
        let restore = |(&id, channel)| {
            (ChannelKey::Durable(id), Dispatch::new(Queue::new(channel, now), ordered, Offset(0)))
        };
        Self { channels: ledger.channels.iter().map(restore).collect(), ..Self::default() }
    }

    /// Makes the log's channels those of the topic's record.
    pub fn follow_topic<W>(
        &mut self,
        topic: &Topic,
        (journal, stamp): (&mut Journal<impl Storage>, Stamp),
        now: Now,
        effects: &mut Vec<Effect<W>>,
    ) {
        let listed: BTreeMap<_, _> =
            topic.channels.values().map(|channel| (channel.id, channel)).collect();
        let deleted = |id: &ChannelId| *id <= topic.last_channel && !listed.contains_key(id);
        for id in journal.ledger.channels.keys().copied().filter(deleted).collect::<Vec<_>>() {
            journal.record(Record::ChannelDeleted(id), stamp);
            for consumer in
                self.channels.remove(&ChannelKey::Durable(id)).iter().flat_map(Dispatch::consumers)
            {
                self.consumers.remove(&consumer);
                effects.push(Effect::Consumer(consumer, ConsumerEvent::Detached));
            }
        }

        let Ledger { backlog, last_channel, .. } = journal.ledger;
        let holds_backlog = journal.ledger.channels.is_empty();
        for (&id, channel) in listed.iter().filter(|(id, _)| **id > last_channel) {
            let next = journal.ledger.next;
            // A partition that never had a channel may have lost their records, so all of them start early.
            let early = holds_backlog && (channel.takes_backlog || last_channel == ChannelId(0));
            let standing = Standing::new(if early { backlog } else { next }, next.sequence);
            journal.record(
                Record::ChannelCreated(ChannelImage { id, standing, pending: Vec::new() }),
                stamp,
            );
            let queue = Queue::new(&journal.ledger.channels[&id], now);
            self.channels
                .insert(ChannelKey::Durable(id), Dispatch::new(queue, false, journal.end()));
        }
        self.channels.values_mut().for_each(|channel| channel.ordered = topic.config.ordered);
    }

    pub fn appended(&mut self, batch: &Batch<'_>, now: Now) {
        self.channels.values_mut().for_each(|channel| channel.queue.appended(batch, now));
    }

    /// Returns whether the channel exists.
    pub fn attach(
        &mut self,
        id: ConsumerId,
        key: ChannelKey,
        timeouts: Timeouts,
        (ledger, ordered): (&Ledger, bool),
        now: Now,
    ) -> bool {
        if matches!(key, ChannelKey::Ephemeral(_)) && !self.channels.contains_key(&key) {
            let start = if ledger.channels.is_empty() { ledger.backlog } else { ledger.next };
            let fresh = ChannelLedger {
                standing: Standing::new(start, ledger.next.sequence),
                pending: BTreeMap::new(),
            };
            self.channels
                .insert(key.clone(), Dispatch::new(Queue::new(&fresh, now), ordered, Offset(0)));
        }
        let Some(channel) = self.channels.get_mut(&key) else { return false };
        channel.attach(id, timeouts);
        self.consumers.insert(id, key);
        true
    }

    pub fn detach(&mut self, id: ConsumerId, departure: Departure, now: Now) {
        let Some(key) = self.consumers.remove(&id) else { return };
        let channel = self.channels.get_mut(&key).expect("a consumer's channel exists");
        channel.detach(id, departure, now);
        if matches!(key, ChannelKey::Ephemeral(_)) && channel.consumers().len() == 0 {
            self.channels.remove(&key);
        }
    }

    pub fn detach_all<W>(self, effects: &mut Vec<Effect<W>>) {
        effects.extend(
            self.consumers.into_keys().map(|id| Effect::Consumer(id, ConsumerEvent::Detached)),
        );
    }

    fn of(&mut self, id: ConsumerId) -> Option<&mut Dispatch> {
        self.channels.get_mut(self.consumers.get(&id)?)
    }

    pub fn pull(
        &mut self,
        id: ConsumerId,
        budget: Budget,
        log: (&mut impl Storage, Option<Position>),
        now: Now,
        sink: &mut impl FnMut(&Message<'_>, u32),
    ) -> Pulled {
        self.of(id).map_or_else(Pulled::default, |channel| channel.pull(id, budget, log, now, sink))
    }

    pub fn answer(
        &mut self,
        id: ConsumerId,
        answers: impl Iterator<Item = (Sequence, Answer)>,
        late: bool,
        now: Now,
    ) {
        if let Some(channel) = self.of(id) {
            answers.for_each(|(sequence, answer)| channel.answer(id, sequence, answer, late, now));
        }
    }

    pub fn give_back(
        &mut self,
        id: ConsumerId,
        sequences: impl Iterator<Item = Sequence>,
        now: Now,
    ) {
        if let Some(channel) = self.of(id) {
            sequences.for_each(|sequence| channel.give_back(id, sequence, now));
        }
    }

    pub fn retry_reads(&mut self) {
        self.channels.values_mut().for_each(Dispatch::retry_reads);
    }

    pub fn run_timers<W>(&mut self, now: Now, alarm: &mut Alarm, effects: &mut Vec<Effect<W>>) {
        self.channels.values_mut().for_each(|channel| channel.run_timers(now, alarm, effects));
    }

    pub fn announce<W>(
        &mut self,
        committed: Position,
        alarm: &mut Alarm,
        effects: &mut Vec<Effect<W>>,
    ) {
        self.channels.values_mut().for_each(|channel| channel.announce(committed, alarm, effects));
    }

    /// Writes progress when it is time to, or `at_once`.
    pub fn record(
        &mut self,
        (journal, stamp): (&mut Journal<impl Storage>, Stamp),
        at_once: bool,
        alarm: &mut Alarm,
    ) {
        if !self.channels.values().any(|channel| channel.queue.has_changed()) {
            return;
        }
        let due = alarm.lapsed(&mut self.record_at, PROGRESS_INTERVAL);
        if !(due || at_once || self.channels.values().any(Dispatch::must_record_now)) {
            return;
        }
        self.record_at = None;
        for (key, channel) in
            self.channels.iter_mut().filter(|(_, channel)| channel.queue.has_changed())
        {
            match *key {
                ChannelKey::Durable(id) => {
                    journal.record(Record::Progress(channel.queue.take_progress(id)), stamp)
                }
                ChannelKey::Ephemeral(_) => drop(channel.queue.take_progress(ChannelId(0))),
            }
            channel.recorded(journal.end());
        }
        let passed = self.channels.values().map(|channel| channel.queue.standing.cursor).min();
        if journal.ledger.channels.is_empty()
            && let Some(passed) =
                passed.filter(|passed| passed.sequence > journal.ledger.backlog.sequence)
        {
            journal.record(Record::BacklogMoved(passed), stamp);
        }
    }

    pub fn stats(&self, next: Sequence) -> Vec<ChannelStats> {
        let stats = |(key, Dispatch { queue, .. }): (&ChannelKey, &Dispatch)| ChannelStats {
            key: key.clone(),
            depth: queue.depth(next),
            in_flight: queue.in_flight() as u64,
            deferred: queue.deferred() as u64,
            messages: next - queue.standing.first,
            requeues: queue.standing.requeues,
            timeouts: queue.standing.timeouts,
        };
        self.channels.iter().map(stats).collect()
    }
}
