//! What one client's commands mean.
//!
//! Publishes are pipelined, and those that arrive together are stored as one batch. Any other
//! command waits until they are answered, so replies keep the order of their commands.

use std::{future::pending, net::SocketAddr, sync::Arc, time::Duration};

use nsq_log::Content;
use nsq_partition::{Departure, Draft, Timeouts};
use nsq_protocol::{
    Command, Decoder, ErrorCode, ProtocolError, Publish, PublishVerb, TopicName, frame,
    identify::Identity,
};

use crate::{
    broker::{Broker, VERSION},
    clock,
    door::{Client, Interest, Parcel, Publisher, Receipt, Refused, Subscription},
};

/// No more publishes join a batch of this size.
const BATCH_BYTES: usize = 256 << 10;

/// Why no more commands were run.
pub(super) enum Progress {
    NeedsInput,
    Blocked,
    Subscribes(Interest),
}

pub(super) enum Event {
    Published(Replies, Result<Receipt, Refused>),
    Feeds(Result<(), Refused>),
}

/// The commands in one batch.
#[derive(Clone, Copy)]
pub(super) struct Replies {
    verb: PublishVerb,
    count: u32,
}

/// Consecutive publishes with one verb and one destination.
struct Batch {
    topic: TopicName,
    partition: Option<u32>,
    payload: Vec<u8>,
    messages: u32,
    has_delays: bool,
    replies: Replies,
}

struct Consumer {
    subscription: Subscription,
    listed: Arc<Client>,
}

enum Ending {
    /// The error is sent once earlier publishes are answered.
    Failing(ProtocolError),
    Over,
}

pub(super) struct Session {
    broker: Arc<Broker>,
    address: SocketAddr,
    connected_at: u64,
    identity: Identity,
    batch: Option<Batch>,
    publisher: Publisher<Replies>,
    consumer: Option<Box<Consumer>>,
    /// The broker is stopping.
    leaving: bool,
    ending: Option<Ending>,
}

impl Session {
    pub fn new(broker: Arc<Broker>, address: SocketAddr) -> Self {
        Self {
            address,
            connected_at: clock::unix_seconds(),
            identity: Identity::new(&broker.limits),
            batch: None,
            publisher: Publisher::new(broker.clone()),
            consumer: None,
            leaving: false,
            ending: None,
            broker,
        }
    }

    pub fn heartbeat(&self) -> Option<Duration> {
        self.identity.heartbeat
    }

    pub fn owes_replies(&self) -> bool {
        !self.publisher.is_idle()
    }

    pub fn is_leaving(&self) -> bool {
        self.leaving
    }

    /// Takes no more publishes and delivers no more messages.
    pub fn leave(&mut self) {
        self.leaving = true;
        if let Some(consumer) = &mut self.consumer {
            consumer.subscription.counts.ready = 0;
            consumer.subscription.departure = Departure::CutOff;
        }
    }

    pub fn is_over(&self, input_ended: bool) -> bool {
        let holds_messages =
            || self.consumer.as_ref().is_some_and(|it| it.subscription.counts.in_flight > 0);
        matches!(self.ending, Some(Ending::Over))
            || (!self.owes_replies() && (input_ended || (self.leaving && !holds_messages())))
    }

    /// Runs the commands at the start of `input`, and returns how many bytes they took.
    pub fn run(
        &mut self,
        decoder: &mut Decoder,
        input: &[u8],
        out: &mut Vec<u8>,
    ) -> (usize, Progress) {
        let mut consumed = 0;
        let progress = loop {
            if self.ending.is_some() {
                break Progress::Blocked;
            }
            let outcome = match decoder.decode(&input[consumed..], &self.broker.limits) {
                Ok(None) => break Progress::NeedsInput,
                Ok(Some((command, _))) if !self.is_ready_for(&command) => break Progress::Blocked,
                Ok(Some((command, size))) => {
                    consumed += size;
                    self.run_command(command, input.len() + size - consumed, out)
                }
                Err(error) => Err(error),
            };
            match outcome {
                Ok(None) => {}
                Ok(Some(interest)) => break Progress::Subscribes(interest),
                Err(error) => self.ending = Some(Ending::Failing(error)),
            }
        };
        self.send_batch();
        if let Some(Ending::Failing(error)) = &self.ending
            && self.publisher.is_idle()
        {
            self.fail(&error.clone(), out);
        }
        (consumed, progress)
    }

