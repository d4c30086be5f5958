//! `restore`. The channels are made first and paused, so that they are given every message and
//! deliver none until each has been moved to where it was.

use std::{collections::BTreeMap, mem, path::PathBuf};

use clap::Args;
use nsq_protocol::TopicName;
use serde_json::json;

use super::file::{Head, Reader};
use crate::{
    api::{Api, number},
    commands::topic,
    failure::{Failure, Kind, Result},
    output::{Console, count},
    settings::TopicSettings,
};

const BATCH_BYTES: usize = 1 << 20;

#[derive(Args)]
pub struct Restore {
    /// `-` for standard input, which cannot be checked before it is restored
    file: PathBuf,
    /// Under this name. The topic must be new, or never have had a message
    #[arg(short, long)]
    topic: Option<TopicName>,
    /// With this many replicas, for a cluster of another size
    #[arg(short, long, value_name = "N")]
    replicas: Option<u32>,
}

impl Restore {
    pub async fn run(self, api: &Api, console: &Console) -> Result<()> {
        // A pipe can be read only once.
        if self.file != *"-" && self.file.is_file() {
            let (mut reader, _) = Reader::open(&self.file)?;
            while reader.next()?.is_some() {}
        }
        let (reader, Head { topic: mut saved, positions, .. }) = Reader::open(&self.file)?;
        let name = match self.topic {
            Some(name) => name,
            None => {
                saved.name.parse().map_err(|error| Failure::io("the backup is damaged", error))?
            }
        };
        saved.name = name.to_string();
        if self.replicas.is_some() {
            (saved.replication_factor, saved.min_in_sync) = (self.replicas, None);
        }
        api.require_admin().await?;
        let existing = TopicSettings::if_any(api, &name).await?;
        match &existing {
            Some(existing) => require_room(api, &name, existing, &saved).await?,
            None => {
                saved.create(api).await.map_err(|failure| match &*failure.code {
                    "INVALID_ARG_TOPIC_REPLICATOR" => failure.hint("choose fewer with --replicas"),
                    _ => failure,
                })?;
            }
        }
        let loader = Loader {
            api,
            topic: &saved.name,
            positions,
            batch: Batch::default(),
            places: BTreeMap::new(),
            stored: 0,
        };
        let stored = fill(loader, reader, &saved, existing.as_ref()).await.map_err(|failure| {
            failure.hint(format_args!("{name} is incomplete: delete it, then restore it again"))
        })?;
        console.done(
            json!({"topic": name, "messages": stored}),
            format_args!("restored {} to {name}", count(stored, "message")),
        )
    }
}

async fn require_room(
    api: &Api,
    name: &TopicName,
    existing: &TopicSettings,
    saved: &TopicSettings,
) -> Result<()> {
    let figures = topic::figures(api, name).await?;
    let why = if number(&figures["message_count"]) > 0 || number(&figures["uncounted"]) > 0 {
        format!("topic {name} has messages already, or a partition that cannot be asked")
    } else if existing.partitions != saved.partitions {
        // Keys would lead to other partitions than those with their earlier messages.
        format!(
            "the backup has {}, and {name} has not",
            count(json!(saved.partitions), "partition")
        )
    } else if existing.max_backlog_messages.or(existing.max_backlog_bytes).is_some() {
        let why =
            format_args!("the backlog limit of {name} would refuse or drop restored messages");
        return Err(Kind::Failed.because(why).hint("take the limit off until they are restored"));
    } else {
        return Ok(());
    };
    Err(Kind::Failed
        .because(why)
        .hint("restore under another name with --topic, or delete it first"))
}

/// A topic that was there already, perhaps for an `NsqTopic`, keeps its settings.
async fn fill(
    mut loader: Loader<'_>,
    mut reader: Reader,
    saved: &TopicSettings,
    existing: Option<&TopicSettings>,
) -> Result<u64> {
    let (api, topic) = (loader.api, loader.topic);
    for channel in &saved.channels {
        channel.call(api, "/channel/create", topic).send().await?;
        channel.call(api, "/channel/pause", topic).send().await?;
    }
    while let Some((place, line)) = reader.next()? {
        if place.partition != loader.batch.partition || loader.batch.json.len() >= BATCH_BYTES {
            loader.send().await?;
        }
        loader.batch.add(place.partition, place.sequence, line);
    }
    loader.send().await?;
    for channel in &saved.channels {
        let call = |path| channel.call(api, path, topic);
        for ((_, partition), place) in loader.places.iter().filter(|(key, _)| key.0 == channel.name)
        {
            let seek = call("/channel/setoffset").with("partition", partition);
            seek.body(format!("msgcount:{place}")).send().await?;
        }
        let before = existing.iter().flat_map(|it| &it.channels).find(|it| it.name == channel.name);
        if before.is_none() {
            channel.set_policy(api, topic).await?;
        }
        let switches = [
            channel.ordered.then(|| call("/channel/setorder").with("order", true)),
            channel.traced.then(|| call("/message/trace/enable")),
            channel.skipped.then(|| call("/channel/skip")),
            (channel.bytes_per_second)
                .map(|rate| call("/channel/ratelimit").with("ratekilobytes", rate.div_ceil(1024))),
        ];
        let paused = channel.paused || before.is_some_and(|it| it.paused);
        for call in
            switches.into_iter().chain([(!paused).then(|| call("/channel/unpause"))]).flatten()
        {
            call.send().await?;
        }
    }
    if existing.is_none() {
        // Only now, or a limit would refuse or drop messages that the channels had finished.
        saved.set_limits(api).await?;
        for (on, path) in [(saved.paused, "/topic/pause"), (saved.traced, "/message/trace/enable")]
        {
            if on {
                api.post(path).with("topic", topic).send().await?;
            }
        }
    }
    Ok(loader.stored)
}

/// Consecutive messages of one partition.
#[derive(Default)]
struct Batch {
    partition: u32,
    /// Those that they had.
    sequences: Vec<u64>,
    json: Vec<u8>,
}

impl Batch {
    fn add(&mut self, partition: u32, sequence: u64, line: &[u8]) {
        self.json.extend_from_slice(if self.json.is_empty() { br#"{"messages":["# } else { b"," });
        self.json.extend_from_slice(line);
        self.sequences.push(sequence);
        self.partition = partition;
    }
}

struct Loader<'a> {
    api: &'a Api,
    topic: &'a str,
    positions: BTreeMap<String, Vec<u64>>,
    batch: Batch,
    /// By channel and partition, the new number after the last message that it had finished.
    places: BTreeMap<(String, u32), u64>,
    stored: u64,
}

impl Loader<'_> {
    async fn send(&mut self) -> Result<()> {
        let Batch { partition, sequences, mut json } = mem::take(&mut self.batch);
        if sequences.is_empty() {
            return Ok(());
        }
        json.extend(b"]}");
        let call = self.api.post("/message/restore").with("topic", self.topic);
        let first =
            number(&call.with("partition", partition).body(json).json().await?["first_sequence"]);
        for (channel, positions) in &self.positions {
            let position = positions.get(partition as usize).copied().unwrap_or(0);
            if let finished @ 1.. = sequences.partition_point(|old| *old < position) as u64 {
                self.places.insert((channel.clone(), partition), first + finished);
            }
        }
        self.stored += sequences.len() as u64;
        Ok(())
    }
}
