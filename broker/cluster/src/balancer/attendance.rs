//! How long each broker has been away, or back. This is all that the balancer remembers, and
//! forgetting it delays a replacement or hastens a handover, no more.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use crate::{BrokerId, View, planner::Conditions, store::LEASE_TTL};

/// How long a broker that was away must stay live before it is given leadership back.
const RECOVERY: Duration = Duration::from_secs(60);
/// How long brokers have to find the store again after an outage, perhaps through cached DNS.
const GRACE_AFTER_OUTAGE: Duration = Duration::from_secs(30);
/// This process may have started just after an outage.
const GRACE_AT_START: Duration = LEASE_TTL.saturating_mul(2);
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
    grace_left: Duration,
    observed_at: Instant,
}

impl Attendance {
    pub fn new(replace_after: Duration, now: Instant) -> Self {
        Self {
            replace_after,
            records: BTreeMap::new(),
            session: None,
            grace_left: GRACE_AT_START,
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
        match self.session.replace(session?) {
            None => step = Duration::ZERO,
            last if last != session => {
                (self.grace_left, step) = (GRACE_AFTER_OUTAGE, Duration::ZERO)
            }
            Some(_) => self.grace_left = self.grace_left.saturating_sub(step),
        }
        self.records.retain(|id, _| view.brokers.contains_key(id));
        let mut trusted = true;
        for (id, broker) in view.brokers.iter().filter(|(_, b)| b.live || b.registration.is_some())
        {
            let record = match (self.records.get(id), broker.live) {
                (None, true) => continue,
                (Some(Record::Away(_)), true) => Record::Back(Duration::ZERO),
                (Some(Record::Back(time)), true) => Record::Back(*time + step),
                (Some(Record::Away(time)), false) => Record::Away(*time + step),
                (_, false) if !self.grace_left.is_zero() => {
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

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::BrokerView;

    struct Watcher {
        attendance: Attendance,
        now: Instant,
    }

    impl Watcher {
        fn new() -> Self {
            let now = Instant::now();
            Self { attendance: Attendance::new(Duration::from_secs(300), now), now }
        }

        /// Observes one broker once a second, and says what it is at the end.
        fn see(&mut self, live: bool, session: Option<u64>, seconds: u32) -> &'static str {
            let registration = Some(Default::default());
            let broker = Arc::new(BrokerView { registration, live, ..Default::default() });
            let view = View { brokers: [(BrokerId::new("a"), broker)].into(), ..View::default() };
            let mut conditions = None;
            for _ in 0..seconds {
                self.now += Duration::from_secs(1);
                conditions = self.attendance.observe(&view, session, self.now);
            }
            match conditions {
                None => "unknown",
                Some(conditions) if !conditions.lost.is_empty() => "lost",
                Some(conditions) if !conditions.recovering.is_empty() => "recovering",
                Some(_) => "as it seems",
            }
        }
    }

    #[test]
    fn a_broker_is_lost_after_the_set_time_and_recovers_for_a_minute() {
        let mut watcher = Watcher::new();
        assert_eq!(watcher.see(true, Some(1), 1), "as it seems");
        watcher.see(true, Some(1), 20);
        assert_eq!(watcher.see(false, Some(1), 300), "as it seems");
        assert_eq!(watcher.see(false, Some(1), 1), "lost");
        assert_eq!(watcher.see(true, Some(1), 59), "recovering");
        watcher.see(false, Some(1), 1);
        assert_eq!(watcher.see(true, Some(1), 60), "recovering");
        assert_eq!(watcher.see(true, Some(1), 1), "as it seems");
    }

    #[test]
    fn neither_an_outage_nor_a_pause_counts_as_absence() {
        let mut watcher = Watcher::new();
        watcher.see(true, Some(1), 20);
        watcher.see(false, Some(1), 200);
        assert_eq!(watcher.see(false, None, 1000), "unknown");
        assert_eq!(watcher.see(false, Some(2), 50), "as it seems");
        watcher.now += Duration::from_secs(1000);
        assert_eq!(watcher.see(false, Some(2), 40), "as it seems");
        assert_eq!(watcher.see(false, Some(2), 20), "lost");
    }

    #[test]
    fn a_lease_that_lapses_in_an_outage_is_forgiven() {
        let mut watcher = Watcher::new();
        assert_eq!(watcher.see(false, Some(1), 10), "unknown");
        assert_eq!(watcher.see(true, Some(1), 1), "as it seems");

        assert_eq!(watcher.see(false, Some(2), 28), "unknown");
        assert_eq!(watcher.see(true, Some(2), 1), "as it seems");

        assert_eq!(watcher.see(false, Some(3), 30), "unknown");
        assert_eq!(watcher.see(false, Some(3), 1), "as it seems");
        assert_eq!(watcher.see(true, Some(3), 1), "recovering");
    }
}
