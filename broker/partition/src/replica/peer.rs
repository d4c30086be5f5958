//! What a leader knows of one other replica, and the stream of batches to it.

use std::time::Duration;

use nsq_cluster::{BrokerId, CopyId, Member};
use nsq_log::{Epoch, Offset, Run};

use super::{
    Body, Replica,
    message::{Ack, Append, Lead},
};
use crate::{Access, Instant, Lane, Storage, time::Alarm};

/// How long a replica has to answer a new leader.
const FIRST_ANSWER: Duration = Duration::from_secs(1);
/// How long one that is connected may go without storing anything that it lacks.
const STALL: Duration = Duration::from_secs(3);
/// After this long without progress, a message may have been lost.
const RESEND: Duration = Duration::from_millis(500);
const FIRST_PROBE_PAUSE: Duration = Duration::from_millis(10);
const MAX_PROBE_PAUSE: Duration = Duration::from_secs(5);
/// Lets the commit point ride with the next batch if one comes soon.
const COMMIT_NOTICE: Duration = Duration::from_millis(100);
const WINDOW_BYTES: u64 = 16 << 20;
const CATCH_UP_WINDOW_BYTES: u64 = 4 << 20;
/// A copy this close to the commit point can be waited for without a long pause.
const NEAR_BYTES: u64 = 1 << 20;
const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(10);
/// A copy that stays in sync this long is forgiven its evictions.
const HEALTHY: Duration = Duration::from_secs(60);

#[derive(Debug)]
enum Flow {
    /// We do not know where its log ends.
    Probing {
        at: Instant,
        pause: Duration,
    },
    Streaming {
        next: Offset,
        lane: Lane,
    },
}

#[derive(Debug)]
pub(super) struct Peer {
    pub broker: BrokerId,
    copy: Option<CopyId>,
    stored: Offset,
    flow: Flow,
    connected: bool,
    pub leaving: bool,
    /// It counts as failed from then on, unless it makes progress.
    fails_at: Option<Instant>,
    resend_at: Option<Instant>,
    commit_sent: Offset,
    notice_at: Option<Instant>,
    rejoin_at: Instant,
    backoff: Duration,
}

impl Peer {
    pub fn new(broker: BrokerId, now: Instant) -> Self {
        Self {
            broker,
            copy: None,
            stored: Offset(0),
            flow: Flow::Probing { at: now, pause: FIRST_PROBE_PAUSE },
            connected: false,
            leaving: false,
            fails_at: Some(now + FIRST_ANSWER),
            resend_at: None,
            commit_sent: Offset(0),
            notice_at: None,
            rejoin_at: now,
            backoff: Duration::ZERO,
        }
    }

    pub fn member(&self) -> Option<Member> {
        self.copy.map(|copy| Member { broker: self.broker.clone(), copy })
    }

    /// How far `copy` has stored this epoch's log, if that is the copy we are talking to.
    pub fn stored_by(&self, copy: CopyId) -> Option<Offset> {
        (self.copy == Some(copy)).then_some(self.stored)
    }

    /// Whether `copy` is no longer worth waiting for.
    pub fn has_failed(&self, copy: CopyId, alarm: &mut Alarm) -> bool {
        self.copy.is_some_and(|known| known != copy)
            || self.fails_at.is_some_and(|at| alarm.passed(at))
    }

    /// Whether `copy` is there, keeps up and means to stay.
    pub fn is_healthy(&self, copy: CopyId, alarm: &mut Alarm) -> bool {
        self.connected && !self.leaving && !self.has_failed(copy, alarm)
    }

    pub fn could_join(&self, commit: Offset, alarm: &mut Alarm) -> bool {
        commit - self.stored <= NEAR_BYTES
            && self.copy.is_some_and(|copy| self.is_healthy(copy, alarm))
            && alarm.passed(self.rejoin_at)
    }

