//! A leader's channels: rebuilt from the ledger when it takes office, and written back as progress.

mod backlog;
mod command;
mod dispatch;
mod oldest;
mod queue;
mod rules;
mod watch;

use std::{collections::BTreeMap, time::Duration};

pub use command::Command;
use dispatch::Dispatch;
use nsq_cluster::{Channel, ChannelId, DeadLetters, Topic};
use nsq_log::{Batch, Message, Offset, Position, Sequence};
use nsq_protocol::{Answer, ChannelName};
use queue::Queue;
use rules::Rules;
pub use rules::{Timeouts, Wishes};
use serde::{Deserialize, Serialize};

use crate::{
    ConsumerEvent, Effect, Instant, Now, Step, Storage,
    journal::{ChannelImage, ChannelLedger, Journal, Ledger, Record, Stamp, Standing},
    time::Alarm,
};

/// Leaves time for the commit within the promised 100 ms.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(80);

/// Chosen by the owner, and never used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ConsumerId(pub u64);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ChannelKey {
    Durable(ChannelId),
    /// Made by its first consumer, gone with its last, and never written down.
    Ephemeral(ChannelName),
}

/// How far channels may go.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Horizon {
    pub committed: Offset,
    /// Short of `committed` while the topic is paused.
    pub readable: Position,
}

/// How much a consumer can take. The last message may go over `bytes`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Budget {
    pub messages: u32,
    pub bytes: i64,
}

impl Budget {
    #[inline]
    fn has_room(self) -> bool {
        self.messages > 0 && self.bytes > 0
    }

