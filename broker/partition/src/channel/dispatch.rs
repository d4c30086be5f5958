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
    Budget, ConsumerId, Departure, Horizon, Pulled,
    queue::{NotInMemory, Queue, Taker, Terms},
    rules::{Judge, Line, Rules, Wishes},
    watch::Watch,
};
use crate::{ConsumerEvent, Effect, Instant, Now, Step, Storage, time::Alarm};

/// How long a consumer that was told of messages may keep the others waiting.
const TURN: Duration = Duration::from_millis(100);
const UNRECORDED: Offset = Offset(u64::MAX);
/// A rate limit lets through this many portions a second.
const PORTIONS: u64 = 10;

#[derive(Debug)]
struct Consumer {
    wishes: Wishes,
    hungry: bool,
}

#[derive(Debug)]
pub(super) struct Dispatch {
    pub queue: Queue,
    pub rules: Rules,
    pub watch: Watch,
    /// The end of the record that made the channel.
    created: Offset,
    consumers: BTreeMap<ConsumerId, Consumer>,
    /// Those of the consumers, sorted.
    tags: Vec<String>,
    ordered: bool,
    /// Not yet told that they are attached.
    attaching: Vec<ConsumerId>,
    hungry: VecDeque<ConsumerId>,
    /// Who was last told of messages and has not pulled yet, and when its turn ends.
    turn: Option<(ConsumerId, Instant)>,
    waits_for_disk: bool,
    /// When what was delivered so far will have been earned under the rate limit.
    earned_at: Instant,
    /// An ordered channel goes on only when its last FIN is committed, up to here.
    fence: Offset,
    /// The owner has been told of dead letters, and has not yet found them gone.
    pub undertaker_called: bool,
}

impl Dispatch {
    pub fn new(queue: Queue, rules: Rules, created: Offset) -> Self {
        let mut dispatch = Self {
            queue,
            rules,
            watch: Watch::default(),
            created,
            consumers: BTreeMap::new(),
            tags: Vec::new(),
            ordered: false,
            attaching: Vec::new(),
            hungry: VecDeque::new(),
            turn: None,
            waits_for_disk: false,
            earned_at: Instant::default(),
            fence: Offset(0),
            undertaker_called: false,
        };
        dispatch.review();
        dispatch
    }

    /// Call when the rules or the consumers have changed.
    pub fn review(&mut self) {
        let wishes = || self.consumers.values().map(|consumer| &consumer.wishes);
        self.ordered = self.rules.switches.ordered || wishes().any(|wishes| wishes.ordered);
        self.watch.traces_all = self.rules.switches.traced;
        self.queue.set_max_attempts(self.rules.dead_letters.as_ref().map(|it| it.max_attempts));
        let mut tags: Vec<_> = wishes().filter_map(|wishes| wishes.tag.clone()).collect();
        tags.sort();
        tags.dedup();
        if tags != self.tags {
            self.tags = tags;
            self.queue.sort_again();
        }
    }

    pub fn consumers(&self) -> impl ExactSizeIterator<Item = (ConsumerId, &Wishes)> {
        self.consumers.iter().map(|(id, consumer)| (*id, &consumer.wishes))
    }

    pub fn attach(&mut self, id: ConsumerId, wishes: Wishes) {
        let special = wishes.ordered || wishes.tag.is_some();
        self.consumers.insert(id, Consumer { wishes, hungry: false });
        self.attaching.push(id);
        if special {
            self.review();
        }
    }

    pub fn detach(&mut self, id: ConsumerId, departure: Departure, now: Now) {
        self.leave_line(id);
        self.attaching.retain(|other| *other != id);
        for (sequence, lease) in self.queue.recall_all(|_, terms| terms.consumer == id) {
            self.watch.ended(sequence, Some(Step::Released), id, now.wall);
            self.queue.requeue(sequence, lease, departure == Departure::Left, Duration::ZERO, now);
        }
        if self.consumers.remove(&id).is_some_and(|it| it.wishes.ordered || it.wishes.tag.is_some())
        {
            self.review();
        }
    }

