//! `topic`.

use clap::{Args, Subcommand, ValueEnum};
use nsq_protocol::{ChannelName, TopicName};
use serde_json::{Value, json};

use super::{channel, trace::Switch};
use crate::{
    api::{Api, Call, items, number},
    failure::{Kind, Result},
    output::{
        self, Console, count,
        table::{self, age, bytes, text, word},
    },
    settings::{Durability, TopicSettings},
};

#[derive(Subcommand)]
pub enum Command {
    /// List topics with their backlogs
    #[command(alias = "ls")]
    List {
        /// Only topics with this in their name
        search: Option<String>,
        #[arg(long, default_value = "name", value_parser = ["name", "depth", "age"])]
        sort: String,
    },
    /// Show a topic's settings, channels and partitions
    Describe { topic: TopicName },
    /// Create a topic, or change the settings that are named
    #[command(alias = "update")]
    Create(Box<Create>),
    /// Delete a topic with its channels and messages
    Delete { topic: TopicName },
    /// Hold new messages back from all channels. Publishing goes on
    Pause { topic: TopicName },
    /// Pass messages on again
    #[command(alias = "resume")]
    Unpause { topic: TopicName },
    /// Drop the messages that no channel has been given
    Empty {
        topic: TopicName,
        /// Empty each of its channels too
        #[arg(long)]
        channels: bool,
    },
    /// Record the life of every message, not only of those with a trace id
    Trace { topic: TopicName, switch: Switch },
}

#[derive(Args)]
pub struct Create {
    topic: TopicName,
    /// It can only grow [default: 1]
    #[arg(short, long, value_name = "N")]
    partitions: Option<u32>,
    /// Brokers that hold each partition [default: 3, or all of a smaller cluster]
    #[arg(short, long, value_name = "N", alias = "replication-factor")]
    replicas: Option<u32>,
    /// The fewest replicas that hold an acknowledged message [default: half, rounded up]
    #[arg(long, value_name = "N")]
    min_in_sync: Option<u32>,
    /// Whether a message is on disk when it is acknowledged [default: fsync]
    #[arg(long, ignore_case = true)]
    durability: Option<Durability>,
    /// Deliver each partition in order, one message at a time
    #[arg(long)]
    ordered: bool,
    /// How long consumed messages are kept [default: 3d]
    #[arg(long, value_name = "TIME")]
    retention: Option<humantime::Duration>,
    /// How long a unique key is remembered [default: 2m]
    #[arg(long, value_name = "TIME")]
    deduplication_window: Option<humantime::Duration>,
    /// How far a channel may fall behind in each partition
    #[arg(long, value_name = "N")]
    max_backlog_messages: Option<u64>,
    /// The same, in bytes
    #[arg(long, value_name = "N")]
    max_backlog_bytes: Option<u64>,
    /// What happens at that limit [default: refuse]
    #[arg(long)]
    when_full: Option<WhenFull>,
    /// Channels to create with it
    #[arg(short, long = "channel", value_name = "NAME", value_delimiter = ',')]
    channels: Vec<ChannelName>,
}

#[derive(Clone, Copy, ValueEnum)]
enum WhenFull {
    Refuse,
    DropOldest,
}

