//! What publishers, consumers and administrators ask of a replica. Only a leader obliges.

use std::sync::Arc;

use nsq_cluster::{ChannelId, DeadLetters, Topic};
use nsq_log::{Epoch, Message, Offset, Position, Sequence};
use nsq_protocol::{Answer, ChannelName};

use super::{Partition, Role};
use crate::{
    Budget, ChannelKey, Command, ConsumerEvent, ConsumerId, Departure, Draft, Effect, Now, Pulled,
    Refusal, Storage, Target, Wishes,
};

impl<S: Storage, W> Partition<S, W> {
    /// Once a leader has refused a publish for its epoch, it refuses all later ones. So a sender
    /// that has had one accepted can pipeline, and still keep order when it must send them again.
    pub fn publish(&mut self, epoch: Epoch, draft: Draft, reply: W, now: Now) {
        match &mut self.role {
            Role::Leader(leader) if leader.epoch == epoch => {
                leader.publish(&mut self.replica, draft, reply, now)
            }
            _ => self.replica.effects.push(Effect::Answered(reply, Err(Refusal::NotLeader))),
        }
    }

    pub fn command(&mut self, command: Command, reply: W, now: Now) {
        match &mut self.role {
            Role::Leader(leader) => leader.command(&mut self.replica, command, reply, now),
            Role::Follower(_) => {
                self.replica.effects.push(Effect::Answered(reply, Err(Refusal::NotLeader)))
            }
        }
    }

    /// Where to start reading in order to find `target`, and the end of what is committed.
    pub fn look_up(&self, target: Target, now: Now) -> Result<(Offset, Position), Refusal> {
        let Role::Leader(leader) = &self.role else { return Err(Refusal::NotLeader) };
        let (ledger, end) = (
            &self.replica.journal.ledger,
            leader.committed(now.instant).ok_or(Refusal::NotLeader)?,
        );
        let from = ledger.index.before(target).map_or(ledger.start, |landmark| landmark.offset);
        Ok((if target == Target::End { end.offset } else { from }, end))
    }

    /// Answered by [`ConsumerEvent::Attached`] or [`ConsumerEvent::Detached`].
    pub fn attach(&mut self, consumer: ConsumerId, channel: ChannelKey, wishes: Wishes, now: Now) {
        let context = (&self.replica.journal.ledger, &*self.replica.topic);
        let attached = match &mut self.role {
            Role::Leader(leader) => leader.channels.attach(consumer, channel, wishes, context, now),
            Role::Follower(_) => false,
        };
        if !attached {
            self.replica.effects.push(Effect::Consumer(consumer, ConsumerEvent::Detached));
        }
    }

    pub fn detach(&mut self, consumer: ConsumerId, departure: Departure, now: Now) {
        if let Role::Leader(leader) = &mut self.role {
            leader.channels.detach(consumer, departure, now, &mut self.replica.effects);
        }
    }

    /// Passes messages to `sink`, each with the number of this attempt.
    pub fn pull(
        &mut self,
        consumer: ConsumerId,
        budget: Budget,
        now: Now,
        sink: impl FnMut(&Message<'_>, u32),
    ) -> Pulled {
        let Role::Leader(leader) = &mut self.role else { return Pulled::default() };
        let horizon = leader.horizon(&self.replica, now.instant);
        leader.channels.pull(
            consumer,
            budget,
            (&mut self.replica.journal.storage, horizon),
            now,
            sink,
        )
    }

    /// Shows a channel's dead letters to `sink`, each with its failed attempts, while it wants
    /// more and they are in memory. Returns the channel's name and policy, or `None` if it has none.
    pub fn dead_letters(
        &mut self,
        channel: ChannelId,
        sink: impl FnMut(&Message<'_>, u32) -> bool,
    ) -> Option<(ChannelName, DeadLetters)> {
        let Role::Leader(leader) = &mut self.role else { return None };
        leader.channels.dead_letters(channel, &mut self.replica.journal.storage, sink)
    }

    /// Retires dead letters, once their new topic has acknowledged them.
    pub fn bury<'a>(
        &mut self,
        channel: ChannelId,
        messages: impl Iterator<Item = Message<'a>>,
        now: Now,
    ) {
        if let Role::Leader(leader) = &mut self.role {
            leader.channels.bury(channel, messages, now);
        }
    }

    /// Whether to report [`Effect::Finished`].
    pub fn measure_latency(&mut self, on: bool) {
        self.replica.measures_latency = on;
    }

    pub fn topic(&self) -> &Arc<Topic> {
        &self.replica.topic
    }

    /// Answers about messages that the consumer does not hold change nothing. `late` says that it
    /// had them from an earlier leader; a FIN then still counts if it can.
    pub fn answer(
        &mut self,
        consumer: ConsumerId,
        answers: impl IntoIterator<Item = (Sequence, Answer)>,
        late: bool,
        now: Now,
    ) {
        if let Role::Leader(leader) = &mut self.role {
            leader.channels.answer(consumer, answers.into_iter(), late, now);
        }
    }

    /// Takes back messages that were pulled and never reached the client.
    pub fn give_back(
        &mut self,
        consumer: ConsumerId,
        sequences: impl IntoIterator<Item = Sequence>,
        now: Now,
    ) {
        if let Role::Leader(leader) = &mut self.role {
            leader.channels.give_back(consumer, sequences.into_iter(), now);
        }
    }
}