    pub fn back_off(&mut self, now: Instant) {
        let forgiven = now.since(self.rejoin_at) > HEALTHY;
        self.backoff = if forgiven {
            FIRST_BACKOFF
        } else {
            (2 * self.backoff).clamp(FIRST_BACKOFF, MAX_BACKOFF)
        };
        self.rejoin_at = now + self.backoff;
    }

    pub fn probe(&mut self, now: Instant) {
        self.flow = Flow::Probing { at: now, pause: FIRST_PROBE_PAUSE };
    }

    pub fn link_changed(&mut self, up: bool, now: Instant) {
        self.probe(now);
        if !up {
            (self.connected, self.fails_at) = (false, Some(now));
        }
    }

    pub fn acked(&mut self, ack: Ack) {
        if self.copy.replace(ack.copy) != Some(ack.copy) {
            (self.stored, self.connected) = (Offset(0), false);
        }
        if ack.stored > self.stored || !self.connected {
            (self.fails_at, self.resend_at) = (None, None);
        }
        (self.stored, self.leaving, self.connected) =
            (self.stored.max(ack.stored), ack.leaving, true);
        if let (Flow::Probing { .. }, Some(next)) = (&self.flow, ack.resume) {
            (self.flow, self.resend_at) = (Flow::Streaming { next, lane: Lane::Live }, None);
        }
    }

    /// Sends what it should get next. `fresh` is the run that was just written.
    pub fn pump<S: Storage, W>(
        &mut self,
        replica: &mut Replica<S, W>,
        (epoch, withdrawn): (Epoch, bool),
        (fresh, awaited): (Option<&Run>, bool),
        alarm: &mut Alarm,
    ) {
        let (start, end) = (replica.journal.start(), replica.journal.end());
        if self.stored < end {
            self.fails_at.get_or_insert_with(|| alarm.after(STALL));
        }
        if let Flow::Streaming { next, .. } = self.flow
            && (next < start || (self.stored < end && alarm.lapsed(&mut self.resend_at, RESEND)))
        {
            self.probe(Instant::default());
        }
        let (next, lane) = match &mut self.flow {
            Flow::Streaming { next, lane } => (next, lane),
            Flow::Probing { at, pause } => {
                if alarm.passed(*at) {
                    let lead = Lead {
                        epochs: replica.journal.ledger.epochs_with(epoch),
                        start,
                        withdrawn,
                    };
                    replica.send(&self.broker, epoch, Body::Lead(lead));
                    (*at, *pause) = (alarm.after(*pause), (2 * *pause).min(MAX_PROBE_PAUSE));
                }
                return;
            }
        };

        let commit = replica.commit;
        while *next < end {
            let unstored = *next - self.stored.max(start);
            let wanted =
                if awaited || end - *next <= NEAR_BYTES { Lane::Live } else { Lane::CatchUp };
            let window = if wanted == Lane::Live { WINDOW_BYTES } else { CATCH_UP_WINDOW_BYTES };
            // The lanes do not keep order with each other, so one is drained before the other is used.
            if unstored >= window || (wanted != *lane && unstored > 0) {
                break;
            }
            let run = fresh.and_then(|run| run.from(*next));
            let Some(run) =
                run.or_else(|| replica.journal.storage.fetch(*next, Access::Sequential))
            else {
                break;
            };
            let append = Append { offset: *next, batches: run.bytes().clone(), commit };
            replica.send_on(wanted, &self.broker, epoch, Body::Append(append));
            (*next, *lane) = (run.end(), wanted);
            (self.commit_sent, self.notice_at) = (commit, None);
        }
        if self.commit_sent < commit && alarm.lapsed(&mut self.notice_at, COMMIT_NOTICE) {
            replica.send(
                &self.broker,
                epoch,
                Body::Append(Append { offset: *next, commit, ..Append::default() }),
            );
            (self.commit_sent, self.notice_at) = (commit, None);
        }
    }
}
