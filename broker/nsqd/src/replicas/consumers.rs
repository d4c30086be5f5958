//! A leader's side of the feeds: consumers attach, answer and pull, from this broker or another.

use std::sync::Arc;

use foldhash::HashMap;
use nsq_log::{Message, Sequence};
use nsq_partition::{Budget, ConsumerEvent, ConsumerId, Departure, Now};
use nsq_protocol::{Answer, MessageId, frame};

use super::{Host, host::Machine};
use crate::{
    clock,
    door::Address,
    peer::{Delivery, FeedEvent, FeedRequest, Link},
};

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
    /// The size of its last delivery, as a guess at the next.
    frame_bytes: usize,
}

#[derive(Default)]
pub(super) struct Consumers(HashMap<ConsumerId, Consumer>);

impl Consumers {
    pub fn tell(&mut self, id: ConsumerId, event: ConsumerEvent) {
        let Some(consumer) = self.0.get(&id) else { return };
        let outlet = match &consumer.place {
            Place::Local(address) => Outlet::Local(address),
            Place::Remote(link) => Outlet::Remote(link),
        };
        let detached = event == ConsumerEvent::Detached;
        outlet.send(id, event.into());
        if detached {
            self.0.remove(&id);
        }
    }
}

impl Host {
    pub fn serve(self: &Arc<Self>, id: ConsumerId, request: FeedRequest, outlet: Outlet<'_>) {
        let (mut core, now) = (self.core.lock(), clock::now());
        let core = &mut *core;
        let Some(machine) = &mut core.machine else { return outlet.send(id, FeedEvent::DETACHED) };
        if let Some(attach) = &request.attach {
            let Some(channel) = attach.channel() else {
                return outlet.send(id, FeedEvent::DETACHED);
            };
            let place = match outlet {
                Outlet::Local(address) => Place::Local(address.clone()),
                Outlet::Remote(link) => Place::Remote(link.clone()),
            };
            core.consumers.0.insert(id, Consumer { place, frame_bytes: 0 });
            machine.attach(id, channel, attach.timeouts(), now);
        }
        let late = request.late_finishes.iter().map(|&late| (Sequence(late), Answer::Finish));
        machine.answer(id, late, true, now);
        machine.answer(id, request.answers.iter(), false, now);
        machine.give_back(id, request.given_back.iter().copied().map(Sequence), now);
        if let (Some(budget), Some(consumer)) = (request.budget(), core.consumers.0.get_mut(&id)) {
            outlet.send(id, FeedEvent::Delivered(self.pull(machine, id, consumer, budget, now)));
        }
        if let Some(departure) = request.departure() {
            machine.detach(id, departure, now);
            core.consumers.0.remove(&id);
        }
        self.settle(core, now);
    }

    /// Makes the frames here, so that a front door only passes bytes on.
    fn pull(
        &self,
        machine: &mut Machine,
        id: ConsumerId,
        consumer: &mut Consumer,
        budget: Budget,
        now: Now,
    ) -> Delivery {
        let mut frames = Vec::with_capacity(consumer.frame_bytes + consumer.frame_bytes / 8);
        let mut sequences = Vec::new();
        let pulled = machine.pull(id, budget, now, |message: &Message<'_>, attempts| {
            let id = MessageId::new(self.id.index, message.sequence.0);
            let attempts = attempts.try_into().unwrap_or(u16::MAX);
            frame::put_message(
                &mut frames,
                id,
                message.timestamp.0,
                attempts,
                message.content.body,
            );
            sequences.push(message.sequence.0);
        });
        consumer.frame_bytes = frames.len();
        Delivery { frames: frames.into(), sequences, again: pulled.again }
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
