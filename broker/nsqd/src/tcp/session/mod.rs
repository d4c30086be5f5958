//! What one client's commands mean.
//!
//! Publishes are pipelined, and those that arrive together are stored as one batch. Any other
//! command waits until they are answered, so replies keep the order of their commands.

mod access;
mod consuming;
mod creating;
mod errors;
mod publishing;

use std::{future::pending, net::SocketAddr, sync::Arc, time::Duration};

use nsq_partition::Departure;
use nsq_protocol::{
    Command, Decoder, ErrorCode, Family, ProtocolError, TopicName, frame,
    identify::{Identity, Offer, Upgrade},
};

pub use self::consuming::target_of;
use self::{
    access::Credentials,
    consuming::Consumer,
    errors::{Fault, misplaced},
    publishing::{Batch, Tag},
};
use super::Producer;
use crate::{
    broker::{Broker, VERSION},
    clock,
    door::{Interest, Publisher, Receipt, Refused},
};

/// Why no more commands were run.
pub(super) enum Progress {
    NeedsInput,
    Blocked,
    Awaits(Box<Errand>),
}

/// Something slow that must be done before the next command.
pub(super) enum Errand {
    Upgrade(Upgrade),
    Authenticate(Vec<u8>),
    RenewGrants,
    Subscribe(Interest, Family),
    CreateTopic { topic: TopicName, partition: u32, headers: bool },
}

pub(super) enum Event {
    Published(Tag, Result<Receipt, Refused>),
    Feeds(Result<(), Refused>),
}

pub(super) struct Session {
    broker: Arc<Broker>,
    pub address: SocketAddr,
    connected_at: u64,
    identity: Identity,
    credentials: Option<Box<Credentials>>,
    batch: Option<Batch>,
    publisher: Publisher<Tag>,
    /// Of the parcels in the publisher.
    unanswered_bytes: usize,
    /// Of an earlier parcel of the batch that will be answered next.
    refusal: Option<Box<Refused>>,
    producer: Option<Arc<Producer>>,
    consumer: Option<Box<Consumer>>,
    /// The broker is stopping.
    leaving: bool,
    /// Sent once earlier publishes are answered. No command runs until then.
    fault: Option<Fault>,
    over: bool,
}

impl Session {
    pub fn new(broker: Arc<Broker>, address: SocketAddr) -> Self {
        Self {
            address,
            connected_at: clock::unix_seconds(),
            identity: Identity::new(&broker.limits),
            credentials: None,
            batch: None,
            publisher: Publisher::new(broker.clone()),
            unanswered_bytes: 0,
            refusal: None,
            producer: None,
            consumer: None,
            leaving: false,
            fault: None,
            over: false,
            broker,
        }
    }

    pub fn heartbeat(&self) -> Option<Duration> {
        self.identity.heartbeat
    }

    pub fn owes_replies(&self) -> bool {
        self.batch.is_some() || !self.publisher.is_idle()
    }

    pub fn unanswered_bytes(&self) -> usize {
        self.unanswered_bytes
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
        self.over || (!self.owes_replies() && (input_ended || (self.leaving && !holds_messages())))
    }

    /// Runs the commands at the start of `input`, and returns how many bytes they took.
    pub fn run(
        &mut self,
        decoder: &mut Decoder,
        input: &[u8],
        out: &mut Vec<u8>,
    ) -> (usize, Progress) {
        if let Some(credentials) = &mut self.credentials {
            credentials.check_expiry();
        }
        let (mut rest, lacks_tls) = (input, self.lacks_tls());
        let progress = loop {
            if self.fault.is_some() && !self.over && !self.owes_replies() {
                let fault = self.fault.take().expect("it was just seen");
                self.report(fault, 1, out);
            }
            if self.fault.is_some() || self.over {
                break Progress::Blocked;
            }
            decoder.recognize(self.identity.family);
            let outcome = match decoder.decode(rest, &self.broker.limits) {
                Ok(None) => break Progress::NeedsInput,
                Ok(Some((command, _))) if !self.is_ready_for(&command) => break Progress::Blocked,
                Ok(Some((command, _)))
                    if lacks_tls && !matches!(command, Command::Magic | Command::Identify(_)) =>
                {
                    Err(misplaced(command.verb(), " (TLS required)").into())
                }
                Ok(Some((command, _))) if self.needs_new_grants(&command) => {
                    Ok(Some(Errand::RenewGrants.into()))
                }
                Ok(Some((command, size))) => {
                    rest = &rest[size..];
                    self.run_command(command, size, rest.len(), out)
                }
                Err(error) => Err(error.into()),
            };
            match outcome {
                Ok(None) => {}
                Ok(Some(errand)) => break Progress::Awaits(errand),
                Err(fault) => self.fail(fault),
            }
        };
        self.send_batch();
        (input.len() - rest.len(), progress)
    }

