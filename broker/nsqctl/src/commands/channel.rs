//! `channel`.

use clap::{Args, Subcommand};
use nsq_protocol::{ChannelName, TopicName};
use serde_json::{Value, json};

use super::{pair, topic, trace::Switch};
use crate::{
    api::{Api, Call, items, number},
    failure::{Kind, Result},
    output::{
        Console, count,
        table::{self, age, text},
    },
    settings::{ChannelSettings, TopicSettings},
};

#[derive(Subcommand)]
pub enum Command {
    /// List channels with their backlogs, and what each waits for
    #[command(alias = "ls")]
    List {
        /// Only this topic's
        topic: Option<TopicName>,
    },
    /// Show a channel's figures, settings and consumers
    Describe(Named),
    /// Create a channel, or change the settings that are named
    #[command(alias = "update")]
    Create(Create),
    /// Delete a channel with its messages
    Delete(Named),
    /// Stop delivering. Messages are kept
    Pause(Named),
    /// Deliver again
    #[command(alias = "resume")]
    Unpause(Named),
    /// Drop its waiting, deferred and in-flight messages
    Empty(Named),
    /// Record the life of every message, not only of those with a trace id
    Trace {
        #[command(flatten)]
        named: Named,
        switch: Switch,
    },
}

#[derive(Args)]
pub struct Named {
    pub topic: TopicName,
    pub channel: ChannelName,
}

#[derive(Args)]
pub struct Create {
    #[command(flatten)]
    named: Named,
    /// Move a message that has failed this often to the dead-letter topic
    #[arg(long, value_name = "N", requires = "dead_letter_topic")]
    max_attempts: Option<u32>,
    /// Where it goes then
    #[arg(long, value_name = "TOPIC", requires = "max_attempts")]
    dead_letter_topic: Option<TopicName>,
    /// Take only messages with one of these tags, such as "paid || refunded"
    #[arg(long, value_name = "TAGS")]
    filter_tags: Option<String>,
    /// Take only messages with one of these values in their header, such as "region=eu || uk"
    #[arg(long, value_name = "NAME=VALUES", value_parser = pair)]
    filter_header: Vec<(String, String)>,
}

impl Command {
    pub async fn run(self, api: &Api, console: &Console) -> Result<()> {
        let (named, path, done) = match self {
            Self::List { topic } => {
                let found = topic::list(api.get("/cluster/topics").maybe("topic", topic)).await?;
                let all = found.iter().flat_map(|it| items(&it["channels"]));
                let channels: Value = all.cloned().collect();
                return console.show(&channels, || table(items(&channels)));
            }
            Self::Describe(named) => return named.describe(api, console).await,
            Self::Create(create) => return create.run(api, console).await,
            Self::Pause(named) => (named, "/channel/pause", "paused"),
            Self::Unpause(named) => (named, "/channel/unpause", "unpaused"),
            Self::Trace { named, switch } => (named, switch.path(), switch.done()),
            Self::Delete(named) => {
                let left = count(unfinished(&named.figures(api).await?), "unfinished message");
                console.confirm(format_args!("Delete channel {named}, with {left}?"))?;
                (named, "/channel/delete", "deleted")
            }
            Self::Empty(named) => {
                let left = count(unfinished(&named.figures(api).await?), "unfinished message");
                console.confirm(format_args!("Drop {left} from channel {named}?"))?;
                (named, "/channel/empty", "emptied")
            }
        };
        named.in_call(api.post(path)).send().await?;
        named.report(console, done)
    }
}

impl Create {
    async fn run(self, api: &Api, console: &Console) -> Result<()> {
        let Named { topic, channel } = &self.named;
        if channel.is_ephemeral() {
            let why = "an ephemeral channel exists only while it has a consumer";
            return Err(Kind::Usage.because(why).hint("subscribe to it, as `nsqctl tail` does"));
        }
        let existed = TopicSettings::of(api, topic).await?.channel(channel).is_some();
        if existed && (self.filter_tags.is_some() || !self.filter_header.is_empty()) {
            let named = &self.named;
            console.confirm(format_args!(
                "{named} exists, and will drop its waiting messages that fail this filter. Change it?"
            ))?;
        }
        let settings = ChannelSettings {
            name: channel.to_string(),
            max_attempts: self.max_attempts,
            dead_letter_topic: self.dead_letter_topic.map(|it| it.to_string()),
            filter_tags: self.filter_tags,
            filter_headers: self.filter_header.into_iter().collect(),
            ..ChannelSettings::default()
        };
        self.named.in_call(api.post("/channel/create")).send().await?;
        let configured = settings.set_policy(api, topic.as_str()).await;
        configured.map_err(|it| {
            it.within(format_args!("{channel} exists, but without these settings"))
        })?;
        self.named.report(console, if existed { "configured" } else { "created" })
    }
}

