//! Turns the figures of led partitions into this process's series, by topic and by channel.
//!
//! Counts come from the log, so a broker that starts to lead finds them high. It counts only what
//! is added between two scrapes in one epoch, and so no counter jumps when leadership moves.

use std::collections::BTreeMap;

use foldhash::HashMap;
use nsq_cluster::{Epoch, PartitionId, TopicName, View};

use crate::peer::survey::{Figures, Led, Survey};

/// How many topics, and how many channels, get labels of their own from one broker.
const MAX_NAMES: usize = 5000;
/// No name can be either of these.
const OTHER: &str = "#other";
const EPHEMERAL: &str = "#ephemeral";
/// Its leader has seen every message.
const FIRST_EPOCH: Epoch = Epoch(1);

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct TopicSeries {
    pub messages: u64,
    pub body_bytes: u64,
    pub held: u64,
    pub log_bytes: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct ChannelSeries {
    pub figures: Figures,
    pub paused: bool,
}

#[derive(Debug, Default)]
pub struct Tally {
    last: HashMap<PartitionId, Led>,
    pub(super) topics: Table<TopicSeries, 1>,
    pub(super) channels: Table<ChannelSeries, 2>,
}

impl Tally {
    /// The series that follow these. Those of what is no longer here end.
    pub(super) fn next(&self, view: &View, survey: Survey) -> Self {
        let names: HashMap<_, _> =
            view.topics.iter().map(|(name, it)| (it.topic.id, name)).collect();
        let mut next = Self::default();
        for led in survey.led {
            let Some(topic) = names.get(&led.topic) else { continue };
            next.add_partition(self, topic, &led);
            next.last.insert(led.id(), led);
        }
        for (topic, channel, audience) in &survey.audiences {
            next.channel(self, topic, channel.as_str()).figures.add(audience);
        }
        next
    }

    fn add_partition(&mut self, before: &Self, topic: &TopicName, led: &Led) {
        let earlier = match before.last.get(&led.id()) {
            Some(earlier) if earlier.epoch == led.epoch => Some(earlier),
            _ if led.epoch == FIRST_EPOCH => None,
            _ => Some(led),
        };
        let rise = |count: fn(&Led) -> u64| count(led).saturating_sub(earlier.map_or(0, count));
        let series = self.topics.row(&before.topics, [topic.as_str()], |old| TopicSeries {
            held: 0,
            log_bytes: 0,
            ..*old
        });
        series.messages += rise(|it| it.messages);
        series.body_bytes += rise(|it| it.body_bytes);
        series.held += led.held;
        series.log_bytes += led.log_bytes;

        let earlier: HashMap<_, _> =
            earlier.iter().flat_map(|it| &it.channels).map(|it| (&it.name, &it.figures)).collect();
        for channel in &led.channels {
            let earlier = earlier.get(&channel.name).map(|it| **it).unwrap_or_default();
            let series = self.channel(before, topic, channel.name.as_str());
            series.figures.add(&with_counts_since(channel.figures, earlier));
            series.paused |= channel.paused;
        }
    }

    fn channel(&mut self, before: &Self, topic: &TopicName, name: &str) -> &mut ChannelSeries {
        self.channels.row(&before.channels, [topic.as_str(), name], |old| {
            let mut figures = Figures::default();
            for (count, old) in counts(&mut figures).into_iter().zip(counts(&mut { old.figures })) {
                *count = *old;
            }
            ChannelSeries { figures, paused: false }
        })
    }
}

/// Series by their labels. One that has its own labels keeps them for as long as it lasts.
#[derive(Debug, Default)]
pub(super) struct Table<T, const N: usize> {
    pub rows: BTreeMap<[String; N], T>,
    /// How many the scrape before did not have.
    added: usize,
}

impl<T: Default, const N: usize> Table<T, N> {
    /// The series for these names, which starts with what `carry` keeps from the last scrape.
    fn row(&mut self, before: &Self, names: [&str; N], carry: impl Fn(&T) -> T) -> &mut T {
        // Ephemeral names are often made up for one connection.
        let mut labels =
            names.map(|it| if it.ends_with(EPHEMERAL) { EPHEMERAL } else { it }.to_owned());
        if !before.rows.contains_key(&labels) && !self.rows.contains_key(&labels) {
            match before.rows.len() + self.added < MAX_NAMES {
                true => self.added += 1,
                false => labels = names.map(|_| OTHER.to_owned()),
            }
        }
        let carried = |labels: &_| before.rows.get(labels).map(carry).unwrap_or_default();
        self.rows.entry(labels).or_insert_with_key(carried)
    }
}

fn counts(figures: &mut Figures) -> [&mut u64; 5] {
    [
        &mut figures.finished_count,
        &mut figures.requeue_count,
        &mut figures.timeout_count,
        &mut figures.dropped_count,
        &mut figures.dead_letter_count,
    ]
}

/// A seek backwards lowers the count of finished messages.
fn with_counts_since(mut figures: Figures, mut earlier: Figures) -> Figures {
    for (count, earlier) in counts(&mut figures).into_iter().zip(counts(&mut earlier)) {
        *count = count.saturating_sub(*earlier);
    }
    figures
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scrape(before: &Table<u64, 1>, names: impl Iterator<Item = usize>) -> Table<u64, 1> {
        let mut table = Table::default();
        names.for_each(|name| *table.row(before, [&name.to_string()], |old| *old) += 1);
        table
    }

    #[test]
    fn names_past_the_limit_share_a_series_and_push_none_out() {
        let first = scrape(&Table::default(), 0..MAX_NAMES + 7);
        let second = scrape(&first, (0..MAX_NAMES + 7).rev());
        assert_eq!(second.rows.len(), MAX_NAMES + 1);
        assert_eq!((second.rows[&["0".to_owned()]], second.rows[&[OTHER.to_owned()]]), (2, 14));
    }
}