    /// Takes the messages that `chosen` picks from their consumers, and makes them ready again.
    pub fn recall<W>(
        &mut self,
        chosen: impl Fn(Sequence) -> bool,
        now: Now,
        effects: &mut Vec<Effect<W>>,
    ) {
        let mut holders = Vec::new();
        for (sequence, lease) in self.queue.recall_all(|sequence, _| chosen(sequence)) {
            self.queue.requeue(sequence, lease, false, Duration::ZERO, now);
            holders.push((lease.terms.consumer, sequence));
        }
        self.tell(holders, (Step::Released, ConsumerEvent::Recalled), now, effects);
    }

    fn tell<W>(
        &mut self,
        mut holders: Vec<(ConsumerId, Sequence)>,
        (step, event): (Step, fn(Vec<Sequence>) -> ConsumerEvent),
        now: Now,
        effects: &mut Vec<Effect<W>>,
    ) {
        holders
            .iter()
            .for_each(|&(id, sequence)| self.watch.ended(sequence, Some(step), id, now.wall));
        holders.sort_unstable();
        for held in holders.chunk_by(|a, b| a.0 == b.0) {
            effects.push(Effect::Consumer(held[0].0, event(held.iter().map(|it| it.1).collect())));
        }
        self.waits_for_disk = false;
    }

    fn leave_line(&mut self, id: ConsumerId) {
        self.turn.take_if(|(whose, _)| *whose == id);
        if self.consumers.get_mut(&id).is_some_and(|consumer| std::mem::take(&mut consumer.hungry))
        {
            self.hungry.retain(|other| *other != id);
        }
    }

    fn may_deliver(&self, horizon: Horizon) -> bool {
        let in_order =
            !self.ordered || (self.queue.in_flight() == 0 && self.fence <= horizon.committed);
        in_order && !self.rules.switches.paused && !self.rules.switches.skipped
    }

    /// Whether there is something that any consumer could draw.
    fn has_unsorted(&self, horizon: Horizon) -> bool {
        let in_order = !(self.ordered && self.queue.would_overtake(horizon));
        (self.queue.has_unread(horizon.readable) && in_order)
            || self.queue.first_in(Line::Unsorted, horizon).is_some()
    }

    /// When the rate limit lets the next portion through.
    fn throttled_until(&self) -> Instant {
        self.rules.switches.bytes_per_second.map_or(Instant::default(), |_| self.earned_at)
    }