impl std::fmt::Display for Named {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.topic, self.channel)
    }
}

impl Named {
    pub fn in_call<'a>(&self, call: Call<'a>) -> Call<'a> {
        call.with("topic", &self.topic).with("channel", &self.channel)
    }

    fn report(&self, console: &Console, done: &str) -> Result<()> {
        let result = json!({"topic": self.topic, "channel": self.channel, "result": done});
        console.done(result, format_args!("channel {self} {done}"))
    }

    /// The channel's entry in `/cluster/topics`.
    pub async fn figures(&self, api: &Api) -> Result<Value> {
        let Self { topic, channel } = self;
        let found = topic::figures(api, topic).await?;
        let found = items(&found["channels"]).iter().find(|it| it["name"] == channel.as_str());
        found.cloned().ok_or_else(|| {
            (Kind::NotFound.because(format_args!("topic {topic} has no channel {channel}")))
                .hint(format_args!("`nsqctl channel list {topic}` shows its channels"))
        })
    }

    async fn describe(&self, api: &Api, console: &Console) -> Result<()> {
        let mut channel = self.figures(api).await?;
        let connected = self.in_call(api.get("/cluster/consumers")).json().await?;
        let settings = TopicSettings::of(api, &self.topic).await?;
        let settings = settings.channel(&self.channel);
        (channel["settings"], channel["clients"]) =
            (json!(settings), json!(connected["consumers"]));
        console.show(&channel, || {
            let dead_letters = settings.and_then(|it| {
                let attempts = count(it.max_attempts?, "attempt");
                Some(format!("to {} after {attempts}", it.dead_letter_topic.as_ref()?))
            });
            let conditions = settings.into_iter().flat_map(|it| {
                let tags = it.filter_tags.iter().map(|tags| format!("tag is {tags}"));
                tags.chain(it.filter_headers.iter().map(|(name, it)| format!("{name} is {it}")))
            });
            let facts = table::facts([
                ("Name", self.to_string()),
                ("Status", status(&channel)),
                ("Waiting", text(&channel["depth"])),
                ("Oldest", age(&channel["oldest_age_ms"])),
                ("In flight", text(&channel["in_flight_count"])),
                ("Deferred", text(&channel["deferred_count"])),
                ("Received", text(&channel["message_count"])),
                ("Requeued", text(&channel["requeue_count"])),
                ("Timed out", text(&channel["timeout_count"])),
                ("Dropped", text(&channel["dropped_count"])),
                ("Died", text(&channel["dead_letter_count"])),
                ("Dead letters", dead_letters.unwrap_or_default()),
                ("Filter", conditions.collect::<Vec<_>>().join("; ")),
            ]);
            facts + &table::section("Consumers", items(&channel["clients"]), consumers_table)
        })
    }
}

pub fn unfinished(channel: &Value) -> u64 {
    ["depth", "in_flight_count", "deferred_count"].iter().map(|key| number(&channel[key])).sum()
}

/// Why its messages wait.
fn status(channel: &Value) -> String {
    match channel["waits_for"].as_str() {
        _ if channel["skipped"] == true => "skips all messages",
        _ if channel["paused"] == true => "paused",
        None => "ok",
        Some("partition") => "a partition is unavailable",
        Some("topic_unpause") => "its topic is paused",
        Some("consumers") => "no consumers",
        Some("ready") => "consumers are not ready",
        Some("rate_limit") => "rate limited",
        Some("processing") => "consumers are busy",
        Some(other) => other,
    }
    .into()
}

pub fn table(channels: &[Value]) -> String {
    table::of(
        channels,
        &[
            ("TOPIC", &|it| text(&it["topic"])),
            ("CHANNEL", &|it| text(&it["name"])),
            ("DEPTH", &|it| text(&it["depth"])),
            ("OLDEST", &|it| age(&it["oldest_age_ms"])),
            ("IN FLIGHT", &|it| text(&it["in_flight_count"])),
            ("DEFERRED", &|it| text(&it["deferred_count"])),
            ("CONSUMERS", &|it| text(&it["consumers"])),
            ("STATUS", &status),
        ],
    )
}

fn consumers_table(consumers: &[Value]) -> String {
    table::of(
        consumers,
        &[
            ("CLIENT", &|it| text(&it["client_id"])),
            ("ADDRESS", &|it| text(&it["remote_address"])),
            ("BROKER", &|it| text(&it["broker"])),
            ("READY", &|it| text(&it["ready_count"])),
            ("IN FLIGHT", &|it| text(&it["in_flight_count"])),
            ("FINISHED", &|it| text(&it["finish_count"])),
            ("REQUEUED", &|it| text(&it["requeue_count"])),
            ("AGENT", &|it| text(&it["user_agent"])),
        ],
    )
}
