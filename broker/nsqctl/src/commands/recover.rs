//! `recover`. It always looks first, shows what it found, and asks.

use clap::Args;
use nsq_protocol::TopicName;
use serde_json::{Value, json};

use crate::{
    api::{Api, items},
    failure::{Kind, Result},
    output::{
        self, Console, Format, count, line,
        table::{self, text},
    },
};

const PARTITIONS: &str = "/topic/partition/recover";

#[derive(Args)]
pub struct Recover {
    /// Show what is wrong and what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Rebuild the metadata without these brokers, which will not come back
    #[arg(long, value_name = "BROKER", value_delimiter = ',', conflicts_with = "topic")]
    without: Vec<String>,
    /// Recover a partition of this topic from a copy that was not in sync
    #[arg(short, long, requires = "partition")]
    topic: Option<TopicName>,
    /// That partition
    #[arg(short, long, value_name = "N", requires = "topic")]
    partition: Option<u32>,
    /// Use this broker's copy [default: the most complete]
    #[arg(long, requires = "topic")]
    broker: Option<String>,
    /// Agree that acknowledged messages which that copy lacks are lost
    #[arg(long, requires = "topic")]
    accept_loss: bool,
}

impl Recover {
    pub async fn run(self, api: &Api, console: &Console) -> Result<()> {
        match self.topic.as_ref().zip(self.partition) {
            Some((topic, index)) => self.partition(api, console, topic, index).await,
            None => self.cluster(api, console).await,
        }
    }

    async fn cluster(&self, api: &Api, console: &Console) -> Result<()> {
        let without = Some(self.without.join(",")).filter(|names| !names.is_empty());
        let call = api.get("/cluster/recover").maybe("without", without);
        let mut metadata = call.clone().json().await?;
        // This broker has lost nothing, and another has.
        if let Some(reason) = metadata["reason"].as_str().filter(|_| metadata["needed"] != true) {
            return Err(Kind::Unhealthy.because(reason).hint("name it with --url, or with --pod"));
        }
        tell(console, &describe_metadata(&metadata))?;
        let mut outcome = Ok(());
        if metadata["needed"] == true {
            outcome = self.may_rebuild(&metadata, console);
            if outcome.is_ok() {
                metadata = call.into_post().unhurried().json().await?;
                tell(
                    console,
                    "\nThe metadata is rebuilt. `nsqctl status` shows how it goes on.\n",
                )?;
            }
        }
        // Until the brokers have taken up new metadata, their partitions say nothing of use.
        let stranded = match metadata["needed"] == true || metadata["applied"] == true {
            true => json!([]),
            false => api.get(PARTITIONS).json().await?["partitions"].clone(),
        };
        console.show(&json!({"metadata": metadata, "partitions": stranded}), || {
            match items(&stranded) {
                [] if metadata["needed"] == true || metadata["applied"] == true => String::new(),
                [] => line("No partition needs recovery."),
                all => all.iter().flat_map(|it| ["\n".into(), describe_partition(it)]).collect(),
            }
        })?;
        outcome?;
        let Some(first) = items(&stranded).first() else { return Ok(()) };
        let why = format_args!(
            "no in-sync copy is left of {}",
            count(items(&stranded).len(), "partition")
        );
        Err(Kind::Unhealthy.because(why).hint(format_args!(
            "bring their brokers back, or run `nsqctl recover --topic {} --partition {} --accept-loss`",
            text(&first["topic"]),
            first["partition"]
        )))
    }

    fn may_rebuild(&self, metadata: &Value, console: &Console) -> Result<()> {
        let missing = items(&metadata["missing"]).iter().map(text);
        let awaited: Vec<_> = missing.clone().filter(|it| !self.without.contains(it)).collect();
        if !awaited.is_empty() {
            let why = format_args!(
                "{} may know of later changes, and did not answer",
                awaited.join(", ")
            );
            return Err(Kind::Unhealthy.because(why).hint(format_args!(
                "start them; or, at the risk of losing messages, give --without {}",
                missing.collect::<Vec<_>>().join(",")
            )));
        }
        if self.dry_run {
            let hint = "run this again without --dry-run";
            return Err(Kind::Unhealthy.because("the metadata must be rebuilt").hint(hint));
        }
        console.confirm("Rebuild the metadata from what these brokers have saved?")
    }

    async fn partition(
        &self,
        api: &Api,
        console: &Console,
        topic: &TopicName,
        index: u32,
    ) -> Result<()> {
        let call = api.get(PARTITIONS).with("topic", topic).with("partition", index);
        let found = call.clone().maybe("broker", self.broker.as_ref()).json().await?;
        if found["needed"] != true || self.dry_run {
            console.show(&found, || describe_partition(&found))?;
        } else {
            tell(console, &describe_partition(&found))?;
        }
        if found["needed"] != true {
            return Ok(());
        }
        let Some(chosen) = found["chosen"].as_str() else {
            let hint = "start a broker that has a replica of it";
            return Err(Kind::Unhealthy.because("there is no copy to recover from").hint(hint));
        };
        if self.dry_run || !self.accept_loss {
            let kind = if self.dry_run { Kind::Unhealthy } else { Kind::Usage };
            let why = format_args!("the copy on {chosen} may lack acknowledged messages");
            return Err(kind.because(why).hint("to use it even so, run this with --accept-loss"));
        }
        console.confirm(format_args!(
            "Make the copy on {chosen} the truth, and lose for good whatever it lacks?"
        ))?;
        // The copy that was agreed to, even if another has come or gone since.
        let call = call.with("broker", chosen).with("accept_loss", true).into_post();
        let done = format_args!("partition {index} of {topic} goes on from the copy on {chosen}");
        console.done(call.json().await?, done)
    }
}

/// What people must see before they are asked. Scripts get it with the result.
fn tell(console: &Console, text: &str) -> Result<()> {
    if console.format == Format::Table { output::print(text) } else { Ok(()) }
}

fn describe_metadata(metadata: &Value) -> String {
    if metadata["needed"] != true {
        return line("The metadata needs no recovery.");
    }
    let facts = table::facts([
        ("Problem", text(&metadata["reason"])),
        ("Answered", text(&metadata["witnesses"])),
        ("Missing", text(&metadata["missing"])),
    ]);
    facts
        + &table::section("Changes", items(&metadata["changes"]), |changes| {
            table::of(
                changes,
                &[
                    ("TOPIC", &|it| text(&it["topic"])),
                    ("ACTION", &|it| text(&it["action"])),
                    ("DETAIL", &|it| text(&it["detail"])),
                ],
            )
        })
}

fn describe_partition(partition: &Value) -> String {
    let name = format!("{} of {}", partition["partition"], text(&partition["topic"]));
    if partition["needed"] != true {
        return line(format_args!(
            "Partition {name} needs no recovery: {}.",
            text(&partition["reason"])
        ));
    }
    let facts = table::facts([
        ("Partition", name),
        ("Problem", text(&partition["reason"])),
        ("Out of reach", text(&partition["unreachable"])),
        ("Would use", text(&partition["chosen"])),
    ]);
    facts
        + &table::section("Copies", items(&partition["copies"]), |copies| {
            table::of(
                copies,
                &[
                    ("BROKER", &|it| text(&it["broker"])),
                    ("IN SYNC", &|it| text(&it["in_sync"])),
                    ("LAST EPOCH", &|it| text(&it["last_epoch"])),
                    ("END OFFSET", &|it| text(&it["end_offset"])),
                    ("DAMAGED", &|it| text(&it["damaged"])),
                ],
            )
        })
}
