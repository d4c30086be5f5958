//! Sends small writes that wait at the same time as one request.
//!
//! The loss of a broker calls for a swap for each of its partitions. One by one, each would cost
//! etcd a proposal and every watcher a new view. In a batch each still has its own guards and
//! outcome. etcd checks all the guards before it writes, so none may touch what another writes.

use std::{collections::BTreeSet, sync::Arc};

use futures::future::join_all;
use tokio::sync::{Semaphore, mpsc, oneshot};

use super::member::Member;
use crate::{
    StoreError,
    store::backend::{Guard, Outcome, Transaction, Write},
};

/// etcd allows 128 operations by default: those of the batch, plus those of any one part.
const MOST_PARTS: usize = 100;
const MOST_KEYS_IN_PART: usize = 8;
/// Keeps a batch well below etcd's 1.5 MiB for a request.
const MOST_VALUE_BYTES: usize = 4 << 10;
/// More than one, so that a request that etcd has dropped does not hold up the next.
const REQUESTS_AT_ONCE: usize = 3;

type Reply = oneshot::Sender<Result<Outcome, StoreError>>;

/// What a transaction that can be batched writes, and all the keys that it names.
struct Footprint {
    written: String,
    named: Vec<String>,
}

impl Footprint {
    fn of(Transaction { guards, writes, reads }: &Transaction) -> Option<Self> {
        let [Write::Put { key, value, lease: None }] = &writes[..] else { return None };
        let guarded = guards.iter().map(|guard| match guard {
            Guard::At(key, _) => Some(key),
            _ => None,
        });
        let named = guarded.chain(reads.iter().chain([key]).map(Some));
        let named: Vec<_> = named.map(Option::<&String>::cloned).collect::<Option<_>>()?;
        (named.len() <= MOST_KEYS_IN_PART && value.len() <= MOST_VALUE_BYTES)
            .then(|| Self { written: key.clone(), named })
    }
}

struct Part {
    transaction: Transaction,
    footprint: Footprint,
    reply: Reply,
}

#[derive(Default)]
struct Batch {
    transactions: Vec<Transaction>,
    replies: Vec<Reply>,
    written: BTreeSet<String>,
    named: BTreeSet<String>,
}

impl Batch {
    fn takes(&self, Footprint { written, named }: &Footprint) -> bool {
        self.transactions.len() < MOST_PARTS
            && !self.named.contains(written)
            && !named.iter().any(|key| self.written.contains(key))
    }

    fn add(&mut self, Part { transaction, footprint, reply }: Part) {
        self.transactions.push(transaction);
        self.replies.push(reply);
        self.written.insert(footprint.written);
        self.named.extend(footprint.named);
    }

    /// Gives up once nobody waits for it.
    async fn send(self, member: Member) {
        let Self { transactions, mut replies, .. } = self;
        let outcomes = tokio::select! {
            biased;
            _ = join_all(replies.iter_mut().map(Reply::closed)) => return,
            outcomes = member.transact_each(transactions) => outcomes,
        };
        match outcomes {
            Ok(all) => replies.into_iter().zip(all).for_each(|(to, it)| drop(to.send(Ok(it)))),
            Err(error) => {
                let why = match error {
                    StoreError::Unavailable(why) => why,
                    other => other.to_string(),
                };
                let failure = || Err(StoreError::Unavailable(why.clone()));
                replies.into_iter().for_each(|to| drop(to.send(failure())));
            }
        }
    }
}

/// A member, and the queue of small writes for it. Its task ends with its last clone.
#[derive(Clone)]
pub(super) struct Batcher {
    pub member: Member,
    queue: mpsc::UnboundedSender<Part>,
}

impl Batcher {
    pub fn start(member: Member) -> Self {
        let (queue, parts) = mpsc::unbounded_channel();
        tokio::spawn(send_all(member.clone(), parts));
        Self { member, queue }
    }

    pub async fn transact(self, transaction: Transaction) -> Result<Outcome, StoreError> {
        let Some(footprint) = Footprint::of(&transaction) else {
            return self.member.transact(transaction).await;
        };
        let (reply, outcome) = oneshot::channel();
        self.queue.send(Part { transaction, footprint, reply }).ok();
        outcome.await.map_err(|_| StoreError::Unavailable("etcd left a write unanswered".into()))?
    }
}

async fn send_all(member: Member, mut parts: mpsc::UnboundedReceiver<Part>) {
    let turns = Arc::new(Semaphore::new(REQUESTS_AT_ONCE));
    let mut next = parts.recv().await;
    while next.is_some() {
        let turn = turns.clone().acquire_owned().await;
        let mut batch = Batch::default();
        while let Some(part) = next.take_if(|part| batch.takes(&part.footprint)) {
            if !part.reply.is_closed() {
                batch.add(part);
            }
            next = parts.try_recv().ok();
        }
        let sent = batch.send(member.clone());
        tokio::spawn(async move {
            sent.await;
            drop(turn);
        });
        if next.is_none() {
            next = parts.recv().await;
        }
    }
}
