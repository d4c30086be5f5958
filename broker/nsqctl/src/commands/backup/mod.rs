//! `backup`, and `restore` beside it.

mod file;
mod restore;

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, Write},
    path::{Path, PathBuf},
};

use clap::Args;
use nsq_protocol::TopicName;
use serde_json::json;

use self::file::Writer;
pub use self::restore::Restore;
use crate::{
    api::Api,
    failure::{Failure, Kind, Result},
    interrupt,
    messages::{MAX_PAGE, Pages},
    moment::Moment,
    output::{Console, count},
    settings::TopicSettings,
};

#[derive(Args)]
pub struct Backup {
    topic: TopicName,
    /// `-` for standard output
    file: PathBuf,
}

impl Backup {
    pub async fn run(self, api: &Api, console: &Console) -> Result<()> {
        let (topic, path) = (&self.topic, &self.file);
        let settings = TopicSettings::of(api, topic).await?;
        if path == "-" {
            // Even a closed pipe is a failure here: the backup would be no use.
            return self.write(api, settings, io::stdout()).await.map(drop);
        }
        if let Ok(existing) = path.metadata() {
            if !existing.is_file() {
                let why = format_args!("{} is not a regular file", path.display());
                return Err(Kind::Usage.because(why).hint("name a file, or - for standard output"));
            }
            console.confirm(format_args!("Replace {}?", path.display()))?;
        }
        // Only its owner can read it, and it gets its name once it is whole and on the disk.
        let directory = path.parent().filter(|it| *it != "").unwrap_or(Path::new("."));
        let draft = tempfile::NamedTempFile::with_prefix_in(".nsq-backup-", directory);
        let draft = draft.map_err(|error| self.unwritable(error.kind().into()))?;
        let messages = tokio::select! {
            written = self.write(api, settings, draft.as_file()) => written?,
            _ = interrupt::next() => return Err(Kind::Failed.because("interrupted")),
        };
        let keep = || {
            draft.as_file().sync_all()?;
            draft.persist(path)?;
            File::open(directory)?.sync_all()
        };
        keep().map_err(|error| self.unwritable(error))?;
        console.done(
            json!({"topic": topic, "file": path.to_string_lossy(), "messages": messages}),
            format_args!("wrote {} of {topic} to {}", count(messages, "message"), path.display()),
        )
    }

    /// Each partition ends where it did at the start, and channels are looked at only after that.
    /// So no message that a channel has yet to finish lies before its position.
    async fn write(&self, api: &Api, settings: TopicSettings, out: impl Write) -> Result<u64> {
        let peek =
            |index| api.get("/message/peek").with("topic", &self.topic).with("partition", index);
        let mut ends = Vec::new();
        for index in 0..settings.partitions.unwrap_or(1) {
            ends.push(Pages::since(peek(index), Moment::End).first_sequence().await?);
        }
        let mut positions = BTreeMap::<_, Vec<_>>::new();
        for channel in &settings.channels {
            for index in 0..ends.len() as u32 {
                let call = peek(index).with("channel", &channel.name).with("max_body", 0);
                let first = Pages::since(call, Moment::START).first_sequence().await?;
                positions.entry(channel.name.clone()).or_default().push(first);
            }
        }
        let unwritable = |error| self.unwritable(error);
        let mut writer = Writer::begin(out, settings, positions).map_err(unwritable)?;
        for (index, end) in (0..).zip(ends) {
            let (mut pages, mut reached) = (Pages::since(peek(index), Moment::START), false);
            while pages.more && !reached {
                for message in pages.next(MAX_PAGE).await? {
                    reached = message.sequence >= end;
                    if !reached {
                        writer.add(&message).map_err(unwritable)?;
                    }
                }
            }
        }
        writer.end().map_err(unwritable)
    }

    fn unwritable(&self, error: io::Error) -> Failure {
        Failure::io(format_args!("cannot write the backup to {}", self.file.display()), error)
    }
}
