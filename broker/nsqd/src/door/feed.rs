//! A subscription's tie to one partition, through any number of leaders.

use nsq_log::Sequence;
use nsq_partition::{Budget, ConsumerId, Departure, SequenceMap};
use nsq_protocol::Answer;

use super::{Address, route::Route};
use crate::peer::{Attach, FeedRequest};

/// Past this many, the orphans are forgotten. Only a client that never answers gets there.
const MAX_ORPHANS: usize = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Attaching,
    /// The leader will say when messages wait.
    Idle,
    /// Messages may wait, and it is in line for the consumer's room.
    Due,
    Pulling {
        asked: u32,
        /// The most that it can bring.
        bytes: usize,
    },
}

pub(super) struct Attachment {
    pub route: Route,
    pub consumer: ConsumerId,
    pub phase: Phase,
}

pub(super) struct Feed {
    address: Address,
    pub attachment: Option<Attachment>,
    /// The leader is there and has turned us down. It may not know the channel yet.
    pub turned_down: bool,
    /// What the client has from the present leader and has not answered.
    held: SequenceMap<()>,
    /// What it has from earlier leaders. Answering these is no error, as the client did no wrong.
    orphans: SequenceMap<()>,
    /// Gathers until it is sent.
    request: FeedRequest,
}

impl Feed {
    pub fn new(address: Address) -> Self {
        let (held, orphans, request) = Default::default();
        Self { address, attachment: None, turned_down: false, held, orphans, request }
    }

    pub fn phase(&self) -> Option<Phase> {
        self.attachment.as_ref().map(|attachment| attachment.phase)
    }

    pub fn set_phase(&mut self, phase: Phase) {
        self.attachment.iter_mut().for_each(|attachment| attachment.phase = phase);
    }

    pub fn attach(&mut self, route: Route, attach: Attach) {
        // Random, so that no two brokers choose the same.
        let consumer = ConsumerId(rand::random());
        self.attachment = Some(Attachment { route, consumer, phase: Phase::Attaching });
        self.request.attach = Some(attach);
        self.send();
    }

    /// Leaves the present leader, if it has not let go of us already.
    pub fn detach(&mut self, departure: Option<Departure>) {
        let finished = self.request.answers.iter().filter(|(_, answer)| *answer == Answer::Finish);
        let mut late: Vec<_> = finished.map(|(sequence, _)| sequence.0).collect();
        late.extend(&self.request.late_finishes);
        if let Some(departure) = departure {
            self.request.set_departure(departure);
            self.send();
        }
        self.attachment = None;
        self.request = FeedRequest::default();
        self.request.late_finishes = late;
        let held: Vec<_> = self.held.iter().map(|(sequence, ())| sequence.0).collect();
        self.orphan(&held);
    }

    pub fn in_flight(&self) -> u32 {
        self.held.len() as u32
    }

    pub fn hold(&mut self, sequences: &[u64]) {
        sequences.iter().for_each(|&it| self.held.insert(Sequence(it), ()));
    }

    pub fn expire(&mut self, sequences: &[u64]) {
        sequences.iter().for_each(|&it| _ = self.held.remove(Sequence(it)));
    }

    /// The leader has taken these back, though the client did no wrong.
    pub fn orphan(&mut self, sequences: &[u64]) {
        if self.orphans.len() > MAX_ORPHANS {
            self.orphans = SequenceMap::default();
        }
        for sequence in sequences.iter().copied().map(Sequence) {
            if self.held.remove(sequence).is_some() {
                self.orphans.insert(sequence, ());
            }
        }
    }

    /// Returns whether the client had the message.
    #[inline]
    pub fn answer(&mut self, sequence: u64, answer: Answer) -> bool {
        let had = |set: &mut SequenceMap<()>| match answer {
            Answer::Touch => set.get(Sequence(sequence)).is_some(),
            _ => set.remove(Sequence(sequence)).is_some(),
        };
        if had(&mut self.held) {
            self.request.answers.push(sequence, answer);
            return true;
        }
        let orphaned = had(&mut self.orphans);
        if orphaned && answer == Answer::Finish {
            self.request.late_finishes.push(sequence);
        }
        orphaned
    }

    pub fn give_back(&mut self, sequences: &[u64]) {
        self.request.given_back.extend(sequences);
    }

    /// Returns the most bytes that it can bring.
    pub fn pull(&mut self, budget: Budget, largest_message: usize) -> usize {
        let by_count = budget.messages as usize * largest_message;
        let bytes = by_count.min(budget.bytes as usize + largest_message);
        self.set_phase(Phase::Pulling { asked: budget.messages, bytes });
        self.request.set_budget(budget, largest_message);
        bytes
    }

    pub fn has_request(&self) -> bool {
        !self.request.is_empty()
    }

    pub fn send(&mut self) {
        if let Some(Attachment { route, consumer, .. }) = &self.attachment
            && !self.request.is_empty()
        {
            route.request(*consumer, std::mem::take(&mut self.request), &self.address);
        }
    }
}
