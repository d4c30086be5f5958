//! Topics and channels, added up over their partitions.

use std::collections::BTreeMap;

use nsq_cluster::{ChannelName, Durability, Topic, TopicName, TopicView, View};
use serde::Serialize;

use super::{Census, Condition};
use crate::peer::survey::{Figures, Led};

#[derive(Serialize)]
pub(super) struct TopicRow<'a> {
    name: &'a TopicName,
    state: Condition,
    partitions: usize,
    /// The partitions that no leader answered for. The figures leave them out.
    uncounted: usize,
    replication_factor: u32,
    min_in_sync: u32,
    durability: Durability,
    ordered: bool,
    retention: String,
    paused: bool,
    traced: bool,
    owner: Option<&'a str>,
    pub message_count: u64,
    pub message_bytes: u64,
    log_bytes: u64,
    held: u64,
    pub depth: u64,
    pub oldest_age_ms: Option<u64>,
    pub dead_letters_from: Vec<Origin<'a>>,
    pub channels: Vec<ChannelRow<'a>>,
}

#[derive(Serialize)]
pub(super) struct Origin<'a> {
    topic: &'a TopicName,
    channel: &'a ChannelName,
}

#[derive(Serialize)]
pub(super) struct ChannelRow<'a> {
    topic: &'a TopicName,
    name: &'a ChannelName,
    #[serde(flatten)]
    pub figures: Figures,
    paused: bool,
    skipped: bool,
    max_attempts: Option<u32>,
    dead_letter_topic: Option<&'a TopicName>,
    pub waits_for: Option<Wait>,
}

/// The first thing that keeps a channel's messages from being finished.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Wait {
    Partition,
    Unpause,
    TopicUnpause,
    Consumers,
    Ready,
    RateLimit,
    Processing,
}

pub(super) fn rows<'a>(
    census: &'a Census,
    topics: impl Iterator<Item = &'a TopicView>,
) -> Vec<TopicRow<'a>> {
    let mut origins = dead_letter_origins(&census.view);
    let complete = |row: TopicRow<'a>| TopicRow {
        dead_letters_from: origins.remove(row.name).unwrap_or_default(),
        ..row
    };
    topics.map(|found| row(census, found)).map(complete).collect()
}

fn dead_letter_origins(view: &View) -> BTreeMap<&TopicName, Vec<Origin<'_>>> {
    let mut origins = BTreeMap::<_, Vec<_>>::new();
    for (topic, found) in &view.topics {
        for (channel, record) in &found.topic.channels {
            if let Some(policy) = &record.policy.dead_letters {
                origins.entry(&policy.topic).or_default().push(Origin { topic, channel });
            }
        }
    }
    origins
}

fn row<'a>(census: &'a Census, found: &'a TopicView) -> TopicRow<'a> {
    let (topic, config) = (&*found.topic, &found.topic.config);
    let led: Vec<_> = (0..config.partitions).filter_map(|it| census.led(topic, it)).collect();
    let sum = |figure: fn(&Led) -> u64| led.iter().copied().map(figure).sum();
    let conditions = found.partitions.iter().map(|it| Condition::of(&census.view, topic, it));
    let (state, held) = (conditions.max().unwrap_or_default(), sum(|it| it.held));

    let mut sums: BTreeMap<_, (Figures, bool)> =
        topic.channels.keys().map(|name| (name, Default::default())).collect();
    for channel in led.iter().flat_map(|led| &led.channels) {
        let (figures, paused) = sums.entry(&channel.name).or_default();
        figures.add(&channel.figures);
        *paused |= channel.paused;
    }
    for (name, audience) in census.audiences.get(&topic.name).into_iter().flatten() {
        sums.entry(name).or_default().0.add(audience);
    }
    let channels: Vec<_> = sums
        .into_iter()
        .map(|(name, sums)| channel_row((topic, state, held), name, sums))
        .collect();

    TopicRow {
        name: &topic.name,
        state,
        partitions: found.partitions.len(),
        uncounted: found.partitions.len() - led.len(),
        replication_factor: config.replication_factor,
        min_in_sync: config.min_in_sync,
        durability: config.durability,
        ordered: config.ordered,
        retention: humantime::format_duration(config.retention).to_string(),
        paused: topic.paused,
        traced: topic.traced,
        owner: topic.owner.as_deref(),
        message_count: sum(|it| it.messages),
        message_bytes: sum(|it| it.body_bytes),
        log_bytes: sum(|it| it.log_bytes),
        held,
        depth: match topic.paused || channels.is_empty() {
            true => held,
            false => 0,
        } + channels.iter().map(|it| it.figures.depth).max().unwrap_or(0),
        oldest_age_ms: channels.iter().filter_map(|it| it.figures.oldest_age_ms).max(),
        dead_letters_from: Vec::new(),
        channels,
    }
}

fn channel_row<'a>(
    (topic, state, held): (&'a Topic, Condition, u64),
    name: &'a ChannelName,
    (figures, paused): (Figures, bool),
) -> ChannelRow<'a> {
    let record = topic.channels.get(name);
    let switches = record.map(|it| it.switches).unwrap_or_default();
    let dead_letters = record.and_then(|it| it.policy.dead_letters.as_ref());
    let (paused, waiting) = (paused || switches.paused, figures.depth > 0);
    let causes = [
        (state == Condition::Unavailable, Wait::Partition),
        (waiting && paused, Wait::Unpause),
        (held > 0 && topic.paused, Wait::TopicUnpause),
        (waiting && figures.consumers == 0, Wait::Consumers),
        (waiting && figures.ready_count == 0, Wait::Ready),
        (waiting && switches.bytes_per_second.is_some(), Wait::RateLimit),
        (waiting || figures.in_flight_count > 0, Wait::Processing),
    ];
    ChannelRow {
        topic: &topic.name,
        name,
        figures,
        paused,
        skipped: switches.skipped,
        max_attempts: dead_letters.map(|it| it.max_attempts),
        dead_letter_topic: dead_letters.map(|it| &it.topic),
        waits_for: causes.into_iter().find(|(holds, _)| *holds).map(|(_, cause)| cause),
    }
}
