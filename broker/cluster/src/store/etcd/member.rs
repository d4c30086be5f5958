//! A connection to one etcd member, and the translation of the store's requests into etcd's.

use std::{error::Error as _, sync::Arc, time::Duration};

use etcd_client::{
    Certificate, Client, Compare, CompareOp, ConnectOptions, DeleteOptions, Error, EventType,
    GetOptions, Identity, KeyValue, KvClient, LeaseClient, PutOptions, ResponseHeader, TlsOptions,
    Txn, TxnOp, TxnOpResponse, TxnResponse, WatchOptions, WatchStream,
};

use super::EtcdConfig;
use crate::{
    InvalidConfig, Revision, StoreError,
    store::{
        backend::{Change, Entry, Guard, LeaseId, Outcome, Transaction, Write},
        key::Key,
        within,
    },
};

/// How long a member may take to connect and answer its first read.
const DIAL_TIMEOUT: Duration = Duration::from_secs(2);
const PROBE_TIMEOUT: Duration = Duration::from_millis(1500);
/// etcd hangs up on clients that ping more often than every 5 s, so pings only clear away dead
/// sockets. Probes are what finds a dead member in time.
const PING_INTERVAL: Duration = Duration::from_secs(10);
const PAGE_ENTRIES: i64 = 2000;
/// A watch that catches up gets up to 1,000 revisions in one message.
const MAX_MESSAGE_BYTES: usize = 256 << 20;

#[derive(Clone)]
pub(super) struct Member {
    pub endpoint: Arc<str>,
    prefix: Arc<str>,
    client: Client,
}

impl Member {
    /// Sets up a client. It connects, and resolves the name, on first use.
    pub async fn new(endpoint: &str, config: &EtcdConfig) -> Result<Self, InvalidConfig> {
        let mut options = ConnectOptions::new()
            .with_connect_timeout(DIAL_TIMEOUT)
            .with_keep_alive(PING_INTERVAL, DIAL_TIMEOUT)
            .with_keep_alive_while_idle(false)
            .with_require_leader(true);
        if let Some(tls) = &config.tls {
            let identity = Identity::from_pem(&tls.cert_pem, &tls.key_pem);
            let authority = Certificate::from_pem(&tls.ca_pem);
            options =
                options.with_tls(TlsOptions::new().ca_certificate(authority).identity(identity));
        }
        let client = Client::connect([endpoint], Some(options)).await.map_err(|error| {
            let field = if matches!(error, Error::TransportError(_)) { "tls" } else { "endpoints" };
            InvalidConfig::new(field, format!("cannot be used for {endpoint}: {}", explain(&error)))
        })?;
        let prefix = format!("/nsq/{}/", config.cluster_id).into();
        Ok(Self { endpoint: endpoint.into(), prefix, client })
    }

    pub async fn dial(self) -> Result<Self, StoreError> {
        self.answers_within(DIAL_TIMEOUT).await?;
        Ok(self)
    }

    pub async fn probe(&self) -> Result<(), StoreError> {
        self.answers_within(PROBE_TIMEOUT).await
    }

    /// A linearizable read, which a member that is stuck or cut off from the rest cannot answer.
    async fn answers_within(&self, limit: Duration) -> Result<(), StoreError> {
        let key = self.absolute(&Key::Cluster.to_string());
        within(limit, async { Ok(self.kv().get(key, None).await.map(drop)?) }).await
    }

    /// All of the cluster's entries, as of one revision.
    pub async fn list(&self) -> Result<(Vec<Entry>, Revision), StoreError> {
        // '0' is the byte after '/'.
        let end = format!("{}0", self.prefix.trim_end_matches('/'));
        let mut from = self.prefix.as_bytes().to_vec();
        let (mut entries, mut pinned) = (Vec::new(), None);
        loop {
            let options = GetOptions::new()
                .with_range(end.as_str())
                .with_limit(PAGE_ENTRIES)
                .with_revision(pinned.map_or(0, |Revision(revision)| revision));
            let page = self.kv().get(from, Some(options)).await?;
            let revision = *pinned.get_or_insert(revision_in(page.header())?);
            entries.extend(page.kvs().iter().map(|kv| self.entry(kv)));
            match page.kvs().last() {
                Some(last) if page.more() => from = [last.key(), &[0]].concat(),
                _ => return Ok((entries, revision)),
            }
        }
    }

    pub async fn watch_after(&self, revision: Revision) -> Result<WatchStream, StoreError> {
        let options = WatchOptions::new().with_prefix().with_start_revision(revision.0 + 1);
        let mut client = self.client.watch_client().max_decoding_message_size(MAX_MESSAGE_BYTES);
        Ok(client.watch(&*self.prefix, Some(options)).await?)
    }

    /// The next changes, and the revision of the last. etcd never splits a revision.
    pub async fn next_changes(
        &self,
        watch: &mut WatchStream,
    ) -> Result<(Vec<Change>, Revision), StoreError> {
        loop {
            let Some(message) = watch.message().await?.filter(|message| !message.canceled()) else {
                return Err(StoreError::Unavailable("etcd ended the watch".into()));
            };
            let (mut changes, mut last) = (Vec::new(), None);
            for event in message.events() {
                let Some(entry) = event.kv().map(|kv| self.entry(kv)) else { continue };
                // The header's revision can be ahead of the events.
                last = Some(entry.revision);
                changes.push(match event.event_type() {
                    EventType::Put => Change::Put(entry),
                    EventType::Delete => Change::Delete(entry.key),
                });
            }
            if let Some(revision) = last {
                return Ok((changes, revision));
            }
        }
    }

