//! `trace`.

use clap::{Args, ValueEnum};
use nsq_protocol::TopicName;
use serde_json::Value;

use crate::{
    api::{Api, items, number},
    failure::{Kind, Result},
    output::{
        Console,
        table::{self, text, time, word},
    },
};

#[derive(Args)]
pub struct Trace {
    /// The trace id that it was published with
    #[arg(required_unless_present = "id")]
    trace_id: Option<u64>,
    /// Only in this topic
    #[arg(short, long)]
    topic: Option<TopicName>,
    /// Its id in that topic, in place of a trace id
    #[arg(long, value_name = "HEX", requires = "topic")]
    id: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Switch {
    On,
    Off,
}

impl Switch {
    pub fn path(self) -> &'static str {
        if self == Self::On { "/message/trace/enable" } else { "/message/trace/disable" }
    }

    pub fn done(self) -> &'static str {
        if self == Self::On { "traced" } else { "no longer traced" }
    }
}

impl Trace {
    pub async fn run(self, api: &Api, console: &Console) -> Result<()> {
        let call = (api.get("/message/trace").maybe("trace_id", self.trace_id))
            .maybe("topic", self.topic)
            .maybe("id", self.id.map(|id| id.to_ascii_lowercase()));
        let events = &call.json().await?["events"];
        let Some(first) = items(events).first() else {
            return Err(Kind::NotFound.because("no broker remembers that message").hint(
                "publish with --trace-id, or trace all messages with `nsqctl topic trace TOPIC on`",
            ));
        };
        let after = |event: &Value| {
            let nanos = number(&event["timestamp"]).saturating_sub(number(&first["timestamp"]));
            format!("+{:.3}s", nanos as f64 / 1e9)
        };
        console.show(events, || {
            table::of(
                items(events),
                &[
                    ("TIME", &|it| time(&it["timestamp"])),
                    ("AFTER", &after),
                    ("STEP", &|it| word(&it["step"])),
                    ("TOPIC", &|it| text(&it["topic"])),
                    ("CHANNEL", &|it| text(&it["channel"])),
                    ("ID", &|it| text(&it["id"])),
                    ("BROKER", &|it| text(&it["broker"])),
                    ("CONSUMER", &|it| text(&it["client"])),
                ],
            )
        })
    }
}
