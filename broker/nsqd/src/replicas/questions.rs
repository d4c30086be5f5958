//! Answers administrators' questions, from this broker or another.

use std::{
    ops::{ControlFlow, Range},
    sync::Arc,
};

use nsq_cluster::PartitionId;
use nsq_log::{Batch, Kind, Message, Offset, Position, Reader, SCAN_BYTES};
use nsq_partition::{Refusal, Target};
use serde_json::json;
use tokio::{sync::oneshot, task::spawn_blocking};

use super::{Host, Reply};
use crate::{
    broker::Broker,
    peer::{Question, Response, StoredMessage},
};

pub async fn answer(broker: &Broker, partition: PartitionId, question: Question) -> Response {
    let host = broker.replicas.get(partition).ok_or(Refusal::NotLeader);
    Ok(match question {
        Question::Trace(query) => json!(broker.replicas.traces.find(&query)),
        Question::Stats => json!(host?.stats().ok_or(Refusal::NotLeader)?),
        Question::Holdings => {
            json!(host?.act(|machine, _| machine.holdings()).ok_or(Refusal::NotLeader)?)
        }
        Question::Survey(topic) => {
            tokio::task::block_in_place(|| json!(super::survey(broker, topic.as_ref())))
        }
        Question::Command(command) => {
            let (reply, outcome) = oneshot::channel();
            host?.act(|machine, now| machine.command(command, Reply::Local(reply).into(), now));
            json!(outcome.await.unwrap_or(Err(Refusal::NotLeader)).map(drop)?)
        }
        Question::Obeys(revision) => {
            let view = broker.store.view();
            let obeyed = host?.act(|machine, _| machine.topic().clone());
            let current = obeyed
                .is_some_and(|it| view.topics.get(&it.name).is_some_and(|seen| seen.topic == it));
            json!((current && view.revision >= revision).then_some(()).ok_or(Refusal::NotLeader)?)
        }
        Question::Peek(wanted) => json!(host?.peek(wanted).await?),
        Question::Locate(target) => {
            let at = |batch: &Batch<'_>, message: &Message<'_>| Position {
                sequence: message.sequence,
                offset: batch.header.offset,
            };
            json!(host?.find(target, at).await?.unwrap_or_else(|end| end))
        }
        Question::Read(target) => {
            let found = host?.find(target, |_, message| stored(message)).await?.ok();
            let is_exact = |found: &StoredMessage| match target {
                Target::Sequence(sequence) => found.sequence == sequence.0,
                Target::Offset(offset) => found.offset <= offset.0 + nsq_log::HEADER_BYTES as u64,
                Target::Time(_) | Target::End => true,
            };
            json!(found.filter(is_exact).ok_or(Refusal::NoSuchMessage)?)
        }
    })
}

fn stored(message: &Message<'_>) -> StoredMessage {
    StoredMessage {
        sequence: message.sequence.0,
        unix_nanos: message.timestamp.0,
        offset: message.offset.0,
        stored_bytes: message.stored_bytes,
        trace_id: message.content.trace_id,
        header: message.content.header.map(Vec::from),
        body: message.content.body.into(),
    }
}

/// What was taken from the message that was found, or else the end of the committed log.
type Found<T> = Result<T, Position>;

impl Host {
    /// Reads on from the index's nearest landmark, to the first message that reaches `target`.
    pub(super) async fn find<T: Send + 'static>(
        self: Arc<Self>,
        target: Target,
        take: fn(&Batch<'_>, &Message<'_>) -> T,
    ) -> Result<Found<T>, Refusal> {
        let (from, end) = self.look_up(target)?;
        let scan = move || {
            self.scan(from..end.offset, |batch, message| match target.is_reached_by(message) {
                true => ControlFlow::Break(take(batch, message)),
                false => ControlFlow::Continue(()),
            })
        };
        let found = spawn_blocking(scan).await.ok().flatten().ok_or(Refusal::NotLeader)?;
        Ok(found.ok_or(end))
    }

    /// Where to start reading in order to find `target`, and the end of what is committed.
    pub(super) fn look_up(self: &Arc<Self>, target: Target) -> Result<(Offset, Position), Refusal> {
        self.act(|machine, now| machine.look_up(target, now)).ok_or(Refusal::NotLeader)?
    }

    pub(super) fn reader(&self, offset: Offset) -> Option<Reader> {
        self.core.lock().machine.as_mut()?.storage().reader(offset)
    }

    /// Shows published messages to `visit` until it breaks off. `None` if the log could not be read.
    pub(super) fn scan<T>(
        &self,
        mut left: Range<Offset>,
        mut visit: impl FnMut(&Batch<'_>, &Message<'_>) -> ControlFlow<T>,
    ) -> Option<Option<T>> {
        while !left.is_empty() {
            let mut reader = self.reader(left.start)?;
            while let Some(run) = reader.read(SCAN_BYTES / 4).ok()?.filter(|_| !left.is_empty()) {
                for batch in run
                    .batches()
                    .filter(|it| it.header.kind == Kind::Messages && it.end() <= left.end)
                {
                    if let Some(found) =
                        batch.messages().try_for_each(|it| visit(&batch, &it)).break_value()
                    {
                        return Some(Some(found));
                    }
                }
                left.start = run.end();
            }
        }
        Some(None)
    }
}