impl Command {
    pub async fn run(self, api: &Api, console: &Console) -> Result<()> {
        let order = async |path: &str, topic: &TopicName, done: &str| {
            api.post(path).with("topic", topic).send().await?;
            report(console, topic, done)
        };
        match self {
            Self::List { search, sort } => {
                let call = api.get("/cluster/topics").maybe("search", search).with("sort", sort);
                let topics = Value::from(list(call).await?);
                console.show(&topics, || table(items(&topics)))
            }
            Self::Describe { topic } => describe(api, console, &topic).await,
            Self::Create(create) => create.run(api, console).await,
            Self::Pause { topic } => order("/topic/pause", &topic, "paused").await,
            Self::Unpause { topic } => order("/topic/unpause", &topic, "unpaused").await,
            Self::Trace { topic, switch } => order(switch.path(), &topic, switch.done()).await,
            Self::Delete { topic } => {
                let found = figures(api, &topic).await?;
                let channels = items(&found["channels"]);
                let unfinished = channels.iter().map(channel::unfinished).max().unwrap_or(0);
                console.confirm(format_args!(
                    "Delete topic {topic}, with {} and {}?",
                    count(channels.len(), "channel"),
                    count(unfinished + number(&found["held"]), "unfinished message")
                ))?;
                let call = api.post("/topic/delete").with("topic", &topic);
                // With a tombstone in place the call succeeds, deletes nothing, and says so.
                if !call.send().await?.is_empty() {
                    let why = format_args!("a tombstone guards {topic}, so it was not deleted");
                    return Err(Kind::Failed.because(why).hint(format_args!(
                        "lift it: curl -X POST 'HOST:4161/topic/delete?topic={topic}'"
                    )));
                }
                report(console, &topic, "deleted")
            }
            Self::Empty { topic, channels: with_channels } => {
                let found = figures(api, &topic).await?;
                let channels = if with_channels { items(&found["channels"]) } else { &[] };
                let held = count(&found["held"], "message");
                console.confirm(match with_channels {
                    false => format!("Drop {held} that {topic} holds back? Channels keep theirs."),
                    true => format!(
                        "Drop {held} that {topic} holds back, and {} in its channels?",
                        channels.iter().map(channel::unfinished).sum::<u64>()
                    ),
                })?;
                for channel in channels {
                    let call = api.post("/channel/empty").with("topic", &topic);
                    call.with("channel", text(&channel["name"])).send().await?;
                }
                order("/topic/empty", &topic, "emptied").await
            }
        }
    }
}

impl Create {
    async fn run(self, api: &Api, console: &Console) -> Result<()> {
        let topic = self.topic;
        let existed = TopicSettings::if_any(api, &topic).await?.is_some();
        let limits = self.max_backlog_messages.or(self.max_backlog_bytes).is_some();
        let drops = matches!(self.when_full, Some(WhenFull::DropOldest));
        if existed && (limits || drops || self.retention.is_some()) {
            console.confirm(format_args!(
                "{topic} exists, and a new retention or backlog limit can drop messages that it \
                 holds. Change it?"
            ))?;
        }
        let settings = TopicSettings {
            name: topic.to_string(),
            partitions: self.partitions,
            replication_factor: self.replicas,
            min_in_sync: self.min_in_sync,
            durability: self.durability,
            ordered: self.ordered.then_some(true),
            retention: self.retention.map(|it| it.to_string()),
            deduplication_window: self.deduplication_window.map(|it| it.to_string()),
            max_backlog_messages: self.max_backlog_messages,
            max_backlog_bytes: self.max_backlog_bytes,
            when_full: self.when_full.map(|when_full| match when_full {
                WhenFull::Refuse => "refuse".into(),
                WhenFull::DropOldest => "drop_oldest".into(),
            }),
            ..TopicSettings::default()
        };
        settings.create(api).await?;
        for channel in &self.channels {
            api.post("/channel/create")
                .with("topic", &topic)
                .with("channel", channel)
                .send()
                .await?;
        }
        let limited = settings.set_limits(api).await;
        limited
            .map_err(|it| it.within(format_args!("{topic} exists, but without these limits")))?;
        report(console, &topic, if existed { "configured" } else { "created" })
    }
}

fn report(console: &Console, topic: &TopicName, done: &str) -> Result<()> {
    console.done(json!({"topic": topic, "result": done}), format_args!("topic {topic} {done}"))
}

/// The entries of `/cluster/topics`. A figure that is too low must not pass for the truth.
pub async fn list(call: Call<'_>) -> Result<Vec<Value>> {
    let topics = items(&call.json().await?["topics"]).to_vec();
    if let uncounted @ 1.. = topics.iter().map(|topic| number(&topic["uncounted"])).sum::<u64>() {
        let partitions = count(uncounted, "partition");
        output::note(format_args!(
            "warning: the figures leave out {partitions} that did not answer"
        ));
    }
    Ok(topics)
}

pub async fn figures(api: &Api, topic: &TopicName) -> Result<Value> {
    Ok(list(api.get("/cluster/topics").with("topic", topic)).await?.pop().unwrap_or_default())
}

