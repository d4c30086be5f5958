//! The flow of messages and answers.
//!
//! Room is never parked on a partition. A leader says that messages wait, and the feeds that are
//! due share whatever room there is, in turn.

use nsq_partition::Budget;
use nsq_protocol::{Answer, MessageId, frame};

use super::{Subscription, memory::Round};
use crate::{
    door::{
        feed::{Feed, Phase},
        mailbox::Letter,
    },
    peer::{Delivery, FeedEvent},
};

impl Subscription {
    /// A feed, for adding to what it will send.
    #[inline]
    fn speaker(&mut self, index: u32) -> &mut Feed {
        let feed = &mut self.feeds[index as usize];
        if !feed.has_request() && self.speaking.last() != Some(&index) {
            self.speaking.push(index);
        }
        feed
    }

    /// For all that changes what a feed holds, which keeps the count of messages in flight right.
    #[inline]
    pub(super) fn change_held<T>(&mut self, index: u32, change: impl FnOnce(&mut Feed) -> T) -> T {
        let feed = &mut self.feeds[index as usize];
        let others = self.counts.in_flight - feed.in_flight();
        let outcome = change(feed);
        self.counts.in_flight = others + feed.in_flight();
        outcome
    }

    /// Returns whether the client had the message.
    #[inline]
    pub fn answer(&mut self, id: MessageId, answer: Answer) -> bool {
        if id.partition() as usize >= self.feeds.len() {
            return false;
        }
        self.speaker(id.partition());
        let had = self.change_held(id.partition(), |feed| feed.answer(id.sequence(), answer));
        self.counts.finishes += u64::from(had && answer == Answer::Finish);
        self.counts.requeues += u64::from(had && matches!(answer, Answer::Requeue(_)));
        had
    }

    /// Passes answers on, pulls while there is room, and adds the frames that have come to `out`.
    pub fn exchange(&mut self, out: &mut Vec<u8>) {
        self.read_letters(out);
        loop {
            self.pull_round(out.len());
            if self.speaking.is_empty() {
                return;
            }
            self.send_requests();
            self.read_letters(out);
        }
    }

    fn send_requests(&mut self) {
        self.speaking.drain(..).for_each(|index| self.feeds[index as usize].send());
    }

    fn room(&self) -> u32 {
        self.counts.ready.saturating_sub(self.counts.in_flight + self.asked)
    }

    fn pull_round(&mut self, unsent: usize) {
        let round = self.memory.round((self.due.len() as u32).min(self.room()), unsent);
        let Some(Round { mut pulls, bytes, largest_message }) = round else { return };
        while let Some(index) = self.due.pop_front_if(|_| pulls > 0) {
            let budget = Budget { messages: self.room().div_ceil(pulls), bytes: bytes as i64 };
            self.memory.promised += self.speaker(index).pull(budget, largest_message);
            self.asked += budget.messages;
            pulls -= 1;
        }
    }

    /// The size of a message that only the lack of memory keeps from the client.
    pub fn kept_back(&self) -> Option<usize> {
        let waits = self.memory.promised == 0 && !self.due.is_empty() && self.room() > 0;
        Some(self.memory.kept_back).filter(|bytes| *bytes > 0 && waits)
    }

    pub(super) fn read_letters(&mut self, out: &mut Vec<u8>) {
        let mut letters = std::mem::take(&mut self.letters);
        self.mailbox.collect(&mut letters);
        for Letter { partition: index, consumer, event } in letters.drain(..) {
            if self.feeds[index as usize]
                .attachment
                .as_ref()
                .is_none_or(|current| current.consumer != consumer)
            {
                continue;
            }
            match event {
                FeedEvent::Attached(()) => {
                    self.feeds[index as usize].turned_down = false;
                    self.make_due(index);
                }
                FeedEvent::Waiting(()) if self.memory.round(self.room(), out.len()).is_some() => {
                    self.make_due(index)
                }
                // Pulling nothing lets the leader turn to its next consumer.
                FeedEvent::Waiting(()) => _ = self.speaker(index).pull(Budget::default(), 0),
                FeedEvent::Delivered(delivery) => self.deliver(index, delivery, out),
                FeedEvent::Expired(it) => {
                    self.change_held(index, |feed| feed.expire(&it.sequences))
                }
                FeedEvent::Recalled(it) => {
                    self.change_held(index, |feed| feed.orphan(&it.sequences))
                }
                FeedEvent::Detached(()) => {
                    let feed = &mut self.feeds[index as usize];
                    feed.turned_down = feed.phase() == Some(Phase::Attaching);
                    self.detach(index, None);
                }
                FeedEvent::Dismissed(()) => {
                    self.detach(index, None);
                    self.dismissed = true;
                }
            }
        }
        self.letters = letters;
    }

    fn make_due(&mut self, index: u32) {
        self.feeds[index as usize].set_phase(Phase::Due);
        self.due.push_back(index);
    }

    fn deliver(
        &mut self,
        index: u32,
        Delivery { mut frames, sequences, again, kept_back }: Delivery,
        out: &mut Vec<u8>,
    ) {
        if let Some(Phase::Pulling { asked, bytes }) = self.feeds[index as usize].phase() {
            self.asked -= asked;
            self.memory.promised -= bytes;
            if asked > 0 {
                self.memory.answered(kept_back as usize);
            }
        }
        // RDY may have been lowered since the pull.
        let room = self.counts.ready.saturating_sub(self.counts.in_flight) as usize;
        let (taken, surplus) = sequences.split_at(room.min(sequences.len()));
        if !surplus.is_empty() {
            frames.truncate(frame::length_of_first(taken.len(), &frames));
            self.speaker(index).give_back(surplus);
        }
        self.change_held(index, |feed| feed.hold(taken));
        self.counts.messages += taken.len() as u64;
        match out.is_empty() && !frames.is_empty() {
            true => *out = frames.into(),
            false => out.extend_from_slice(&frames),
        }
        match again {
            true => self.make_due(index),
            false => self.feeds[index as usize].set_phase(Phase::Idle),
        }
    }
}
