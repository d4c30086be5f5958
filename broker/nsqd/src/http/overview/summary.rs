//! The whole cluster, in an answer whose size does not grow with its topics.

use std::{cmp::Reverse, collections::BTreeMap};

use nsq_cluster::{BrokerId, BrokerView};
use serde::Serialize;

use super::{
    Census, Condition,
    partitions::{self, PartitionRow, Role},
    topics::{self, ChannelRow},
};
use crate::peer::survey::{Figures, Usage};

const CHANNELS_SHOWN: usize = 10;

#[derive(Serialize)]
pub(super) struct Summary<'a> {
    time_ms: u64,
    answered_by: &'a BrokerId,
    health: &'static str,
    topics: usize,
    channels: usize,
    partitions: PartitionCounts,
    bytes_to_copy: u64,
    published_count: u64,
    published_bytes: u64,
    totals: Figures,
    brokers: Vec<BrokerRow<'a>>,
    behind: Vec<ChannelRow<'a>>,
}

#[derive(Default, Serialize)]
struct PartitionCounts {
    total: usize,
    unavailable: usize,
    under_replicated: usize,
    moving: usize,
    uncounted: usize,
}

#[derive(Serialize)]
struct BrokerRow<'a> {
    name: &'a BrokerId,
    zone: Option<&'a str>,
    address: Option<String>,
    version: Option<&'a str>,
    live: bool,
    reachable: bool,
    cordoned: bool,
    draining: bool,
    leaders: usize,
    replicas: usize,
    out_of_sync: usize,
    usage: Option<Usage>,
}

impl<'a> Summary<'a> {
    pub fn of(census: &'a Census, answered_by: &'a BrokerId) -> Self {
        let all = || census.view.topics.values().map(|found| &**found);
        let mut brokers: BTreeMap<_, _> = (census.view.brokers.iter())
            .map(|(name, broker)| (name, BrokerRow::new(census, name, broker)))
            .collect();
        let (mut partitions, mut bytes_to_copy) = (PartitionCounts::default(), 0);
        for partition in all().flat_map(|found| partitions::rows(census, found)) {
            partitions.count(&partition);
            for replica in &partition.replicas {
                if replica.role == Role::CatchingUp {
                    bytes_to_copy += replica.lag_bytes.or(partition.log_bytes).unwrap_or(0);
                }
                brokers.entry(replica.broker).and_modify(|broker| broker.count(replica.role));
            }
        }

        let topics = topics::rows(census, all());
        let published_count = topics.iter().map(|it| it.message_count).sum();
        let published_bytes = topics.iter().map(|it| it.message_bytes).sum();
        let mut behind: Vec<_> = topics.into_iter().flat_map(|it| it.channels).collect();
        let (channels, mut totals) = (behind.len(), Figures::default());
        behind.iter().for_each(|channel| totals.add(&channel.figures));
        behind.retain(|channel| channel.waits_for.is_some());
        // One with no age waits for its partition or its topic, and has no end in sight.
        behind.sort_by_key(|it| {
            let blocked = !matches!(it.waits_for, Some(topics::Wait::Processing));
            Reverse(it.figures.oldest_age_ms.or(blocked.then_some(u64::MAX)))
        });
        behind.truncate(CHANNELS_SHOWN);

        let brokers: Vec<_> = brokers.into_values().collect();
        let stopped = census.usage.values().any(|usage| usage.awaits_recovery);
        let health = if stopped || partitions.unavailable > 0 {
            "unavailable"
        } else if partitions.under_replicated > 0 || brokers.iter().any(BrokerRow::is_ailing) {
            "degraded"
        } else {
            "ok"
        };
        Self {
            time_ms: census.time_ms,
            answered_by,
            health,
            topics: census.view.topics.len(),
            channels,
            partitions,
            bytes_to_copy,
            published_count,
            published_bytes,
            totals,
            brokers,
            behind,
        }
    }
}

impl PartitionCounts {
    fn count(&mut self, partition: &PartitionRow<'_>) {
        self.total += 1;
        self.uncounted += usize::from(partition.message_count.is_none());
        match partition.state {
            Condition::Ok => {}
            Condition::Moving => self.moving += 1,
            Condition::UnderReplicated => self.under_replicated += 1,
            Condition::Unavailable => self.unavailable += 1,
        }
    }
}

impl<'a> BrokerRow<'a> {
    fn new(census: &Census, name: &'a BrokerId, broker: &'a BrokerView) -> Self {
        let (registration, usage) = (broker.registration.as_ref(), census.usage.get(name).copied());
        Self {
            name,
            zone: broker.zone(),
            address: registration.map(|it| match it.broadcast_address.contains(':') {
                true => format!("[{}]:{}", it.broadcast_address, it.tcp_port),
                false => format!("{}:{}", it.broadcast_address, it.tcp_port),
            }),
            version: registration.map(|it| it.version.as_str()),
            live: broker.live,
            reachable: usage.is_some(),
            cordoned: broker.marks.cordoned,
            draining: broker.marks.draining,
            leaders: 0,
            replicas: 0,
            out_of_sync: 0,
            usage,
        }
    }

    fn count(&mut self, role: Role) {
        self.replicas += 1;
        self.leaders += usize::from(role == Role::Leader);
        self.out_of_sync += usize::from(matches!(role, Role::CatchingUp | Role::Down));
    }

    fn is_ailing(&self) -> bool {
        match self.usage {
            Some(usage) => usage.refuses_publishes || !usage.metadata_connected,
            None => self.replicas > 0 || !self.draining,
        }
    }
}
