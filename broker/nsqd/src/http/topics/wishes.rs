//! The fork's parameters for a topic.

use std::time::Duration;

use nsq_cluster::{
    DEFAULT_RETENTION, Durability, MAX_PARTITIONS, MAX_REPLICATION_FACTOR, Topic, TopicConfig,
};

use crate::http::{Call, Failure};

const MAX_RETENTION_DAYS: u16 = 3650;
const MAX_SUGGESTED_LOAD: u32 = 10_000;

/// The settings that a call names. The others stay as they are.
#[derive(Default)]
pub(super) struct Wishes {
    pub partitions: Option<u32>,
    replicas: Option<u32>,
    min_in_sync: Option<u32>,
    durability: Option<Durability>,
    retention: Option<Duration>,
    ordered: Option<bool>,
    multi_part: Option<bool>,
    extend: Option<bool>,
    auto_create_channels: Option<bool>,
}

impl Wishes {
    pub fn to_create(call: &Call<'_>) -> Result<Self, Failure> {
        // Placement does not weigh load, so this is only checked.
        let plausible = |load: &u32| *load <= MAX_SUGGESTED_LOAD;
        call.number("suggestload", "INVALID_ARG_TOPIC_LOAD_FACTOR", plausible)?;
        Ok(Self {
            partitions: Self::to_expand(call)?.partitions,
            ordered: exactly_true(call, "orderedmulti"),
            multi_part: exactly_true(call, "multipart"),
            extend: exactly_true(call, "extend"),
            ..Self::to_update(call)?
        })
    }

    pub fn to_expand(call: &Call<'_>) -> Result<Self, Failure> {
        let code = "INVALID_ARG_TOPIC_PARTITION_NUM";
        let partitions = call.number_in("partition_num", code, 1..=MAX_PARTITIONS)?;
        Ok(Self { partitions, ..Self::default() })
    }

    pub fn to_update(call: &Call<'_>) -> Result<Self, Failure> {
        let view = call.broker.store.view();
        let brokers = view.brokers.values().filter(|broker| broker.registration.is_some()).count();
        let expected = view.default_topic_config().replication_factor;
        let most_replicas = expected.max(brokers as u32).min(MAX_REPLICATION_FACTOR);
        let between_syncs =
            call.number("syncdisk", "INVALID_ARG_TOPIC_SYNC_DISK", |_: &u64| true)?;
        Ok(Self {
            replicas: call.number_in(
                "replicator",
                "INVALID_ARG_TOPIC_REPLICATOR",
                1..=most_replicas,
            )?,
            durability: between_syncs
                .map(|count| if count > 1 { Durability::Buffered } else { Durability::Fsync }),
            retention: retention(call)?,
            min_in_sync: call.number_in(
                "min_in_sync",
                "INVALID_VALUE",
                1..=MAX_REPLICATION_FACTOR,
            )?,
            extend: exactly_true(call, "upgradeext").filter(|upgrade| *upgrade),
            auto_create_channels: exactly_true(call, "disable_channel_auto_create").map(|off| !off),
            ..Self::default()
        })
    }

    pub fn apply(&self, topic: &mut Topic) {
        let (config, listing) = (&mut topic.config, &mut topic.listing);
        if let Some(count) = self.replicas.filter(|count| *count != config.replication_factor) {
            config.replication_factor = count;
            config.min_in_sync = TopicConfig::replicated(count).min_in_sync;
        }
        config.min_in_sync = self.min_in_sync.unwrap_or(config.min_in_sync);
        config.partitions = self.partitions.unwrap_or(config.partitions);
        config.durability = self.durability.unwrap_or(config.durability);
        config.retention = self.retention.unwrap_or(config.retention);
        config.ordered = self.ordered.unwrap_or(config.ordered);
        config.auto_create_channels =
            self.auto_create_channels.unwrap_or(config.auto_create_channels);
        listing.multi_part = self.multi_part.unwrap_or(listing.multi_part);
        listing.plain = self.extend.map_or(listing.plain, |extend| !extend);
    }
}

/// The fork's number of days, or a time with its unit.
fn retention(call: &Call<'_>) -> Result<Option<Duration>, Failure> {
    let Some(text) = call.filled("retention") else { return Ok(None) };
    let of_days = |days: u16| Duration::from_hours(24 * u64::from(days));
    let time = match text.parse() {
        Ok(0) => Some(DEFAULT_RETENTION),
        Ok(days) => Some(of_days(days)),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    let why = format_args!(
        "retention must be from 0 to {MAX_RETENTION_DAYS} days, as a number or as in 12h, not {text:?}"
    );
    let time = time.filter(|time| *time <= of_days(MAX_RETENTION_DAYS));
    time.map(Some).ok_or_else(|| Failure::bad_request("INVALID_ARG_TOPIC_RETENTION").because(why))
}

fn exactly_true(call: &Call<'_>, key: &str) -> Option<bool> {
    call.filled(key).map(|text| text == "true")
}
