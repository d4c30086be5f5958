//! The account of one topic: what was acknowledged, and what each channel was given.
//!
//! A body names its producer and its number. A message's id gives its place in the log, so
//! deliveries also show what the replicas stored, and in which order.

use std::{collections::BTreeSet, iter::Sum};

use nsq_e2e::NewTopic;

/// The most examples of a violation that are kept.
const EXAMPLES: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Label {
    pub producer: u8,
    pub number: u32,
}

/// The two halves of a message's id.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub partition: usize,
    pub sequence: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub acknowledged: usize,
    /// Acknowledged, and never given to one of the channels.
    pub lost: usize,
    /// Places in a log, before its last, that a channel was never given.
    pub skipped: usize,
    pub stored_twice: usize,
    pub delivered_again: usize,
    pub out_of_order: usize,
    /// Bodies that nobody published, and ids that came with two bodies.
    pub altered: usize,
    pub examples: Vec<String>,
}

/// A set of numbers that are close together.
#[derive(Default)]
struct Marks(Vec<Vec<bool>>);

impl Marks {
    /// Returns whether it is new.
    fn insert(&mut self, row: usize, number: usize) -> bool {
        !std::mem::replace(slot(slot(&mut self.0, row), number), true)
    }

    fn contains(&self, row: usize, number: usize) -> bool {
        self.0.get(row).and_then(|row| row.get(number)) == Some(&true)
    }
}

fn slot<T: Default>(list: &mut Vec<T>, index: usize) -> &mut T {
    list.resize_with(list.len().max(index + 1), T::default);
    &mut list[index]
}

#[derive(Default)]
struct Channel {
    labels: Marks,
    places: Marks,
    place_count: usize,
    owed: BTreeSet<Label>,
}

pub struct Tally {
    topic: NewTopic,
    /// How many each producer has sent.
    sent: Vec<u32>,
    acknowledged: Marks,
    /// Each partition's log, as far as deliveries have shown it. Sequences start at 1.
    logs: Vec<Vec<Option<Label>>>,
    channels: Vec<Channel>,
    totals: Totals,
}

impl Tally {
    pub fn new(topic: NewTopic, channels: usize) -> Self {
        Self {
            topic,
            sent: Vec::new(),
            acknowledged: Marks::default(),
            logs: Vec::new(),
            channels: (0..channels).map(|_| Channel::default()).collect(),
            totals: Totals::default(),
        }
    }

    /// The producer's next message. Bodies differ in length, so that a misplaced one shows.
    pub fn issue(&mut self, producer: u8) -> (Label, String) {
        let sent = slot(&mut self.sent, producer.into());
        let label = Label { producer, number: *sent };
        *sent += 1;
        (label, self.body(label))
    }

    fn body(&self, Label { producer, number }: Label) -> String {
        format!("{producer} {number} {}", self.topic.name.repeat(1 + number as usize % 7))
    }

    fn label_of(&self, body: &[u8]) -> Option<Label> {
        let mut words = str::from_utf8(body).ok()?.split(' ');
        let label =
            Label { producer: words.next()?.parse().ok()?, number: words.next()?.parse().ok()? };
        let was_sent = label.number < *self.sent.get(usize::from(label.producer))?;
        (was_sent && self.body(label).as_bytes() == body).then_some(label)
    }

    pub fn acknowledged(&mut self, label: Label) {
        let (producer, number) = (label.producer.into(), label.number as usize);
        self.acknowledged.insert(producer, number);
        self.totals.acknowledged += 1;
        // The delivery may have come before the `OK`.
        for channel in &mut self.channels {
            if !channel.labels.contains(producer, number) {
                channel.owed.insert(label);
            }
        }
    }

    /// Must be called before the message is finished. `previous` is what its connection got last.
    pub fn delivered(&mut self, channel: usize, at: Place, body: &[u8], previous: Option<Place>) {
        let name = self.topic.name;
        let Some(label) = self.label_of(body) else {
            self.totals.altered += 1;
            return self.totals.note(format!("{name}: {at:?} is {}", body.escape_ascii()));
        };
        let log = slot(&mut self.logs, at.partition);
        let skips = at.sequence > log.len() + 1;
        let goes_back = previous.is_some_and(|previous| previous.sequence > at.sequence);
        if self.topic.ordered && (skips || goes_back) {
            self.totals.out_of_order += 1;
            self.totals.note(format!("{name}: {at:?} came after {previous:?} and {}", log.len()));
        }
        let stored = *slot(log, at.sequence.saturating_sub(1)).get_or_insert(label);
        if stored != label {
            self.totals.altered += 1;
            self.totals.note(format!("{name}: {at:?} was {stored:?}, and is now {label:?}"));
        }

        let channel = &mut self.channels[channel];
        channel.labels.insert(label.producer.into(), label.number as usize);
        channel.owed.remove(&label);
        match channel.places.insert(at.partition, at.sequence) {
            true => channel.place_count += 1,
            false => self.totals.delivered_again += 1,
        }
    }

    /// For [`Self::owed`].
    pub fn sent_so_far(&self) -> Vec<u32> {
        self.sent.clone()
    }

