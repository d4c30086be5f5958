//! The series of topics and channels.

use super::{
    Sheet, Tally,
    tally::{ChannelSeries, TopicSeries},
};

type Definition<T> = (&'static str, &'static str, fn(&T) -> f64);

const OF_TOPICS: [Definition<TopicSeries>; 4] = [
    ("nsq_topic_messages_total", "Messages published.", |it| it.messages as f64),
    ("nsq_topic_message_bytes_total", "Bytes of bodies published.", |it| it.body_bytes as f64),
    ("nsq_topic_held_messages", "Messages that no channel has been given.", |it| it.held as f64),
    ("nsq_topic_log_bytes", "The size of one copy of the log.", |it| it.log_bytes as f64),
];

const OF_CHANNELS: [Definition<ChannelSeries>; 11] = [
    ("nsq_channel_depth", "Messages that wait for a consumer.", |it| it.figures.depth as f64),
    ("nsq_channel_in_flight_messages", "Messages that consumers hold.", |it| {
        it.figures.in_flight_count as f64
    }),
    ("nsq_channel_deferred_messages", "Messages that are not due yet.", |it| {
        it.figures.deferred_count as f64
    }),
    (
        "nsq_channel_oldest_message_age_seconds",
        "The age of the oldest message that waits or is in flight.",
        |it| it.figures.oldest_age_ms.unwrap_or(0) as f64 / 1000.,
    ),
    ("nsq_channel_consumers", "Consumers connected to this broker.", |it| {
        it.figures.consumers as f64
    }),
    ("nsq_channel_paused", "1 while the channel is paused.", |it| it.paused.into()),
    ("nsq_channel_finished_total", "Messages retired, by FIN or in any other way.", |it| {
        it.figures.finished_count as f64
    }),
    ("nsq_channel_requeues_total", "Messages that consumers put back.", |it| {
        it.figures.requeue_count as f64
    }),
    ("nsq_channel_timeouts_total", "Deliveries that were not answered in time.", |it| {
        it.figures.timeout_count as f64
    }),
    ("nsq_channel_dropped_total", "Messages dropped to keep within a backlog limit.", |it| {
        it.figures.dropped_count as f64
    }),
    ("nsq_channel_dead_letters_total", "Messages moved to a dead-letter topic.", |it| {
        it.figures.dead_letter_count as f64
    }),
];

pub(super) fn write(sheet: &mut Sheet, tally: &Tally) {
    for (name, help, value) in OF_TOPICS {
        let rows = tally.topics.rows.iter();
        sheet.family((name, help), ["topic"], rows.map(|([topic], it)| ([&**topic], value(it))));
    }
    for (name, help, value) in OF_CHANNELS {
        let rows = tally.channels.rows.iter();
        let samples = rows.map(|([topic, channel], it)| ([&**topic, channel], value(it)));
        sheet.family((name, help), ["topic", "channel"], samples);
    }
}