    fn fail(&mut self, fault: impl Into<Fault>) {
        self.fault = Some(fault.into());
    }

    /// Answers this many commands with the error, unless the first answer ends the connection.
    fn report(&mut self, Fault { error, fatal }: Fault, commands: u32, out: &mut Vec<u8>) {
        tracing::debug!(client = %self.address, %error, fatal, "refused a command");
        (0..if fatal { 1 } else { commands }).for_each(|_| frame::put_error(out, &error));
        self.over |= fatal;
    }

    #[inline]
    fn is_ready_for(&self, command: &Command<'_>) -> bool {
        match command {
            Command::Publish(_) if self.leaving => false,
            Command::Publish(_) if !self.needs_new_grants(command) => self.publisher.has_room(),
            Command::Nop => true,
            _ => !self.owes_replies(),
        }
    }

    /// The command took `size` bytes of the input, and `unread` more follow it.
    #[inline]
    fn run_command(
        &mut self,
        command: Command<'_>,
        size: usize,
        unread: usize,
        out: &mut Vec<u8>,
    ) -> Result<Option<Box<Errand>>, Fault> {
        let awaits = |errand: Errand| Ok(Some(errand.into()));
        let subscription = self.consumer.as_mut().map(|consumer| &mut consumer.subscription);
        match (command, subscription) {
            (Command::Publish(publish), _) => {
                self.authorize(publish.verb.as_str(), publish.topic, None)?;
                self.add_to_batch(publish, size + unread)?;
            }
            (Command::Answer(id, answer), Some(subscription)) => {
                if !id.is_some_and(|id| subscription.answer(id, answer)) {
                    frame::put_error(out, &answer.refusal(id));
                }
            }
            (Command::Ready(count), Some(subscription)) => {
                if !self.leaving {
                    subscription.counts.ready = count;
                }
            }
            (Command::Close, Some(subscription)) if !subscription.counts.closing => {
                (subscription.counts.ready, subscription.counts.closing) = (0, true);
                frame::put_response(out, frame::CLOSE_WAIT);
            }
            (Command::Magic | Command::Nop, _) => {}
            (Command::Identify(body), None) => {
                let upgrade = self.identify(body, unread, out)?;
                if upgrade != Upgrade::default() {
                    return awaits(Errand::Upgrade(upgrade));
                }
            }
            (Command::Auth(secret), None) => return awaits(Errand::Authenticate(secret.into())),
            (Command::Subscribe(subscribe), None) => {
                let family = subscribe.family;
                return awaits(Errand::Subscribe(self.interest(*subscribe)?, family));
            }
            (ref command @ Command::CreateTopic { ref topic, partition, headers }, _) => {
                self.authorize(command.verb(), topic, None)?;
                return awaits(Errand::CreateTopic { topic: topic.clone(), partition, headers });
            }
            (Command::Mistaken(_, error), _) => return Err(Fault::passing(*error)),
            (command, _) => return Err(misplaced(command.verb(), "").into()),
        }
        Ok(None)
    }

    fn identify(
        &mut self,
        body: &[u8],
        unread: usize,
        out: &mut Vec<u8>,
    ) -> Result<Upgrade, ProtocolError> {
        let Broker { limits, tls, auth, .. } = &*self.broker;
        let offer = Offer { limits, version: VERSION, tls: tls.is_some(), auth: auth.is_some() };
        let (response, upgrade) = self.identity.negotiate(body, offer)?;
        // What came in the clear must never run as if it had come inside TLS.
        if upgrade.tls && unread > 0 {
            return Err(ErrorCode::IdentifyFailed
                .because("IDENTIFY failed: nothing may follow a request for TLS until its reply"));
        }
        frame::put_response(out, &response);
        Ok(upgrade)
    }

    /// It is safe to cancel.
    pub async fn next_event(&mut self) -> Event {
        let feeds = async {
            match self.consumer.as_mut().filter(|_| self.fault.is_none() && !self.over) {
                Some(consumer) => consumer.subscription.changed().await,
                None => pending().await,
            }
        };
        tokio::select! {
            biased;
            (tag, outcome) = self.publisher.next(), if !self.publisher.is_idle() => Event::Published(tag, outcome),
            changed = feeds => Event::Feeds(changed),
        }
    }

    pub fn handle(&mut self, event: Event, out: &mut Vec<u8>) {
        match event {
            Event::Published(tag, outcome) => self.reply(tag, outcome, out),
            Event::Feeds(outcome) => self.review_subscription(outcome),
        }
    }
}
