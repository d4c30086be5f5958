//! `seek`.

use clap::Args;
use serde_json::json;

use super::channel::{Named, unfinished};
use crate::{
    api::Api,
    failure::Result,
    moment::{FORMS, Moment},
    output::{Console, count},
};

#[derive(Args)]
pub struct Seek {
    #[command(flatten)]
    named: Named,
    #[arg(value_name = "TIME", allow_hyphen_values = true, help = FORMS)]
    to: Moment,
    /// Only this partition
    #[arg(short, long, value_name = "N")]
    partition: Option<u32>,
}

impl Seek {
    pub async fn run(self, api: &Api, console: &Console) -> Result<()> {
        let Self { named, to, partition } = self;
        let before = unfinished(&named.figures(api).await?);
        let what = match partition {
            Some(index) => format!("partition {index} of channel {named}"),
            None => format!("channel {named}"),
        };
        console.confirm(format_args!(
            "Move {what} to {to}? Going back repeats messages, and going forward drops them. \
             It has {}.",
            count(before, "unfinished message")
        ))?;
        let (position, time) = match to {
            Moment::At(time) => {
                (format!("timestamp:{}", time.as_second()), Some(format!("{time:.0}")))
            }
            Moment::End => ("special:-1".into(), None),
        };
        let call = named.in_call(api.post("/channel/setoffset")).maybe("partition", partition);
        call.body(position).send().await?;
        let after = unfinished(&named.figures(api).await?);
        console.done(
            json!({"topic": named.topic, "channel": named.channel, "time": time, "unfinished": after}),
            format_args!("{what} moved to {to}: {}", count(after, "unfinished message")),
        )
    }
}
