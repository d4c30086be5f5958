//! How long each broker has been away, or back. This is all that the balancer remembers, and
//! forgetting it delays a replacement or hastens a handover, no more.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use crate::{BrokerId, View, planner::Conditions, store::LEASE_TTL};

/// How long a broker that was away must stay live before it is given leadership back.
const RECOVERY: Duration = Duration::from_secs(60);
/// How long brokers have to renew or replace their leases after the store comes back.
const GRACE: Duration = LEASE_TTL.saturating_mul(2);
/// A longer gap between observations means that this process was stopped, and saw nothing.
const LONGEST_STEP: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
enum Record {
    Away(Duration),
    Back(Duration),
}

pub(super) struct Attendance {
    replace_after: Duration,
    /// No entry for a broker in good standing, as a new one is.
    records: BTreeMap<BrokerId, Record>,
    session: Option<u64>,
    connected_for: Duration,
    observed_at: Instant,
}

impl Attendance {
    pub fn new(replace_after: Duration, now: Instant) -> Self {
        Self {
            replace_after,
            records: BTreeMap::new(),
            session: None,
            connected_for: Duration::ZERO,
            observed_at: now,
        }
    }

    /// Returns `None` while the view's liveness cannot be trusted: during an outage, and just
    /// after one if a broker has gone missing.
    pub fn observe(
        &mut self,
        view: &View,
        session: Option<u64>,
        now: Instant,
    ) -> Option<Conditions> {
        let mut step = (now - self.observed_at).min(LONGEST_STEP);
        self.observed_at = now;
        if std::mem::replace(&mut self.session, session) != session {
            (self.connected_for, step) = (Duration::ZERO, Duration::ZERO);
        }
        session?;
        self.connected_for += step;
        self.records.retain(|id, _| view.brokers.contains_key(id));
        let mut trusted = true;
        for (id, broker) in view.brokers.iter().filter(|(_, b)| b.live || b.registration.is_some())
        {
            let record = match (self.records.get(id), broker.live) {
                (None, true) => continue,
                (Some(Record::Away(_)), true) => Record::Back(Duration::ZERO),
                (Some(Record::Back(time)), true) => Record::Back(*time + step),
                (Some(Record::Away(time)), false) => Record::Away(*time + step),
                (_, false) if self.connected_for < GRACE => {
                    trusted = false;
                    continue;
                }
                (_, false) => Record::Away(Duration::ZERO),
            };
            self.records.insert(id.clone(), record);
        }
        self.records.retain(|_, record| !matches!(record, Record::Back(time) if *time >= RECOVERY));
        trusted.then(|| self.conditions())
    }

    fn conditions(&self) -> Conditions {
        let mut conditions = Conditions::default();
        for (id, record) in &self.records {
            match record {
                Record::Away(time) if *time < self.replace_after => continue,
                Record::Away(_) => conditions.lost.insert(id.clone()),
                Record::Back(_) => conditions.recovering.insert(id.clone()),
            };
        }
        conditions
    }
}
