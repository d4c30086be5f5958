//! A topic's spec once it is known to be valid.

use kube::ResourceExt;
use nsq_cluster::{
    BacklogLimit, ChannelFilter, ChannelName, ChannelPolicy, DeadLetters, InvalidConfig, Topic,
    TopicConfig, TopicName, TopicView, View,
};

use crate::{
    link::ClusterRef,
    resource::{ChannelSpec, Declared, Durability, InvalidField, NsqTopic, NsqTopicSpec, WhenFull},
};

const EPHEMERAL: &str = "an ephemeral name cannot be declared";

pub struct Desired {
    pub name: TopicName,
    /// `namespace/name` of the resource.
    pub owner: String,
    pub cluster: ClusterRef,
    channels: Vec<(ChannelName, ChannelPolicy)>,
    pub spec: NsqTopicSpec,
}

pub fn topic_name(object: &Declared<NsqTopic>) -> String {
    object.spec_text("topicName").map_or_else(|| object.name_any(), Into::into)
}

impl Desired {
    pub fn validate(object: &Declared<NsqTopic>) -> Result<Self, InvalidField> {
        let spec = object.spec()?;
        let field = if spec.topic_name.is_some() { "spec.topicName" } else { "metadata.name" };
        let name: TopicName =
            topic_name(object).parse().map_err(|error| InvalidField::new(field, error))?;
        if name.is_ephemeral() {
            return Err(InvalidField::new(field, EPHEMERAL));
        }
        let channels = spec.channels.iter().enumerate().map(|(index, channel)| {
            let invalid = |InvalidConfig { field, problem }| {
                InvalidField::new(format!("spec.channels[{index}].{field}"), problem)
            };
            validate_channel(channel).map_err(invalid)
        });
        Ok(Self {
            name,
            owner: format!("{}/{}", object.namespace().unwrap_or_default(), object.name_any()),
            cluster: super::cluster_of(object),
            channels: channels.collect::<Result<_, _>>()?,
            spec,
        })
    }

    /// The settings, with the defaults of the cluster that `view` describes.
    pub fn config(&self, view: &View) -> Result<TopicConfig, InvalidField> {
        let spec = &self.spec;
        let defaults = spec
            .replication_factor
            .map_or_else(|| view.default_topic_config(), TopicConfig::replicated);
        let backlog = spec.max_backlog.unwrap_or_default();
        let config = TopicConfig {
            partitions: spec.partitions,
            min_in_sync: spec.min_in_sync.unwrap_or(defaults.min_in_sync),
            durability: match spec.durability {
                Durability::Fsync => nsq_cluster::Durability::Fsync,
                Durability::Buffered => nsq_cluster::Durability::Buffered,
            },
            ordered: spec.ordered,
            retention: spec.retention.map_or(defaults.retention, |period| period.0),
            deduplication_window: spec
                .deduplication_window
                .map_or(defaults.deduplication_window, |period| period.0),
            max_backlog: BacklogLimit {
                messages: backlog.messages,
                bytes: backlog.bytes.map(|size| size.0),
                when_full: match backlog.when_full {
                    WhenFull::Refuse => nsq_cluster::WhenFull::Refuse,
                    WhenFull::DropOldest => nsq_cluster::WhenFull::DropOldest,
                },
            },
            auto_create_channels: spec.auto_create_channels.unwrap_or(true),
            ..defaults
        };
        config.validate().map_err(|invalid| invalid_config(&invalid))?;
        Ok(config)
    }

    /// Makes this resource the owner, and gives the listed channels their settings.
    pub fn claim(&self, topic: &mut Topic) {
        topic.owner = Some(self.owner.clone());
        topic.add_channels(self.channels.iter().map(|(name, _)| name.clone()));
        for (name, policy) in &self.channels {
            topic.channels.entry(name.clone()).and_modify(|it| it.policy = policy.clone());
        }
    }

    pub fn has_claimed(&self, topic: &Topic) -> bool {
        let mut claimed = topic.clone();
        self.claim(&mut claimed);
        claimed == *topic
    }

    /// The topic, if it exists and this resource owns it.
    pub fn own_topic<'a>(&self, view: &'a View) -> Option<&'a TopicView> {
        let topic = view.topics.get(&self.name)?;
        (topic.topic.owner.as_ref() == Some(&self.owner)).then_some(topic)
    }
}

fn validate_channel(spec: &ChannelSpec) -> Result<(ChannelName, ChannelPolicy), InvalidConfig> {
    let invalid =
        |field, problem: &dyn ToString| InvalidConfig { field, problem: problem.to_string() };
    let name: ChannelName = spec.name.parse().map_err(|error| invalid("name", &error))?;
    if name.is_ephemeral() {
        return Err(invalid("name", &EPHEMERAL));
    }
    let dead_letters = match (spec.max_attempts, &spec.dead_letter_topic) {
        (None, None) => None,
        (Some(max_attempts), Some(topic)) => {
            let topic = topic.parse().map_err(|error| invalid("deadLetterTopic", &error))?;
            Some(DeadLetters { max_attempts, topic })
        }
        _ => return Err(invalid("deadLetterTopic", &"must be set together with maxAttempts")),
    };
    let filter = spec.filter.clone().unwrap_or_default();
    let filter = ChannelFilter { tags: filter.tags, headers: filter.headers };
    let policy = ChannelPolicy { dead_letters, filter, refuse_skipping: !spec.allow_skipping };
    policy.validate().map(|()| (name, policy))
}

pub fn invalid_config(invalid: &InvalidConfig) -> InvalidField {
    let within = if invalid.field == "deadLetterTopic" { "spec.channels[*]" } else { "spec" };
    InvalidField::new(format!("{within}.{}", invalid.field), &invalid.problem)
}
