//! `export`.

use std::time::Duration;

use clap::Args;
use futures::{StreamExt, TryStreamExt, stream};
use nsq_protocol::{TopicName, header::digest};
use serde_json::{Value, json};

use crate::{
    api::{Api, items},
    failure::{Kind, Result},
    output::{self, Console, Format, table::text, yaml},
    session::Target,
    settings::{ChannelSettings, Durability, TopicSettings},
};

const LOOKUP_PORT: u16 = 4161;
const CALLS_AT_ONCE: usize = 8;

#[derive(Args)]
pub struct Export {
    /// [default: all]
    #[arg(value_name = "TOPIC")]
    topics: Vec<TopicName>,
    /// Read them from this nsqlookupd of nsqio/nsq or youzan/nsq, and not from a broker
    #[arg(long, value_name = "HOST[:PORT]")]
    lookupd: Option<String>,
}

impl Export {
    pub async fn run(self, mut target: Target, console: &Console) -> Result<()> {
        // Here --cluster says where the topics are to go, so alone it does not mean Kubernetes.
        let from_kubernetes = target.names_kubernetes() && self.lookupd.is_none();
        let named = if from_kubernetes { None } else { target.cluster.take() };
        if named.is_none() && !from_kubernetes {
            let why = "an NsqTopic must name its NsqCluster";
            return Err(Kind::Usage.because(why).hint("give --cluster NAME"));
        }
        let (mut topics, found) = match &self.lookupd {
            Some(url) => {
                (of_lookupd(&target.stranger("--lookupd", url, LOOKUP_PORT)?).await?, None)
            }
            None => {
                let session = target.connect()?;
                (TopicSettings::of_all(&session.api).await?, session.cluster)
            }
        };
        let is_named = |topic: &TopicSettings, name: &TopicName| topic.name == name.as_str();
        if let Some(name) =
            self.topics.iter().find(|name| !topics.iter().any(|it| is_named(it, name)))
        {
            let why = format_args!("there is no topic {name}");
            return Err(Kind::NotFound.because(why).hint("name none, to export them all"));
        }
        topics.retain(|topic| {
            is_durable(&topic.name)
                && (self.topics.is_empty() || self.topics.iter().any(|it| is_named(topic, it)))
        });
        topics.sort_by(|a, b| a.name.cmp(&b.name));
        if topics.is_empty() {
            output::note("There are no topics to export. Ephemeral ones cannot be declared.");
        }
        let cluster = named.or(found).unwrap_or_default();
        let resources: Vec<_> = topics.iter().map(|topic| resource(topic, &cluster)).collect();
        if console.format == Format::Json {
            let list = json!({"apiVersion": "v1", "kind": "List", "items": resources});
            return console.show(&list, String::new);
        }
        output::print(&resources.iter().map(yaml::document).collect::<Vec<_>>().join("---\n"))
    }
}

fn is_durable(name: &str) -> bool {
    !name.ends_with("#ephemeral")
}

async fn of_lookupd(api: &Api) -> Result<Vec<TopicSettings>> {
    let listed = api.get("/topics").json().await;
    let listed = listed.map_err(|it| it.hint("--lookupd is an nsqlookupd's HTTP port (4161)"))?;
    let names = items(&listed["topics"]).iter().map(text).filter(|name| is_durable(name));
    stream::iter(names).map(|name| look_up(api, name)).buffered(CALLS_AT_ONCE).try_collect().await
}

async fn look_up(api: &Api, name: String) -> Result<TopicSettings> {
    let listed = api.get("/channels").with("topic", &name).json().await?;
    // Only the fork has settings, and it hides a topic that has no channel or no live broker.
    let found = match api.get("/lookup").with("topic", &name).with("metainfo", true).json().await {
        Err(failure) if failure.kind == Kind::NotFound => {
            output::note(format_args!("{name} has no broker or channel; check its settings."));
            Value::Null
        }
        found => found?,
    };
    let meta = &found["meta"];
    let positive = |key| meta[key].as_u64().and_then(|it| it.try_into().ok()).filter(|it| *it > 0);
    let mut channels: Vec<_> = items(&listed["channels"]).iter().map(text).collect();
    channels.sort();
    channels.dedup();
    let channel =
        |name| ChannelSettings { name, allow_skipping: Some(true), ..ChannelSettings::default() };
    Ok(TopicSettings {
        name,
        partitions: positive("partition_num"),
        replication_factor: positive("replica"),
        ordered: meta["ordered"].as_bool(),
        auto_create_channels: meta["disable_channel_auto_create"].as_bool().map(|off| !off),
        channels: channels.into_iter().map(channel).collect(),
        ..TopicSettings::default()
    })
}