    #[inline]
    fn spend(&mut self, message: &Message<'_>) {
        self.messages -= 1;
        self.bytes -= i64::from(message.stored_bytes);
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

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChannelStats {
    pub key: ChannelKey,
    pub name: ChannelName,
    pub depth: u64,
    pub in_flight: u64,
    pub deferred: u64,
    pub messages: u64,
    pub requeues: u64,
    pub timeouts: u64,
    pub dropped: u64,
    pub dead_letters: u64,
    /// About how much of the log it has yet to read.
    pub unread_bytes: u64,
    pub consumers: u64,
    pub paused: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Channels {
    /// Boxed, as even one entry takes the room of eleven.
    channels: BTreeMap<ChannelKey, Box<Dispatch>>,
    consumers: BTreeMap<ConsumerId, ChannelKey>,
    record_at: Option<Instant>,
    /// Where the inherited log was damaged. The record that made a channel may have been there.
    gap: Option<Position>,
}

impl Channels {
    pub fn new(inherited: &Ledger) -> Self {
        Self { gap: inherited.gap, ..Self::default() }
    }

    /// Makes the log's channels, and the ones here, those of the topic's record.
    pub fn follow_topic<W>(
        &mut self,
        topic: &Topic,
        (journal, stamp): (&mut Journal<impl Storage>, Stamp),
        now: Now,
        effects: &mut Vec<Effect<W>>,
    ) {
        match (topic.paused, journal.ledger.held_from) {
            (true, None) => journal.record(Record::Paused(journal.ledger.next), stamp),
            (false, Some(_)) => journal.record(Record::Resumed(()), stamp),
            _ => {}
        }
        let listed: BTreeMap<_, _> =
            topic.channels.iter().map(|entry| (entry.1.id, entry)).collect();
        let deleted = |id: &ChannelId| *id <= topic.last_channel && !listed.contains_key(id);
        for id in journal.ledger.channels.keys().copied().filter(deleted).collect::<Vec<_>>() {
            journal.record(Record::ChannelDeleted(id), stamp);
            self.remove(&ChannelKey::Durable(id), effects);
        }

        let Ledger { backlog, last_channel, .. } = journal.ledger;
        let holds_backlog = journal.ledger.channels.is_empty();
        let gap = self.gap.take();
        for (id, (name, channel)) in listed {
            if id > last_channel || (gap.is_some() && !journal.ledger.channels.contains_key(&id)) {
                // A partition that never had a channel may have lost their records, so all of them start early.
                let early =
                    holds_backlog && (channel.takes_backlog || last_channel == ChannelId(0));
                let start = if early { backlog } else { gap.unwrap_or(journal.ledger.passed_on()) };
                let standing = Standing::new(start, journal.ledger.next.sequence);
                journal.record(
                    Record::ChannelCreated(ChannelImage {
                        id,
                        standing,
                        pending: Default::default(),
                    }),
                    stamp,
                );
            }
            // Missing if the log knows of a deletion that our record of the topic does not.
            let Some(stored) = journal.ledger.channels.get(&id) else { continue };
            let rules = Rules::new(topic, name, channel);
            let dispatch = self.channels.entry(ChannelKey::Durable(id)).or_insert_with(|| {
                let created = if id > last_channel { journal.end() } else { Offset(0) };
                Dispatch::new(
                    Queue::new(stored, &journal.ledger.holes, now),
                    rules.clone(),
                    created,
                )
                .into()
            });
            dispatch.rules = rules;
            dispatch.review();
        }
    }

    /// Returns whether there was such a channel.
    fn remove<W>(&mut self, key: &ChannelKey, effects: &mut Vec<Effect<W>>) -> bool {
        let Some(mut removed) = self.channels.remove(key) else { return false };
        removed.watch.report(&removed.rules.name, effects);
        for (consumer, _) in removed.consumers() {
            self.consumers.remove(&consumer);
            effects.push(Effect::Consumer(consumer, ConsumerEvent::Dismissed));
        }
        if self.channels.is_empty() {
            effects.push(Effect::Abandoned);
        }
        true
    }

    pub fn appended(&mut self, batch: &Batch<'_>, now: Now) {
        self.channels.values_mut().for_each(|channel| channel.queue.appended(batch, now));
    }

    /// Returns whether the channel exists.
    pub fn attach(
        &mut self,
        id: ConsumerId,
        key: ChannelKey,
        wishes: Wishes,
        (ledger, topic): (&Ledger, &Topic),
        now: Now,
    ) -> bool {
        if let ChannelKey::Ephemeral(name) = &key {
            self.channels.entry(key.clone()).or_insert_with(|| {
                let start =
                    if ledger.channels.is_empty() { ledger.backlog } else { ledger.passed_on() };
                let fresh = ChannelLedger {
                    standing: Standing::new(start, ledger.next.sequence),
                    pending: Default::default(),
                };
                let rules = Rules::new(topic, name, &Channel::default());
                Dispatch::new(Queue::new(&fresh, &ledger.holes, now), rules, Offset(0)).into()
            });
        }
        let Some(channel) = self.channels.get_mut(&key) else { return false };
        channel.attach(id, wishes);
        self.consumers.insert(id, key);
        true
    }

    pub fn detach<W>(
        &mut self,
        id: ConsumerId,
        departure: Departure,
        now: Now,
        effects: &mut Vec<Effect<W>>,
    ) {
        let Some(key) = self.consumers.remove(&id) else { return };
        let channel = self.channels.get_mut(&key).expect("a consumer's channel exists");
        channel.detach(id, departure, now);
        if matches!(key, ChannelKey::Ephemeral(_)) && channel.consumers().len() == 0 {
            self.remove(&key, effects);
            // A consumer that was cut off will be back.
            effects
                .pop_if(|last| matches!(last, Effect::Abandoned) && departure == Departure::CutOff);
        }
    }

    pub fn detach_all<W>(self, effects: &mut Vec<Effect<W>>) {
        effects.extend(
            self.consumers.into_keys().map(|id| Effect::Consumer(id, ConsumerEvent::Detached)),
        );
    }

    fn of(&mut self, id: ConsumerId) -> Option<&mut Dispatch> {
        Some(self.channels.get_mut(self.consumers.get(&id)?)?)
    }

    pub fn pull(
        &mut self,
        id: ConsumerId,
        budget: Budget,
        log: (&mut impl Storage, Option<Horizon>),
        now: Now,
        sink: impl FnMut(&Message<'_>, u32),
    ) -> Pulled {
        self.of(id).map_or_else(Pulled::default, |channel| channel.pull(id, budget, log, now, sink))
    }

    /// `None` if the channel has no dead letters.
    pub fn dead_letters(
        &mut self,
        id: ChannelId,
        storage: &mut impl Storage,
        sink: impl FnMut(&Message<'_>, u32) -> bool,
    ) -> Option<(ChannelName, DeadLetters)> {
        let channel = self.channels.get_mut(&ChannelKey::Durable(id))?;
        channel.queue.show_dead(storage, sink);
        channel.undertaker_called = channel.queue.has_dead();
        let policy = channel.rules.dead_letters.clone().filter(|_| channel.undertaker_called)?;
        Some((channel.rules.name.clone(), policy))
    }

    pub fn bury<'a>(
        &mut self,
        id: ChannelId,
        messages: impl Iterator<Item = Message<'a>>,
        now: Now,
    ) {
        let Some(channel) = self.channels.get_mut(&ChannelKey::Durable(id)) else { return };
        for message in messages {
            channel.queue.finish_dead(message.sequence);
            channel.watch.saw(&message, Step::DeadLettered, None, now.wall);
        }
        channel.raise_fence();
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
        self.channels.values_mut().for_each(|channel| channel.retry_reads());
    }

    pub fn run_timers<W>(
        &mut self,
        measures: bool,
        now: Now,
        alarm: &mut Alarm,
        effects: &mut Vec<Effect<W>>,
    ) {
        for channel in self.channels.values_mut() {
            channel.watch.measures = measures;
            channel.run_timers(now, alarm, effects);
        }
    }

    pub fn announce<W>(
        &mut self,
        horizon: Horizon,
        alarm: &mut Alarm,
        effects: &mut Vec<Effect<W>>,
    ) {
        for (key, channel) in &mut self.channels {
            channel.announce(horizon, alarm, effects);
            if let ChannelKey::Durable(id) = key
                && channel.queue.has_dead()
                && !std::mem::replace(&mut channel.undertaker_called, true)
            {
                effects.push(Effect::DeadLetters(*id));
            }
        }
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
        if !(due || at_once || self.channels.values().any(|it| it.must_record_now())) {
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

    pub fn stats(&self, ledger: &Ledger) -> Vec<ChannelStats> {
        let end = ledger.passed_on();
        let stats = |key: &ChannelKey, channel: &Dispatch| {
            let Standing { first, cursor, requeues, timeouts, dropped, dead_letters, .. } =
                channel.queue.standing;
            ChannelStats {
                key: key.clone(),
                name: channel.rules.name.clone(),
                depth: channel.queue.depth(end.sequence),
                in_flight: channel.queue.in_flight() as u64,
                deferred: channel.queue.deferred() as u64,
                messages: end.sequence - first,
                requeues,
                timeouts,
                dropped,
                dead_letters,
                unread_bytes: if cursor.sequence < end.sequence {
                    end.offset - cursor.offset
                } else {
                    0
                },
                consumers: channel.consumers().len() as u64,
                paused: channel.rules.switches.paused,
            }
        };
        self.channels.iter().map(|(key, channel)| stats(key, channel)).collect()
    }
}