async fn describe(api: &Api, console: &Console, name: &TopicName) -> Result<()> {
    let (mut topic, settings) = (figures(api, name).await?, TopicSettings::of(api, name).await?);
    let placed = api.get("/cluster/partitions").with("topic", name).json().await?;
    let mut partitions = items(&placed["partitions"]).to_vec();
    partitions.sort_by_key(|partition| number(&partition["partition"]));
    (topic["settings"], topic["placement"]) = (json!(settings), json!(partitions));
    console.show(&topic, || {
        let settings = &topic["settings"];
        let limits = [
            settings["max_backlog_messages"].as_u64().map(|it| count(it, "message")),
            Some(bytes(&settings["max_backlog_bytes"])).filter(|it| !it.is_empty()),
        ];
        let limit = match limits.into_iter().flatten().collect::<Vec<_>>().join(" or ") {
            none if none.is_empty() => none,
            some => format!("{some} in each partition, then {}", word(&settings["when_full"])),
        };
        let facts = table::facts([
            ("Name", text(&topic["name"])),
            ("State", state(&topic)),
            ("Declared by", text(&topic["owner"])),
            (
                "Replicas",
                format!(
                    "{}, at least {} in sync",
                    topic["replication_factor"], topic["min_in_sync"]
                ),
            ),
            ("Durability", text(&topic["durability"])),
            ("Ordered", text(&topic["ordered"])),
            ("Retention", text(&topic["retention"])),
            ("Backlog limit", limit),
            ("Deduplication", text(&settings["deduplication_window"])),
            ("Traced", text(&topic["traced"])),
            ("Published", count(&topic["message_count"], "message")),
            ("Held back", count(&topic["held"], "message")),
            ("Size", bytes(&topic["log_bytes"])),
        ]);
        facts
            + &table::section("Channels", items(&topic["channels"]), channel::table)
            + &table::section("Partitions", &partitions, partitions_table)
    })
}

fn state(topic: &Value) -> String {
    word(&topic["state"]) + if topic["paused"] == true { ", paused" } else { "" }
}

fn table(topics: &[Value]) -> String {
    table::of(
        topics,
        &[
            ("TOPIC", &|it| text(&it["name"])),
            ("STATE", &state),
            ("PARTITIONS", &|it| text(&it["partitions"])),
            ("REPLICAS", &|it| text(&it["replication_factor"])),
            ("CHANNELS", &|it| items(&it["channels"]).len().to_string()),
            ("PUBLISHED", &|it| text(&it["message_count"])),
            ("DEPTH", &|it| text(&it["depth"])),
            ("OLDEST", &|it| age(&it["oldest_age_ms"])),
            ("SIZE", &|it| bytes(&it["log_bytes"])),
        ],
    )
}

pub fn partitions_table(partitions: &[Value]) -> String {
    let leader = |it: &Value| match (text(&it["leader"]), text(&it["wanted_leader"])) {
        (leader, wanted) if leader == wanted || wanted.is_empty() => leader,
        (leader, wanted) => format!("{leader} -> {wanted}").trim_start().into(),
    };
    let replica = |it: &Value| match (it["role"].as_str(), number(&it["lag_bytes"])) {
        (Some("leader" | "in_sync"), _) => text(&it["broker"]),
        (_, 0) => format!("{} ({})", text(&it["broker"]), word(&it["role"])),
        _ => {
            let lag = bytes(&it["lag_bytes"]);
            format!("{} ({}, {lag} behind)", text(&it["broker"]), word(&it["role"]))
        }
    };
    table::of(
        partitions,
        &[
            ("TOPIC", &|it| text(&it["topic"])),
            ("PARTITION", &|it| text(&it["partition"])),
            ("STATE", &|it| word(&it["state"])),
            ("LEADER", &leader),
            ("SIZE", &|it| bytes(&it["log_bytes"])),
            ("REPLICAS", &|it| {
                items(&it["replicas"]).iter().map(replica).collect::<Vec<_>>().join(", ")
            }),
        ],
    )
}