fn resource(topic: &TopicSettings, cluster: &str) -> Value {
    let declared = topic.owner.as_ref().and_then(|owner| Some(owner.split_once('/')?.1.to_owned()));
    let name = declared.unwrap_or_else(|| resource_name(&topic.name));
    let limited = topic.max_backlog_messages.or(topic.max_backlog_bytes).is_some();
    let channels = topic.channels.iter().filter(|it| is_durable(&it.name)).map(|channel| {
        json!({
            "name": channel.name,
            "maxAttempts": channel.max_attempts,
            "deadLetterTopic": channel.dead_letter_topic,
            "filter": {"tags": channel.filter_tags, "headers": channel.filter_headers},
            "allowSkipping": channel.allow_skipping.filter(|allowed| *allowed),
        })
    });
    pruned(json!({
        "apiVersion": "nsq-operator.dev/v1alpha1",
        "kind": "NsqTopic",
        "metadata": {"name": name},
        "spec": {
            "cluster": cluster,
            "topicName": Some(&topic.name).filter(|it| **it != name),
            "partitions": topic.partitions,
            "replicationFactor": topic.replication_factor,
            "minInSync": topic.min_in_sync,
            "durability": topic.durability.filter(|it| *it != Durability::Fsync),
            "ordered": topic.ordered.filter(|ordered| *ordered),
            "retention": topic.retention.as_deref().and_then(period),
            "deduplicationWindow": topic.deduplication_window.as_deref().and_then(period),
            "maxBacklog": limited.then(|| json!({
                "messages": topic.max_backlog_messages,
                // The resource takes no number of 2 GiB or more, but any size as text.
                "bytes": topic.max_backlog_bytes.map(|bytes| bytes.to_string()),
                "whenFull": topic.when_full.as_ref().filter(|it| *it == "drop_oldest").map(|_| "DropOldest"),
            })),
            "autoCreateChannels": topic.auto_create_channels.filter(|on| !on),
            // The topic was there before the resource, and should not go with it.
            "deletionPolicy": "Retain",
            "channels": channels.collect::<Value>(),
        },
    }))
}

/// Without the fields that are null or empty.
fn pruned(value: Value) -> Value {
    let is_empty = |it: &Value| it.is_null() || *it == json!({}) || *it == json!([]);
    match value {
        Value::Array(items) => items.into_iter().map(pruned).collect(),
        Value::Object(fields) => (fields.into_iter().map(|(key, value)| (key, pruned(value))))
            .filter(|(_, value)| !is_empty(value))
            .collect(),
        other => other,
    }
}

/// A name that Kubernetes allows. One that had to be changed gets a mark of the topic's own name,
/// so that `Orders`, `orders_` and `orders` stay three.
fn resource_name(topic: &str) -> String {
    let is_plain = |it: char| it.is_ascii_lowercase() || it.is_ascii_digit();
    let is_label = |label: &str| {
        label.starts_with(is_plain)
            && label.ends_with(is_plain)
            && label.chars().all(|it| is_plain(it) || it == '-')
    };
    if topic.split('.').all(is_label) {
        return topic.into();
    }
    let (lower, mark) = (topic.to_ascii_lowercase(), format!("{:08x}", digest(topic) as u32));
    let words = lower.split(|it| !is_plain(it)).filter(|word| !word.is_empty());
    words.chain([mark.as_str()]).collect::<Vec<_>>().join("-")
}

/// In the units that the resource allows.
fn period(text: &str) -> Option<String> {
    let mut left = humantime::parse_duration(text).as_ref().map(Duration::as_millis).ok()?;
    let mut period = String::new();
    for (unit, millis) in
        [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)]
    {
        if left >= millis {
            period += &format!("{}{unit}", left / millis);
            left %= millis;
        }
    }
    Some(if period.is_empty() { "0s".into() } else { period })
}
