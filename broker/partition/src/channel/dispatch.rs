//! One channel's consumers, on the leader.
//!
//! Consumers pull, so none holds credit on an idle partition and a slow one gets nothing. A
//! consumer whose pull came up short is hungry. Hungry consumers are told one at a time, in turn,
//! that messages wait, and each takes only its share.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use nsq_log::{Message, Offset, Position, Sequence};
use nsq_protocol::Answer;

use super::{
    Budget, ConsumerId, Departure, Pulled, Timeouts,
    queue::{NotInMemory, Queue, Terms},
};
use crate::{ConsumerEvent, Effect, Instant, Now, Storage, time::Alarm};

/// How long a consumer that was told of messages may keep the others waiting.
const TURN: Duration = Duration::from_millis(100);
const UNRECORDED: Offset = Offset(u64::MAX);

#[derive(Debug)]
struct Consumer {
    timeouts: Timeouts,
    hungry: bool,
}

#[derive(Debug)]
pub(super) struct Dispatch {
    pub queue: Queue,
    pub ordered: bool,
    /// The end of the record that made the channel.
    created: Offset,
    consumers: BTreeMap<ConsumerId, Consumer>,
    /// Not yet told that they are attached.
    attaching: Vec<ConsumerId>,
    hungry: VecDeque<ConsumerId>,
    /// Who was last told of messages and has not pulled yet, and when its turn ends.
    turn: Option<(ConsumerId, Instant)>,
    waits_for_disk: bool,
    /// An ordered channel goes on only when its last FIN is committed, up to here.
    fence: Offset,
}

impl Dispatch {
    pub fn new(queue: Queue, ordered: bool, created: Offset) -> Self {
        Self {
            queue,
            ordered,
            created,
            consumers: BTreeMap::new(),
            attaching: Vec::new(),
            hungry: VecDeque::new(),
            turn: None,
            waits_for_disk: false,
            fence: Offset(0),
        }
    }

    pub fn consumers(&self) -> impl ExactSizeIterator<Item = ConsumerId> {
        self.consumers.keys().copied()
    }

    pub fn attach(&mut self, id: ConsumerId, timeouts: Timeouts) {
        self.consumers.insert(id, Consumer { timeouts, hungry: false });
        self.attaching.push(id);
    }

    pub fn detach(&mut self, id: ConsumerId, departure: Departure, now: Now) {
        self.leave_line(id);
        self.consumers.remove(&id);
        self.attaching.retain(|other| *other != id);
        for (sequence, lease) in self.queue.recall_all(|terms| terms.consumer == id) {
            self.queue.requeue(sequence, lease, departure == Departure::Left, Duration::ZERO, now);
        }
    }

    fn leave_line(&mut self, id: ConsumerId) {
        self.turn.take_if(|(whose, _)| *whose == id);
        if self.consumers.get_mut(&id).is_some_and(|consumer| std::mem::take(&mut consumer.hungry))
        {
            self.hungry.retain(|other| *other != id);
        }
    }

    /// Whether the cursor may move on. On an ordered channel nothing overtakes a pending message.
    fn may_read(&self) -> bool {
        !self.ordered || (!self.queue.has_ready() && self.queue.deferred() == 0)
    }

    fn has_work(&self, committed: Position) -> bool {
        let in_order =
            !self.ordered || (self.queue.in_flight() == 0 && self.fence <= committed.offset);
        let unread = self.may_read() && self.queue.has_unread(committed);
        in_order && (unread || self.queue.next_ready(committed).is_some())
    }

