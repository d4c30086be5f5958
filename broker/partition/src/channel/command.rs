//! What administrators do to a partition's channels.

use nsq_log::{Position, Sequence};
use nsq_protocol::ChannelName;
use serde::{Deserialize, Serialize};

use super::{ChannelKey, Channels, ConsumerId, Departure};
use crate::{
    ConsumerEvent, Effect, Now, Refusal, Storage,
    journal::{Hole, Journal, Record, Stamp},
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Command {
    /// Discards what has not been passed to any channel.
    EmptyTopic,
    /// Discards all that the channel has.
    Empty(ChannelKey),
    /// `by` is a consumer that asks to start there. It is heeded only if it is the only one.
    Seek {
        channel: ChannelKey,
        to: Position,
        by: Option<ConsumerId>,
    },
    Finish(ChannelKey, Sequence),
    /// The topic's record does these two for durable channels.
    PauseEphemeral(ChannelName, bool),
    DeleteEphemeral(ChannelName),
    /// Changes nothing, so its answer only says that all progress so far is committed.
    RecordProgress,
}

impl Channels {
    /// The caller must then record progress, and wait for the commit.
    pub fn command<W>(
        &mut self,
        command: Command,
        (journal, stamp): (&mut Journal<impl Storage>, Stamp),
        now: Now,
        effects: &mut Vec<Effect<W>>,
    ) -> Result<(), Refusal> {
        let ledger = &journal.ledger;
        let next = ledger.next;
        match command {
            Command::RecordProgress => {}
            Command::EmptyTopic => {
                let (held_from, holds_backlog) = (ledger.held_from, ledger.channels.is_empty());
                if let Some(from) = held_from.filter(|from| from.sequence < next.sequence) {
                    let hole = Hole { from, to: next };
                    journal.record(Record::Emptied(hole), stamp);
                    self.channels.values_mut().for_each(|channel| channel.queue.add_hole(hole));
                }
                if holds_backlog {
                    journal.record(Record::BacklogMoved(next), stamp);
                }
            }
            Command::Empty(key) => {
                let channel = self.channels.get_mut(&key).ok_or(Refusal::NoSuchChannel)?;
                channel.recall(|_| true, now, effects);
                channel.queue.restart(ledger.passed_on(), ledger, false);
                channel.raise_fence();
            }
            Command::Seek { channel: key, to, by } => {
                let channel = self.channels.get_mut(&key).ok_or(Refusal::NoSuchChannel)?;
                if to.offset < ledger.start || to > next {
                    return Err(Refusal::NoSuchMessage);
                }
                let to = to.min(ledger.passed_on());
                let forward = to.sequence > channel.queue.standing.cursor.sequence;
                if by.is_some() && forward && channel.rules.refuses_skipping {
                    return Err(Refusal::WouldSkip);
                }
                if by.is_some_and(|by| channel.consumers().any(|(id, _)| id != by)) {
                    return Ok(());
                }
                // Such consumers take an id that goes back for a fault.
                let strict =
                    channel.consumers().filter(|(id, wishes)| wishes.ordered && Some(*id) != by);
                for id in strict.map(|(id, _)| id).collect::<Vec<_>>() {
                    channel.detach(id, Departure::CutOff, now);
                    self.consumers.remove(&id);
                    effects.push(Effect::Consumer(id, ConsumerEvent::Dismissed));
                }
                channel.recall(|_| true, now, effects);
                channel.queue.restart(to, ledger, !forward);
                channel.raise_fence();
            }
            Command::Finish(key, wanted) => {
                let channel = self.channels.get_mut(&key).ok_or(Refusal::NoSuchChannel)?;
                channel.recall(|sequence| sequence == wanted, now, effects);
                if channel.queue.discard_waiting(|sequence| sequence == wanted) == 0 {
                    return Err(Refusal::NoSuchMessage);
                }
                channel.raise_fence();
            }
            Command::PauseEphemeral(name, paused) => {
                let channel = self.channels.get_mut(&ChannelKey::Ephemeral(name));
                channel.ok_or(Refusal::NoSuchChannel)?.rules.switches.paused = paused;
            }
            Command::DeleteEphemeral(name) => {
                if !self.remove(&ChannelKey::Ephemeral(name), effects) {
                    return Err(Refusal::NoSuchChannel);
                }
            }
        }
        Ok(())
    }
}
