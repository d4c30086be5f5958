//! A replica that does not lead: it copies the leader's log, and stands when it stops hearing it.

use std::{collections::BTreeMap, time::Duration};

use nsq_cluster::BrokerId;
use nsq_log::{Epoch, Offset, Run};

use super::{
    Body, Replica, Vote,
    election::{candidacy, is_outdone},
    message::{Ack, Append, Lead},
};
use crate::{Instant, Storage, journal::EpochStart, time::Alarm};

/// How long a new leader has to make itself heard.
const GRACE: Duration = Duration::from_secs(1);
/// Keeps candidates from all swapping at once.
const STAGGER: Duration = Duration::from_millis(30);
const POLL_TIME: Duration = Duration::from_millis(100);
const MAX_POLL_PAUSE: Duration = Duration::from_secs(1);
/// For this many polls, about 4 s, a copy that has just been opened gives way to a better log.
const MODEST_POLLS: u32 = 12;

#[derive(Debug)]
enum Vigil {
    Hearing,
    /// Polls the others at this time.
    Waiting(Instant),
    Polling {
        ends: Instant,
        votes: BTreeMap<BrokerId, Vote>,
    },
}

#[derive(Debug)]
pub(crate) struct Follower {
    vigil: Vigil,
    polls: u32,
    /// Once our log is known to be a prefix of the leader's: the offset that must come next.
    expected: Option<Offset>,
    acked: Option<(Offset, bool)>,
    /// From a leader whom the metadata store has not shown us yet.
    early: Option<(BrokerId, Epoch, Lead)>,
}

impl Follower {
    pub fn new<S: Storage, W>(replica: &Replica<S, W>, now: Instant) -> Self {
        // A leader that has restarted, and the first leader of a new partition, wait for nobody.
        let first = replica.state().map(|state| &state.leader.broker);
        let first = first.or(replica.assignment.as_ref().map(|assignment| &assignment.leader));
        let wait =
            if first == Some(&replica.me) { Duration::ZERO } else { GRACE + stagger(replica) };
        Self {
            vigil: Vigil::Waiting(now + wait),
            polls: 0,
            expected: None,
            acked: None,
            early: None,
        }
    }

    /// The state names a new epoch.
    pub fn start_over<S: Storage, W>(&mut self, replica: &mut Replica<S, W>, now: Instant) {
        let early = std::mem::replace(self, Self::new(replica, now)).early;
        if let Some((from, epoch, lead)) = early {
            self.receive(replica, &from, epoch, Body::Lead(lead), now);
        }
    }

    pub fn hears_leader(&self) -> bool {
        matches!(self.vigil, Vigil::Hearing)
    }

    fn stop_hearing<S: Storage, W>(&mut self, replica: &Replica<S, W>, at: Instant) {
        if self.hears_leader() {
            self.vigil = Vigil::Waiting(at + stagger(replica));
        }
    }

    pub fn link_changed<S: Storage, W>(
        &mut self,
        replica: &Replica<S, W>,
        peer: &BrokerId,
        up: bool,
        now: Instant,
    ) {
        if !up && replica.state().is_some_and(|state| state.leader.broker == *peer) {
            self.stop_hearing(replica, now);
        }
    }

    pub fn receive<S: Storage, W>(
        &mut self,
        replica: &mut Replica<S, W>,
        from: &BrokerId,
        epoch: Epoch,
        body: Body,
        now: Instant,
    ) {
        let from_leader = replica
            .state()
            .is_some_and(|state| state.epoch == epoch && state.leader.broker == *from);
        if epoch > replica.epoch() {
            // Our state is old. If no newer one comes, a swap that fails will bring it.
            self.stop_hearing(replica, now + GRACE);
        }
        match body {
            Body::Lead(lead) if from_leader => self.follow(replica, from, &lead, now),
            Body::Lead(lead) if epoch > replica.epoch() => {
                self.early = Some((from.clone(), epoch, lead))
            }
            Body::Append(append) if from_leader => self.append(replica, append),
            Body::Poll(()) if from_leader => self.stop_hearing(replica, now),
            Body::Vote(vote) if epoch == replica.epoch() => {
                if let Vigil::Polling { votes, .. } = &mut self.vigil {
                    votes.insert(from.clone(), vote);
                }
            }
            _ => {}
        }
    }

    fn follow<S: Storage, W>(
        &mut self,
        replica: &mut Replica<S, W>,
        leader: &BrokerId,
        lead: &Lead,
        now: Instant,
    ) {
        let journal = &mut replica.journal;
        let shared = shared_prefix(&journal.ledger.epochs, journal.end(), &lead.epochs);
        if replica.commit > shared.max(lead.start) {
            tracing::error!(topic = %replica.topic.name, "not following a leader that lacks committed messages");
            return replica.send(leader, replica.epoch(), Body::Vote(replica.vote(false)));
        }
        let keep = shared.min(journal.storage.damaged_at().unwrap_or(shared));
        // What ends before the leader's log begins cannot be continued, nor a lost first file put back.
        let headless = journal.lacks_head() && journal.start() > lead.start;
        if headless && journal.storage.damaged_at().is_none() {
            // The leader may remember what this copy had stored, so it needs a new id first.
            return journal.storage.report_missing_head(None);
        }
        journal.cut(if keep < lead.start || headless { Offset(0) } else { keep });
        journal.storage.forget_damage();
        replica.commit = replica.commit.min(journal.end());
        self.expected = Some(journal.end().max(lead.start));
        (self.vigil, self.polls) = (Vigil::Hearing, 0);
        if lead.withdrawn {
            self.stop_hearing(replica, now);
        }
        self.ack(replica, self.expected);
    }

