//! A leader's side of the feeds: consumers attach, answer and pull, from this broker or another.

use std::sync::Arc;

use foldhash::HashMap;
use nsq_cluster::{ChannelId, ChannelName, DeadLetters, TopicName};
use nsq_log::{Content, Message, Messages, Sequence};
use nsq_partition::{Budget, ConsumerEvent, ConsumerId, Departure, Now};
use nsq_protocol::{
    Answer, MessageId,
    frame::{self, Outgoing, Style},
};

use super::{Host, host::Machine};
use crate::{
    clock,
    door::Address,
    peer::{Delivery, FeedEvent, FeedRequest, Link},
};

const DEAD_BATCH_BYTES: usize = 256 << 10;

/// The oldest dead letters of one channel. It is empty while they are being read from disk.
pub struct DeadBatch {
    pub origin: TopicName,
    pub channel: ChannelName,
    pub policy: DeadLetters,
    /// For [`Messages::of_draft`].
    pub messages: Vec<u8>,
    pub attempts: Vec<u32>,
}

/// The way back to a consumer's connection.
#[derive(Clone, Copy)]
pub enum Outlet<'a> {
    Local(&'a Address),
    Remote(&'a Arc<Link>),
}

impl Outlet<'_> {
    pub fn send(self, consumer: ConsumerId, event: FeedEvent) {
        match self {
            Self::Local(address) => address.post(consumer, event),
            Self::Remote(link) => link.send_feed_event(consumer, event),
        }
    }
}

enum Place {
    Local(Address),
    Remote(Arc<Link>),
}

struct Consumer {
    place: Place,
    style: Style,
    label: Arc<str>,
    /// The size of its last delivery, as a guess at the next.
    frame_bytes: usize,
}

#[derive(Default)]
pub(super) struct Consumers(HashMap<ConsumerId, Consumer>);

impl Consumers {
    pub fn label(&self, id: ConsumerId) -> Option<Arc<str>> {
        self.0.get(&id).map(|consumer| consumer.label.clone())
    }

    pub fn tell(&mut self, id: ConsumerId, event: ConsumerEvent) {
        let Some(consumer) = self.0.get(&id) else { return };
        let outlet = match &consumer.place {
            Place::Local(address) => Outlet::Local(address),
            Place::Remote(link) => Outlet::Remote(link),
        };
        let event = FeedEvent::from(event);
        let detached = event.ends_feed();
        outlet.send(id, event);
        if detached {
            self.0.remove(&id);
        }
    }
}

impl Host {
    pub fn serve(self: &Arc<Self>, id: ConsumerId, request: FeedRequest, outlet: Outlet<'_>) {
        // A filter may take a moment to compile, so it is done before the lock is taken.
        let attach = request.attach.as_ref().map(|attach| (attach, attach.wishes()));
        let (mut core, now) = (self.core.lock(), clock::now());
        let core = &mut *core;
        let Some(machine) = &mut core.machine else { return outlet.send(id, FeedEvent::DETACHED) };
        if let Some((attach, wishes)) = attach {
            let Some(channel) = attach.channel() else {
                return outlet.send(id, FeedEvent::DETACHED);
            };
            let place = match outlet {
                Outlet::Local(address) => Place::Local(address.clone()),
                Outlet::Remote(link) => Place::Remote(link.clone()),
            };
            let (style, label) = (attach.style(), attach.label.as_str().into());
            core.consumers.0.insert(id, Consumer { place, style, label, frame_bytes: 0 });
            machine.attach(id, channel, wishes, now);
        }
        let late = request.late_finishes.iter().map(|&late| (Sequence(late), Answer::Finish));
        machine.answer(id, late, true, now);
        machine.answer(id, request.answers.iter(), false, now);
        machine.give_back(id, request.given_back.iter().copied().map(Sequence), now);
        if let (Some(budget), Some(consumer)) = (request.budget(), core.consumers.0.get_mut(&id)) {
            let asked = (budget, request.largest_message());
            outlet.send(id, FeedEvent::Delivered(self.pull(machine, id, consumer, asked, now)));
        }
        if let Some(departure) = request.departure() {
            machine.detach(id, departure, now);
        }
        self.settle(core, now);
        if request.departure().is_some() {
            core.consumers.0.remove(&id);
        }
    }

    /// Makes the frames here, so that a front door only passes bytes on.
    fn pull(
        &self,
        machine: &mut Machine,
        id: ConsumerId,
        consumer: &mut Consumer,
        (budget, largest_message): (Budget, usize),
        now: Now,
    ) -> Delivery {
        let mut frames = Vec::with_capacity(consumer.frame_bytes + consumer.frame_bytes / 8);
        let (mut sequences, mut put_back, mut kept_back) = (Vec::new(), Vec::new(), 0);
        let pulled = machine.pull(id, budget, now, |message: &Message<'_>, attempts| {
            if kept_back == 0 && message.stored_bytes as usize > largest_message {
                kept_back = message.stored_bytes;
            }
            if kept_back > 0 {
                return put_back.push(message.sequence);
            }
            let Content { trace_id, header, body, .. } = message.content;
            let outgoing = Outgoing {
                id: MessageId::new(self.id.index, message.sequence.0),
                trace_id: trace_id.unwrap_or(0),
                unix_nanos: message.timestamp.0,
                attempts: attempts.try_into().unwrap_or(u16::MAX),
                header,
                offset: message.offset.0,
                stored_bytes: message.stored_bytes,
                body,
            };
            frame::put_message(&mut frames, consumer.style, &outgoing);
            sequences.push(message.sequence.0);
        });
        if kept_back > 0 {
            machine.give_back(id, put_back, now);
        }
        consumer.frame_bytes = frames.len();
        Delivery { frames: frames.into(), sequences, again: pulled.again, kept_back }
    }

    /// `None` if the channel has none, or this replica does not lead.
    pub fn dead_letters(self: &Arc<Self>, channel: ChannelId) -> Option<DeadBatch> {
        let (mut messages, mut attempts) = (Vec::new(), Vec::new());
        let take = |message: &Message<'_>, failed| {
            message.put_moved(&mut messages);
            attempts.push(failed);
            messages.len() < DEAD_BATCH_BYTES
        };
        let (channel, policy) = self.act(|machine, _| machine.dead_letters(channel, take))??;
        Some(DeadBatch { origin: self.topic.clone(), channel, policy, messages, attempts })
    }

    pub fn bury(self: &Arc<Self>, channel: ChannelId, batch: &DeadBatch) {
        self.act(|machine, now| machine.bury(channel, Messages::of_draft(&batch.messages), now));
    }

    /// Takes back what the consumers on a closed link held.
    pub fn cut_off(self: &Arc<Self>, link: &Arc<Link>) {
        let (mut core, now) = (self.core.lock(), clock::now());
        let core = &mut *core;
        let Some(machine) = &mut core.machine else { return };
        let on_link = |_: &_, consumer: &mut Consumer| matches!(&consumer.place, Place::Remote(its) if Arc::ptr_eq(its, link));
        for (id, _) in core.consumers.0.extract_if(on_link) {
            machine.detach(id, Departure::CutOff, now);
        }
        self.settle(core, now);
    }
}
