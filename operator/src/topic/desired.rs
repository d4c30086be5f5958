//! A topic's spec once it is known to be valid.

use kube::ResourceExt;
use nsq_cluster::{ChannelName, InvalidConfig, TopicConfig, TopicName, TopicView, View};

use crate::{
    link::ClusterRef,
    resource::{Declared, Durability, InvalidField, NsqTopic, NsqTopicSpec},
};

const EPHEMERAL: &str = "an ephemeral name cannot be declared";

pub struct Desired {
    pub name: TopicName,
    /// `namespace/name` of the resource.
    pub owner: String,
    pub cluster: ClusterRef,
    pub channels: Vec<ChannelName>,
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
            let field = format!("spec.channels[{index}].name");
            match channel.name.parse::<ChannelName>() {
                Ok(name) if name.is_ephemeral() => Err(InvalidField::new(field, EPHEMERAL)),
                parsed => parsed.map_err(|error| InvalidField::new(field, error)),
            }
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
        let config = TopicConfig {
            partitions: spec.partitions,
            min_in_sync: spec.min_in_sync.unwrap_or(defaults.min_in_sync),
            durability: match spec.durability {
                Durability::Fsync => nsq_cluster::Durability::Fsync,
                Durability::Buffered => nsq_cluster::Durability::Buffered,
            },
            ordered: spec.ordered,
            retention: spec.retention.map_or(defaults.retention, |period| period.0),
            ..defaults
        };
        config.validate().map_err(|invalid| invalid_config(&invalid))?;
        Ok(config)
    }

    /// The topic, if it exists and this resource owns it.
    pub fn own_topic<'a>(&self, view: &'a View) -> Option<&'a TopicView> {
        let topic = view.topics.get(&self.name)?;
        (topic.topic.owner.as_ref() == Some(&self.owner)).then_some(topic)
    }
}

pub fn invalid_config(invalid: &InvalidConfig) -> InvalidField {
    InvalidField::new(format!("spec.{}", invalid.field), &invalid.problem)
}