    fn append<S: Storage, W>(&mut self, replica: &mut Replica<S, W>, append: Append) {
        let Some(expected) = self.expected else { return };
        // Anything else is a repeat, or follows a loss that the leader will notice and mend.
        let repeated = expected - append.offset;
        if append.offset <= expected && repeated < append.batches.len() as u64 {
            let run = Run::checked(expected, append.batches.slice(repeated as usize..));
            if !run.is_empty() {
                replica.journal.extend(&run);
                self.expected = Some(run.end());
            }
        }
        replica.commit = replica.commit.max(append.commit.min(replica.journal.end()));
    }

    fn ack<S: Storage, W>(&mut self, replica: &mut Replica<S, W>, resume: Option<Offset>) {
        let (storage, leaving) = (&replica.journal.storage, replica.leaving);
        let ack = Ack { copy: storage.copy(), stored: storage.stored(), resume, leaving };
        if (self.acked.replace((ack.stored, leaving)) != self.acked || resume.is_some())
            && let Some(state) = replica.state()
        {
            replica.send(&state.leader.broker.clone(), state.epoch, Body::Ack(ack));
        }
    }

    pub fn advance<S: Storage, W>(
        &mut self,
        replica: &mut Replica<S, W>,
        now: Instant,
        alarm: &mut Alarm,
    ) {
        if self.expected.is_some() {
            self.ack(replica, None);
        }
        if replica.leaving || self.hears_leader() || !replica.swaps.is_free(alarm) {
            return;
        }
        if let Vigil::Waiting(at) = self.vigil
            && alarm.passed(at)
        {
            for other in replica.others() {
                replica.send(&other, replica.epoch(), Body::Poll(()));
            }
            self.vigil = Vigil::Polling { ends: now + POLL_TIME, votes: BTreeMap::new() };
        }
        let Vigil::Polling { ends, votes } = &mut self.vigil else { return };
        votes.insert(replica.me.clone(), replica.vote(false));
        let leader = replica.state().map(|state| &state.leader.broker);
        let heard_all =
            replica.others().iter().all(|other| votes.contains_key(other) || Some(other) == leader);
        // Commit points die with their processes, and a disk may have lost its tail unnoticed.
        let gives_way = replica.commit == Offset(0)
            && self.polls < MODEST_POLLS
            && replica.state().is_some_and(|state| is_outdone(&replica.me, state, votes));
        let lacks_commit = votes.values().any(|vote| replica.lacks_commit_of(vote));
        let next =
            candidacy(&replica.member(), replica.state(), replica.topic.config.min_in_sync, votes)
                .filter(|_| !gives_way && !lacks_commit);
        let decided = heard_all && next.is_some();
        if !decided && !alarm.passed(*ends) {
            return;
        }
        if let Some(next) = next {
            replica.propose(next, now);
        }
        self.polls = self.polls.saturating_add(1);
        self.vigil =
            Vigil::Waiting(alarm.after((STAGGER * self.polls.min(100)).min(MAX_POLL_PAUSE)));
    }
}

/// The preferred leader goes first, then the others in their assigned order.
fn stagger<S: Storage, W>(replica: &Replica<S, W>) -> Duration {
    let leader = replica.state().map(|state| &state.leader.broker);
    let preferred = replica.assignment.iter().map(|assignment| &assignment.leader);
    let mut order = preferred.chain(replica.wanted()).filter(|broker| Some(*broker) != leader);
    STAGGER
        * order.position(|broker| *broker == replica.me).unwrap_or(replica.wanted().len()) as u32
}

/// Where our log departs from the leader's. Only one process writes in an epoch, so two logs agree
/// as far as both go in the last epoch that they share.
fn shared_prefix(ours: &[EpochStart], our_end: Offset, leaders: &[EpochStart]) -> Offset {
    let end_in =
        |history: &[EpochStart], index: usize| history.get(index + 1).map(|next| next.offset);
    let shared = ours.iter().enumerate().rev().find_map(|(index, start)| {
        let theirs = leaders.iter().position(|other| other.epoch == start.epoch)?;
        let end = end_in(ours, index).unwrap_or(our_end);
        Some(end.min(end_in(leaders, theirs).unwrap_or(end)))
    });
    shared.unwrap_or(Offset(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn logs_agree_up_to_the_end_of_their_last_shared_epoch() {
        let history = |starts: &[(u64, u64)]| -> Vec<_> {
            starts
                .iter()
                .map(|&(epoch, offset)| EpochStart { epoch: Epoch(epoch), offset: Offset(offset) })
                .collect()
        };
        let leaders = history(&[(1, 0), (3, 50), (5, 80)]);
        let shared =
            |ours: &[(u64, u64)], end| shared_prefix(&history(ours), Offset(end), &leaders).0;
        assert_eq!(shared(&[], 0), 0);
        assert_eq!(shared(&[(1, 0)], 40), 40);
        assert_eq!(shared(&[(1, 0)], 70), 50);
        assert_eq!(shared(&[(1, 0), (2, 30)], 70), 30);
        assert_eq!(shared(&[(1, 0), (3, 50), (4, 60)], 99), 60);
        assert_eq!(shared(&[(1, 0), (3, 50), (5, 80)], 99), 99);
        assert_eq!(shared(&[(2, 0)], 70), 0);
    }
}
