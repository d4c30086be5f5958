//! Our end of one stream to another broker. A link that has closed stays closed, and all that
//! waited on it is told so.

use std::sync::{Arc, atomic::AtomicBool};

use foldhash::HashMap;
use nsq_cluster::{BrokerId, Epoch, PartitionId};
use nsq_partition::{ConsumerId, Draft, Lane, Refusal, ReplicaMessage};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::sync::CancellationToken;

use super::{
    FeedEvent, FeedRequest, Outcome, Question, Response, dial,
    frame::{Body, Frame, Letter, Publish, Published, ToConsumer, ToLeader, ToReplica},
};
use crate::{broker::Broker, data::DiskReport, door::Address};

pub(super) type Outbound = UnboundedReceiverStream<Frame>;

/// Unbounded, as every sender bounds what it has outstanding.
pub(super) fn outbound() -> (mpsc::UnboundedSender<Frame>, Outbound) {
    let (sender, receiver) = mpsc::unbounded_channel();
    (sender, receiver.into())
}

/// Our clients that wait for the other broker.
#[derive(Default)]
struct Waiting {
    last_ticket: u64,
    publishes: HashMap<u64, oneshot::Sender<Outcome>>,
    questions: HashMap<u64, oneshot::Sender<String>>,
    feeds: HashMap<ConsumerId, Address>,
}

pub struct Link {
    pub peer: BrokerId,
    pub(super) broker: Arc<Broker>,
    live: mpsc::UnboundedSender<Frame>,
    catch_up: Mutex<Option<mpsc::UnboundedSender<Frame>>>,
    /// `None` once closed.
    waiting: Mutex<Option<Waiting>>,
    pub(super) disk: Mutex<DiskReport>,
    pub(super) awaits_states: AtomicBool,
    pub(super) closed: CancellationToken,
}

impl Link {
    pub(super) fn new(
        broker: Arc<Broker>,
        peer: BrokerId,
        live: mpsc::UnboundedSender<Frame>,
    ) -> Arc<Self> {
        Arc::new(Self {
            peer,
            broker,
            live,
            catch_up: Mutex::default(),
            waiting: Mutex::new(Some(Waiting::default())),
            disk: Mutex::new(DiskReport::AMPLE),
            awaits_states: AtomicBool::new(false),
            closed: CancellationToken::new(),
        })
    }

    pub(super) fn close(&self) {
        self.closed.cancel();
        let feeds = self.waiting.lock().take().unwrap_or_default().feeds;
        feeds.into_iter().for_each(|(id, address)| address.post(id, FeedEvent::DETACHED));
    }

    pub fn disk(&self) -> DiskReport {
        *self.disk.lock()
    }

    pub(super) fn send(&self, body: Body) {
        self.live.send(Frame { body: Some(body) }).ok();
    }

    pub(super) fn send_heartbeat(&self, disk: DiskReport) {
        self.send(Body::Heartbeat(disk.into()));
    }

    pub fn send_replica(
        self: &Arc<Self>,
        lane: Lane,
        partition: PartitionId,
        message: ReplicaMessage,
    ) {
        let body = Body::Replica(ToReplica { partition, message });
        if lane == Lane::Live {
            return self.send(body);
        }
        let mut stream = self.catch_up.lock();
        stream.take_if(|stream| stream.is_closed());
        let stream = stream.get_or_insert_with(|| dial::open_catch_up(self.clone()));
        stream.send(Frame { body: Some(body) }).ok();
    }

    /// If the link closes first, `reply` is dropped.
    pub fn publish(
        &self,
        partition: PartitionId,
        epoch: Epoch,
        draft: Draft,
        reply: oneshot::Sender<Outcome>,
    ) {
        if let Some(waiting) = &mut *self.waiting.lock() {
            waiting.last_ticket += 1;
            let ticket = waiting.last_ticket;
            waiting.publishes.insert(ticket, reply);
            self.send(Body::Publish(Publish { ticket, partition, epoch, draft }));
        }
    }

    pub fn answer_publish(&self, ticket: u64, outcome: Outcome) {
        self.send(Body::Published(Published::new(ticket, outcome)));
    }

    pub(super) fn publish_answered(&self, answer: Published) {
        let reply = self.waiting.lock().as_mut().and_then(|it| it.publishes.remove(&answer.ticket));
        if let Some(reply) = reply {
            reply.send(answer.outcome()).ok();
        }
    }

    pub async fn ask(&self, partition: PartitionId, question: &Question) -> Response {
        let (reply, response) = oneshot::channel();
        let json = serde_json::to_string(question).expect("plain fields serialize");
        if let Some(waiting) = &mut *self.waiting.lock() {
            waiting.last_ticket += 1;
            waiting.questions.insert(waiting.last_ticket, reply);
            self.send(Body::Question(Letter { ticket: waiting.last_ticket, partition, json }));
        } else {
            drop(reply);
        }
        let response = response.await.ok().and_then(|json| serde_json::from_str(&json).ok());
        response.unwrap_or(Err(Refusal::NotLeader))
    }

    pub(super) async fn respond(self: Arc<Self>, Letter { ticket, partition, json }: Letter) {
        let response = match serde_json::from_str(&json) {
            Ok(question) => crate::replicas::answer(&self.broker, partition, question).await,
            Err(_) => Err(Refusal::NotLeader),
        };
        let json = serde_json::to_string(&response).expect("plain fields serialize");
        self.send(Body::Response(Letter { ticket, partition, json }));
    }

    pub(super) fn response_received(&self, letter: Letter) {
        let reply = self.waiting.lock().as_mut().and_then(|it| it.questions.remove(&letter.ticket));
        reply.into_iter().for_each(|reply| drop(reply.send(letter.json.clone())));
    }

    pub fn send_feed_request(
        &self,
        partition: PartitionId,
        consumer: ConsumerId,
        request: FeedRequest,
        address: &Address,
    ) {
        let mut waiting = self.waiting.lock();
        let Some(waiting) = &mut *waiting else {
            return address.post(consumer, FeedEvent::DETACHED);
        };
        if request.attach.is_some() {
            waiting.feeds.insert(consumer, address.clone());
        }
        if request.departure().is_some() {
            waiting.feeds.remove(&consumer);
        }
        self.send(Body::ToLeader(Box::new(ToLeader { partition, consumer: consumer.0, request })));
    }

    pub fn send_feed_event(&self, consumer: ConsumerId, event: FeedEvent) {
        self.send(Body::ToConsumer(ToConsumer { consumer: consumer.0, event: Some(event) }));
    }

    pub(super) fn feed_event_received(&self, consumer: ConsumerId, event: FeedEvent) {
        let Some(waiting) = &mut *self.waiting.lock() else { return };
        let detached = event.ends_feed();
        if let Some(address) = waiting.feeds.get(&consumer) {
            address.post(consumer, event);
        }
        if detached {
            waiting.feeds.remove(&consumer);
        }
    }
}
