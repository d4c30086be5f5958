//! `dead-letters`.

use clap::Subcommand;
use nsq_protocol::{ChannelName, TopicName, header};
use serde_json::{Value, json};

use super::{channel::unfinished, peek::Extent, topic};
use crate::{
    api::{Api, items, number},
    failure::Result,
    messages::{Pages, body_of},
    moment::Moment,
    output::{
        self, Console, count,
        table::{self, text, time},
    },
};

/// The channel through which a broker sends them back, unless it is told another.
const REDRIVE: &str = "redrive";

#[derive(Subcommand)]
pub enum Command {
    /// List a dead-letter topic's messages that have not been sent back; or all such topics
    #[command(alias = "ls")]
    List {
        /// The dead-letter topic
        topic: Option<TopicName>,
        /// The channel through which they are sent back
        #[arg(short, long, default_value = REDRIVE)]
        channel: ChannelName,
        #[command(flatten)]
        extent: Extent,
    },
    /// Send dead letters back to the channels that they died in
    Redrive {
        /// The dead-letter topic
        topic: TopicName,
        /// The channel of that topic which remembers what has been sent back
        #[arg(short, long, default_value = REDRIVE)]
        channel: ChannelName,
        /// At most this many
        #[arg(long, value_name = "N", alias = "limit")]
        count: Option<u64>,
    },
}

impl Command {
    pub async fn run(self, api: &Api, console: &Console) -> Result<()> {
        match self {
            Self::List { topic: None, channel, .. } => list_sources(api, console, &channel).await,
            Self::List { topic: Some(topic), channel, extent } => {
                let found = topic::figures(api, &topic).await?;
                let call = (api.get("/message/peek").with("topic", &topic))
                    .maybe("channel", reader(&found, &channel).map(|_| &channel))
                    .maybe("max_body", extent.max_body(console));
                extent.show(Pages::since(call, Moment::START), console, letters_table).await
            }
            Self::Redrive { topic, channel, count: limit } => {
                let waiting = waiting(&topic::figures(api, &topic).await?, &channel);
                let most = count(waiting.min(limit.unwrap_or(u64::MAX)), "dead letter");
                console.confirm(format_args!("Send up to {most} from {topic} back?"))?;
                let call =
                    api.post("/topic/redrive").with("topic", &topic).with("channel", channel);
                let outcome = call.maybe("limit", limit).unhurried().json().await?;
                if number(&outcome["left"]) > 0 {
                    let left = &outcome["left"];
                    output::note(format_args!("{left} stay, as they name no channel that exists."));
                }
                let sent = count(&outcome["sent_back"], "dead letter");
                console.done(outcome, format_args!("sent {sent} back"))
            }
        }
    }
}

fn reader<'a>(topic: &'a Value, channel: &ChannelName) -> Option<&'a Value> {
    items(&topic["channels"]).iter().find(|it| it["name"] == channel.as_str())
}

/// Before the first redrive this counts those that are no longer retained too.
fn waiting(topic: &Value, channel: &ChannelName) -> u64 {
    reader(topic, channel).map_or(number(&topic["message_count"]), unfinished)
}

async fn list_sources(api: &Api, console: &Console, through: &ChannelName) -> Result<()> {
    let topics = topic::list(api.get("/cluster/topics")).await?;
    let channels = topics.iter().flat_map(|topic| items(&topic["channels"]));
    let sources = channels.filter(|it| !it["dead_letter_topic"].is_null()).map(|channel| {
        let target = topics.iter().find(|it| it["name"] == channel["dead_letter_topic"]);
        json!({
            "dead_letter_topic": channel["dead_letter_topic"],
            "waiting": target.map_or(0, |target| waiting(target, through)),
            "topic": channel["topic"],
            "channel": channel["name"],
            "max_attempts": channel["max_attempts"],
            "dead_letter_count": channel["dead_letter_count"],
        })
    });
    let sources: Value = sources.collect();
    console.show(&sources, || {
        table::of(
            items(&sources),
            &[
                ("DEAD-LETTER TOPIC", &|it| text(&it["dead_letter_topic"])),
                ("WAITING", &|it| text(&it["waiting"])),
                ("FROM TOPIC", &|it| text(&it["topic"])),
                ("CHANNEL", &|it| text(&it["channel"])),
                ("MAX ATTEMPTS", &|it| text(&it["max_attempts"])),
                ("DIED", &|it| text(&it["dead_letter_count"])),
            ],
        )
    })
}

fn letters_table(letters: &[Value]) -> String {
    let field = |letter: &Value, name| {
        let found = letter["header"].as_str().and_then(|it| header::field(it.as_bytes(), name));
        found.unwrap_or_default().into_owned()
    };
    table::of(
        letters,
        &[
            ("ID", &|it| text(&it["id"])),
            ("DIED", &|it| time(&it["timestamp"])),
            ("TOPIC", &|it| field(it, "##dead_topic")),
            ("CHANNEL", &|it| field(it, "##dead_channel")),
            ("ATTEMPTS", &|it| field(it, "##dead_attempts")),
            ("BODY", &body_of),
        ],
    )
}
