//! A subscription's tie to one partition, through any number of leaders.

use foldhash::HashSet;
use nsq_partition::{Budget, ConsumerId, Departure};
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
    pub held: HashSet<u64>,
    /// What it has from earlier leaders. Answering these is no error, as the client did no wrong.
    orphans: HashSet<u64>,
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
        let held: Vec<_> = self.held.iter().copied().collect();
        self.orphan(&held);
    }

    /// The leader has taken these back, though the client did no wrong.
    pub fn orphan(&mut self, sequences: &[u64]) {
        if self.orphans.len() > MAX_ORPHANS {
            self.orphans.clear();
        }
        self.orphans.extend(sequences.iter().filter(|it| self.held.remove(it)));
    }

    /// Returns whether the client had the message.
    #[inline]
    pub fn answer(&mut self, sequence: u64, answer: Answer) -> bool {
        let had = |set: &mut HashSet<u64>| match answer {
            Answer::Touch => set.contains(&sequence),
            _ => set.remove(&sequence),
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

    pub fn pull(&mut self, budget: Budget) {
        self.set_phase(Phase::Pulling { asked: budget.messages });
        self.request.set_budget(budget);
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
