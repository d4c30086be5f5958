//! `peek`.

use clap::Args;
use nsq_protocol::{ChannelName, TopicName};
use serde_json::{Value, json};

use crate::{
    api::Api,
    failure::Result,
    messages::{MAX_PAGE, Message, Pages, Printer, body_of},
    moment::{FORMS, Moment},
    output::{
        self, Console, Format,
        table::{self, Column, text, time},
    },
};

/// Of each body, in a table.
const SHOWN_BYTES: usize = 200;

#[derive(Args)]
pub struct Peek {
    topic: TopicName,
    /// Only what this channel has yet to finish
    #[arg(short, long)]
    channel: Option<ChannelName>,
    /// Only this partition
    #[arg(short, long, value_name = "N")]
    partition: Option<u32>,
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    #[arg(help = format!("From this time on, and not from the oldest: {FORMS}"))]
    since: Option<Moment>,
    /// The newest messages
    #[arg(long, alias = "last", conflicts_with_all = ["since", "all"])]
    newest: bool,
    /// The one message with this id
    #[arg(long, value_name = "HEX", conflicts_with_all = ["since", "newest", "partition", "all"])]
    id: Option<String>,
    #[command(flatten)]
    extent: Extent,
}

/// How many messages to show, and how.
#[derive(Args)]
pub struct Extent {
    /// How many
    #[arg(long, value_name = "N", default_value_t = 20, alias = "limit")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=MAX_PAGE))]
    count: u64,
    /// All of them. There is then no table, as with --raw
    #[arg(long, conflicts_with = "count")]
    all: bool,
    /// Only the bodies, whole, one on each line
    #[arg(long)]
    raw: bool,
}

impl Peek {
    pub async fn run(self, api: &Api, console: &Console) -> Result<()> {
        let call = (api.get("/message/peek").with("topic", &self.topic))
            .maybe("channel", self.channel.as_ref())
            .maybe("partition", self.partition)
            .maybe("max_body", self.extent.max_body(console));
        let columns = |messages: &[Value]| {
            let all: [Column<'_>; 7] = [
                ("ID", &|it| text(&it["id"])),
                ("PUBLISHED", &|it| time(&it["timestamp"])),
                ("ATTEMPTS", &|it| text(&it["attempts"])),
                ("DUE", &|it| time(&it["due"])),
                ("TRACE", &|it| text(&it["trace_id"])),
                ("HEADER", &|it| text(&it["header"])),
                ("BODY", &body_of),
            ];
            let is_used = |(_, cell): &Column<'_>| messages.iter().any(|it| !cell(it).is_empty());
            table::of(messages, &all.into_iter().filter(is_used).collect::<Vec<_>>())
        };
        if let Some(id) = &self.id {
            let found = Pages::one(call, &id.to_ascii_lowercase()).await?;
            return self.extent.print(&[found], console, columns);
        }
        let pages = match self.newest {
            true => Pages::newest(call),
            false => Pages::since(call, self.since.unwrap_or(Moment::START)),
        };
        self.extent.show(pages, console, columns).await
    }
}

impl Extent {
    fn is_table(&self, console: &Console) -> bool {
        console.format == Format::Table && !self.raw && !self.all
    }

    pub fn max_body(&self, console: &Console) -> Option<usize> {
        self.is_table(console).then_some(SHOWN_BYTES)
    }

    pub async fn show(
        &self,
        mut pages: Pages<'_>,
        console: &Console,
        table: impl Fn(&[Value]) -> String,
    ) -> Result<()> {
        while self.all && pages.more {
            self.print(&pages.next(MAX_PAGE).await?, console, &table)?;
        }
        if !self.all {
            self.print(&pages.take(self.count).await?, console, table)?;
        }
        if pages.more && self.is_table(console) {
            output::note("There are more: raise --count, or give --all.");
        }
        Ok(())
    }

    fn print(
        &self,
        messages: &[Message],
        console: &Console,
        table: impl Fn(&[Value]) -> String,
    ) -> Result<()> {
        if !self.is_table(console) {
            let mut printer = Printer::new(console.format);
            messages.iter().try_for_each(|message| printer.message(message))?;
            return printer.flush();
        }
        if messages.is_empty() {
            output::note("No messages.");
            return Ok(());
        }
        output::print(&table(&messages.iter().map(|it| json!(it)).collect::<Vec<_>>()))
    }
}