    /// `horizon` is `None` while nothing may be delivered.
    pub fn pull(
        &mut self,
        id: ConsumerId,
        asked: Budget,
        (storage, horizon): (&mut impl Storage, Option<Horizon>),
        now: Now,
        sink: impl FnMut(&Message<'_>, u32),
    ) -> Pulled {
        self.leave_line(id);
        let allowed =
            |horizon: &Horizon| self.may_deliver(*horizon) && self.throttled_until() <= now.instant;
        let mut left = asked;
        if let Some(horizon) = horizon.filter(|it| asked.has_room() && allowed(it)) {
            let (share, wishes) =
                (self.share(asked, horizon.readable), &self.consumers[&id].wishes);
            let terms = Terms {
                consumer: id,
                deadline: now.instant + wishes.timeouts.message,
                limit: now.instant + wishes.timeouts.max,
            };
            let judge = Judge::new(&self.rules, id, wishes, &self.tags);
            let mut taker = Taker {
                terms,
                budget: share,
                judge,
                watch: &mut self.watch,
                now,
                horizon,
                in_order: self.ordered,
                sink,
            };
            let outcomes = [
                self.queue.take_ready(taker.judge.line, storage, &mut taker),
                self.queue.take_ready(Line::Unsorted, storage, &mut taker),
                self.queue.take_unread(storage, &mut taker),
            ];
            let Budget { messages, bytes } = taker.budget;
            self.waits_for_disk =
                taker.budget.has_room() && outcomes.iter().any(|it| matches!(it, Err(NotInMemory)));
            left.messages -= share.messages - messages;
            left.bytes -= share.bytes - bytes;
            if let Some(rate) = self.rules.switches.bytes_per_second {
                let cost =
                    Duration::from_secs_f64((share.bytes - bytes) as f64 / rate.max(1) as f64);
                self.earned_at = now.instant + cost;
            }
        }
        if left.has_room() {
            self.consumers.get_mut(&id).expect("it was just seen").hungry = true;
            self.hungry.push_back(id);
        }
        Pulled { count: asked.messages - left.messages, again: !left.has_room() }
    }

    fn share(&self, asked: Budget, readable: Position) -> Budget {
        let messages = match self.ordered {
            true => 1,
            false => {
                self.queue.depth(readable.sequence).div_ceil(self.hungry.len() as u64 + 1).max(1)
            }
        };
        let portion = self
            .rules
            .switches
            .bytes_per_second
            .map_or(i64::MAX, |rate| (rate / PORTIONS).max(1) as i64);
        Budget {
            messages: messages.min(asked.messages.into()) as u32,
            bytes: asked.bytes.min(portion),
        }
    }

    /// `late` says that an earlier leader delivered the message.
    #[inline]
    pub fn answer(
        &mut self,
        id: ConsumerId,
        sequence: Sequence,
        answer: Answer,
        late: bool,
        now: Now,
    ) {
        match (answer, self.queue.recall(sequence, id)) {
            (Answer::Finish, Some(lease)) => {
                self.watch.ended(sequence, Some(Step::Finished), id, now.wall);
                self.queue.finish(sequence, lease);
                self.raise_fence();
            }
            (Answer::Finish, None) if late && self.queue.finish_ready(sequence) => {
                self.raise_fence()
            }
            (Answer::Requeue(delay), Some(lease)) => {
                self.watch.ended(sequence, Some(Step::Requeued), id, now.wall);
                self.queue.standing.requeues += 1;
                self.queue.requeue(sequence, lease, true, delay, now);
            }
            (Answer::Touch, Some(lease)) => {
                let timeout = self.consumers[&id].wishes.timeouts.message;
                self.queue.extend(sequence, lease, now.instant + timeout);
            }
            (_, None) => {}
        }
    }

    /// A message was retired. If order matters, the next must wait until that is committed.
    #[inline]
    pub fn raise_fence(&mut self) {
        if self.ordered {
            self.fence = UNRECORDED;
            self.queue.mark_changed();
        }
    }

    /// Takes back a message that was pulled and never passed on.
    pub fn give_back(&mut self, id: ConsumerId, sequence: Sequence, now: Now) {
        if let Some(lease) = self.queue.recall(sequence, id) {
            self.watch.ended(sequence, None, id, now.wall);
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
            let holders = self.queue.run_timers(now);
            self.tell(holders, (Step::TimedOut, ConsumerEvent::Expired), now, effects);
            alarm.passed(self.queue.next_deadline());
        }
        self.watch.report(&self.rules.name, effects);
    }

    pub fn announce<W>(
        &mut self,
        horizon: Horizon,
        alarm: &mut Alarm,
        effects: &mut Vec<Effect<W>>,
    ) {
        if self.created <= horizon.committed {
            effects.extend(
                self.attaching.drain(..).map(|id| Effect::Consumer(id, ConsumerEvent::Attached)),
            );
        }
        if self.hungry.is_empty() || self.waits_for_disk || !self.may_deliver(horizon) {
            return;
        }
        let has_own = |id: &ConsumerId| {
            let line = Line::of(self.consumers[id].wishes.tag.as_deref(), &self.tags);
            self.queue.first_in(line, horizon).is_some()
        };
        let next = match self.has_unsorted(horizon) {
            true => Some(0),
            false => {
                self.queue.has_parked().then(|| self.hungry.iter().position(has_own)).flatten()
            }
        };
        if let Some(next) = next
            && alarm.passed(self.throttled_until())
            && self.turn.is_none_or(|(_, ends)| alarm.passed(ends))
        {
            let id = self.hungry.remove(next).expect("it was just seen");
            self.consumers.get_mut(&id).expect("only consumers are in line").hungry = false;
            self.turn = Some((id, alarm.after(TURN)));
            effects.push(Effect::Consumer(id, ConsumerEvent::Waiting));
        }
    }
}