    /// How many of the messages that had been `sent` are acknowledged and not yet delivered.
    pub fn owed(&self, channel: usize, sent: &[u32]) -> usize {
        let Some(channel) = self.channels.get(channel) else { return 0 };
        let from_each = sent.iter().zip(0..).map(|(&number, producer)| {
            channel.owed.range(Label { producer, number: 0 }..Label { producer, number }).count()
        });
        from_each.sum()
    }

    pub fn skipped(&self) -> usize {
        let places: usize = self.logs.iter().map(Vec::len).sum();
        self.channels.iter().map(|channel| places.saturating_sub(channel.place_count)).sum()
    }

    /// Holds once the channels have been drained.
    pub fn totals(&self) -> Totals {
        let lost: BTreeSet<_> = self.channels.iter().flat_map(|channel| &channel.owed).collect();
        let mut totals =
            Totals { lost: lost.len(), skipped: self.skipped(), ..self.totals.clone() };
        let name = self.topic.name;
        lost.iter().take(EXAMPLES).for_each(|it| totals.note(format!("{name}: {it:?} is lost")));

        let mut stored = Marks::default();
        for log in &self.logs {
            let (mut stored_here, mut latest) = (Marks::default(), Vec::new());
            for label in log.iter().flatten() {
                let (producer, number) = (label.producer.into(), label.number as usize);
                totals.stored_twice += usize::from(!stored.insert(producer, number));
                // A repeat may lie anywhere behind the original, and so may a publish that failed.
                if stored_here.insert(producer, number)
                    && self.acknowledged.contains(producer, number)
                {
                    let latest: &mut usize = slot(&mut latest, producer);
                    if number < *latest {
                        totals.out_of_order += 1;
                        totals.note(format!("{name}: {label:?} is stored behind {latest}"));
                    }
                    *latest = number.max(*latest);
                }
            }
        }
        totals
    }
}

impl Totals {
    fn note(&mut self, example: String) {
        if self.examples.len() < EXAMPLES {
            self.examples.push(example);
        }
    }

    pub fn keeps_the_promises(&self) -> bool {
        [self.lost, self.skipped, self.out_of_order, self.altered] == [0; 4]
    }
}

impl Sum for Totals {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |sum, next| Self {
            acknowledged: sum.acknowledged + next.acknowledged,
            lost: sum.lost + next.lost,
            skipped: sum.skipped + next.skipped,
            stored_twice: sum.stored_twice + next.stored_twice,
            delivered_again: sum.delivered_again + next.delivered_again,
            out_of_order: sum.out_of_order + next.out_of_order,
            altered: sum.altered + next.altered,
            examples: [sum.examples, next.examples].concat(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::load::PLAIN;

    const SOUND: Totals = Totals {
        acknowledged: 3,
        lost: 0,
        skipped: 0,
        stored_twice: 0,
        delivered_again: 0,
        out_of_order: 0,
        altered: 0,
        examples: Vec::new(),
    };

    /// Messages 0 to 2 are acknowledged, 3 failed, and 4 was never sent. One connection then gets
    /// each `(sequence, number)`.
    fn after(ordered: bool, deliveries: &[(usize, u32)]) -> Totals {
        let mut tally = Tally::new(NewTopic { ordered, ..PLAIN }, 1);
        let labels: Vec<_> = (0..4).map(|_| tally.issue(0).0).collect();
        labels[..3].iter().for_each(|label| tally.acknowledged(*label));
        let mut previous = None;
        for &(sequence, number) in deliveries {
            let (at, body) =
                (Place { partition: 0, sequence }, tally.body(Label { producer: 0, number }));
            tally.delivered(0, at, body.as_bytes(), previous.replace(at));
        }
        Totals { examples: Vec::new(), ..tally.totals() }
    }

    #[test]
    fn repeats_and_a_late_publish_that_failed_break_no_promise() {
        let totals = after(true, &[(1, 0), (2, 3), (3, 1), (3, 1), (4, 0), (5, 2)]);
        assert_eq!(totals, Totals { stored_twice: 1, delivered_again: 1, ..SOUND });
        assert!(totals.keeps_the_promises());
        assert_eq!(after(false, &[(3, 2), (1, 0), (2, 1)]), SOUND);
    }

    #[test]
    fn each_broken_promise_is_counted() {
        let again = Totals { delivered_again: 1, ..SOUND };
        for (ordered, deliveries, wanted) in [
            (false, &[(1, 0), (2, 1)][..], Totals { lost: 1, ..SOUND }),
            (false, &[(1, 0), (2, 1), (4, 2)], Totals { skipped: 1, ..SOUND }),
            (false, &[(1, 0), (2, 2), (3, 1)], Totals { out_of_order: 1, ..SOUND }),
            (true, &[(1, 0), (3, 2), (2, 1)], Totals { out_of_order: 2, ..SOUND }),
            (true, &[(1, 0), (2, 1), (1, 0), (3, 2)], Totals { out_of_order: 1, ..again.clone() }),
            (false, &[(1, 0), (2, 1), (2, 2)], Totals { altered: 1, ..again.clone() }),
            (false, &[(1, 0), (2, 1), (3, 2), (4, 4)], Totals { altered: 1, ..SOUND }),
        ] {
            assert_eq!(after(ordered, deliveries), wanted, "{deliveries:?}");
            assert!(!wanted.keeps_the_promises());
        }
    }
}
