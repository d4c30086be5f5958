//! Follows deliveries for tracing and for latency figures. With neither, it holds nothing.

use std::{collections::HashMap, time::Duration};

use foldhash::fast::FixedState;
use nsq_log::{Message, Sequence, Timestamp};
use nsq_protocol::ChannelName;

use super::ConsumerId;
use crate::{Effect, Happening, Step};

#[derive(Clone, Copy, Debug)]
struct Watched {
    published: Timestamp,
    trace_id: Option<u64>,
}

#[derive(Debug, Default)]
pub(super) struct Watch {
    pub traces_all: bool,
    pub measures: bool,
    in_flight: HashMap<Sequence, Watched, FixedState>,
    happenings: Vec<Happening>,
    latencies: Vec<Duration>,
}

impl Watch {
    #[inline]
    pub fn saw(
        &mut self,
        message: &Message<'_>,
        step: Step,
        by: Option<ConsumerId>,
        time: Timestamp,
    ) {
        let trace_id = message.content.trace_id;
        if self.traces_all || self.measures || trace_id.is_some() {
            if step == Step::Delivered {
                self.in_flight
                    .insert(message.sequence, Watched { published: message.timestamp, trace_id });
            }
            self.trace(message.sequence, trace_id, step, by, time);
        }
    }

    /// A lease has ended. `step` is `None` if the message never reached the client.
    #[inline]
    pub fn ended(
        &mut self,
        sequence: Sequence,
        step: Option<Step>,
        by: ConsumerId,
        time: Timestamp,
    ) {
        if !self.in_flight.is_empty()
            && let Some((Watched { published, trace_id }, step)) =
                self.in_flight.remove(&sequence).zip(step)
        {
            if self.measures && step == Step::Finished {
                self.latencies.push(time.since(published));
            }
            self.trace(sequence, trace_id, step, Some(by), time);
        }
    }

    fn trace(
        &mut self,
        sequence: Sequence,
        trace_id: Option<u64>,
        step: Step,
        consumer: Option<ConsumerId>,
        time: Timestamp,
    ) {
        if self.traces_all || trace_id.is_some() {
            self.happenings.push(Happening {
                time,
                sequence,
                trace_id,
                step,
                channel: None,
                consumer,
            });
        }
    }

    pub fn report<W>(&mut self, channel: &ChannelName, effects: &mut Vec<Effect<W>>) {
        let named =
            |happening| Effect::Traced(Happening { channel: Some(channel.clone()), ..happening });
        effects.extend(self.happenings.drain(..).map(named));
        if !self.latencies.is_empty() {
            effects.push(Effect::Finished(channel.clone(), std::mem::take(&mut self.latencies)));
        }
    }
}