    /// `committed` is `None` while nothing may be delivered.
    pub fn pull(
        &mut self,
        id: ConsumerId,
        asked: Budget,
        (storage, committed): (&mut impl Storage, Option<Position>),
        now: Now,
        sink: &mut impl FnMut(&Message<'_>, u32),
    ) -> Pulled {
        self.leave_line(id);
        let timeouts = self.consumers[&id].timeouts;
        let mut left = asked;
        if let Some(committed) =
            committed.filter(|&committed| asked.has_room() && self.has_work(committed))
        {
            let share = match self.ordered {
                true => 1,
                false => self
                    .queue
                    .depth(committed.sequence)
                    .div_ceil(self.hungry.len() as u64 + 1)
                    .max(1),
            };
            let granted = u64::from(asked.messages).min(share) as u32;
            let mut budget = Budget { messages: granted, ..asked };
            let terms = Terms {
                consumer: id,
                deadline: now.instant + timeouts.message,
                limit: now.instant + timeouts.max,
            };
            let ready = self.queue.take_ready((storage, committed), terms, &mut budget, sink);
            let unread = match self.may_read() {
                true => self.queue.take_unread((storage, committed), terms, &mut budget, now, sink),
                false => Ok(()),
            };
            self.waits_for_disk =
                budget.has_room() && matches!(ready.and(unread), Err(NotInMemory));
            left = Budget { messages: asked.messages - (granted - budget.messages), ..budget };
        }
        if left.has_room() {
            self.consumers.get_mut(&id).expect("it was just seen").hungry = true;
            self.hungry.push_back(id);
        }
        Pulled { count: asked.messages - left.messages, again: !left.has_room() }
    }

    /// `late` says that an earlier leader may have delivered it.
    #[inline]
    pub fn answer(
        &mut self,
        id: ConsumerId,
        sequence: Sequence,
        answer: Answer,
        late: bool,
        now: Now,
    ) {
        let lease = self.queue.recall(sequence, id);
        let finished = match (answer, lease) {
            (Answer::Finish, Some(lease)) => {
                self.queue.finish(sequence, lease);
                true
            }
            (Answer::Finish, None) => late && self.queue.finish_ready(sequence),
            (Answer::Requeue(delay), Some(lease)) => {
                self.queue.standing.requeues += 1;
                self.queue.requeue(sequence, lease, true, delay, now);
                false
            }
            (Answer::Touch, Some(lease)) => {
                self.queue.extend(
                    sequence,
                    lease,
                    now.instant + self.consumers[&id].timeouts.message,
                );
                false
            }
            (_, None) => false,
        };
        if finished && self.ordered {
            self.fence = UNRECORDED;
            self.queue.mark_changed();
        }
    }

    /// Takes back a message that was pulled and never passed on.
    pub fn give_back(&mut self, id: ConsumerId, sequence: Sequence, now: Now) {
        if let Some(lease) = self.queue.recall(sequence, id) {
            self.queue.requeue(sequence, lease, false, Duration::ZERO, now);
        }
    }

    pub fn must_record_now(&self) -> bool {
        self.fence == UNRECORDED
    }

    pub fn recorded(&mut self, end: Offset) {
        if self.must_record_now() {
            self.fence = end;
        }
    }

    /// Something that a pull missed may be in memory now.
    pub fn retry_reads(&mut self) {
        self.waits_for_disk = false;
    }

    pub fn run_timers<W>(&mut self, now: Now, alarm: &mut Alarm, effects: &mut Vec<Effect<W>>) {
        if alarm.passed(self.queue.next_deadline()) {
            let mut holders = self.queue.run_timers(now);
            holders.sort_unstable();
            for held in holders.chunk_by(|a, b| a.0 == b.0) {
                let sequences = held.iter().map(|(_, sequence)| *sequence).collect();
                effects.push(Effect::Consumer(held[0].0, ConsumerEvent::Expired(sequences)));
            }
            self.waits_for_disk = false;
            alarm.passed(self.queue.next_deadline());
        }
    }

    pub fn announce<W>(
        &mut self,
        committed: Position,
        alarm: &mut Alarm,
        effects: &mut Vec<Effect<W>>,
    ) {
        if self.created <= committed.offset {
            effects.extend(
                self.attaching.drain(..).map(|id| Effect::Consumer(id, ConsumerEvent::Attached)),
            );
        }
        if self.hungry.is_empty() || self.waits_for_disk || !self.has_work(committed) {
            return;
        }
        if self.turn.is_none_or(|(_, ends)| alarm.passed(ends))
            && let Some(id) = self.hungry.pop_front()
        {
            self.consumers.get_mut(&id).expect("only consumers are in line").hungry = false;
            self.turn = Some((id, alarm.after(TURN)));
            effects.push(Effect::Consumer(id, ConsumerEvent::Waiting));
        }
    }
}
