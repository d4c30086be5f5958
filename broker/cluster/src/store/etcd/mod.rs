//! The etcd backend.
//!
//! tonic's balancer picks endpoints at random and keeps picking dead ones, so it is not used.
//! Instead all endpoints are dialled at once, and the first member to answer gets the watch and
//! every request for as long as it answers probes. Then all are dialled afresh, which also
//! resolves their names again.

mod batcher;
mod config;
mod member;

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use tokio::{sync::watch, task::JoinSet, time::sleep};

pub use self::config::{EtcdConfig, TlsIdentity};
use self::{batcher::Batcher, member::Member};
use super::{
    StoreError,
    backend::{Backend, LeaseId, Outcome, Reply, Transaction},
    mirror::Mirror,
};
use crate::{InvalidConfig, Revision, validation::validate_segment};

const PROBE_INTERVAL: Duration = Duration::from_millis(500);
const REDIAL_PAUSE: Duration = Duration::from_millis(200);

pub(super) struct EtcdBackend {
    member: watch::Receiver<Option<Batcher>>,
    _follower: JoinSet<()>,
}

impl EtcdBackend {
    pub async fn connect(config: EtcdConfig, mirror: Arc<Mirror>) -> Result<Self, StoreError> {
        validate_segment("clusterId", &config.cluster_id)?;
        if config.endpoints.is_empty() {
            return Err(InvalidConfig::new("endpoints", "must not be empty").into());
        }
        let follower = Follower { config, mirror, member: watch::Sender::new(None) };
        let session = follower.open().await?;
        let member = follower.member.subscribe();
        let mut task = JoinSet::new();
        task.spawn(follower.run(session));
        Ok(Self { member, _follower: task })
    }

    /// Sends a request once there is a member, and gives up on it when that member is abandoned.
    fn call<'a, T, F>(&'a self, request: impl FnOnce(Batcher) -> F + Send + 'a) -> Reply<'a, T>
    where
        F: Future<Output = Result<T, StoreError>> + Send,
    {
        let mut current = self.member.clone();
        async move {
            let member = current.wait_for(Option::is_some).await.ok().and_then(|m| m.clone());
            let lost = || StoreError::Unavailable("lost the connection to etcd".into());
            let member = member.ok_or_else(lost)?;
            tokio::select! {
                biased;
                result = request(member) => result,
                _ = current.changed() => Err(lost()),
            }
        }
        .boxed()
    }
}

impl Backend for EtcdBackend {
    fn transact(&self, transaction: Transaction) -> Reply<'_, Outcome> {
        self.call(|to| to.transact(transaction))
    }

    fn grant(&self, ttl: Duration) -> Reply<'_, LeaseId> {
        self.call(move |to| to.member.grant(ttl))
    }

    fn renew(&self, lease: LeaseId) -> Reply<'_, bool> {
        self.call(move |to| to.member.renew(lease))
    }

    fn revoke(&self, lease: LeaseId) -> Reply<'_, ()> {
        self.call(move |to| to.member.revoke(lease))
    }
}

/// Keeps the mirror current, and chooses the member that requests go to.
struct Follower {
    config: EtcdConfig,
    mirror: Arc<Mirror>,
    member: watch::Sender<Option<Batcher>>,
}

struct Session {
    member: Member,
    listed_at: Revision,
}

impl Follower {
    async fn run(self, mut session: Session) {
        loop {
            let Err(error) = while_answering(&session.member, self.follow(&session)).await;
            tracing::warn!(endpoint = &*session.member.endpoint, %error, "lost etcd");
            self.member.send_replace(None);
            self.mirror.disconnect();
            session = loop {
                *self.mirror.cut_off.lock() = true;
                match self.open().await {
                    Ok(session) => break session,
                    Err(error) => tracing::debug!(%error, "cannot reach etcd"),
                }
                sleep(REDIAL_PAUSE).await;
            };
            tracing::info!(endpoint = &*session.member.endpoint, "reached etcd again");
        }
    }

    /// Always lists, because etcd may have been compacted, restored or emptied in the meantime.
    async fn open(&self) -> Result<Session, StoreError> {
        let member = self.dial().await?;
        // What other brokers tell from now on could be later than the listing, and undone by it.
        *self.mirror.cut_off.lock() = false;
        let (entries, listed_at) = while_answering(&member, member.list()).await?;
        self.mirror.reset(entries, listed_at)?;
        self.member.send_replace(Some(Batcher::start(member.clone())));
        Ok(Session { member, listed_at })
    }

    async fn dial(&self) -> Result<Member, StoreError> {
        let mut attempts = FuturesUnordered::new();
        for endpoint in &self.config.endpoints {
            let member = Member::new(endpoint, &self.config).await?;
            attempts.push(member.dial().map(move |result| (endpoint, result)));
        }
        let mut failures = Vec::new();
        while let Some((endpoint, result)) = attempts.next().await {
            match result {
                Ok(member) => return Ok(member),
                Err(StoreError::Unavailable(why)) => failures.push(format!("{endpoint}: {why}")),
                Err(error) => return Err(error),
            }
        }
        Err(StoreError::Unavailable(failures.join("; ")))
    }

    async fn follow(&self, session: &Session) -> Result<Infallible, StoreError> {
        let mut watch = session.member.watch_after(session.listed_at).await?;
        loop {
            let (changes, revision) = session.member.next_changes(&mut watch).await?;
            self.mirror.apply(changes, revision);
        }
    }
}

async fn while_answering<T>(
    member: &Member,
    work: impl Future<Output = Result<T, StoreError>>,
) -> Result<T, StoreError> {
    let probes = async {
        loop {
            sleep(PROBE_INTERVAL).await;
            member.probe().await?;
        }
    };
    tokio::select! {
        result = work => result,
        failure = probes => failure,
    }
}