    fn fail(&mut self, error: &ProtocolError, out: &mut Vec<u8>) {
        tracing::debug!(client = %self.address, %error, "closing a connection");
        frame::put_error(out, error);
        self.ending = Some(Ending::Over);
    }

    #[inline]
    fn is_ready_for(&self, command: &Command<'_>) -> bool {
        match command {
            Command::Publish(_) => self.publisher.has_room() && !self.leaving,
            Command::Nop => true,
            _ => self.batch.is_none() && self.publisher.is_idle(),
        }
    }

    /// `input_bytes` is how much input there is, from this command on.
    #[inline]
    fn run_command(
        &mut self,
        command: Command<'_>,
        input_bytes: usize,
        out: &mut Vec<u8>,
    ) -> Result<Option<Interest>, ProtocolError> {
        let misplaced =
            |verb| ErrorCode::Invalid.because(format_args!("cannot {verb} in current state"));
        let subscription = self.consumer.as_mut().map(|consumer| &mut consumer.subscription);
        match (command, subscription) {
            (Command::Publish(publish), _) => self.add_to_batch(publish, input_bytes),
            (Command::Answer(id, answer), Some(subscription)) => {
                if !id.is_some_and(|id| subscription.answer(id, answer)) {
                    frame::put_error(out, &answer.refusal(id));
                }
            }
            (Command::Ready(count), Some(subscription)) => {
                if !subscription.counts.closing && !self.leaving {
                    subscription.counts.ready = count;
                }
            }
            (Command::Close, Some(subscription)) if !subscription.counts.closing => {
                (subscription.counts.ready, subscription.counts.closing) = (0, true);
                frame::put_response(out, frame::CLOSE_WAIT);
            }
            (Command::Magic | Command::Nop, _) => {}
            (Command::Identify(body), None) => frame::put_response(
                out,
                &self.identity.negotiate(body, &self.broker.limits, VERSION)?,
            ),
            (Command::Auth(_), None) => {
                return Err(ErrorCode::AuthDisabled.because("AUTH disabled"));
            }
            (Command::Subscribe { topic, channel, partition }, None) => {
                if self.identity.heartbeat.is_none() {
                    return Err(ErrorCode::Invalid.because("cannot SUB with heartbeats disabled"));
                }
                let max = self.broker.limits.max_msg_timeout;
                let timeouts = Timeouts { message: self.identity.msg_timeout, max };
                return Ok(Some(Interest::new(topic, channel, partition, timeouts)));
            }
            (Command::Answer(_, answer), None) => return Err(misplaced(answer.verb())),
            (Command::Ready(_), None) => return Err(misplaced("RDY")),
            (Command::Close, _) => return Err(misplaced("CLS")),
            (Command::Identify(_), Some(_)) => return Err(misplaced("IDENTIFY")),
            (Command::Auth(_), Some(_)) => return Err(misplaced("AUTH")),
            (Command::Subscribe { .. }, Some(_)) => return Err(misplaced("SUB")),
        }
        Ok(None)
    }

