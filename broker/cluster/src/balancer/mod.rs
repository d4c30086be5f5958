//! The balancer: runs the planner whenever the view changes, and writes its moves.
//!
//! Any number may run. One holds the election key, and every write is guarded by that key. The
//! others keep their timers running, so that a takeover loses no time.

mod attendance;
mod policy;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::time::sleep;

pub use self::policy::{BalancingPolicy, PlanningRound};
use crate::{
    Store, StoreError, View,
    store::{Status, Term},
};

/// How often timers are looked at when nothing changes.
const TICK: Duration = Duration::from_millis(250);
/// Lets a burst of changes gather into one round.
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BalancerConfig {
    /// Stored in the election key, to show who is balancing.
    pub name: String,
    /// How long a broker may be absent before its replicas are rebuilt elsewhere.
    pub replace_after: Duration,
}

/// Campaigns and balances until it is dropped.
pub async fn run_balancer(store: Store, config: BalancerConfig) {
    let (mut views, statuses) = (store.watch(), store.status());
    let mut balancer = Balancer {
        policy: BalancingPolicy::new(config.replace_after, Instant::now()),
        store,
        name: config.name,
        term: None,
    };
    loop {
        let view = views.borrow_and_update().clone();
        let status = statuses.borrow().clone();
        let began = Instant::now();
        if let Err(error) = balancer.round(view, status).await {
            tracing::warn!(%error, "the balancer will try again");
            sleep(TICK).await;
        }
        // Planning a large cluster takes a while, and must leave the processor to its host.
        sleep((4 * began.elapsed()).clamp(SHORTEST_PAUSE, TICK)).await;
        tokio::time::timeout(TICK, views.changed()).await.ok();
    }
}

struct Balancer {
    store: Store,
    name: String,
    policy: BalancingPolicy,
    term: Option<Term>,
}

impl Balancer {
    async fn round(&mut self, view: Arc<View>, status: Status) -> Result<(), StoreError> {
        let round = self.policy.observe(view, status.session, Instant::now());
        if status.session.is_none() {
            return Ok(());
        }
        if self.term.take_if(|term| status.term != Some(term.revision)).is_some() {
            tracing::info!(name = self.name, "no longer the balancer");
        }
        let Some(term) = &self.term else {
            if status.term.is_none() {
                self.term = self.store.campaign(&self.name).await?;
                self.term.iter().for_each(|_| tracing::info!(name = self.name, "now the balancer"));
            }
            return Ok(());
        };
        let Some(round) = round else { return Ok(()) };
        let planning = move || (round.moves(status.unreadable), round);
        let (moves, round) = match tokio::task::spawn_blocking(planning).await {
            Ok(planned) => planned,
            Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            Err(_shutting_down) => return Ok(()),
        };
        if moves.is_empty() {
            self.policy.rest_after(round);
        } else if self.store.write_moves(Some(term), &moves).await? {
            tracing::info!(partitions = moves.len(), "wrote new assignments");
            tracing::debug!(?moves);
        }
        Ok(())
    }
}