    pub async fn transact(self, transaction: Transaction) -> Result<Outcome, StoreError> {
        let response = self.kv().txn(self.txn(transaction)).await?;
        Ok(self.outcome(&response, revision_in(response.header())?))
    }

    /// Runs them in one request, each under its own guards. They share a revision.
    pub async fn transact_each(self, all: Vec<Transaction>) -> Result<Vec<Outcome>, StoreError> {
        let parts: Vec<_> = all.into_iter().map(|part| TxnOp::txn(self.txn(part))).collect();
        let response = self.kv().txn(Txn::new().and_then(parts)).await?;
        let revision = revision_in(response.header())?;
        let outcome = |response| match response {
            TxnOpResponse::Txn(part) => Ok(self.outcome(&part, revision)),
            _ => Err(StoreError::Unavailable("etcd answered what was not asked".into())),
        };
        response.op_responses().into_iter().map(outcome).collect()
    }

    fn txn(&self, Transaction { guards, writes, reads }: Transaction) -> Txn {
        let reads = || reads.iter().map(|key| TxnOp::get(self.absolute(key), None));
        let guards = guards.into_iter().map(|guard| self.compare(guard));
        let writes = writes.into_iter().map(|write| self.operation(write));
        Txn::new()
            .when(guards.collect::<Vec<_>>())
            .and_then(writes.chain(reads()).collect::<Vec<_>>())
            .or_else(reads().collect::<Vec<_>>())
    }

    fn outcome(&self, response: &TxnResponse, revision: Revision) -> Outcome {
        let reads = response.op_responses().into_iter().filter_map(|response| match response {
            TxnOpResponse::Get(found) => Some(found.kvs().first().map(|kv| self.entry(kv))),
            _ => None,
        });
        Outcome { applied: response.succeeded(), revision, reads: reads.collect() }
    }

    pub async fn grant(self, ttl: Duration) -> Result<LeaseId, StoreError> {
        Ok(LeaseId(self.leases().grant(ttl.as_secs() as i64, None).await?.id()))
    }

    pub async fn renew(self, lease: LeaseId) -> Result<bool, StoreError> {
        // Opening the stream renews the lease once.
        match self.leases().keep_alive(lease.0).await {
            Ok(_) => Ok(true),
            Err(Error::LeaseKeepAliveError(_)) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    pub async fn revoke(self, lease: LeaseId) -> Result<(), StoreError> {
        Ok(self.leases().revoke(lease.0).await.map(drop)?)
    }

    fn compare(&self, guard: Guard) -> Compare {
        match guard {
            Guard::At(key, revision) => {
                Compare::mod_revision(self.absolute(&key), CompareOp::Equal, revision.0)
            }
            Guard::NoneAfter(prefix, revision) => {
                Compare::mod_revision(self.absolute(&prefix), CompareOp::Less, revision.0 + 1)
                    .with_prefix()
            }
        }
    }

    fn operation(&self, write: Write) -> TxnOp {
        match write {
            Write::Put { key, value, lease } => {
                let options = lease.map(|lease| PutOptions::new().with_lease(lease.0));
                TxnOp::put(self.absolute(&key), value, options)
            }
            Write::Delete(key) => TxnOp::delete(self.absolute(&key), None),
            Write::DeletePrefix(prefix) => {
                TxnOp::delete(self.absolute(&prefix), Some(DeleteOptions::new().with_prefix()))
            }
        }
    }

    fn kv(&self) -> KvClient {
        self.client.kv_client().max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    fn leases(&self) -> LeaseClient {
        self.client.lease_client()
    }

    fn absolute(&self, key: &str) -> String {
        format!("{}{key}", self.prefix)
    }

    /// Bytes that are not UTF-8 become an unknown key or an unreadable value.
    fn entry(&self, kv: &KeyValue) -> Entry {
        let key = kv.key_str().ok().and_then(|key| key.strip_prefix(&*self.prefix));
        Entry {
            key: key.unwrap_or_default().to_owned(),
            value: kv.value_str().unwrap_or_default().to_owned(),
            revision: Revision(kv.mod_revision()),
        }
    }
}

fn revision_in(header: Option<&ResponseHeader>) -> Result<Revision, StoreError> {
    let missing = || StoreError::Unavailable("etcd answered without a revision".into());
    header.map(|header| Revision(header.revision())).ok_or_else(missing)
}

impl From<Error> for StoreError {
    fn from(error: Error) -> Self {
        Self::Unavailable(explain(&error))
    }
}

/// tonic says "transport error", and leaves the reason at the end of a chain of sources.
fn explain(error: &Error) -> String {
    let (summary, source) = match error {
        Error::GRpcStatus(status) => (status.message().to_owned(), status.source()),
        Error::TransportError(error) => (error.to_string(), error.source()),
        other => (other.to_string(), None),
    };
    match std::iter::successors(source, |&cause| cause.source()).last() {
        Some(cause) => format!("{summary}: {cause}"),
        None => summary,
    }
}