    #[inline]
    fn add_to_batch(&mut self, publish: Publish<'_>, input_bytes: usize) {
        let Publish { verb, topic, partition, delay, bodies } = publish;
        let takes = |batch: &Batch| {
            (batch.replies.verb, batch.partition, batch.has_delays)
                == (verb, partition, !delay.is_zero())
                && batch.topic == *topic
                && batch.payload.len() < BATCH_BYTES
        };
        if !self.batch.as_ref().is_some_and(takes) {
            self.send_batch();
        }
        let batch = self.batch.get_or_insert_with(|| Batch {
            topic: topic.clone(),
            partition,
            payload: Vec::with_capacity(input_bytes.min(BATCH_BYTES + bodies.framed.len())),
            messages: 0,
            has_delays: !delay.is_zero(),
            replies: Replies { verb, count: 0 },
        });
        match batch.has_delays {
            true => Content { delay, body: &bodies.framed[4..], ..Content::default() }
                .put(&mut batch.payload),
            false => batch.payload.extend_from_slice(bodies.framed),
        }
        batch.messages += bodies.count;
        batch.replies.count += 1;
    }

    fn send_batch(&mut self) {
        if let Some(Batch { topic, partition, mut payload, messages, has_delays, replies }) =
            self.batch.take()
        {
            if payload.len() < payload.capacity() / 2 {
                payload.shrink_to_fit();
            }
            let draft =
                Draft { payload: payload.into(), count: messages, has_delays, ..Draft::default() };
            self.publisher.push(Parcel { topic, partition, draft }, replies);
        }
    }

    pub async fn subscribe(&mut self, interest: Interest, out: &mut Vec<u8>) {
        let (topic, channel) = (interest.topic.clone(), interest.channel.clone());
        match Subscription::open(self.broker.clone(), interest).await {
            Ok(subscription) => {
                let listed = self.broker.clients.add(Client {
                    topic,
                    channel,
                    labels: self.identity.labels.clone(),
                    address: self.address,
                    connected_at: self.connected_at,
                    counts: Default::default(),
                });
                self.consumer = Some(Box::new(Consumer { subscription, listed }));
                frame::put_response(out, frame::OK);
            }
            Err(refused) => self.fail(&protocol_error(&refused, "SUB", ErrorCode::SubFailed), out),
        }
    }

    /// Passes the client's answers on, and adds the messages that it has room for to `out`.
    pub fn exchange(&mut self, out: &mut Vec<u8>) {
        if let Some(consumer) = self.consumer.as_mut().filter(|_| self.ending.is_none()) {
            consumer.subscription.exchange(out);
            *consumer.listed.counts.lock() = consumer.subscription.counts;
        }
    }

    /// It is safe to cancel.
    pub async fn next_event(&mut self) -> Event {
        let feeds = async {
            match self.consumer.as_mut().filter(|_| self.ending.is_none()) {
                Some(consumer) => consumer.subscription.changed().await,
                None => pending().await,
            }
        };
        tokio::select! {
            biased;
            (replies, outcome) = self.publisher.next(), if !self.publisher.is_idle() => Event::Published(replies, outcome),
            changed = feeds => Event::Feeds(changed),
        }
    }

    pub fn handle(&mut self, event: Event, out: &mut Vec<u8>) {
        match event {
            Event::Published(replies, Ok(_)) => {
                (0..replies.count).for_each(|_| frame::put_response(out, frame::OK))
            }
            Event::Published(Replies { verb, .. }, Err(refused)) => {
                self.fail(&protocol_error(&refused, verb.as_str(), verb.failure_code()), out)
            }
            Event::Feeds(Ok(())) => {}
            // The channel was deleted. Upstream then closes without a word.
            Event::Feeds(Err(_)) => self.ending = Some(Ending::Over),
        }
    }
}

fn protocol_error(refused: &Refused, verb: &str, failed: ErrorCode) -> ProtocolError {
    let code = match refused {
        Refused::NoSuchTopic(_) | Refused::NoSuchPartition(..) => ErrorCode::TopicNotExist,
        Refused::PartitionNeeded(_) => ErrorCode::BadPartition,
        _ => failed,
    };
    code.because(format_args!("{verb} failed: {refused}"))
}
